"""Launching the web server and the worker, and the settings that they start with."""

import os
import resource
import socket
import subprocess
import sys
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from ipaddress import ip_network
from pathlib import Path
from typing import NoReturn

from django.core.files.storage import storages

from reach_project import database
from reach_project.server.embedded.child import Child, spawn
from runtime import redis
from runtime.errors import BackendUnavailable, ConfigError
from runtime.formatting import join_host_port

OPEN_FILES = 65_536
# With its own defaults, glibc keeps the freed memory of large replies, once for each thread.
MALLOC = {"MALLOC_MMAP_THRESHOLD_": 2 * 2**20, "MALLOC_TRIM_THRESHOLD_": 8 * 2**20}
# How long a stopping server goes on answering the connections that a proxy already has to it.
LAME_DUCK_S = 2
CELERY = """
    -m celery --quiet --app reach_project.celery worker --pool solo
    --without-gossip --without-mingle --without-heartbeat
"""


def web_command(host: str, port: int, workers: int, lame_duck_s: int = 0) -> list[str]:
    arguments = map(str, (host, port, workers, lame_duck_s))
    return [sys.executable, "-m", "reach_project.server.web", *arguments]


def worker_command() -> list[str]:
    # As root, Celery would advise an option that `reach` does not have.
    return [sys.executable, "-W", "ignore:You're running the worker with", *CELERY.split()]


def exec_command(command: list[str]) -> NoReturn:
    """Replace this process with the command, which frees the command line's memory."""
    set_resource_limits()
    os.execv(command[0], command)


def set_resource_limits() -> None:
    """The processes that this one starts inherit them."""
    for variable, size in MALLOC.items():
        os.environ.setdefault(variable, str(size))
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))


def require_free_port(host: str, port: int) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0].lower()
        raise ConfigError(
            f"Cannot listen on port {port} of {host}: {reason}. Choose another with --port."
        ) from error


def set_default_public_url(host: str, port: int) -> None:
    if not os.environ.get("REACH_PUBLIC_URL"):
        os.environ["REACH_PUBLIC_URL"] = f"http://{local_address(host, port)}"


def local_address(host: str, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return join_host_port(host, port)


class Web(Child):
    name = "web"

    def __init__(self, home: Path, host: str, port: int, workers: int) -> None:
        super().__init__(home)
        self.host, self.port, self.workers = host, port, workers

    def launch(self, lock: int) -> subprocess.Popen[bytes]:
        require_free_port(self.host, self.port)
        return spawn(web_command(self.host, self.port, self.workers), pass_fds=[lock])

    def is_ready(self) -> bool:
        connection = HTTPConnection(local_address(self.host, self.port), timeout=5)
        with closing(connection), suppress(OSError, HTTPException):
            # Not /readyz: with a full disk the server must still start, so that it can clean up.
            connection.request("GET", "/healthz")
            return connection.getresponse().status == 200
        return False


class Worker(Child):
    name = "worker"

    def launch(self, lock: int) -> subprocess.Popen[bytes]:
        return spawn(worker_command(), pass_fds=[lock])


def trusted_proxies() -> list[str]:
    listed = os.environ.get("REACH_TRUSTED_PROXIES", "").replace(",", " ").split()
    try:
        return [str(ip_network(entry)) for entry in listed]
    except ValueError as error:
        raise ConfigError(
            f"REACH_TRUSTED_PROXIES takes addresses and networks, such as 10.0.0.0/24: {error}."
        ) from error


def check_proxies() -> None:
    if not trusted_proxies() and os.environ.get("REACH_PUBLIC_URL", "").startswith("https:"):
        print(
            "Warning: REACH_PUBLIC_URL is https, but no proxy is trusted to say that a request "
            "was. The console will not open until REACH_TRUSTED_PROXIES has your proxy's address.",
            file=sys.stderr,
        )


def check_services(*, redis_may_be_down: bool = True) -> None:
    """Raises `ConfigError` if the file storage or Redis is set up in a way that cannot work."""
    database.set_up()
    try:
        storages["default"]
    except Exception as error:  # Each storage backend raises its own kinds of error.
        raise ConfigError(
            f"Cannot use REACH_STORAGE ({type(error).__name__}: {error}). "
            'Give an entry of Django\'s STORAGES: {"BACKEND": "package.Class", "OPTIONS": {}}.'
        ) from error
    try:
        redis.check()
    except BackendUnavailable as error:
        if not redis_may_be_down:
            raise ConfigError(f"Cannot use Redis ({error.__cause__}). Check REDIS_URL.") from error
