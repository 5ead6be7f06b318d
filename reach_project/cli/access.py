"""The commands for keys, temporary roles and console users."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from reach_project.cli.installation import actor, connect
from reach_project.cli.terminal import (
    ask_password,
    format_value,
    parse_duration,
    print_status,
    print_table,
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
    connect()
    from acl import actions
    from acl.models import Agent
    from registry.actions import find

    expires_at = None if expires is None else datetime.now(UTC) + expires
    typer.echo(actions.create_key(find(Agent, agent), actor=actor(), expires_at=expires_at)[1])


@keys.command("list")
def list_keys() -> None:
    """List every key by its id."""
    connect()
    from acl.models import Key

    rows = (
        (key.id, key.agent, key.state, key.created_at, key.expires_at, key.last_used_at)
        for key in Key.objects.select_related("agent")
    )
    print_table(("id", "agent", "state", "created", "expires", "last_used"), rows)


@keys.command("revoke")
def revoke_keys(which: Annotated[str, typer.Argument(metavar="AGENT|KEY_ID")]) -> None:
    """Revoke one key, or all of an agent's."""
    connect()
    from acl.actions import revoke_key
    from acl.models import Agent, Key
    from registry.actions import config_transaction

    with config_transaction():
        named = Key.objects.filter(pk=which) or Key.objects.filter(agent__name=which)
        agents = Agent.objects.values_list("name", flat=True)
        if not named and which not in agents:
            # What was typed is not repeated, since it may be a whole key.
            fix = did_you_mean(which, agents) or " See `reach key list`."
            raise ConfigError(f"That is neither an agent nor a key's id.{fix}")
        live = [key for key in named if not key.revoked_at]
        for key in live:
            revoke_key(key, actor=actor())
    revoked = ", ".join(key.id for key in live)
    print_status(f"Revoked {revoked}." if live else "There was no key left to revoke.")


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
    connect()
    from acl import actions
    from acl.models import Agent
    from registry.actions import find

    typer.echo(actions.rotate_keys(find(Agent, agent), overlap, actor=actor())[1])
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
    connect()
    from acl.actions import grant_role
    from acl.models import Agent, Rule
    from registry.actions import find

    until = datetime.now(UTC) + period
    holder = find(Agent, agent)
    grant_role(holder, role, until, reason=reason, session_id=session or "", actor=actor())
    print_status(f"{agent} holds {role} until {format_value(until)}.")
    roles = {named for rule in Rule.objects.all() for named in rule.settings["role"]}
    if role not in roles:
        print_status(f"Warning: no rule names that role.{did_you_mean(role, roles)}")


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
def list_users() -> None:
    """List every person, and who they are at their identity provider."""
    connect()
    from django.contrib.auth.models import User

    people = User.objects.order_by("username")
    columns = ("username", "is_active", "email", "identity__issuer", "identity__subject")
    rows = (
        (name, "active" if active else "inactive", *rest)
        for name, active, *rest in people.values_list(*columns)
    )
    print_table(("name", "state", "email", "issuer", "subject"), rows)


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
