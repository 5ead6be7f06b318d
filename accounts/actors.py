"""A person as an actor: the permission filter that pages, commands and actions share."""

from collections.abc import Sequence
from typing import Any

from django.apps import apps
from django.contrib.auth.models import Group, User
from django.db.models import Exists, Model, OuterRef, Q, QuerySet

from accounts import team_limits, team_rights
from accounts.providers.models import IdentityProvider
from audit.models import CallRecord, Rollup
from runtime.actors import Actor, Row

_TICKET_VERBS = ("decide", "confirm")


class PersonActor(Actor):
    """A permission holds on every object of a model. A team right holds on one connector."""

    def __init__(self, user: User) -> None:
        self.user, self.name = user, user.get_username()

    def may(self, verb: str, model: type[Model]) -> bool:
        if verb in _TICKET_VERBS:  # Each ticket says who decides it.
            return False
        if model in (User, Group, IdentityProvider):  # No permission covers these.
            return self.user.is_active and self.user.is_superuser
        meta = (CallRecord if model is Rollup else model)._meta
        verbs = ("view", "change") if verb == "view" else (verb,)
        return any(self.user.has_perm(f"{meta.app_label}.{v}_{meta.model_name}") for v in verbs)

    def may_some(self, verb: str, model: type[Model]) -> bool:
        """Whether the person has this right everywhere, or through a team on some connector."""
        return self.may(verb, model) or team_rights.connectors_for(self.user, verb, model).exists()

    def restrict(self, rows: QuerySet[Row], verb: str = "view") -> QuerySet[Row]:
        if self.may(verb, rows.model):
            return rows
        if not self.user.is_active:
            return rows.none()
        kind = rows.model._meta.model_name
        if kind == "ticketrequirement":
            return rows.filter(self._requirements(verb))
        if kind == "ticket" and verb in _TICKET_VERBS:
            return rows.filter(self._tickets(verb))
        allowed = team_rights.row_filter(self.user, verb, rows.model)
        if kind == "ticket" and verb == "view":
            allowed |= self._tickets("decide")
        return rows.filter(allowed)

    def check_entries(self, model: type[Model], revisions: Sequence[tuple[Any, Any]]) -> None:
        team_limits.check_entries(self.user, model, revisions)

    def _tickets(self, verb: str) -> Q:
        # The approvals package imports this one, so its models are looked up by name.
        requirements = apps.get_model("approvals", "TicketRequirement").objects
        return Q(Exists(requirements.filter(self._requirements(verb), ticket=OuterRef("pk"))))

    def _requirements(self, verb: str) -> Q:
        """The requirements for which this person's confirmation, or else their decision, counts."""
        if verb == "confirm":
            return Q(by_user=True, ticket__user=self.name)
        if self.user.is_superuser:
            return Q(by_user=False)
        allowed = Q(groups__has_any_keys=[group.name for group in self.user.groups.all()])
        if self.user.has_perm("approvals.decide_ticket"):
            allowed |= Q(groups=[])
        # A team decides what its own capability requires, and never what an operator's rule does.
        ticket = apps.get_model("approvals", "Ticket")
        of_teams = ticket.objects.filter(team_rights.row_filter(self.user, "decide", ticket))
        allowed |= Q(Exists(of_teams.filter(pk=OuterRef("ticket"))), groups=[], rule="")
        return Q(allowed, by_user=False)
