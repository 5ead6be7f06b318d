"""The commands for calls that wait for a person: tickets, and calls whose outcome is unknown."""

import json
import os
import sys
from typing import TYPE_CHECKING, Annotated, Literal
from uuid import UUID

import typer

from reach_project.cli.installation import actor, connect
from reach_project.cli.terminal import ask_password, print_status, print_table
from runtime.errors import ConfigError

if TYPE_CHECKING:
    from accounts.actors import PersonActor
    from approvals.models import Ticket

app = typer.Typer(name="ticket", help="Calls that await approval.", no_args_is_help=True)
calls = typer.Typer(name="call", help="Calls whose outcome is unknown.", no_args_is_help=True)

Person = Annotated[
    str,
    typer.Option(
        "--as", metavar="USER", help="Who decides. Their password is asked, or REACH_PASSWORD read."
    ),
]
Comment = Annotated[str, typer.Option(help="For the audit log, and for a rejected agent.")]


@app.command("list")
def list_tickets() -> None:
    """List the open tickets, oldest first, with their arguments masked."""
    connect()
    from django.db.models import OuterRef, Subquery

    from audit.models import CallRecord
    from gateway.queues import open_tickets

    masked = CallRecord.objects.filter(call_id=OuterRef("pk")).values("input_args")[:1]
    tickets = open_tickets(actor()).order_by("created_at").prefetch_related("requirements")
    rows = (
        (
            one.pk,
            one.agent_name,
            one.capability,
            one.expires_at,
            _still_needed(one),
            json.dumps(one.masked, ensure_ascii=False),
        )
        for one in tickets.annotate(masked=Subquery(masked))
    )
    print_table(("id", "agent", "capability", "expires", "needs", "arguments"), rows)


@app.command()
def approve(call_id: UUID, username: Person, comment: Comment = "") -> None:
    """Approve a call. It runs once enough people have."""
    _decide(call_id, username, comment, approve=True)


@app.command()
def reject(call_id: UUID, username: Person, comment: Comment = "") -> None:
    """Reject a call."""
    _decide(call_id, username, comment, approve=False)


def _log_in(username: str) -> "PersonActor":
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


def _decide(call_id: UUID, username: str, comment: str, *, approve: bool) -> None:
    connect()
    from approvals.models import TicketState
    from gateway import snapshot
    from gateway.calls.actions import decide

    actor = _log_in(username)
    ticket = decide(snapshot.load(), call_id, approve=approve, comment=comment, actor=actor)
    if ticket.state == TicketState.OPEN:
        print_status(f"It still needs {_still_needed(ticket)}.")
    else:
        print_status(f"The call to {ticket.capability} is {ticket.state}.")


def _still_needed(ticket: "Ticket") -> str:
    needs = (
        f"the confirmation of {ticket.user}"
        if one.by_user
        else f"{one.quorum - one.approvals} of {', '.join(one.deciding_groups)}"
        for one in ticket.requirements.all()
        if not one.is_met
    )
    return " and ".join(dict.fromkeys(needs))


@calls.command("list")
def list_calls() -> None:
    """List the calls whose outcome is unknown, oldest first."""
    connect()
    from gateway.queues import unknown_calls

    unknown = unknown_calls(actor()).order_by("created_at")
    rows = unknown.values_list("pk", "agent_name", "capability", "created_at")
    print_table(("id", "agent", "capability", "sent"), rows)


@calls.command()
def resolve(
    call_id: UUID,
    outcome: Annotated[Literal["succeeded", "failed"], typer.Argument()],
    username: Person,
) -> None:
    """Settle a call, once you have seen in the upstream whether it took effect."""
    connect()
    from gateway.calls import actions

    person = _log_in(username)
    actions.resolve(call_id, succeeded=outcome == "succeeded", actor=person)
    print_status(f"The call is settled as {outcome}.")


@calls.command()
def hold() -> None:
    """After restoring the database, make every unfinished write unknown and close open tickets."""
    connect()
    from gateway.calls.restore_detection import hold_all

    print_status(hold_all(actor=actor(), subject="reach call hold"))
