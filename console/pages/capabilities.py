"""Capabilities: the list, the form with its preview, and trying one."""

from functools import partial
from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import URLPattern
from django.utils.translation import gettext_lazy as _

from connectors.base import connector_types
from console import preview
from console.display import badge
from console.forms.specs import Layout, SpecForm
from console.forms.tools import NEW, ToolForm, addable_types
from console.pages.base import actor_of, posted
from console.pages.config_objects import ConfigObjectAdmin
from console.pages.trials import try_page
from registry.actions import config_transaction, usable_connectors
from registry.models import Capability, Connector, Secret
from registry.names import tool_name
from registry.specs import CapabilitySpec, capability_spec
from registry.tool_formats import FORMATS
from runtime.errors import ConfigError
from runtime.specs import Spec


class EffectFilter(admin.SimpleListFilter):
    title = _("effect")
    parameter_name = "effect"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [
            ("read", _("Read")),
            ("idempotent_write", _("Idempotent write")),
            ("write", _("Write")),
        ]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(effect=self.value()) if self.value() else queryset


class ApprovalFilter(admin.SimpleListFilter):
    title = _("approval")
    parameter_name = "approval"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("yes", _("Always or sometimes")), ("no", _("Never"))]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(asks_approval=self.value() == "yes") if self.value() else queryset


class ConnectorFilter(admin.SimpleListFilter):
    title = _("connector")
    parameter_name = "connector"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        shown = actor_of(request).restrict(Connector.objects.all())
        return list(shown.values_list("name", "name"))

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(connector__name=self.value()) if self.value() else queryset


class CapabilityAdmin(ConfigObjectAdmin):
    list_display = ["name", "connector", "does", "approval", "state", "version", "manifest"]
    list_filter = ["enabled", EffectFilter, ApprovalFilter, ConnectorFilter, "owner"]
    list_select_related = ["connector"]
    template = "capability"
    layout = Layout(
        first=[
            *("name", "description", "connector", "method", "endpoint", "query"),
            *("queue", "exchange", "routing_key", "stream"),
            *("tool", "uri", "uri_template", "prompt", "input_schema"),
        ],
        folded={
            _("Approval"): ["sensitive", "approval", "context"],
            _("Arguments"): ["aliases", "fixed", "resources"],
            _("Sending"): ["effect", "mode", "timeout_ms", "retry"],
            _("Limits and cost"): ["cost", "max_calls_per_trace", "rate_limit"],
            _("Result"): ["output_schema", "evidence", "confirm"],
        },
        fixed=["imported"],
    )

    def get_urls(self) -> list[URLPattern]:
        return [self.object_url("try", partial(try_page, self)), *super().get_urls()]

    def spec_for(self, request: HttpRequest, obj: Capability | None) -> type[Spec]:
        return capability_spec(self._kind(request, obj))

    def choices_for(self, request: HttpRequest, obj: Capability | None) -> dict[str, list[str]]:
        if obj and not self.may_post(request, obj):
            return {"connector": [obj.connector.name]}
        usable = usable_connectors(actor_of(request), "change" if obj else "add", Capability)
        kind = self._kind(request, obj)
        return {"connector": [one.name for one in usable if one.type == kind]}

    def new_entry(self, request: HttpRequest) -> dict[str, Any]:
        return {"connector": request.GET.get("connector")}

    def form_for(self, request: HttpRequest, obj: Capability | None) -> SpecForm:
        kind = self._kind(request, obj)
        if obj or kind not in self._new_kinds(request):
            return super().form_for(request, obj)
        connectors = self.choices_for(request, None)["connector"]
        entry = self.new_entry(request)
        return ToolForm(posted(request), kind, entry, layout=self.layout, connectors=connectors)

    def context_for(self, request: HttpRequest, obj: Capability | None) -> dict[str, Any]:
        if obj:
            return {"tool": _tool_preview(obj.spec())}
        return {"kinds": self._kinds(request), "kind": self._kind(request, None)}

    def object_page(self, request: HttpRequest, obj: Any) -> HttpResponse:
        if "_preview" in request.POST:
            context = _form_preview(self.form_for(request, obj))
            return render(request, "console/preview.html", context)
        return super().object_page(request, obj)

    def save(self, request: HttpRequest, form: SpecForm, obj: Any) -> HttpResponse:
        if not (isinstance(form, ToolForm) and form.cleaned_data["connector"] == NEW):
            return super().save(request, form, obj)
        # The capability is validated first, because the connector is named after it.
        form.spec.parse(form.entry() | {"connector": "new"})
        with config_transaction():
            connector = form.add_connector(actor=actor_of(request))
            return self.save_entry(request, form.entry() | {"connector": connector}, 0)

    def page(self, request: HttpRequest, template: str, obj: Any, **context: Any) -> HttpResponse:
        tries = obj is not None and actor_of(request).may_on("try", obj.connector)
        return super().page(request, template, obj, may_try=tries, **context)

    @admin.display(description=_("Effect"), ordering="effect")
    def does(self, capability: Capability) -> str:
        return badge(capability.effect)

    @admin.display(description=_("Approval"), ordering="asks_approval")
    def approval(self, capability: Capability) -> str:
        if not capability.asks_approval:
            return ""
        sometimes = capability.settings.get("approval", {}).get("when")
        return str(_("Sometimes") if sometimes else _("Always"))

    def _new_kinds(self, request: HttpRequest) -> list[str]:
        actor = actor_of(request)
        return addable_types() if actor.may("add", Connector) and actor.may("add", Secret) else []

    def _kinds(self, request: HttpRequest) -> list[str]:
        usable = usable_connectors(actor_of(request), "add", Capability)
        kinds = {one.type for one in usable}.union(self._new_kinds(request))
        return sorted(kinds or {"http"}, key=lambda kind: (kind != "http", kind))

    def _kind(self, request: HttpRequest, obj: Capability | None) -> str:
        kind = obj.connector.type if obj else request.GET.get("type") or self._kinds(request)[0]
        if kind not in connector_types():
            raise Http404
        return kind


def _tool_preview(spec: CapabilitySpec) -> dict[str, Any]:
    return {
        "name": tool_name(spec.name),
        "description": spec.description,
        "parameters": preview.parameters(spec),
        "definitions": {vendor: preview.definition(spec, vendor) for vendor in FORMATS},
    }


def _form_preview(form: SpecForm) -> dict[str, Any]:
    """The preview of the unsaved form, or its errors."""
    if form.is_valid():
        try:
            spec: Any = form.spec.parse(form.entry() | {"connector": "any"})
            return {"tool": _tool_preview(spec)}
        except ConfigError as error:
            form.add_config_error(error)
    problems = [(field.label, error) for field in form for error in field.errors]
    return {"problems": [*(("", error) for error in form.non_field_errors()), *problems]}
