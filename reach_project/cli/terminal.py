"""Input and output that commands share: messages, tables, durations, times and prompts."""

import json
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any

import typer

from runtime.errors import ConfigError
from runtime.formatting import format_time, printable

if TYPE_CHECKING:
    from accounts.actors import PersonActor

UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_DURATION = re.compile(r"([0-9]{1,5})([smhdw])")

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def print_status(message: str) -> None:
    """Messages go to stderr, so that stdout holds only what a script would read."""
    typer.echo(message, err=True)


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print_status(f"Warning: {printable(warning)}")


def waiting(message: str) -> AbstractContextManager[Any]:
    """Show a spinner, if a person is watching."""
    if not sys.stderr.isatty():
        return nullcontext()
    from rich.console import Console

    return Console(stderr=True).status(message)


def print_json(value: object) -> None:
    """All but ASCII is escaped, so that no text can control a terminal."""
    typer.echo(json.dumps(value, indent=2, default=format_value))


def print_listing(
    rows: Iterable[Mapping[str, Any]], columns: Sequence[str], *, as_json: bool
) -> None:
    """JSON has every key of each row. In a table, `created_at` has the heading CREATED."""
    if as_json:
        print_json(list(rows))
        return

    def cell(row: Mapping[str, Any], column: str) -> object:
        is_time = column.endswith("_at") and isinstance(row[column], str)
        return datetime.fromisoformat(row[column]) if is_time else row[column]

    headings = [column.removesuffix("_at") for column in columns]
    _print_table(headings, ([cell(row, column) for column in columns] for row in rows))


def _print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The columns line up in a terminal, and a script can split them on whitespace."""
    lines = [
        [heading.upper() for heading in headings],
        *(list(map(format_value, row)) for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        typer.echo("  ".join(map(str.ljust, line, widths)).rstrip())


def format_value(value: object) -> str:
    if isinstance(value, datetime):
        return format_time(value)
    if isinstance(value, list):
        value = ",".join(value)
    return printable(str(value or "-"))


def parse_duration(text: str) -> timedelta:
    if not (match := _DURATION.fullmatch(text)):
        raise typer.BadParameter("Give a number and one of s, m, h, d and w, such as 30m or 90d.")
    return timedelta(**{UNITS[match[2]]: int(match[1])})


def parse_past_time(text: str) -> datetime:
    """Parse a duration as that long ago, or an ISO date. A date without an offset is in UTC."""
    if _DURATION.fullmatch(text):
        return datetime.now(UTC) - parse_duration(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(
            "Give a duration, as in 7d, or a date, as in 2026-01-31."
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def confirm(question: str, *, unasked: str) -> None:
    """End the command unless the person agrees. Without a terminal, `unasked` is the error."""
    if not sys.stdin.isatty():
        raise ConfigError(f"Nothing was changed: {unasked}")
    typer.confirm(question, abort=True, err=True)


def ask_password(username: str, *, new: bool = False) -> str:
    """A password is never an argument, which would show in process lists and shell history."""
    if password := os.environ.get("REACH_PASSWORD"):
        return password
    if not sys.stdin.isatty():
        raise ConfigError("There is no terminal to ask for the password in. Set REACH_PASSWORD.")
    prompt = f"Password for {username}"
    return str(typer.prompt(prompt, hide_input=True, confirmation_prompt=new, err=True))


def log_in(username: str) -> "PersonActor":
    from accounts.command_line import sign_in

    return sign_in(username, ask_password(username), _ask_code)


def _ask_code() -> str:
    if code := os.environ.get("REACH_LOGIN_CODE"):
        return code
    if not sys.stdin.isatty():
        raise ConfigError(
            "This person has a second factor. Set REACH_LOGIN_CODE to a code from their "
            "authenticator app, or to a recovery code."
        )
    prompt = "Code from your authenticator app, or a recovery code"
    return str(typer.prompt(prompt, hide_input=True, err=True))
