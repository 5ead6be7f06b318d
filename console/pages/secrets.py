"""Secrets, which can be entered and replaced but never read."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Prefetch, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _

from console.forms.base import ConsoleForm, SecretField
from console.pages.base import ConsoleAdmin, actor_of, posted
from registry.actions import remove_secret, set_secret, usable_connectors, visible_recipients
from registry.models import Connector, Secret


class SecretForm(ConsoleForm):
    version = forms.CharField(widget=forms.HiddenInput, required=False)
    name = forms.CharField(label=_("Name"), help_text=_("What a connector's settings call it."))
    value = SecretField(label=_("Value"), help_text=_("Stored encrypted, and never shown again."))
    connectors = forms.ModelMultipleChoiceField(
        Connector.objects.none(),
        to_field_name="name",
        widget=forms.CheckboxSelectMultiple,
        label=_("Connectors"),
        help_text=_("Only these may use it, and only while they point where they do now."),
    )

    def offer(self, connectors: QuerySet[Connector]) -> None:
        field: Any = self.fields["connectors"]
        field.queryset = connectors


class SecretAdmin(ConsoleAdmin):
    list_display = ["name", "given_to", "origin", "updated_at"]
    search_fields = ["name", "origin"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        shown = visible_recipients(actor_of(request))
        return super().get_queryset(request).prefetch_related(Prefetch("connectors", shown))

    def add_page(self, request: HttpRequest) -> HttpResponse:
        # A connector's page links here, also when its secret exists but is for another address.
        stored = self.get_queryset(request).filter(name=request.GET.get("name")).first()
        if stored and self.may_post(request, stored):
            return self.object_page(request, stored)
        initial = {"name": request.GET.get("name"), "connectors": request.GET.getlist("connector")}
        form = SecretForm(posted(request), initial=initial)
        form.offer(usable_connectors(actor_of(request), "add", Secret))
        return self.form_page(request, form, lambda: self._save(request, form, new=True))

    def object_page(self, request: HttpRequest, obj: Secret) -> HttpResponse:
        connectors = [
            *(one.name for one in obj.connectors.all()),
            *request.GET.getlist("connector"),
        ]
        initial = {"name": obj.name, "connectors": connectors, "version": obj.version}
        form = SecretForm(posted(request), initial=initial)
        usable = usable_connectors(actor_of(request), "change", Secret)
        form.offer(usable if self.may_post(request, obj) else obj.connectors.all())
        form.fields["name"].disabled = True
        form.fields["value"].help_text = _("Any change needs the value entered again.")
        return self.form_page(request, form, lambda: self._save(request, form, new=False), obj)

    def delete_model(self, request: HttpRequest, obj: Secret) -> None:
        remove_secret(obj, actor=actor_of(request))

    @admin.display(description=_("Connectors"))
    def given_to(self, secret: Secret) -> str:
        return ", ".join(connector.name for connector in secret.connectors.all())

    def _save(self, request: HttpRequest, form: SecretForm, *, new: bool) -> HttpResponse:
        terms: dict[str, Any] = form.cleaned_data | {
            "version": form.cleaned_data["version"] or None
        }
        secret = set_secret(**terms, actor=actor_of(request), replace=not new)
        return self.done(request, _("Stored the secret %s.") % secret)
