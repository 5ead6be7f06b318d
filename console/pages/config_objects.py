"""The base page of configuration objects: the form, versions, rollback and switches."""

from collections.abc import Iterable
from typing import Any, ClassVar

from django.contrib import admin, messages
from django.core.exceptions import BadRequest, PermissionDenied
from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST

from console import changes
from console.display import badge
from console.forms.specs import Layout, SpecForm
from console.navigation import url_of
from console.pages.base import ConsoleAdmin, actor_of, posted, show_warnings
from gateway import actions
from registry.actions import Change, VersionConflict, saved_versions
from registry.models import ConfigObject
from runtime.actors import Actor
from runtime.specs import Spec

VERSIONS_SHOWN = 20


class ConfigObjectAdmin(ConsoleAdmin):
    search_fields = ["name", "settings"]
    actions = ["switch_on", "switch_off"]
    list_filter: ClassVar[list[Any]] = ["enabled", "owner"]
    layout: ClassVar[Layout]
    form_class: ClassVar[type[SpecForm]] = SpecForm
    # A page whose objects come in several types overrides `spec_for` instead.
    spec: ClassVar[type[Spec]]
    template = "config_object"

    def spec_for(self, request: HttpRequest, obj: Any) -> type[Spec]:
        return self.spec

    def new_entry(self, request: HttpRequest) -> dict[str, Any]:
        """The keys that a new object has before its form is filled in."""
        return {}

    def choices_for(self, request: HttpRequest, obj: Any) -> dict[str, list[str]]:
        """The options of the keys whose choices come from the database."""
        return {}

    def add_pickers(self, form: SpecForm, actor: Actor) -> None:
        """Call `form.suggest` for the keys that name other objects."""

    def context_for(self, request: HttpRequest, obj: Any) -> dict[str, Any]:
        return {}

    def add_page(self, request: HttpRequest) -> HttpResponse:
        return self.object_page(request, None)

    def object_page(self, request: HttpRequest, obj: ConfigObject | None) -> HttpResponse:
        form, context = self.form_for(request, obj), self.context_for(request, obj)
        self.add_pickers(form, actor_of(request))
        return self.form_page(
            request, form, lambda: self.save(request, form, obj), obj, self.template, **context
        )

    def form_for(self, request: HttpRequest, obj: Any) -> SpecForm:
        return self.form_class(
            posted(request),
            self.spec_for(request, obj),
            obj.entry() if obj else self.new_entry(request),
            version=obj.version if obj else 0,
            layout=self.layout,
            choices=self.choices_for(request, obj),
        )

    def get_urls(self) -> list[URLPattern]:
        return [
            self.object_url("versions", self.versions_page),
            self.object_url("switch", require_POST(self.switch_one)),
            *super().get_urls(),
        ]

    def versions_page(self, request: HttpRequest, obj: ConfigObject) -> HttpResponse:
        if request.method == "POST":
            return self._roll_back(request, obj)
        saved = saved_versions(obj, actor=actor_of(request))
        page = Paginator(saved, VERSIONS_SHOWN).get_page(request.GET.get("p"))
        shown = [(one, changes.diff(one.details["before"], one.details["after"])) for one in page]
        return self.page(request, "versions", obj, versions=shown, versions_page=page)

    def switch_one(self, request: HttpRequest, obj: ConfigObject) -> HttpResponse:
        on = request.POST.get("to") == "on"
        # An old page may always switch an object off, since that is how an agent is stopped.
        seen = request.POST.get("version", "")[:18]
        try:
            self._switch(
                request, [obj], on=on, version=int(seen) if on and seen.isdecimal() else None
            )
        except VersionConflict as error:
            messages.error(request, str(error))
        return HttpResponseRedirect(url_of(self.model, "change", obj.pk))

    def delete_model(self, request: HttpRequest, obj: ConfigObject) -> None:
        self.delete_queryset(request, [obj])

    def delete_queryset(self, request: HttpRequest, queryset: Iterable[Any]) -> None:
        show_warnings(request, actions.remove(list(queryset), actor=actor_of(request)))

    @admin.action(description=_("Switch on"), permissions=["change"])
    def switch_on(self, request: HttpRequest, chosen: QuerySet[ConfigObject]) -> None:
        self._switch(request, list(chosen.filter(enabled=False)), on=True)

    @admin.action(description=_("Switch off"), permissions=["change"])
    def switch_off(self, request: HttpRequest, chosen: QuerySet[ConfigObject]) -> None:
        self._switch(request, list(chosen.filter(switched_off=False)), on=False)

    @admin.display(description=_("Description"))
    def description(self, obj: ConfigObject) -> str:
        return Truncator(obj.settings.get("description", "")).chars(60)

    @admin.display(description=_("Type"))
    def kind(self, obj: Any) -> str:
        return str(obj.type)

    @admin.display(description=_("State"), ordering="enabled")
    def state(self, obj: ConfigObject) -> str:
        return badge("on" if obj.enabled else "off")

    @admin.display(description=_("Manifest"), ordering="owner")
    def manifest(self, obj: ConfigObject) -> str:
        if not obj.owner:
            return ""
        mark = (
            '<span class="material-symbols-outlined owned" aria-hidden="true">description</span> {}'
        )
        edited = _("%s (edited here)") % obj.owner
        return format_html(mark, edited if obj.edited_in_console else obj.owner)

    def save(self, request: HttpRequest, form: SpecForm, obj: ConfigObject | None) -> HttpResponse:
        return self.save_entry(request, form.entry(), form.version)

    def save_entry(self, request: HttpRequest, entry: dict[str, Any], version: int) -> HttpResponse:
        saved = actions.save_entry(self.model, entry, actor=actor_of(request), version=version)
        return self._saved(request, *saved)

    def _roll_back(self, request: HttpRequest, obj: ConfigObject) -> HttpResponse:
        if not self.may_post(request, obj):
            raise PermissionDenied
        try:
            earlier, current = int(request.POST["restore"]), int(request.POST["current"])
        except (KeyError, ValueError):
            raise BadRequest("A version is a number.") from None
        saved = actions.roll_back(obj, earlier, actor=actor_of(request), version=current)
        return self._saved(request, *saved)

    def _saved(
        self, request: HttpRequest, change: Change[Any], warnings: list[str]
    ) -> HttpResponse:
        show_warnings(request, warnings)
        message = _("Nothing changed.") if change.verb == "keep" else _("Saved %s.") % change.target
        return self.done(request, str(message), change.target)

    def _switch(
        self,
        request: HttpRequest,
        targets: list[ConfigObject],
        *,
        on: bool,
        version: int | None = None,
    ) -> None:
        show_warnings(
            request, actions.switch(targets, on=on, actor=actor_of(request), version=version)
        )
        done = _("Switched %d on.") if on else _("Switched %d off.")
        messages.success(request, done % len(targets))
