"""The web process: uvicorn, with a shutdown that loses no request from a proxy.

Closing a listening socket resets the connections in its accept queue. A proxy cannot tell such a
reset from a crash during a write, so it must fail the request. The server therefore first stops
new connections from entering the queue, and serves the queued ones in uvicorn's lame-duck period.
"""

import ctypes
import socket
import struct
import sys
from contextlib import suppress

import uvicorn
from uvicorn.supervisors import Multiprocess

from reach_project.server import processes
from reach_project.server.connections import LimitedConnection

SO_ATTACH_FILTER = 26
# Classic BPF over the TCP header, each instruction as (code, jump if true, if false, operand).
DROP_SYN = [
    (0x30, 0, 0, 13),  # load the flags
    (0x45, 0, 1, 0x02),  # if SYN is among them
    (0x06, 0, 0, 0),  # drop the packet
    (0x06, 0, 0, 0xFFFFFFFF),  # else keep all of it
]


class SingleProcessServer(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for listener in sockets or ():
            _refuse_new_connections(listener)
        await super().shutdown(sockets)


class MultiprocessServer(Multiprocess):
    def terminate_all(self) -> None:
        for listener in self.sockets:
            _refuse_new_connections(listener)
            listener.close()  # Otherwise the port stays open until the last call ends.
        super().terminate_all()


def run(host: str, port: int, workers: int, lame_duck_s: int) -> None:
    trusted = processes.trusted_proxies()
    config = uvicorn.Config(
        "reach_project.asgi:application",
        host=host,
        port=port,
        workers=workers,
        loop="uvloop",
        http=LimitedConnection,
        ws="none",
        interface="asgi3",
        lifespan="on",
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=bool(trusted),
        forwarded_allow_ips=trusted,
        backlog=4096,
        timeout_keep_alive=75,
        timeout_lame_duck=lame_duck_s,
        timeout_graceful_shutdown=30,
    )
    listeners = [config.bind_socket()]
    if workers > 1:
        MultiprocessServer(config, listeners).run()
        return
    server = SingleProcessServer(config)
    with suppress(KeyboardInterrupt):
        server.run(listeners)
    if not server.started:
        sys.exit(1)


def _refuse_new_connections(listener: socket.socket) -> None:
    """On Linux, drop SYN packets, so that a new connection fails before it sends anything."""
    if sys.platform == "linux":
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *op) for op in DROP_SYN))
        program = struct.pack("HP", len(DROP_SYN), ctypes.addressof(code))
        with suppress(OSError):  # Some sandboxes have no socket filters.
            listener.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, program)


if __name__ == "__main__":
    run(sys.argv[1], *map(int, sys.argv[2:]))
