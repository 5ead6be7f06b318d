"""Capabilities: the list, the form with its preview, and trying one."""

from functools import partial
from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _

from connectors.base import connector_types
from console import preview, suggestions
from console.display import badge
from console.forms.bulk_edit import EFFECTS, BulkEditForm
from console.forms.specs import Layout, SpecForm
from console.forms.tools import NEW, ToolForm, addable_types
from console.pages.base import actor_of, posted, show_warnings
from console.pages.config_objects import ConfigObjectAdmin
from console.pages.trials import try_page
from gateway import actions
from registry.actions import (
    changed_meanwhile,
    config_transaction,
    content_version,
    usable_connectors,
)
from registry.models import Capability, Connector, Secret
from registry.names import tool_name
from registry.specs import NAMED_READ_KEYS, CapabilitySpec, capability_spec
from registry.tool_formats import FORMATS
from runtime.actors import Actor
from runtime.errors import ConfigError
from runtime.specs import Spec


class StateFilter(admin.SimpleListFilter):
    title = _("State")
    parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("on", _("on")), ("off", _("off"))]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        is_on = Q(enabled=True, connector__enabled=True)
        return queryset.filter({"on": is_on, "off": ~is_on}.get(str(self.value()), Q()))


class EffectFilter(admin.SimpleListFilter):
    title = _("effect")
    parameter_name = "effect"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return EFFECTS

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
    list_filter = [StateFilter, EffectFilter, ApprovalFilter, ConnectorFilter, "owner"]
    list_select_related = ["connector"]
    actions = [*ConfigObjectAdmin.actions, "bulk_edit"]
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

    def add_pickers(self, form: SpecForm, actor: Actor) -> None:
        reads = suggestions.reads(actor, form.stored.get("connector"))
        form.suggest(reads, *(f"{key}.capability" for key in NAMED_READ_KEYS))
        form.suggest(suggestions.groups(actor), "approval.groups")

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

    @admin.action(description=_("Change approval or effect"), permissions=["change"])
    def bulk_edit(self, request: HttpRequest, chosen: QuerySet[Capability]) -> HttpResponse:
        actor, capabilities = actor_of(request), list(chosen)
        versions = {one.name: one.version for one in capabilities}
        # The first request comes from the list, and holds only the selection.
        data = request.POST if "version" in request.POST else None
        form = BulkEditForm(data, initial={"version": content_version(versions)})
        form.suggest(suggestions.groups(actor), "groups")

        def save() -> HttpResponse:
            if "version" in form.changed_data:
                raise changed_meanwhile()
            specs = [form.edited(one) for one in capabilities]
            changes, warnings = actions.save_entries(
                Capability, specs, actor=actor, versions=versions
            )
            show_warnings(request, warnings)
            changed = sum(change.verb != "keep" for change in changes)
            return self.done(request, _("Capabilities changed: %d.") % changed)

        title = _("Change approval or effect")
        return self.form_page(
            request, form, save, None, "bulk_edit", title=title, queryset=capabilities
        )

    @admin.display(description=_("State"), ordering="enabled")
    def state(self, obj: Any) -> str:
        if obj.enabled and not obj.connector.enabled:
            note = _("Its connector is off")
            return format_html('<div>{}<p class="quiet small">{}</p></div>', badge("off"), note)
        return super().state(obj)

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
