"""Connects a command to the installation that the environment names."""

import atexit
import getpass
import os
import shlex
from contextlib import ExitStack
from typing import TYPE_CHECKING

from runtime.errors import ConfigError

if TYPE_CHECKING:
    from runtime.actors import Actor


def actor() -> "Actor":
    """The actor of local commands, named after the operating system's user."""
    from runtime.actors import SystemActor

    try:
        return SystemActor(f"cli:{getpass.getuser()}")
    except (KeyError, OSError):  # a container's user often has no name
        return SystemActor(f"cli:{os.getuid()}")


def is_remote() -> bool:
    """REACH_URL alone does not decide this, since the SDK's users set it too."""
    return "REACH_API_TOKEN" in os.environ


def require_local() -> None:
    if is_remote():
        raise ConfigError(
            "This command works only on the gateway's host, and not through REACH_URL. "
            "To use the installation on this machine, unset REACH_API_TOKEN."
        )


def set_up_without_database() -> None:
    """For code that needs Django's models, but none of their rows. It creates no state folder."""
    from reach_project import database

    database.set_up()


def exists() -> bool:
    from reach_project import home
    from reach_project.server.embedded.services import Postgres

    return bool(os.environ.get("DATABASE_URL")) or Postgres(home.folder()).data.exists()


def connect() -> None:
    """Set Django up on a migrated installation whose key matches, until the command ends."""
    from reach_project import database, home
    from reach_project.server.embedded.ownership import run_for_command

    require_local()
    if not exists():
        demo = home.demo_folder()
        export = f"export REACH_HOME={shlex.quote(str(demo))}"
        raise ConfigError(
            f"There is no installation in {home.folder()}. Create one with `reach serve` or "
            "`reach migrate`, or point REACH_HOME or DATABASE_URL at yours. "
            "For one that runs elsewhere, set REACH_URL and REACH_API_TOKEN."
            + (f"\nTo use the demo, run: {export}" if demo.exists() else "")
        )
    services = ExitStack()
    atexit.register(services.close)
    services.enter_context(run_for_command())
    database.check()
