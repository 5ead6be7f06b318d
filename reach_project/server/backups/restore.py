"""Restoring a backup. It is loaded and checked in a staging folder, then moved into place."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from reach_project import database, home
from reach_project.server.backups import archive
from reach_project.server.backups.archive import DUMP, FILES, KEY, BackupInfo
from reach_project.server.embedded.postgres import Postgres
from runtime.actors import Actor
from runtime.errors import ConfigError


@dataclass(frozen=True)
class Restored:
    # A sentence that says what happened to the backup's unfinished calls.
    held_calls: str
    # The folder to which the replaced installation was moved.
    earlier: Path | None


def state_in(folder: Path) -> list[Path]:
    """The parts of an installation that the folder holds, its database first."""
    return [path for path in (Postgres(folder).data, folder / KEY, folder / FILES) if path.exists()]


def restore(path: Path, info: BackupInfo, folder: Path, *, actor: Actor) -> Restored:
    """The caller must hold the folder's locks, and must not have loaded Django's settings."""
    with _staging_folder(folder) as staging:
        print("Unpacking…", file=sys.stderr)
        archive.unpack(path, staging)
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
    from django.db import connection

    from gateway.calls.restore_detection import hold_all

    try:
        return hold_all(actor=actor, subject=info.made.isoformat())
    finally:
        connection.close()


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
