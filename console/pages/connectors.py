"""The pages of connectors."""

from typing import Any

from django.contrib import admin
from django.db.models import Count, QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import URLPattern
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST

from accounts.connected import actions as account_actions
from accounts.connected.addresses import redirect_uri
from console.forms.specs import Layout
from console.forms.tools import addable_types
from console.pages.base import actor_of
from console.pages.data_flow import DataFlowAdmin
from console.pages.importing import connect_then
from manifests.importing import operator_accounts
from registry.actions import usable_connectors
from registry.models import Capability, Connector, Secret
from registry.specs import connector_spec
from runtime.specs import Spec


def _kind(request: HttpRequest, connector: Connector | None) -> str:
    """The type of connector that a form is for."""
    kind = connector.type if connector else request.GET.get("type", "http")
    if not connector and kind not in addable_types():
        raise Http404
    return kind


def _account_context(request: HttpRequest, connector: Connector) -> dict[str, Any]:
    spec = connector.spec()
    if (auth := spec.account_auth()) is None:
        return {}
    return {
        "account_auth": auth,
        "account": operator_accounts.find(spec, actor_of(request).user),
        "connect_url": connect_then(connector, "change"),
        "redirect_uri": auth.type == "user_oauth" and redirect_uri(connector.name),
    }


class ConnectorAdmin(DataFlowAdmin):
    list_display = ["name", "kind", "origin", "uses", "state", "version", "manifest"]
    template = "connector"
    layout = Layout(
        first=["name", "description", "url", "url_env"],
        folded={
            _("Authentication"): ["password", "auth"],
            _("Limits"): ["max_concurrency", "rate_limit", "breaker"],
        },
        # Only a manifest may name a program to run. `data_flow` has a page of its own.
        fixed=["type", "command", "env", "data_flow"],
    )

    def get_urls(self) -> list[URLPattern]:
        own = self.url("<int:pk>/disconnect/", "disconnect", require_POST(self.disconnect))
        return [own, *super().get_urls()]

    def disconnect(self, request: HttpRequest, pk: int) -> HttpResponse:
        connector, actor = get_object_or_404(self.get_queryset(request), pk=pk), actor_of(request)
        if account := operator_accounts.find(connector.spec(), actor.user):
            account_actions.disconnect(account, actor=actor)
        return self.done(request, _("%s is disconnected.") % connector.name, connector)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        shown: QuerySet[Any] = super().get_queryset(request).annotate(uses=Count("capabilities"))
        return shown.order_by("name")

    def spec_for(self, request: HttpRequest, obj: Connector | None) -> type[Spec]:
        return connector_spec(_kind(request, obj))

    def new_entry(self, request: HttpRequest) -> dict[str, Any]:
        return {"type": _kind(request, None)}

    def context_for(self, request: HttpRequest, obj: Connector | None) -> dict[str, Any]:
        if obj is None:
            return {"kinds": addable_types(), "kind": _kind(request, None)}
        spec = obj.spec()
        usable = obj.secrets.filter(origin=spec.origin()).values_list("name", flat=True)
        named = {credential.secret for credential in spec.credentials() if credential.secret}
        actor = actor_of(request)
        return (
            self.import_context(request, obj)
            | _account_context(request, obj)
            | {
                "missing_secrets": sorted(named.difference(usable)),
                "may_check_leaks": self.may_check_leaks(request),
                "may_list": actor.may_some("view", Capability),
                "may_add_capability": usable_connectors(actor, "add", Capability).contains(obj),
                "may_add_secret": usable_connectors(actor, "add", Secret).contains(obj),
            }
        )

    @admin.display(description=_("Points at"))
    def origin(self, connector: Connector) -> str:
        return connector.spec().origin()

    @admin.display(description=_("Capabilities"), ordering="uses")
    def uses(self, connector: Any) -> int:
        return int(connector.uses)
