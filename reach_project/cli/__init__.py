"""The `reach` command. Its modules import Django inside each command, to keep `--help` quick."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Annotated

import typer

from reach_project.cli import (
    access,
    audit,
    backups,
    importing,
    leaks,
    manifests,
    policy,
    secrets,
    serving,
    tickets,
    tokens,
)
from runtime.errors import ConfigError

# The commands of manage.py for which the embedded services are not started.
NEED_NO_SERVICES = {
    *("help", "--help", "-h", "version", "--version", "check", "diffsettings", "spectacular"),
    *("collectstatic", "findstatic", "makemessages", "compilemessages", "startapp"),
}

app = typer.Typer(
    help="Agent-Reach: the gateway between AI agents and everything they touch.\n\n"
    "With REACH_URL and REACH_API_TOKEN set, commands act on the gateway at that address.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.add_typer(serving.app)
app.add_typer(manifests.app)
app.add_typer(importing.app)
app.add_typer(access.app)
app.add_typer(tokens.app)
app.add_typer(policy.app)
app.add_typer(leaks.app)
app.add_typer(secrets.app)
app.add_typer(secrets.rotation)
app.add_typer(tickets.app)
app.add_typer(tickets.calls)
app.add_typer(audit.app)
app.add_typer(backups.app)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"reach {version('agent-reach-gateway')}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    with _exit_on_error():
        app(prog_name="reach")


def manage() -> None:
    """The entry point of manage.py."""
    from django.core.management import execute_from_command_line

    from reach_project.database import use_settings
    from reach_project.server.embedded.ownership import run_for_command

    use_settings()
    command = sys.argv[1] if sys.argv[1:] else "help"
    with _exit_on_error(), nullcontext() if command in NEED_NO_SERVICES else run_for_command():
        execute_from_command_line()


@contextmanager
def _exit_on_error() -> Iterator[None]:
    """Turn the errors that an operator can fix into a message and an exit status."""
    try:
        yield
    except (ConfigError, OSError) as error:
        sys.exit(str(error))
    except UnicodeError:
        sys.exit("An argument or the input is not UTF-8 text. Give it in that encoding.")
    except Exception as error:
        # These are imported late, because loading them would make `reach --help` slow.
        import psycopg
        from django.db import OperationalError

        if not isinstance(error, OperationalError | psycopg.OperationalError):
            raise
        reason = str(error).partition("\n")[0]
        sys.exit(
            f"Cannot use the database ({reason}). "
            "Check DATABASE_URL, or start the embedded one with `reach serve`."
        )
