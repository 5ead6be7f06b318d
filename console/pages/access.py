"""Agents, and the rules that give their roles access."""

from collections.abc import Callable
from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.urls import URLPattern
from django.utils import timezone
from django.utils.html import format_html
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _

from accounts import groups
from acl.models import Agent, Hook, Rule
from acl.specs import AgentSpec, RuleSpec, controls_in
from console import suggestions
from console.forms.specs import Layout, SpecForm
from console.pages import policy
from console.pages.base import current_config
from console.pages.config_objects import ConfigObjectAdmin
from console.pages.connections import mcp_url
from gateway.validation.list_sizes import oversized_lists
from runtime.actors import Actor

CLIENTS_SHOWN = 10


def _listed(settings: dict[str, Any], key: str) -> str:
    return Truncator(", ".join(settings.get(key, ()))).chars(80)


def _column(title: Any, key: str) -> Callable[..., str]:
    """A column that shows the list under this key."""
    return admin.display(lambda page, obj: _listed(obj.settings, key), description=title)


class AgentAdmin(ConfigObjectAdmin):
    list_display = ["name", "description", "roles", "people", "state", "version", "manifest"]
    template = "agent"
    spec = AgentSpec
    roles = _column(_("Roles"), "roles")
    layout = Layout(
        first=["name", "description", "roles", "tool_mode"],
        folded={
            _("People who may sign in"): ["sign_in"],
            _("Profile and resources"): ["profile", "resource_hint"],
            _("Budget"): ["cost_budget"],
            _("Rate limits"): [key for key in AgentSpec.model_fields if key.endswith("rate_limit")],
        },
    )

    def get_urls(self) -> list[URLPattern]:
        return [*policy.urls(self.admin_site), *super().get_urls()]

    def choices_for(self, request: HttpRequest, obj: Any) -> dict[str, list[str]]:
        return {"sign_in.groups": groups.names()}

    def add_pickers(self, form: SpecForm, actor: Actor) -> None:
        form.suggest(suggestions.roles(actor), "roles")

    def context_for(self, request: HttpRequest, obj: Agent | None) -> dict[str, Any]:
        if obj is None:
            return {}
        policy_now = current_config().policy
        specs = [agent.spec] if (agent := policy_now.agents.get(obj.name)) else []
        return {
            "long_list": next(oversized_lists(specs, policy_now.rule_index), None),
            "keys": obj.keys.filter(revoked_at=None),
            "grants": obj.grants.filter(expires_at__gt=timezone.now()),
            "url": mcp_url(),
            "clients": obj.client_connections.select_related("person")[:CLIENTS_SHOWN],
        }

    @admin.display(description=_("People who may sign in"))
    def people(self, agent: Agent) -> str:
        return _listed(agent.settings.get("sign_in", {}), "groups")


class RuleAdmin(ConfigObjectAdmin):
    list_display = ["name", "roles", "allows", "denies", "matches", "only", "state", "manifest"]
    template = "rule"
    spec = RuleSpec
    roles = _column(_("Roles"), "role")
    allows = _column(_("Allows"), "allow")
    denies = _column(_("Denies"), "deny")
    layout = Layout(
        first=["name", "description", "role", "allow", "deny", "match"],
        folded={
            _("Conditions"): ["groups", "effect", "when"],
            _("Approval"): ["waive_approval", "require_approval"],
            _("Labels, redaction and hook"): ["label", "redact", "redact_fields", "hook"],
        },
    )

    def choices_for(self, request: HttpRequest, obj: Any) -> dict[str, list[str]]:
        names, hooks = groups.names(), list(Hook.objects.values_list("name", flat=True))
        return {"groups": names, "require_approval.groups": names, "hook": hooks}

    def add_pickers(self, form: SpecForm, actor: Actor) -> None:
        form.suggest(suggestions.roles(actor), "role")
        form.suggest(suggestions.patterns(actor), "allow", "deny", "match")

    def context_for(self, request: HttpRequest, obj: Rule | None) -> dict[str, Any]:
        return {"periods": policy.PERIODS}

    def save(self, request: HttpRequest, form: SpecForm, obj: Any) -> HttpResponse:
        if "_replay" not in request.POST:
            return super().save(request, form, obj)
        context = self.context_for(request, obj) | policy.preview(request, form, obj)
        return self.page(request, self.template, obj, form=form, **context)

    @admin.display(description=_("Matches"))
    def matches(self, rule: Rule) -> str:
        controls = controls_in(rule.settings)
        does = render_to_string("console/policy/controls.html", {"controls": controls})
        patterns = _listed(rule.settings, "match")
        return patterns and format_html('<div>{}<p class="text-xs">{}</p></div>', patterns, does)

    @admin.display(description=_("Only"))
    def only(self, rule: Rule) -> str:
        lists = (_listed(rule.settings, key) for key in ("groups", "effect"))
        return "; ".join(filter(None, [*lists, rule.settings.get("when")]))
