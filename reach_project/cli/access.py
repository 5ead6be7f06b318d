"""The commands for keys, temporary roles and console users."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from reach_project.cli.client import client
from reach_project.cli.installation import actor, connect
from reach_project.cli.terminal import (
    AsJson,
    ask_password,
    format_value,
    parse_duration,
    print_listing,
    print_status,
)
from runtime.errors import ConfigError, did_you_mean

app = typer.Typer()
keys = typer.Typer(help="Agents' keys.", no_args_is_help=True)
users = typer.Typer(help="The people who use the console.", no_args_is_help=True)
app.add_typer(keys, name="key")
app.add_typer(users, name="user")


@keys.command("create")
def create_key(
    agent: str,
    expires: Annotated[
        timedelta | None,
        typer.Option(
            parser=parse_duration,
            metavar="90d",
            help="How long it works; by default it never expires.",
        ),
    ] = None,
) -> None:
    """Print a new key for an agent. It is never shown again."""
    expires_at = None if expires is None else datetime.now(UTC) + expires
    typer.echo(client().call("POST", "keys/", {"agent": agent, "expires_at": expires_at})["key"])


@keys.command("list")
def list_keys(as_json: AsJson = False) -> None:
    """List every key by its id."""
    columns = ("id", "agent", "state", "created_at", "expires_at", "last_used_at")
    print_listing(client().rows("keys/"), columns, as_json=as_json)


@keys.command("revoke")
def revoke_keys(which: Annotated[str, typer.Argument(metavar="AGENT|KEY_ID")]) -> None:
    """Revoke one key, or all of an agent's."""
    api = client()
    # What was typed is neither sent nor repeated until it is known, since it may be a whole key.
    every = {key["id"]: key for key in api.rows("keys/")}
    if which in every:
        live = [] if every[which]["revoked_at"] else [which]
        api.call("POST", f"keys/{which}/revoke/")
    else:
        agents = {key["agent"] for key in every.values()}
        if which not in agents:
            agents.update(agent["name"] for agent in api.rows_if_allowed("agents/") or ())
        if which not in agents:
            fix = did_you_mean(which, agents) or " See `reach key list`."
            raise ConfigError(f"That is neither an agent nor a key's id.{fix}")
        live = api.call("POST", "keys/revoke-all/", {"agent": which})["revoked"]
    print_status(f"Revoked {', '.join(live)}." if live else "There was no key left to revoke.")


@keys.command("rotate")
def rotate_keys(
    agent: str,
    overlap: Annotated[
        timedelta,
        typer.Option(
            parser=parse_duration,
            metavar="1h",
            default_factory=lambda: "1h",
            show_default="1h",
            help="How long the older keys go on working.",
        ),
    ],
) -> None:
    """Print a new key for an agent, and let its others expire."""
    terms = {"agent": agent, "overlap": overlap.total_seconds()}
    typer.echo(client().call("POST", "keys/rotate/", terms)["key"])
    print_status(f"The older keys stop working by {format_value(datetime.now(UTC) + overlap)}.")


@app.command()
def grant(
    agent: str,
    role: str,
    period: Annotated[
        timedelta, typer.Option("--for", parser=parse_duration, metavar="30m", help="How long.")
    ],
    reason: Annotated[str, typer.Option(help="Why, for the audit log.")],
    session: Annotated[str | None, typer.Option(help="Only for calls in this session.")] = None,
) -> None:
    """Give an agent a role for a time."""
    if session == "":
        raise ConfigError("--session is empty. Leave it out to grant the role in every session.")
    api, until = client(), datetime.now(UTC) + period
    terms = {"expires_at": until, "reason": reason, "session_id": session or ""}
    api.call("POST", "grants/", {"agent": agent, "role": role, **terms})
    print_status(f"{agent} holds {role} until {format_value(until)}.")


@users.command("create")
def create_user(
    name: str,
    group: Annotated[
        list[str] | None,
        typer.Option(help="operators, approvers, auditors, or a group that an approval names."),
    ] = None,
    superuser: Annotated[bool, typer.Option("--superuser", help="May do everything.")] = False,
    email: Annotated[str, typer.Option(help="Nobody approves a call made for them.")] = "",
) -> None:
    """Create a console user. The password comes from a prompt, or from REACH_PASSWORD."""
    connect()
    from accounts.people import create_person

    password = ask_password(name, new=True)
    create_person(name, password, group or (), superuser, actor=actor(), email=email)
    print_status(f"Created {name}.")


@users.command("list")
def list_users(as_json: AsJson = False) -> None:
    """List every person, and who they are at their identity provider."""
    connect()
    from django.contrib.auth.models import User

    people = User.objects.order_by("username")
    fields = ("username", "is_active", "email", "identity__issuer", "identity__subject")
    columns = ("name", "state", "email", "issuer", "subject")
    rows = (
        dict(zip(columns, (name, "active" if active else "inactive", *rest), strict=True))
        for name, active, *rest in people.values_list(*fields)
    )
    print_listing(rows, columns, as_json=as_json)


@users.command("recover")
def recover_user(name: str) -> None:
    """Let a person in again: set a new password, remove their second factors, lift any lockout."""
    connect()
    from accounts.people import find_person, recover

    recover(find_person(name), ask_password(name, new=True), actor=actor())
    print_status(f"{name} is active, with a new password, no second factor and no lockout.")


@users.command("link")
def link_user(
    name: str,
    provider: str,
    subject: Annotated[str, typer.Argument(help="The provider's `sub`. See `reach user list`.")],
) -> None:
    """Make a person from an identity provider log in to this account."""
    connect()
    from accounts.people import find_person
    from accounts.providers.actions import link
    from accounts.providers.models import IdentityProvider
    from registry.actions import find

    link(find_person(name), find(IdentityProvider, provider), subject, actor=actor())
    print_status(f"{name} now logs in through {provider}.")


@users.command("unlink")
def unlink_user(name: str) -> None:
    """Separate an account from its identity provider. One with no password is deactivated."""
    connect()
    from accounts.people import find_person
    from accounts.providers.actions import unlink

    unlink(find_person(name), actor=actor())
    print_status(f"{name} no longer logs in through a provider.")
