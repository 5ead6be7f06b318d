"""The roles that are in use, and a warning about a role that does nothing."""

from collections.abc import Iterable, Iterator, Mapping

from django.utils import timezone
from django.utils.translation import gettext as _

from acl.models import Agent, Grant, Rule
from acl.specs import EVERYONE
from runtime.actors import Actor
from runtime.errors import did_you_mean


def held_roles() -> set[str]:
    agents = Agent.objects.values_list("settings", flat=True)
    granted = Grant.objects.filter(expires_at__gt=timezone.now()).values_list("role", flat=True)
    return {role for agent in agents for role in agent.get("roles", ())}.union(granted)


def roles_in_rules() -> set[str]:
    rules = Rule.objects.values_list("settings", flat=True)
    return {role for rule in rules for role in rule["role"]} - {EVERYONE}


def grant_warnings(grant: Grant, actor: Actor) -> list[str]:
    return list(role_warnings({grant.agent.name: [grant.role]})) if actor.may("view", Rule) else []


def role_warnings(roles_by_agent: Mapping[str, Iterable[str]]) -> Iterator[str]:
    known = roles_in_rules() if roles_by_agent else set()
    message = _("agent %(agent)s: no rule names the role '%(role)s'.")
    for agent, roles in roles_by_agent.items():
        for role in roles:
            if role not in known:
                yield message % {"agent": agent, "role": role} + did_you_mean(role, known)
