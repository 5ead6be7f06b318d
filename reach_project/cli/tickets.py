"""The commands for calls that wait for a person: tickets, and calls whose outcome is unknown."""

import json
from typing import Annotated, Any, Literal
from uuid import UUID

import typer

from reach_project.cli.client import Client, LocalClient, RemoteClient, client
from reach_project.cli.installation import actor, connect, is_remote
from reach_project.cli.terminal import AsJson, log_in, print_listing, print_status

app = typer.Typer(name="ticket", help="Calls that await approval.", no_args_is_help=True)
calls = typer.Typer(name="call", help="Calls whose outcome is unknown.", no_args_is_help=True)

Person = Annotated[
    str | None,
    typer.Option(
        "--as",
        metavar="USER",
        help="Who decides. Their password is asked, or REACH_PASSWORD read. A token needs neither.",
    ),
]
Comment = Annotated[str, typer.Option(help="For the audit log, and for a rejected agent.")]


@app.command("list")
def list_tickets(as_json: AsJson = False) -> None:
    """List the open tickets, oldest first, with their arguments masked."""
    rows = [
        ticket | {"needs": _still_needed(ticket)}
        for ticket in client().rows("tickets/", show="open")
    ]
    for row in () if as_json else rows:
        row["arguments"] = json.dumps(row["arguments"], ensure_ascii=False)
    columns = ("id", "agent", "capability", "expires_at", "needs", "arguments")
    print_listing(reversed(rows), columns, as_json=as_json)


@app.command()
def approve(call_id: UUID, username: Person = None, comment: Comment = "") -> None:
    """Approve a call. It runs once enough people have."""
    _decide(call_id, username, comment, "approve")


@app.command()
def reject(call_id: UUID, username: Person = None, comment: Comment = "") -> None:
    """Reject a call."""
    _decide(call_id, username, comment, "reject")


def _client_as(username: str | None) -> Client:
    """A decision is a person's: the token's, or else the one who logs in here."""
    if is_remote():
        (api := RemoteClient()).require_person(username)
        return api
    if username is None:
        raise typer.BadParameter("Say who decides.", param_hint="--as")
    connect()
    return LocalClient(log_in(username))


def _decide(call_id: UUID, username: str | None, comment: str, verb: str) -> None:
    ticket = _client_as(username).call("POST", f"tickets/{call_id}/{verb}/", {"comment": comment})
    if ticket["state"] == "open":
        print_status(f"It still needs {_still_needed(ticket)}.")
    else:
        print_status(f"The call to {ticket['capability']} is {ticket['state']}.")


def _still_needed(ticket: dict[str, Any]) -> str:
    needs = (
        f"the confirmation of {ticket['user']}"
        if one["by_user"]
        else f"{one['quorum'] - one['approvals']} of {', '.join(one['groups'])}"
        for one in ticket["requirements"]
        if not one["is_met"]
    )
    return " and ".join(dict.fromkeys(needs))


@calls.command("list")
def list_calls(as_json: AsJson = False) -> None:
    """List the calls whose outcome is unknown, oldest first."""
    rows = (call | {"sent_at": call["created_at"]} for call in client().rows("unknown-outcomes/"))
    print_listing(rows, ("id", "agent", "capability", "sent_at"), as_json=as_json)


@calls.command()
def resolve(
    call_id: UUID,
    outcome: Annotated[Literal["succeeded", "failed"], typer.Argument()],
    username: Person = None,
) -> None:
    """Settle a call, once you have seen in the upstream whether it took effect."""
    _client_as(username).call("POST", f"calls/{call_id}/resolve/", {"outcome": outcome})
    print_status(f"The call is settled as {outcome}.")


@calls.command()
def hold() -> None:
    """After restoring the database, make every unfinished write unknown and close open tickets."""
    connect()
    from gateway.calls.restore_detection import hold_all

    print_status(hold_all(actor=actor(), subject="reach call hold"))
