"""A real installation in a folder of its own, run through the real `reach` command."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from copy import copy
from pathlib import Path
from typing import Any, Self

import httpx
import psycopg

from reach_project import home
from reach_project.server.embedded import ownership
from reach_project.server.embedded.child import Service, spawn
from reach_project.server.embedded.services import Postgres, Redis

REACH = [sys.executable, "-m", "reach_project"]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def is_setting(variable: str) -> bool:
    """Whether this variable could point a run at the developer's own installation."""
    return variable in {"DATABASE_URL", "REDIS_URL"} or variable.startswith(("REACH_", "OTEL_"))


class Command(Service):
    """A long-running `reach` command, with start(), stop(), kill() and pid."""

    def __init__(
        self, installation: "Installation", *args: object, ready: Callable[[], bool] = lambda: True
    ) -> None:
        super().__init__(installation.scratch)
        self.name = str(args[0])
        self.installation, self.args, self._ready = installation, args, ready
        self.env: dict[str, str] = {}

    def is_ready(self) -> bool:
        return self._ready()

    def launch(self, lock: int) -> subprocess.Popen[bytes]:
        self._log_start = len(self.log())
        command, env = [*REACH, *map(str, self.args)], self.installation.env | self.env
        with self.log_path.open("a") as log:
            self.process = spawn(
                command, env=env, cwd=self.installation.cwd, stdout=log, stderr=log
            )
        return self.process

    def has_said(self, text: str) -> bool:
        """Since it was last started."""
        return text in self.log()[self._log_start :]

    def log(self) -> str:
        return self.log_path.read_text() if self.log_path.exists() else ""

    def failure_details(self) -> str:
        return self.log()


class Installation:
    """Nothing runs until start() or start_parts(). Leaving the `with` block removes it all."""

    def __init__(
        self, env: Mapping[str, str] | None = None, folder: str = "home", command: str = "serve"
    ) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="reach-test-")).resolve()
        self.home = self.scratch / folder
        # Where its commands run. Python and Celery import from there first.
        self.cwd: Path | None = None
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = {name: value for name, value in os.environ.items() if not is_setting(name)}
        self.env.pop("DJANGO_ALLOW_ASYNC_UNSAFE", None)
        self.env |= {"REACH_HOME": str(self.home), "REACH_PUBLIC_URL": self.url, **(env or {})}
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=30)
        self.server = Command(self, command, "--port", self.port, ready=self._has_announced)
        self.postgres, self.redis = Postgres(self.home), Redis(self.home)
        self.web = Command(self, "web", "--port", self.port, ready=self.is_ready)
        self.worker = Command(self, "worker", ready=self._worker_has_started)
        self.worker.env["REACH_LOG_LEVEL"] = "info"
        self._running = ExitStack()

    def start(self) -> Self:
        """Run everything under one `reach serve`, which restarts whatever dies."""
        self._running.enter_context(self.server)
        return self

    def start_parts(self) -> Self:
        """Run .postgres, .redis, .web and .worker apart: one that is stopped stays stopped."""
        services = {"DATABASE_URL": self.postgres, "REDIS_URL": self.redis}
        needed = [service for variable, service in services.items() if variable not in self.env]
        self._running.enter_context(ownership.run_for_server(self.home, needed))
        self.reach("migrate")
        self._running.enter_context(self.worker)
        self._running.enter_context(self.web)
        return self

    @contextmanager
    def another_web(self, port: int, env: Mapping[str, str] = {}) -> Iterator[Self]:
        """The same installation as seen through one more web process, which is its `web`."""
        other = copy(self)
        other.port, other.url = port, f"http://127.0.0.1:{port}"
        other.http = httpx.Client(base_url=other.url, trust_env=False, timeout=30)
        other.web = Command(self, "web", "--port", port, ready=other.is_ready)
        other.web.name, other.web.env = f"web-{port}", dict(env)
        with other.http, other.web:
            yield other

    def stop(self) -> None:
        self._running.close()

    def reach(
        self,
        *args: object,
        input: str | None = None,  # noqa: A002
        env: Mapping[str, str] | None = None,
        check: bool = True,
    ) -> subprocess.CompletedProcess[str]:
        result = subprocess.run(
            [*REACH, *map(str, args)],
            input=input or "",
            env={**self.env, **(env or {})},
            cwd=self.cwd,
            capture_output=True,
            text=True,
            timeout=120,
            start_new_session=True,  # so that no prompt finds the developer's terminal
        )
        assert not check or result.returncode == 0, result.stderr
        return result

    def rows(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        """Run a query directly in the private Postgres."""
        with self.connect() as connection:
            return connection.execute(sql, values).fetchall()

    def execute(self, sql: str) -> None:
        """Run statements that give no rows in the private Postgres."""
        with self.connect() as connection:
            connection.execute(sql)

    def wait_until_idle(self, seconds: float) -> bool:
        """Whether every queued and running call ended in that time."""
        some = "EXISTS (SELECT FROM gateway_call WHERE state = %s)"
        return self.wait_for(f"NOT ({some} OR {some})", seconds, "queued", "running")

    def wait_for(self, condition: str, seconds: float, *values: object) -> bool:
        """Whether this SQL condition became true in that time."""
        deadline = time.monotonic() + seconds
        while not self.rows(f"SELECT {condition}", *values)[0][0]:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.5)
        return True

    def log(self) -> str:
        return self.server.log() + self.web.log() + self.worker.log()

    def is_ready(self) -> bool:
        try:
            return self.http.get("/readyz").status_code == 200
        except httpx.TransportError:
            return False

    def connect(self) -> psycopg.Connection[tuple[Any, ...]]:
        sockets = str(home.postgres_socket_folder(self.home))
        return psycopg.connect(host=sockets, port=5432, user="reach", autocommit=True)

    def _worker_has_started(self) -> bool:
        return self.worker.has_said("The worker has started")

    def _has_announced(self) -> bool:
        return self.server.has_said("Agent-Reach is ready")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self.http.close()
        shutil.rmtree(home.run_folder(self.home), ignore_errors=True)
        shutil.rmtree(self.scratch)
