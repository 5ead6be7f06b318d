"""Agents, and the rules that give their roles access."""

from collections.abc import Callable
from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils import timezone
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _

from acl.models import Agent, Rule
from acl.specs import AgentSpec, RuleSpec
from console.forms.specs import Layout, SpecForm
from console.pages import policy
from console.pages.config_objects import ConfigObjectAdmin
from registry.models import ConfigObject


def _listed(obj: ConfigObject, key: str) -> str:
    return Truncator(", ".join(obj.settings.get(key, ()))).chars(80)


def _column(title: Any, key: str) -> Callable[..., str]:
    """A column that shows the list under this key."""
    return admin.display(lambda page, obj: _listed(obj, key), description=title)


class AgentAdmin(ConfigObjectAdmin):
    list_display = ["name", "description", "roles", "state", "version", "manifest"]
    template = "agent"
    spec = AgentSpec
    roles = _column(_("Roles"), "roles")
    layout = Layout(
        first=["name", "description", "roles"],
        folded={
            _("Profile and resources"): ["profile", "resource_hint"],
            _("Budget"): ["cost_budget"],
            _("Rate limits"): [key for key in AgentSpec.model_fields if key.endswith("rate_limit")],
        },
    )

    def get_urls(self) -> list[URLPattern]:
        return [*policy.urls(self.admin_site), *super().get_urls()]

    def context_for(self, request: HttpRequest, obj: Agent | None) -> dict[str, Any]:
        if obj is None:
            return {}
        return {
            "keys": obj.keys.filter(revoked_at=None),
            "grants": obj.grants.filter(expires_at__gt=timezone.now()),
        }


class RuleAdmin(ConfigObjectAdmin):
    list_display = ["name", "roles", "allows", "denies", "only", "state", "version", "manifest"]
    template = "rule"
    spec = RuleSpec
    roles = _column(_("Roles"), "role")
    allows = _column(_("Allows"), "allow")
    denies = _column(_("Denies"), "deny")
    layout = Layout(
        first=["name", "description", "role", "allow", "deny"],
        folded={_("Conditions"): ["effect", "when"]},
    )

    def context_for(self, request: HttpRequest, obj: Rule | None) -> dict[str, Any]:
        return {"periods": policy.PERIODS}

    def save(self, request: HttpRequest, form: SpecForm, obj: Any) -> HttpResponse:
        if "_replay" not in request.POST:
            return super().save(request, form, obj)
        context = self.context_for(request, obj) | policy.preview(request, form.entry())
        return self.page(request, self.template, obj, form=form, **context)

    @admin.display(description=_("Only"))
    def only(self, rule: Rule) -> str:
        return "; ".join(filter(None, [_listed(rule, "effect"), rule.settings.get("when")]))
