"""The commands that read the audit log."""

import sys
import time
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal

import typer

from reach_project.cli.client import client
from reach_project.cli.installation import actor, connect
from reach_project.cli.terminal import parse_past_time, print_status
from runtime.errors import ConfigError
from runtime.formatting import printable

app = typer.Typer(name="audit", help="The audit log.", no_args_is_help=True)

PROGRESS_EVERY_S = 3


@app.command("export")
def export_log(
    since: Annotated[
        datetime | None,
        typer.Option(parser=parse_past_time, metavar="7d|DATE", help="A duration, or an ISO date."),
    ] = None,
    trace: Annotated[str | None, typer.Option(help="Only the calls of this trace.")] = None,
    form: Annotated[Literal["jsonl", "csv"], typer.Option("--format")] = "jsonl",
    events: Annotated[
        bool, typer.Option("--events", help="Changes, decisions and logins instead of calls.")
    ] = False,
) -> None:
    """Print one line for each finished call, oldest first."""
    if trace == "":
        raise ConfigError("--trace is empty. Leave it out to export every call.")
    if events and trace is not None:
        raise ConfigError("Events belong to no trace. Give either --events or --trace.")
    query = {"format": form, "since": since and since.isoformat()}
    if events:
        _print(client().stream("GET", "events/export/", **query))
    else:
        _print(client().stream("GET", "calls/export/", trace=trace, finished="true", **query))


@app.command()
def seals(
    latest: Annotated[
        bool, typer.Option("--latest", help="Only each log's newest, which covers the others.")
    ] = False,
) -> None:
    """Print the signed seals. Keep them elsewhere, to check later that none was cut off."""
    connect()
    from audit.seals import export

    _print(export(latest=latest, actor=actor()))


@app.command()
def verify(
    kept: Annotated[
        typer.FileBinaryRead | None,
        typer.Option("--seals", metavar="FILE", help="Seals exported or shipped earlier."),
    ] = None,
) -> None:
    """Check every row against its seal, and print what was edited, removed or inserted."""
    connect()
    from audit.models import LOGS
    from audit.verification import Verification, against_kept_seals

    errors = _print_errors(against_kept_seals(kept)) if kept else 0
    for log in LOGS:
        check = Verification(log, progress=_Progress(f"rows of {log}").add)
        errors += _print_errors(check.errors())
        print_status(check.summary())
    if errors:
        raise ConfigError(f"The audit log has been tampered with. Faults found: {errors:,}.")
    print_status("The audit log is intact.")


class _Progress:
    def __init__(self, unit: str) -> None:
        self._unit, self._count = unit, 0
        self._shown_at = time.monotonic()

    def add(self, count: int) -> None:
        self._count += count
        if time.monotonic() - self._shown_at > PROGRESS_EVERY_S:
            self._shown_at = time.monotonic()
            print_status(f"{self._count:,} {self._unit}…")


def _print_errors(errors: Iterable[object]) -> int:
    count = 0
    for error in errors:
        typer.echo(printable(str(error)))
        count += 1
    return count


def _print(chunks: Iterable[bytes]) -> None:
    progress = _Progress("lines")
    for chunk in chunks:
        sys.stdout.buffer.write(chunk)
        if not sys.stdout.isatty():
            progress.add(chunk.count(b"\n"))
    # If the pipe is closed, flushing here ends the command quietly. At exit it prints an error.
    sys.stdout.buffer.flush()
