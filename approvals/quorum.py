"""Whether there are enough people to approve a call."""

from dataclasses import dataclass
from itertools import islice

from django.contrib.auth.models import User
from django.db.models import Q, QuerySet

from accounts.team_rights import Right
from approvals.actions import is_on_behalf_of
from approvals.models import Ticket
from registry.models import Connector


@dataclass(frozen=True)
class Shortfall:
    people: int
    quorum: int
    groups: list[str]


def _approvers(groups: list[str], connector: str) -> QuerySet[User]:
    """The people who are expected to decide such a ticket. Being a superuser does not count."""
    theirs = Q(groups__name__in=groups)
    if not groups:
        pk = Connector.objects.filter(name=connector).values_list("pk", flat=True).first()
        theirs = (
            Q(groups__permissions__codename="decide_ticket")
            | Q(user_permissions__codename="decide_ticket")
            | Q(
                groups__groupobjectpermission__permission__codename=Right.APPROVE,
                groups__groupobjectpermission__object_pk=str(pk),
            )
        )
    return User.objects.filter(theirs, is_active=True).distinct()


def policy_shortfall(groups: list[str], quorum: int, connector: str) -> Shortfall | None:
    return _shortfall(len(set(map(_person, _approvers(groups, connector)))), quorum, groups)


def ticket_shortfall(ticket: Ticket) -> Shortfall | None:
    """Those who have already approved are counted, and the person whom the call is for is not."""
    undecided = {_person(one): one for one in _approvers(ticket.groups, ticket.connector)}
    for voter in User.objects.filter(vote__ticket=ticket):
        undecided.pop(_person(voter), None)
    # Each of these takes a query, so no more are counted than the quorum needs.
    eligible = (one for one in undecided.values() if not is_on_behalf_of(ticket, one))
    people = ticket.votes.count() + len(list(islice(eligible, ticket.quorum)))
    return _shortfall(people, ticket.quorum, ticket.groups)


def _person(account: User) -> str | int:
    """The same value for accounts that share a mail address."""
    return account.email.lower() or account.pk


def _shortfall(people: int, quorum: int, groups: list[str]) -> Shortfall | None:
    return Shortfall(people, quorum, groups or ["approvers"]) if people < quorum else None
