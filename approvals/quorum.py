"""Whether there are enough people to approve a call."""

from dataclasses import dataclass
from itertools import islice

from django.contrib.auth.models import User
from django.db.models import Q, QuerySet

from accounts.team_rights import Right
from approvals.actions import is_on_behalf_of
from approvals.models import UNMET, Ticket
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
    """For a rule, give no connector, since no team right counts for what a rule requires."""
    return _shortfall(len(set(map(_person, _approvers(groups, connector)))), quorum, groups)


def ticket_shortfall(ticket: Ticket) -> Shortfall | None:
    """The first requirement that too few people can meet."""
    voters = set(map(_person, User.objects.filter(vote__ticket=ticket)))
    for needed in ticket.requirements.filter(UNMET, by_user=False):
        accounts = _approvers(needed.groups, "" if needed.rule else ticket.connector)
        undecided = {_person(one): one for one in accounts if _person(one) not in voters}
        # Each of these takes a query, so no more are counted than the quorum needs.
        eligible = (one for one in undecided.values() if not is_on_behalf_of(ticket, one))
        people = needed.approvals + len(list(islice(eligible, needed.quorum)))
        if shortfall := _shortfall(people, needed.quorum, needed.groups):
            return shortfall
    return None


def _person(account: User) -> str | int:
    """The same value for accounts that share a mail address."""
    return account.email.lower() or account.pk


def _shortfall(people: int, quorum: int, groups: list[str]) -> Shortfall | None:
    return Shortfall(people, quorum, groups or ["approvers"]) if people < quorum else None
