"""The filters and tags of the console's templates."""

import json
from typing import Any

from django import template
from django.contrib.auth.models import User
from django.utils.text import Truncator
from django.utils.translation import gettext

from accounts.actors import PersonActor
from approvals import quorum
from console import display
from console.forms.specs import key_name
from console.navigation import title_of
from gateway.queues import waiting_tickets
from gateway.remote_agents.routes import TYPE, Routes
from registry.models import Capability

register = template.Library()
register.filter(display.visible)
register.filter(display.as_json)
register.filter(display.badge)
register.filter(display.user_name)
register.filter(display.user_of)
register.filter(key_name)
register.filter("translated", gettext)


@register.filter
def one_line(value: Any) -> str:
    """The start of a value's JSON."""
    return display.visible(Truncator(json.dumps(value, ensure_ascii=False)).chars(120))


@register.filter
def has_console(user: User) -> bool:
    """Whether this person has a permission, a team's right, or a ticket to decide."""
    return (
        bool(user.get_all_permissions())
        or user.groups.filter(groupobjectpermission__isnull=False).exists()
        or waiting_tickets(PersonActor(user)).exists()
    )


@register.filter
def crumbs(parts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The theme's breadcrumbs, without the Django app, and with the names that the sidebar uses."""
    return [
        {**part, "title": title_of(str(part.get("link"))) or part["title"]}
        for part in parts[1:] or parts
    ]


@register.inclusion_tag("console/shortfall.html")
def quorum_warning(capability: Capability | None) -> dict[str, Any]:
    if not (capability and (policy := capability.spec().approval_policy)):
        return {}
    shortfall = quorum.policy_shortfall(policy.groups, policy.quorum, capability.connector.name)
    return {"shortfall": shortfall}


@register.inclusion_tag("console/route_banner.html")
def route_banner(capability: Capability | None) -> dict[str, Any]:
    """On the page of an agent's capability, say which route applies to it."""
    if not capability or capability.connector.type != TYPE:
        return {}
    agent = capability.connector.settings["agent"]
    return {"agent": agent, "route": Routes().granting(agent, capability.name)}
