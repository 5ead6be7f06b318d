"""A Redis primary and its replica behind one address, as a managed service offers them."""

import socket
import subprocess
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import redis

from bench.installation import free_port
from reach_project.server.embedded import programs
from reach_project.server.embedded.child import Service, spawn, wait_until

HOST = "127.0.0.1"


class RedisNode(Service):
    """One `redis-server` on a loopback port. `config` is lines of its configuration file."""

    def __init__(self, folder: Path, port: int, *config: str, is_sentinel: bool = False) -> None:
        super().__init__(folder / f"redis-{port}")
        self.name, self.port = "redis", port
        self.client = redis.Redis(HOST, port, decode_responses=True)
        self._config = [f"bind {HOST}", f"port {port}", *config]
        self._options = (
            ["--sentinel"] if is_sentinel else ["--save", "", "--repl-diskless-sync-delay", "0"]
        )

    def launch(self, lock: int) -> subprocess.Popen[bytes]:
        (config := self.home / "redis.conf").write_text("\n".join(self._config) + "\n")
        with self.log_path.open("a") as log:
            command = [str(programs.redis_server()), str(config), *self._options]
            return spawn(command, cwd=self.home, stdout=log, stderr=log)

    def is_ready(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def follow(self, primary: "RedisNode") -> None:
        """Become a replica, and wait for the first copy of the data."""
        self.client.replicaof(HOST, primary.port)
        assert wait_until(lambda: self.client.info()["master_link_status"] == "up", 30)


class RedisPair:
    """Use it in a `with` block, and give `url` to the gateway as its `REDIS_URL`.

    The address behaves like a DNS name: a new connection goes to the current primary, and an open
    one stays with the server that it reached.
    """

    def __init__(self, folder: Path, new_port: Callable[[], int] = free_port) -> None:
        self.primary, self.replica = RedisNode(folder, new_port()), RedisNode(folder, new_port())
        self._listener = socket.create_server((HOST, new_port()))
        self.url = f"redis://{HOST}:{self._listener.getsockname()[1]}"
        self._running = ExitStack()

    def fail_over(self) -> None:
        """Promote the replica and move the address to it. The old primary stays up as a replica."""
        self.replica.client.replicaof("NO", "ONE")
        self.primary, self.replica = self.replica, self.primary
        self.replica.follow(self.primary)

    def __enter__(self) -> Self:
        self._running.callback(_hang_up, self._listener)
        self._running.enter_context(self.primary)
        self._running.enter_context(self.replica)
        self.replica.follow(self.primary)
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                server = socket.create_connection((HOST, self.primary.port))
                for ends in (client, server), (server, client):
                    threading.Thread(target=_forward, args=ends, daemon=True).start()


def _forward(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    _hang_up(sink)


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError), connection:
        connection.shutdown(socket.SHUT_RDWR)
