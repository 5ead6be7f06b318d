"""The commands for personal tokens. They run only on the host, since no token makes another."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from reach_project.cli.installation import actor, connect
from reach_project.cli.terminal import (
    AsJson,
    format_value,
    log_in,
    parse_duration,
    print_listing,
    print_status,
)
from runtime.errors import ConfigError

app = typer.Typer(name="token", help="People's tokens for the operator API.", no_args_is_help=True)


@app.command("create")
def create_token(
    user: str,
    expires: Annotated[
        timedelta | None,
        typer.Option(parser=parse_duration, metavar="90d", help="How long; 90 days by default."),
    ] = None,
    scope: Annotated[
        list[str] | None,
        typer.Option(help="read, write, approve or admin; read and write by default. Repeatable."),
    ] = None,
    name: Annotated[str, typer.Option(help="What it is for.")] = "",
) -> None:
    """Print a new token that acts as this person. It is never shown again."""
    connect()
    from accounts import tokens
    from accounts.people import find_person

    person = find_person(user)
    if has_second_factor := tokens.needs_second_factor(person):
        print_status(f"{user} must use a second factor, so they must log in to get a token.")
        log_in(user)
    token, text = tokens.create_token(
        person,
        actor=actor(),
        name=name,
        scopes=scope or tokens.DEFAULT_SCOPES,
        expires_at=None if expires is None else datetime.now(UTC) + expires,
        has_second_factor=has_second_factor,
    )
    typer.echo(text)
    print_status(
        f"Its scopes are {', '.join(token.scopes)}, and it ends {format_value(token.expires_at)}."
    )


@app.command("list")
def list_tokens(as_json: AsJson = False) -> None:
    """List every token by its id."""
    connect()
    from django.db.models import F

    from accounts.models import PersonalToken

    columns = ("id", "scopes", "created_at", "expires_at", "last_used_at", "name")
    rows = PersonalToken.objects.order_by("created_at").values(*columns, user=F("person__username"))
    print_listing(rows, ("id", "user", *columns[1:]), as_json=as_json)


@app.command("revoke")
def revoke_tokens(which: Annotated[str, typer.Argument(metavar="USER|TOKEN_ID")]) -> None:
    """Revoke one token, or all of a person's."""
    connect()
    from accounts.models import PersonalToken
    from accounts.tokens import revoke_token

    tokens = PersonalToken.objects.order_by("created_at")
    if not (named := tokens.filter(pk=which) or tokens.filter(person__username=which)):
        # What was typed is not repeated, since it may be a whole token.
        raise ConfigError("No token has that id or that person. See `reach token list`.")
    for token in named:
        revoke_token(token, actor=actor())
    print_status(f"Revoked {', '.join(token.id for token in named)}.")
