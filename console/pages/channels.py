"""The pages of notification channels: settings, secrets and recent deliveries."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from django.contrib import admin
from django.db.models import Q
from django.db.models.functions import Now
from django.http import Http404, HttpRequest, HttpResponse
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from approvals.notifications.actions import send_test, set_credentials
from approvals.notifications.credentials import Credentials, load_credentials
from approvals.notifications.models import TEST, Channel, Notification
from approvals.notifications.specs import TYPES
from console import suggestions
from console.display import badge
from console.forms.specs import Layout, SpecForm
from console.pages.base import actor_of
from console.pages.entry_secrets import EntryWithSecretsAdmin, SecretsForm
from runtime.actors import Actor
from runtime.errors import ConfigError
from runtime.specs import Spec

NOTIFICATIONS_SHOWN = 20


class ChannelForm(SecretsForm):
    def secret_labels(self) -> dict[str, tuple[str, str]]:
        kept = gettext(
            "Stored encrypted, and never shown again. Leave it blank to keep what is stored."
        )
        if "url_env" in self.spec.model_fields:
            return {
                "url": (gettext("Webhook URL"), kept),
                "secret": (gettext("Signing secret"), kept),
            }
        again = gettext("Stored encrypted. Enter it again whenever the server changes.")
        return {"secret": (gettext("Password"), again)}


class ChannelAdmin(EntryWithSecretsAdmin):
    list_display = ["name", "kind", "events", "groups", "state", "last_notification", "manifest"]
    list_filter = []
    template = "channel"
    form_class = ChannelForm
    layout = Layout(
        first=["name", "description", "events", "groups", "server", "sender", "to"],
        folded={},
        fixed=["type"],
    )

    def spec_for(self, request: HttpRequest, obj: Channel | None) -> type[Spec]:
        return TYPES[_kind(request, obj)]

    def add_pickers(self, form: SpecForm, actor: Actor) -> None:
        form.suggest(suggestions.groups(actor), "groups")

    def context_for(self, request: HttpRequest, obj: Channel | None) -> dict[str, Any]:
        return _delivery_status(obj) if obj else {"kinds": TYPES, "kind": _kind(request, None)}

    def new_entry(self, request: HttpRequest) -> dict[str, Any]:
        return {"type": _kind(request, None)}

    def object_page(self, request: HttpRequest, obj: Any) -> HttpResponse:
        if obj and "send_test" in request.POST:
            send_test(obj, actor=actor_of(request))
            return self.done(request, str(_("A test is on its way.")), obj)
        return super().object_page(request, obj)

    def store_secrets(self, obj: Channel, secrets: dict[str, str], actor: Actor) -> None:
        """A field that is left blank keeps what is stored."""
        kept = Credentials()
        with suppress(ConfigError):
            kept = load_credentials(obj)
        typed = {key: value for key, value in secrets.items() if value}
        set_credentials(obj, replace(kept, **typed), actor=actor)

    @admin.display(description=_("Events"))
    def events(self, channel: Channel) -> str:
        return ", ".join(channel.spec().events) or str(_("All"))

    @admin.display(description=_("Groups"))
    def groups(self, channel: Channel) -> str:
        return ", ".join(channel.spec().groups) or str(_("All"))

    @admin.display(description=_("Last notification"))
    def last_notification(self, channel: Channel) -> str:
        last = channel.notifications.filter(tried_at__isnull=False).order_by("-tried_at").first()
        return badge("failed" if last.error else last.state) if last else ""


def _kind(request: HttpRequest, channel: Channel | None) -> str:
    kind = channel.type if channel else request.GET.get("type", "mail")
    if kind not in TYPES:
        raise Http404
    return kind


def _delivery_status(channel: Channel) -> dict[str, Any]:
    credentials_error = ""
    try:
        # Environment variables are not checked, since the worker may have different ones.
        if not channel.spec().variables():
            load_credentials(channel)
    except ConfigError as error:
        credentials_error = str(error)
    begun = channel.notifications.filter(Q(tried_at__isnull=False) | Q(topic=TEST)).defer("data")
    return {
        "credentials_error": credentials_error,
        "notifications": begun.order_by("-tried_at")[:NOTIFICATIONS_SHOWN],
        "backlog": channel.notifications.filter(
            state=Notification.State.QUEUED, due_at__lte=Now()
        ).count(),
    }
