"""Deciding who runs the embedded services: the server, or else the first command to need them.

There are four file locks. `server` prevents a second server. `owner` is held by the process that
runs the services. `starting` makes the others wait until the services are ready. Every command
holds `users` shared, and a command that is the owner takes it exclusively before it stops them.
"""

import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from reach_project import home
from reach_project.server.embedded.child import Service, lock, try_lock
from reach_project.server.embedded.services import Postgres, Redis
from runtime.errors import ConfigError


def needed_services(folder: Path) -> list[Service]:
    services = {"DATABASE_URL": Postgres(folder), "REDIS_URL": Redis(folder)}
    return [service for variable, service in services.items() if not os.environ.get(variable)]


@contextmanager
def run_for_server(folder: Path, services: list[Service]) -> Iterator[None]:
    """Run the services as the folder's one server."""
    with _open(folder, "server") as server, ExitStack() as stack:
        if not try_lock(server):
            raise ConfigError(
                f"Agent-Reach is already running in {folder}. "
                "Stop it first, or set REACH_HOME to another folder."
            )
        lock(stack.enter_context(_open(folder, "owner")), f"a command in {folder} to finish")
        with _open(folder, "starting") as starting:
            lock(starting, "a command to start")
            for service in services:
                stack.enter_context(service)
        yield


@contextmanager
def run_for_command() -> Iterator[None]:
    """Keep the services running during a command. Start them if no other process has."""
    folder = home.folder()
    with ExitStack() as stack:
        if services := needed_services(folder):
            users = stack.enter_context(_open(folder, "users"))
            fcntl.flock(users, fcntl.LOCK_SH)
            with _open(folder, "starting") as starting:
                lock(starting, "Postgres and Redis to start")
                if try_lock(stack.enter_context(_open(folder, "owner"))):
                    for service in services:
                        stack.enter_context(service)
                    stack.callback(_wait_for_other_commands, users)
        yield


def _wait_for_other_commands(users: IO[str]) -> None:
    if not try_lock(users):
        # Another command may share a pipe with this one, and be waiting for it to close.
        with suppress(BrokenPipeError):
            sys.stdout.flush()
        with Path(os.devnull).open("r+") as nothing:
            os.dup2(nothing.fileno(), 0)
            os.dup2(nothing.fileno(), 1)
        lock(users, "the other commands that use this one's Postgres and Redis")


def _open(folder: Path, name: str) -> IO[str]:
    return (home.make_private(home.make_private(folder) / "locks") / name).open("a")
