"""Whose decision counts on a ticket."""

from django.contrib.auth.models import User
from django.db.models import Q, QuerySet

from accounts.actors import PersonActor
from approvals.models import Ticket, TicketRequirement


def eligible_for(ticket: Ticket, actor: PersonActor, by_user: bool) -> QuerySet[TicketRequirement]:
    return actor.restrict(ticket.requirements.all(), "confirm" if by_user else "decide")


def is_on_behalf_of(ticket: Ticket, person: User) -> bool:
    callers = {ticket.user.strip().casefold(), ticket.user_hint.strip().casefold()}
    return not callers.isdisjoint(name.casefold() for name in names_of(person))


def names_of(person: User) -> set[str]:
    """The names by which a call can be made on this person's behalf."""
    return {*accounts_of(person).values_list("username", flat=True), person.email} - {""}


def accounts_of(person: User) -> QuerySet[User]:
    """Accounts that share a mail address count as one person."""
    same_address = Q(email__iexact=person.email) if person.email else Q()
    return User.objects.filter(Q(pk=person.pk) | same_address)
