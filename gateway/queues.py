"""Work queues for people: the open tickets and the calls whose outcome is unknown."""

from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from accounts.actors import PersonActor
from accounts.groups import BUILT_IN
from approvals.models import UNMET, Ticket, TicketRequirement, TicketState
from audit.models import CallRecord
from gateway.models import Call, State
from runtime.actors import Actor


def is_approver(actor: PersonActor) -> bool:
    """Whether this person has an inbox. A ticket may name any group that is not built in."""
    return (
        actor.user.has_perm("approvals.decide_ticket")
        or actor.user.groups.exclude(name__in=BUILT_IN).exists()
        or actor.restrict(Ticket.objects.all(), "decide").exists()
    )


def waiting_tickets(actor: PersonActor) -> QuerySet[Ticket]:
    """The open tickets that wait for this person's decision."""
    return _waiting_for(actor, "decide").exclude(votes__person=actor.user)


def tickets_to_confirm(actor: PersonActor) -> QuerySet[Ticket]:
    """The open tickets of this person's own calls that wait for their confirmation."""
    return _waiting_for(actor, "confirm")


def open_tickets(actor: Actor) -> QuerySet[Ticket]:
    """The call log shows that a call waits, so those who read all of it see every open ticket."""
    return _open_tickets() if actor.may("view", CallRecord) else actor.restrict(_open_tickets())


def unknown_calls(actor: Actor) -> QuerySet[Call]:
    unknown = actor.restrict(Call.objects.filter(state=State.UNKNOWN))
    return unknown.defer("encrypted_arguments", "encrypted_outcome")


def _waiting_for(actor: PersonActor, verb: str) -> QuerySet[Ticket]:
    unmet = actor.restrict(TicketRequirement.objects.filter(UNMET), verb)
    return _open_tickets().filter(Exists(unmet.filter(ticket=OuterRef("pk"))))


def _open_tickets() -> QuerySet[Ticket]:
    tickets = Ticket.objects.filter(state=TicketState.OPEN, expires_at__gt=timezone.now())
    return tickets.defer("encrypted_arguments")
