"""The commands for upstreams' secrets and the gateway's own keys. None of them prints a value."""

import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from reach_project.cli.installation import actor, connect
from reach_project.cli.terminal import print_status, print_table
from runtime.errors import ConfigError

if TYPE_CHECKING:
    from registry.models import Connector

app = typer.Typer(name="secret", help="Upstreams' credentials, encrypted.", no_args_is_help=True)
rotation = typer.Typer(name="rotate", help="Replace the gateway's own keys.", no_args_is_help=True)


# Extra arguments are refused here, because Typer's own error would print the secret.
@app.command("set", context_settings={"allow_extra_args": True})
def set_secret(
    context: typer.Context,
    name: str,
    connector: Annotated[
        list[str] | None,
        typer.Option(help="Who gets it. By default those that have it, or else that name it."),
    ] = None,
) -> None:
    """Store a secret. Its value comes from a hidden prompt, or from stdin."""
    if context.args:
        raise ConfigError(
            "A secret's value is never an argument. Type it when asked, or pipe it in."
        )
    connect()
    from registry import actions
    from registry.models import Connector

    recipients = [actions.find(Connector, one) for one in connector or ()] or _recipients(name)
    for recipient in recipients:
        print_status(f"For {recipient}, toward {recipient.spec().origin()}")
    actions.set_secret(name, _value(name), recipients, actor=actor())
    print_status(f"Stored {name}.")


@app.command("list")
def list_secrets() -> None:
    """List the secrets, with where each may be sent."""
    connect()
    from registry.models import Secret

    rows = (
        (one.name, one.origin, ",".join(map(str, one.connectors.all())), one.updated_at)
        for one in Secret.objects.prefetch_related("connectors")
    )
    print_table(("name", "origin", "connectors", "updated"), rows)


@app.command("remove")
def remove_secret(name: str) -> None:
    """Delete a secret. Calls that need it fail until it is set again."""
    connect()
    from registry import actions
    from registry.models import Secret

    actions.remove_secret(actions.find(Secret, name), actor=actor())
    print_status(f"Removed {name}.")


def _recipients(name: str) -> list["Connector"]:
    from registry.models import Connector, Secret

    if secret := Secret.objects.filter(name=name).first():
        recipients = list(secret.connectors.all())
        for connector in recipients:
            if (origin := connector.spec().origin()) != secret.origin:
                raise ConfigError(
                    f"{name} was entered for {secret.origin}, and {connector} now points at "
                    f"{origin}. If it should go there, add --connector {connector}."
                )
    else:
        recipients = [
            connector
            for connector in Connector.objects.all()
            if any(credential.secret == name for credential in connector.spec().credentials())
        ]
    if not recipients:
        raise ConfigError(f"No connector uses a secret '{name}'. Say who gets it with --connector.")
    return recipients


def _value(name: str) -> str:
    if sys.stdin.isatty():
        return str(typer.prompt(f"Value of {name}", hide_input=True, err=True))
    return sys.stdin.buffer.read().decode("utf-8-sig").rstrip("\r\n")


@rotation.command("signing-key")
def signing_key(
    revoke: Annotated[bool, typer.Option(help="Also end every token already issued.")] = False,
) -> None:
    """Sign tokens with a new key. Those already issued work until they expire."""
    connect()
    from acl.actions import rotate_signing_key

    key = rotate_signing_key(revoke=revoke, actor=actor())
    print_status(f"Tokens are now signed with key {key.id}.")


@rotation.command("master-key")
def master_key() -> None:
    """Replace REACH_SECRET_KEY with REACH_NEW_SECRET_KEY, or the state folder's with a new one."""
    connect()
    from reach_project import home
    from registry.actions import rotate_master_key

    if not os.environ.get("REACH_SECRET_KEY"):
        with home.replacing_secret_key() as new_key:
            rotate_master_key(new_key, actor=actor())
        print_status(f"The new key is in {home.folder()}. Back it up.")
    elif new_key := os.environ.get("REACH_NEW_SECRET_KEY", ""):
        rotate_master_key(new_key, actor=actor())
        print_status("Set REACH_SECRET_KEY to the new key before any process next starts.")
    else:
        raise ConfigError("Put the new key in REACH_NEW_SECRET_KEY, and run this again.")
