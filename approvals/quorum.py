"""Which approvals of a call still count, and whether there are enough people for the rest."""

from collections import Counter
from dataclasses import dataclass
from itertools import islice

from django.contrib.auth.models import User
from django.db.models import Q, QuerySet

from accounts import memberships
from accounts.actors import PersonActor
from accounts.team_rights import Right
from approvals.eligibility import eligible_for, is_on_behalf_of
from approvals.models import Ticket, TicketRequirement, TicketState, Vote
from registry.models import Connector


@dataclass(frozen=True)
class Shortfall:
    people: int
    quorum: int
    groups: list[str]


@dataclass(frozen=True)
class Standing:
    # Each has the number of approvals that count now, which may be less than the stored one.
    requirements: list[TicketRequirement]
    # The votes of people who have since been deactivated or paused, or have lost the right.
    lapsed: list[Vote]

    @property
    def unmet(self) -> list[TicketRequirement]:
        return [one for one in self.requirements if not one.is_met]


def standing(ticket: Ticket) -> Standing:
    """While a ticket is open, an approval counts only as long as its person could still give it."""
    requirements = list(ticket.requirements.all())
    if ticket.state != TicketState.OPEN:
        return Standing(requirements, [])
    votes = {vote: _counts_for(vote, ticket) for vote in ticket.votes.select_related("person")}
    counts = Counter(pk for counted in votes.values() for pk in counted)
    for one in requirements:
        # A vote does not begin to count when its person joins another group.
        one.approvals = min(one.approvals, counts[one.pk])
    return Standing(requirements, [vote for vote, counted in votes.items() if not counted])


def _counts_for(vote: Vote, ticket: Ticket) -> list[int]:
    """The ids of the requirements that the voter is eligible for now."""
    if vote.person is None or memberships.groups_of_blocking(vote.person.username) is None:
        return []
    actor = PersonActor(vote.person)
    # Nobody approves their own call, so such a vote is a confirmation.
    eligible = eligible_for(ticket, actor, by_user=actor.name == ticket.user)
    return list(eligible.values_list("pk", flat=True))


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
    for needed in (one for one in standing(ticket).unmet if not one.by_user):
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
