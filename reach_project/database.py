"""Migrating the database, and checking that it is up to date."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager

import django
import psycopg
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from reach_project import home
from runtime.actors import GATEWAY
from runtime.errors import ConfigError

MIGRATION_LOCK = int.from_bytes(b"migrate")


def use_settings() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "reach_project.settings"


def set_up() -> None:
    use_settings()
    os.environ["REACH_HOME"] = str(home.folder())  # Lower layers do not know the default.
    django.setup()


def migrate(*, detect_restore: bool = True) -> None:
    """Many machines may run this at once, since a lock lets only one migrate at a time."""
    set_up()
    with _migration_lock(), closing(connection):
        if pending := _count_pending_migrations():
            print(f"Applying {pending} migrations…", file=sys.stderr)
        call_command("migrate", interactive=False, verbosity=0, skip_checks=True)
        _check_master_key()
        _make_first_signing_key()
        if detect_restore:
            hold_calls_if_restored()


def check() -> None:
    set_up()
    if _count_pending_migrations():
        raise ConfigError("The database is not up to date. Run `reach migrate` first.")
    _check_master_key()


def hold_calls_if_restored() -> None:
    """Run this before accepting calls: a worker may not be able to tell new calls from old."""
    from gateway.calls.restore_detection import hold_if_restored

    hold_if_restored()


def require_known_schema() -> None:
    set_up()
    loader = MigrationExecutor(connection).loader
    applied = loader.applied_migrations.keys()
    if not applied or applied - loader.disk_migrations.keys():
        raise ConfigError(
            "This database is not from this version of Agent-Reach, nor an earlier one."
        )


@contextmanager
def _migration_lock() -> Iterator[None]:
    """A transaction lock on its own connection, since a pooler would keep a session lock."""
    with psycopg.connect(home.database_url(), connect_timeout=3) as holder:
        holder.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        holder.execute("SELECT pg_advisory_xact_lock(%s)", [MIGRATION_LOCK])
        yield


def _count_pending_migrations() -> int:
    executor = MigrationExecutor(connection)
    return len(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def _make_first_signing_key() -> None:
    from acl.actions import rotate_signing_key
    from acl.models import SigningKey

    if not SigningKey.objects.exists():
        rotate_signing_key(actor=GATEWAY)


def _check_master_key() -> None:
    from runtime import keyring  # This import needs Django to be set up.

    keyring.current()
