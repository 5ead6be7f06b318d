"""The pages that create and revoke agents' keys."""

from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import URLPattern
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST

from acl.actions import create_key, reveal_callback_secret, revoke_key
from acl.models import Agent, Key
from console.display import badge
from console.forms.base import ConsoleForm, DateTimeField
from console.pages.base import ConsoleAdmin, actor_of, posted
from console.submissions import shown_once


def sign_in_agents() -> QuerySet[Agent]:
    """The agents that people sign in as, which have no keys."""
    # The text search only narrows the rows, since a profile may hold the same word.
    likely = Agent.objects.filter(settings__contains='"sign_in":')
    return Agent.objects.filter(pk__in=[one.pk for one in likely if "sign_in" in one.settings])


class KeyForm(ConsoleForm):
    agent = forms.ModelChoiceField(Agent.objects.all(), to_field_name="name", label=_("Agent"))
    expires_at = DateTimeField(
        required=False, label=_("Expires"), help_text=_("Leave it blank for never.")
    )

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        field: Any = self.fields["agent"]
        field.queryset = Agent.objects.exclude(pk__in=sign_in_agents())


class KeyAdmin(ConsoleAdmin):
    disabled_verbs = ("delete",)
    list_display = ["id", "agent", "state", "created_at", "expires_at", "last_used_at"]
    list_select_related = ["agent"]
    ordering = ["-created_at"]
    search_fields = ["id", "agent__name"]
    actions = ["revoke"]

    def get_urls(self) -> list[URLPattern]:
        callback = self.url("callback/<int:pk>/", "callback", require_POST(self.callback_page))
        return [callback, *super().get_urls()]

    def callback_page(self, request: HttpRequest, pk: int) -> HttpResponse:
        agent = get_object_or_404(Agent, pk=pk)
        text = reveal_callback_secret(agent, actor=actor_of(request))
        title = _("The callback secret of %s") % agent
        return self.page(request, "callback_secret", None, title=title, agent=agent, text=text)

    def add_page(self, request: HttpRequest) -> HttpResponse:
        form = KeyForm(posted(request), initial={"agent": request.GET.get("agent")})

        def create() -> HttpResponse:
            key, text = create_key(**form.cleaned_data, actor=actor_of(request))
            url = settings.REACH_PUBLIC_URL
            return shown_once(self.page(request, "new_key", key, text=text, url=url))

        return self.form_page(request, form, create, verb=_("Create key"))

    def object_page(self, request: HttpRequest, obj: Key) -> HttpResponse:
        if request.method == "POST":
            revoke_key(obj, actor=actor_of(request))
            return self.done(request, _("Revoked the key %s.") % obj.pk, obj)
        facts = {
            _("Agent"): obj.agent,
            _("State"): self.state(obj),
            _("Created"): obj.created_at,
            _("Expires"): obj.expires_at or _("Never"),
            _("Last used"): obj.last_used_at or _("Never"),
            _("Revoked"): obj.revoked_at,
        }
        verb = _("Revoke") if obj.state == "active" else None
        return self.page(request, "facts", obj, facts=facts, verb=verb)

    @admin.action(description=_("Revoke"), permissions=["change"])
    def revoke(self, request: HttpRequest, chosen: QuerySet[Any]) -> None:
        for key in chosen:
            revoke_key(key, actor=actor_of(request))
        messages.success(request, _("Revoked %d.") % len(chosen))

    @admin.display(description=_("State"))
    def state(self, key: Key) -> str:
        """A key that was created before its agent got `sign_in` does not work."""
        is_unused = key.state == "active" and "sign_in" in key.agent.settings
        return badge("inactive" if is_unused else key.state)
