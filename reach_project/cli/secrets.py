"""The commands for upstreams' secrets and the gateway's own keys. None of them prints a value."""

import os
import sys
from typing import Annotated

import typer

from reach_project.cli.client import client, segment
from reach_project.cli.installation import actor, connect
from reach_project.cli.terminal import AsJson, print_listing, print_status
from runtime.errors import ConfigError, did_you_mean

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
    api, path = client(), f"secrets/{segment(name)}/"
    recipients = api.call("GET", f"{path}recipients/", connector=connector)["recipients"]
    for recipient in recipients:
        print_status(f"For {recipient['connector']}, toward {recipient['origin']}")
    connectors = [recipient["connector"] for recipient in recipients]
    value = _value(name)
    # A connector may have been pointed elsewhere while the value was typed.
    if api.call("GET", f"{path}recipients/", connector=connector)["recipients"] != recipients:
        raise ConfigError("Nothing was stored: its connectors changed meanwhile. Run it again.")
    api.call("PUT", path, {"value": value, "connectors": connectors})
    print_status(f"Stored {name}.")


@app.command("list")
def list_secrets(as_json: AsJson = False) -> None:
    """List the secrets, with where each may be sent."""
    columns = ("name", "origin", "connectors", "updated_at")
    print_listing(client().rows("secrets/"), columns, as_json=as_json)


@app.command("remove")
def remove_secret(name: str) -> None:
    """Delete a secret. Calls that need it fail until it is set again."""
    api = client()
    names = [secret["name"] for secret in api.rows("secrets/")]
    if name not in names:
        raise ConfigError(f"There is no secret '{name}'.{did_you_mean(name, names)}")
    api.call("DELETE", f"secrets/{segment(name)}/")
    print_status(f"Removed {name}.")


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
