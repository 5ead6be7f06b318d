"""The embedded Postgres and Redis servers."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from reach_project.home import make_private, postgres_socket_folder, redis_socket
from reach_project.server.embedded import programs
from reach_project.server.embedded.child import Service, spawn
from runtime.errors import ConfigError

# `--auth=trust` is safe, since the server listens only on a socket in a private folder.
INITDB_OPTIONS = ["--username=reach", "--auth=trust", "--encoding=UTF8", "--no-locale"]
POSTGRES_OPTIONS = [
    "--listen_addresses=",
    "--port=5432",
    "--unix_socket_permissions=0700",
    "--max_connections=200",
    "--timezone=UTC",
    "--log_checkpoints=off",
    "--log_min_error_statement=panic",  # Statements hold callers' data.
]
# Redis holds only data that may be lost, so it saves nothing.
REDIS_OPTIONS = ["--port", "0", "--unixsocketperm", "700", "--save", "", "--loglevel", "warning"]


class Redis(Service):
    name = "redis"

    def launch(self, lock: int) -> subprocess.Popen[bytes]:
        path = redis_socket(self.home)
        with self.log_path.open("a") as log:
            return spawn(
                [programs.redis_server(), "--unixsocket", path, *REDIS_OPTIONS],
                cwd=make_private(path.parent),
                stdout=log,
                stderr=log,
                pass_fds=[lock],
            )

    def is_ready(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(redis_socket(self.home))) == 0


class Postgres(Service):
    name = "postgres"
    stop_signal = signal.SIGINT  # On SIGTERM it would wait for every client to disconnect.

    @property
    def data(self) -> Path:
        return self.home / "postgres"

    @property
    def major(self) -> int:
        return int((self.data / "PG_VERSION").read_text())

    def create(self, oldest: int = programs.OLDEST_POSTGRES) -> None:
        """Build the data folder under a temporary name, so that it is never left half made."""
        bin_folder = programs.postgres_folder(None, oldest)
        print(f"Creating a database in {self.data}…", file=sys.stderr)
        staging = self.data.with_suffix(".new")
        shutil.rmtree(staging, ignore_errors=True)
        with _access(make_private(staging)) as ([path], options), self.log_path.open("a") as log:
            options |= {"stdout": log, "stderr": log, "check": True}
            try:
                subprocess.run([bin_folder / "initdb", "-D", path, *INITDB_OPTIONS], **options)
                subprocess.run(
                    [bin_folder / "postgres", "--single", "-D", path, "postgres"],
                    input=b"CREATE DATABASE reach\n",
                    **options,
                )
            except subprocess.CalledProcessError as error:
                raise ConfigError(
                    f"Could not create the database. {self.failure_details()}"
                ) from error
        staging.rename(self.data)

    def client(self, program: str, *options: str) -> list[str]:
        """The command that runs one of Postgres's own tools on this database."""
        path = programs.postgres_folder(self.major) / program
        place = [f"--host={postgres_socket_folder(self.home)}", "--port=5432"]
        return [str(path), *place, "--username=reach", "--dbname=reach", *options]

    def launch(self, lock: int) -> subprocess.Popen[bytes]:
        if not self.data.exists():
            self.create()
        bin_folder = programs.postgres_folder(self.major)
        sockets = postgres_socket_folder(self.home)
        make_private(sockets.parent)
        make_private(sockets)
        # We hold the lock, so these are stale even if some other process now has their pid.
        for stale in self.data / "postmaster.pid", sockets / ".s.PGSQL.5432.lock":
            stale.unlink(missing_ok=True)
        with _access(self.data, sockets, keep=lock) as ([data_path, socket_path], options):
            command = [str(bin_folder / "postgres"), "-D", data_path, "-k", socket_path]
            with self.log_path.open("a") as log:
                return spawn([*command, *POSTGRES_OPTIONS], stdout=log, stderr=log, **options)

    def is_ready(self) -> bool:
        with suppress(FileNotFoundError):
            return (self.data / "postmaster.pid").read_text().split()[-1:] == ["ready"]
        return False


@contextmanager
def _access(*folders: Path, keep: int | None = None) -> Iterator[tuple[list[str], dict[str, Any]]]:
    """The paths and the Popen options with which to run a Postgres program on these folders.

    Postgres refuses to run as root, so root runs it as another user. That user gets the folders
    as open descriptors, and needs no access to their parents, such as /root.
    """
    kept = [] if keep is None else [keep]
    options: dict[str, Any] = {"cwd": "/", "env": {"PATH": os.defpath, "LC_ALL": "C"}}
    if os.geteuid() != 0:
        yield [str(folder) for folder in folders], {**options, "pass_fds": kept}
        return
    user = _unprivileged_user(folders[0])
    with ExitStack() as stack:
        descriptors = []
        for folder in folders:
            descriptors.append(descriptor := os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW))
            stack.callback(os.close, descriptor)
            os.fchown(descriptor, user.pw_uid, user.pw_gid)
        options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        paths = [f"/proc/self/fd/{descriptor}" for descriptor in descriptors]
        yield paths, {**options, "pass_fds": kept + descriptors}


def _unprivileged_user(data: Path) -> pwd.struct_passwd:
    if sys.platform == "linux":
        for name in data.owner(), "postgres", "nobody":
            with suppress(KeyError):
                if (user := pwd.getpwnam(name)).pw_uid != 0:
                    return user
    raise ConfigError("Postgres cannot run as root here. Run as another user, or set DATABASE_URL.")
