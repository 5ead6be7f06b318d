"""The commands that back up and restore the embedded installation."""

import os
from pathlib import Path
from typing import Annotated

import typer

from reach_project.cli.installation import actor, connect, require_local
from reach_project.cli.terminal import confirm, print_status
from runtime.errors import ConfigError

app = typer.Typer()


@app.command()
def backup(file: Annotated[Path, typer.Argument(help="A new file, to keep secret.")]) -> None:
    """Save the embedded installation, running or not: database, master key and stored files."""
    _require_embedded()
    if os.path.lexists(file):
        raise ConfigError(f"{file} exists already. Choose another name, or remove it first.")
    if not file.parent.is_dir():
        raise ConfigError(f"There is no folder {file.parent}.")
    connect()
    from audit.writer import record_event
    from reach_project.server.backups import back_up

    record_event(actor(), "backup.create", file.name)
    back_up(file)
    if os.environ.get("REACH_SECRET_KEY"):
        print_status(f"Saved {file}. Restoring it needs today's REACH_SECRET_KEY.")
    else:
        print_status(f"Saved {file}. It holds the master key, so keep it secret.")
    if os.environ.get("REACH_STORAGE"):
        print_status("The files in REACH_STORAGE are not in it.")


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(help="What `reach backup` wrote.")],
    yes: Annotated[bool, typer.Option("--yes", help="Replace an installation unasked.")] = False,
) -> None:
    """Make the state folder what a backup holds. Stop the server first."""
    _require_embedded()
    from reach_project import home
    from reach_project.server import backups
    from reach_project.server.embedded.ownership import run_for_server

    folder, info = home.folder(), backups.read_info(file)
    made = f"{info.made:%Y-%m-%d %H:%M:%S} UTC"
    with run_for_server(folder, []):
        if backups.state_in(folder) and not yes:
            confirm(
                f"Replace the installation in {folder} with the backup of {made}?",
                unasked=f"{folder} holds an installation. Add --yes to replace it.",
            )
        done = backups.restore(file, info, folder, actor=actor())
    print_status(f"Restored the backup of {made} in {folder}.")
    print_status(done.held_calls)
    print_status(
        "Any key or access that was revoked after the backup now works again. Revoke it again."
    )
    if done.earlier:
        print_status(f"What it replaced is in {done.earlier}; delete that when you are sure.")


def _require_embedded() -> None:
    require_local()
    if os.environ.get("DATABASE_URL"):
        raise ConfigError(
            "This command is for the embedded database, and DATABASE_URL names another. "
            "Use that database's own tools, such as pg_dump."
        )
