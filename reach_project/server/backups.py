"""Backing up and restoring the embedded installation.

A backup is a zip file, whose checksums reveal damage. To restore one, it is loaded and checked in
a staging folder, and only then moved into place.
"""

import os
import shutil
import subprocess
import sys
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Literal
from zipfile import BadZipFile, ZipFile

import msgspec
from django.db import connection

from reach_project import database, home
from reach_project.server.embedded.services import Postgres
from runtime.actors import Actor
from runtime.errors import ConfigError

INFO = "agent-reach-backup.json"
DUMP = "database.dump"
# These two have the same names in the state folder.
KEY = "secret_key"
FILES = "files"


class BackupInfo(msgspec.Struct, frozen=True):
    format: Literal[1]
    made: datetime
    postgres: int


@dataclass(frozen=True)
class Restored:
    # A sentence that says what happened to the backup's unfinished calls.
    held_calls: str
    # The folder to which the replaced installation was moved.
    earlier: Path | None


def back_up(path: Path) -> None:
    """Write a backup atomically, to a file that only its owner can read."""
    postgres, key = Postgres(home.folder()), home.secret_key()
    with TemporaryDirectory(dir=path.parent, prefix=".reach-backup-") as scratch:
        staging = Path(scratch, path.name)
        staging.touch(0o600)
        with ZipFile(staging, "w", strict_timestamps=False) as archive:
            info = BackupInfo(1, datetime.now(UTC).replace(microsecond=0), postgres.major)
            archive.writestr(INFO, msgspec.json.encode(info))
            _add_dump(archive, postgres)
            if home.secret_key() != key:
                raise ConfigError("The master key was rotated during the backup. Run it again.")
            if not os.environ.get("REACH_SECRET_KEY"):
                archive.writestr(KEY, f"{key}\n")
            # The files are copied after the dump, so that each file that it names exists.
            _add_files(archive, home.folder() / FILES)
        with staging.open("rb") as written:
            os.fsync(written.fileno())
        staging.rename(path)


def _add_dump(archive: ZipFile, postgres: Postgres) -> None:
    print("Dumping the database…", file=sys.stderr)
    command = postgres.client("pg_dump", "--format=custom", "--compress=1")
    with TemporaryFile("w+") as errors, archive.open(DUMP, "w", force_zip64=True) as member:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, env={}) as dump:
            assert dump.stdout
            shutil.copyfileobj(dump.stdout, member)
        if dump.returncode:
            errors.seek(0)
            raise ConfigError(f"Could not dump the database. {errors.read().strip()}")


def _add_files(archive: ZipFile, folder: Path) -> None:
    if files := [path for path in folder.rglob("*") if path.is_file()]:
        print(f"Copying {len(files)} stored files…", file=sys.stderr)
    for path in files:
        with suppress(FileNotFoundError):  # The file has just expired.
            archive.write(path, path.relative_to(folder.parent))


def read_info(path: Path) -> BackupInfo:
    with _opened(path) as archive:
        archive.getinfo(DUMP)
        return msgspec.json.decode(archive.read(INFO), type=BackupInfo)


def _unpack(path: Path, folder: Path) -> None:
    with _opened(path) as archive:
        for name in archive.namelist():
            if name in (DUMP, KEY) or name.startswith(f"{FILES}/"):
                Path(archive.extract(name, folder)).chmod(0o600)


@contextmanager
def _opened(path: Path) -> Iterator[ZipFile]:
    try:
        with ZipFile(path) as archive:
            yield archive
    # zipfile raises RuntimeError for a member that is encrypted or packed in an unknown way.
    except (BadZipFile, EOFError, KeyError, RuntimeError, zlib.error, msgspec.DecodeError) as error:
        raise ConfigError(
            f"{path} is damaged, or is not a backup from `reach backup`. Nothing was changed."
        ) from error


def state_in(folder: Path) -> list[Path]:
    """The parts of an installation that the folder holds, its database first."""
    return [path for path in (Postgres(folder).data, folder / KEY, folder / FILES) if path.exists()]


def restore(path: Path, info: BackupInfo, folder: Path, *, actor: Actor) -> Restored:
    """The caller must hold the folder's locks, and must not have loaded Django's settings."""
    with _staging_folder(folder) as staging:
        print("Unpacking…", file=sys.stderr)
        _unpack(path, staging)
        if not (staging / KEY).exists() and not os.environ.get("REACH_SECRET_KEY"):
            raise ConfigError(
                "This backup holds no master key. Set REACH_SECRET_KEY to the one that it was "
                "made under. Nothing was changed."
            )
        postgres = Postgres(staging)
        postgres.create(oldest=info.postgres)
        with postgres:
            _load(postgres, staging / DUMP)
            held = _migrate_and_hold_calls(info, actor)
        os.sync()  # The new key and files must be on disk before the old ones are moved.
        return Restored(held, _swap(staging, folder))


@contextmanager
def _staging_folder(folder: Path) -> Iterator[Path]:
    staging = folder / "restoring"
    if staging.exists():  # An earlier restore was killed.
        Postgres(staging).end_orphans()
        shutil.rmtree(staging)
    home.make_private(home.make_private(staging) / FILES)
    os.environ["REACH_HOME"] = str(staging)
    try:
        yield staging
    finally:
        os.environ["REACH_HOME"] = str(folder)
        shutil.rmtree(home.run_folder(staging), ignore_errors=True)
        shutil.rmtree(staging)


def _load(postgres: Postgres, dump: Path) -> None:
    print("Loading the database…", file=sys.stderr)
    for command in (
        postgres.client("pg_restore", "--single-transaction", "--no-owner", str(dump)),
        postgres.client("vacuumdb", "--analyze-only"),
    ):
        result = subprocess.run(command, capture_output=True, text=True, env={})
        if result.returncode:
            reason = result.stderr.partition("\n")[0]
            raise ConfigError(f"Could not load the backup ({reason}). Nothing was changed.")


def _migrate_and_hold_calls(info: BackupInfo, actor: Actor) -> str:
    database.require_known_schema()
    database.migrate(detect_restore=False)  # This also refuses a wrong master key.
    from gateway.calls.restore_detection import hold_all

    with closing(connection):
        return hold_all(actor=actor, subject=info.made.isoformat())


def _swap(staging: Path, folder: Path) -> Path | None:
    """Move the old database out first and the new one in last, so neither meets a wrong key."""
    from gateway.calls.restore_watermarks import FILE_PREFIX

    Postgres(folder).end_orphans()
    aside = folder / f"replaced-{datetime.now(UTC):%Y%m%d-%H%M%S}"
    for path in (earlier := state_in(folder)):
        path.rename(home.make_private(aside) / path.name)
    for path in reversed(state_in(staging)):
        path.rename(folder / path.name)
    for path in folder.glob(f"{FILE_PREFIX}*"):  # A worker would report this restore again.
        path.unlink()
    return aside if earlier else None
