"""A person as an actor: the permission filter that pages, commands and actions share."""

from collections.abc import Sequence
from typing import Any

from django.contrib.auth.models import Group, User
from django.db.models import Model, Q, QuerySet

from accounts import team_limits, team_rights
from accounts.providers.models import IdentityProvider
from audit.models import CallRecord, Rollup
from runtime.actors import Actor, Row


class PersonActor(Actor):
    """A permission holds on every object of a model. A team right holds on one connector."""

    def __init__(self, user: User) -> None:
        self.user, self.name = user, user.get_username()

    def may(self, verb: str, model: type[Model]) -> bool:
        # No permission covers people, groups and providers, or the tickets that name a group.
        if model in (User, Group, IdentityProvider) or verb == "decide":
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
        allowed = team_rights.row_filter(self.user, verb, rows.model)
        if rows.model._meta.model_name == "ticket" and verb in ("view", "decide"):
            allowed = self._tickets(allowed, verb)
        return rows.filter(allowed)

    def check_entries(self, model: type[Model], revisions: Sequence[tuple[Any, Any]]) -> None:
        team_limits.check_entries(self.user, model, revisions)

    def _tickets(self, of_teams: Q, verb: str) -> Q:
        """The groups that a ticket names decide it. If it names none, approvers and teams do."""
        allowed = Q(groups__has_any_keys=[group.name for group in self.user.groups.all()])
        if self.user.has_perm("approvals.decide_ticket"):
            allowed |= Q(groups=[])
        return allowed | (of_teams & Q(groups=[]) if verb == "decide" else of_teams)
