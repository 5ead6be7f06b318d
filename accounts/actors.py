"""A person as an actor: the permission filter that pages, commands and actions share."""

from collections.abc import Sequence
from typing import Any

from django.apps import apps
from django.conf import settings
from django.contrib.auth.models import Group, User
from django.db.models import Exists, Model, OuterRef, Q, QuerySet
from django.utils.translation import gettext as _

from accounts import team_limits, team_rights
from accounts.models import PersonalToken, Scope
from accounts.providers.models import IdentityProvider
from audit.models import CallRecord, Rollup
from runtime.actors import Actor, Forbidden, Row

_TICKET_VERBS = ("decide", "confirm")
# The models that decide who people are and what they may do. No permission covers them.
_ABOUT_PEOPLE = (User, Group, IdentityProvider)


class PersonActor(Actor):
    """A permission holds on every object of a model. A team right holds on one connector."""

    def __init__(self, user: User) -> None:
        self.user, self.name = user, user.get_username()

    def may(self, verb: str, model: type[Model]) -> bool:
        if verb in _TICKET_VERBS:  # Each ticket says who decides it.
            return False
        if model in _ABOUT_PEOPLE:
            return self.user.is_active and self.user.is_superuser
        meta = (CallRecord if model is Rollup else model)._meta
        verbs = ("view", "change") if verb == "view" else (verb,)
        return any(self.user.has_perm(f"{meta.app_label}.{v}_{meta.model_name}") for v in verbs)

    def may_some(self, verb: str, model: type[Model]) -> bool:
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


class TokenActor(PersonActor):
    """A person who acts through a personal token, and may change only what its scopes cover.

    Changes need to read, so the `read` scope is checked for each request and not here.
    """

    def __init__(self, token: PersonalToken, scopes: Sequence[str] = ()) -> None:
        super().__init__(token.person)
        self.token, self.scopes = token, scopes or token.scopes
        self.has_host_access = settings.REACH_API_HOST_ACCESS and self.user.is_superuser

    def audit_details(self) -> dict[str, str]:
        return {"via": f"token {self.token.id}"}

    def require_scope(self, scope: str) -> None:
        if scope not in self.scopes:
            raise Forbidden(_("This needs a token with the scope '%s'.") % scope)

    def with_all_scopes(self) -> Actor:
        return TokenActor(self.token, Scope.values)

    def may(self, verb: str, model: type[Model]) -> bool:
        return self._in_scope(verb, model) and super().may(verb, model)

    def restrict(self, rows: QuerySet[Row], verb: str = "view") -> QuerySet[Row]:
        return super().restrict(rows, verb) if self._in_scope(verb, rows.model) else rows.none()

    def check_entries(self, model: type[Model], revisions: Sequence[tuple[Any, Any]]) -> None:
        self.require_scope(scope_for("change", model))
        super().check_entries(model, revisions)

    def _in_scope(self, verb: str, model: type[Model]) -> bool:
        if verb == "confirm":  # An agent could hold its person's token, so this needs a browser.
            return False
        scope = scope_for(verb, model)
        return scope == Scope.READ or scope in self.scopes


def scope_for(verb: str, model: type[Model]) -> Scope:
    if verb in ("view", "read"):
        return Scope.READ
    if verb in ("decide", "resolve"):
        return Scope.APPROVE
    return Scope.ADMIN if model in _ABOUT_PEOPLE else Scope.WRITE
