"""Routes, with the instances that serve each and the offers that wait for review."""

from typing import Any

from django.contrib import admin
from django.core.exceptions import BadRequest
from django.db.models.functions import Now
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _

from acl.models import Agent
from console import suggestions
from console.forms.specs import Layout, SpecForm
from console.pages.base import actor_of
from console.pages.config_objects import ConfigObjectAdmin
from gateway.remote_agents import actions
from gateway.remote_agents.models import HeldOffer, Instance, Route
from gateway.remote_agents.routes import Routes
from gateway.remote_agents.specs import RouteSpec
from manifests.importing.import_report import diff
from registry.models import Capability
from registry.names import matcher
from runtime.actors import Actor


class RouteAdmin(ConfigObjectAdmin):
    list_display = ["name", "target", "running", "to_review", "state", "version", "manifest"]
    template = "route"
    spec = RouteSpec
    layout = Layout(
        first=["pattern", "target", "name", "description", "hosts", "timeout_ms", "review"],
        folded={_("Approval"): ["approval"]},
    )

    def choices_for(self, request: HttpRequest, obj: Route | None) -> dict[str, list[str]]:
        return {"target": list(Agent.objects.values_list("name", flat=True))}

    def add_pickers(self, form: SpecForm, actor: Actor) -> None:
        form.suggest(suggestions.groups(actor), "approval.groups")

    def context_for(self, request: HttpRequest, obj: Route | None) -> dict[str, Any]:
        if obj is None:
            return {}
        return {"instances": _instances(obj), "held": [(o, _changes(o)) for o in _held(obj)]}

    def object_page(self, request: HttpRequest, obj: Any) -> HttpResponse:
        if obj is None or (chosen := request.POST.get("_accept")) is None:
            return super().object_page(request, obj)
        if not chosen.isdecimal() or len(chosen) > 18:
            raise BadRequest("That is not an offer's id.")
        name = actions.accept(int(chosen), actor=actor_of(request))
        return self.done(request, _("Accepted %s.") % name, obj)

    def waiting(self, request: HttpRequest) -> int:
        held = list(HeldOffer.objects.values_list("agent__name", "name"))
        routes = Routes() if held else None
        return sum(bool(routes and routes.granting(*one)) for one in held)

    @admin.display(description=_("Agent"))
    def target(self, route: Route) -> str:
        return str(route.settings["target"])

    @admin.display(description=_("Instances"))
    def running(self, route: Route) -> int:
        return len(_instances(route))

    @admin.display(description=_("To review"))
    def to_review(self, route: Route) -> int:
        return len(_held(route))


def _instances(route: Route) -> list[Instance]:
    live = Instance.objects.filter(agent_name=route.settings["target"], expires_at__gt=Now())
    under = matcher((route.settings["pattern"],)).match
    return [one for one in live.order_by("url") if any(map(under, one.names))]


def _held(route: Route) -> list[HeldOffer]:
    under = matcher((route.settings["pattern"],)).match
    held = HeldOffer.objects.filter(agent__name=route.settings["target"])
    return [one for one in held if under(one.name)]


def _changes(held: HeldOffer) -> list[tuple[str, list[str]]]:
    stored = Capability.objects.filter(name=held.name).first()
    before = stored.spec().model_dump() if stored else {}
    changes = ((key, diff(before.get(key), value)) for key, value in held.offer.items())
    return [(key, lines) for key, lines in changes if lines and key != "name"]
