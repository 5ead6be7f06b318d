"""Upstream and peer servers, run on loopback for the length of a `with` block."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from aiohttp import web

from bench.installation import free_port
from bench.load import FailedRun

HOST = "127.0.0.1"
START_S = 180

NGINX = """%(main)s
daemon off; worker_processes 1; pid %(dir)s/nginx.pid; error_log stderr error;
events { worker_connections 4096; }
http {
  access_log off; keepalive_requests 1000000000; default_type application/json;
  client_body_temp_path %(dir)s/t; proxy_temp_path %(dir)s/t; fastcgi_temp_path %(dir)s/t;
  uwsgi_temp_path %(dir)s/t; scgi_temp_path %(dir)s/t; %(http)s
  server { listen 127.0.0.1:%(port)d backlog=4096; location / { %(location)s } }
}
"""


class Servers(ExitStack):
    """Servers and temporary folders that are stopped and deleted together, newest first."""

    def __init__(self) -> None:
        super().__init__()
        self.pids: list[int] = []
        self.dir = self.folder()
        # Nothing else is inherited: no proxy settings, keys or exporters of the caller.
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.dir), "TMPDIR": str(self.dir)}

    def folder(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="reach-peers-")))

    def configure(self, settings: str) -> None:
        """Add `NAME=value` pairs to the environment of the servers started from now on."""
        self.env |= dict(pair.split("=", 1) for pair in settings.split())

    def serve(self, port: int, *argv: object, stop: int = signal.SIGTERM, **options: Any) -> str:
        """Start a server, wait until it listens on `port`, and return its URL."""
        log = self.dir / f"{port}.log"
        options = {"cwd": self.dir, "env": self.env, "process_group": 0, **options}
        with log.open("w") as out:
            process = subprocess.Popen(list(map(str, argv)), stdout=out, stderr=out, **options)
        self.callback(_stop, process, stop)
        self.pids.append(process.pid)
        deadline = time.monotonic() + START_S
        while process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex((HOST, port)) == 0:
                    return f"http://{HOST}:{port}"
            time.sleep(0.05)
        raise FailedRun(f"{argv[0]} did not start:\n{log.read_text()[-3000:]}")

    def uvicorn(self, programs: Path, app: str) -> str:
        port = free_port()
        flags = f"--host {HOST} --port {port} --log-level error --no-access-log"
        flags += " --timeout-keep-alive=120"
        return self.serve(port, programs / "uvicorn", app, *flags.split())

    def nginx(self, location: str, http: str = "", main: str = "") -> str:
        port, config = free_port(), self.dir / "nginx.conf"
        parts = {"main": main, "http": http, "location": location, "port": port, "dir": self.dir}
        config.write_text(NGINX % parts)
        return self.serve(port, "nginx", "-e", "stderr", "-c", config)


def _stop(process: subprocess.Popen[bytes], how: int) -> None:
    process.send_signal(how)
    with suppress(subprocess.TimeoutExpired):
        process.wait(15)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)  # its own group: workers can outlive it
    process.wait()


@asynccontextmanager
async def listening(
    answer: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]],
) -> AsyncIterator[str]:
    """Yield the base URL of a server on this event loop."""
    runner = web.ServerRunner(web.Server(answer), shutdown_timeout=0.01)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
