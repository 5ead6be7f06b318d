"""What a list of tickets shows of each one, so that a person can tell them apart."""

from dataclasses import dataclass

from approvals.models import Ticket, TicketState
from console import arguments, display, ticket_details
from console.pages.base import current_config
from gateway.calls import store
from gateway.invocation import TRIAL
from gateway.models import Call


@dataclass(frozen=True)
class InboxRow:
    ticket: Ticket
    user: str
    key_arguments: list[arguments.Row]
    is_stopped: bool


def rows(tickets: list[Ticket]) -> list[InboxRow]:
    config = current_config()
    columns = "agent_id", "agent_name", "capability", "terms", "interface"
    calls = Call.objects.only(*columns).in_bulk([ticket.pk for ticket in tickets])

    def row(ticket: Ticket, call: Call) -> InboxRow:
        spec = ticket_details.accepted_spec(config, call)
        fixed, schema = (spec.fixed, spec.input_schema) if spec else ({}, {})
        given = {k: v for k, v in (ticket.masked_arguments or {}).items() if k not in fixed}
        key_arguments = arguments.key_rows(given, schema, arguments.files_in(given, ticket.owner))
        is_stopped = ticket.state == TicketState.OPEN and not store.enabled_agent(config, call)
        return InboxRow(ticket, named_user(ticket, call), key_arguments, is_stopped)

    return [row(ticket, calls[ticket.pk]) for ticket in tickets if ticket.pk in calls]


def named_user(ticket: Ticket, call: Call) -> str:
    """A trial's hint is the name of the person who is logged in, so it is verified too."""
    name = ticket.user or ticket.user_hint
    return name and display.user_name(name, bool(ticket.user) or call.interface == TRIAL)
