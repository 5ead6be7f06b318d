"""The pages that grant and end temporary roles."""

from datetime import timedelta

from django import forms
from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from acl.actions import MAX_GRANT, end_grant, grant_role
from acl.models import Agent, Grant
from console import suggestions
from console.display import badge, visible
from console.forms.base import ConsoleForm
from console.pages.base import ConsoleAdmin, actor_of, posted, show_warnings
from gateway.validation.roles import grant_warnings


class GrantForm(ConsoleForm):
    agent = forms.ModelChoiceField(Agent.objects.all(), to_field_name="name", label=_("Agent"))
    role = forms.CharField(label=_("Role"))
    minutes = forms.IntegerField(
        label=_("Minutes"), initial=30, min_value=1, max_value=MAX_GRANT // timedelta(minutes=1)
    )
    session_id = forms.CharField(
        label=_("Session"), required=False, help_text=_("Confines the role to this session id.")
    )
    reason = forms.CharField(label=_("Reason"), help_text=_("Kept in the event log."))


class GrantAdmin(ConsoleAdmin):
    disabled_verbs = ("delete",)
    list_display = ["role", "agent", "state", "expires_at", "granted_by", "reason"]
    list_select_related = ["agent"]
    search_fields = ["role", "agent__name", "reason"]

    def add_page(self, request: HttpRequest) -> HttpResponse:
        form = GrantForm(posted(request), initial={"agent": request.GET.get("agent")})
        actor = actor_of(request)
        form.suggest(suggestions.roles(actor), "role")

        def grant() -> HttpResponse:
            terms = dict(form.cleaned_data)
            end = timezone.now() + timedelta(minutes=terms.pop("minutes"))
            granted = grant_role(**terms, expires_at=end, actor=actor)
            show_warnings(request, grant_warnings(granted, actor))
            return self.done(request, _("Granted %s.") % granted, granted)

        return self.form_page(request, form, grant, verb=_("Grant"))

    def object_page(self, request: HttpRequest, obj: Grant) -> HttpResponse:
        if request.method == "POST":
            end_grant(obj, actor=actor_of(request))
            return self.done(request, _("Ended %s.") % obj, obj)
        facts = {
            _("Agent"): obj.agent,
            _("Role"): obj.role,
            _("State"): self.state(obj),
            _("Session"): visible(obj.session_id) if obj.session_id else _("Any"),
            _("Reason"): visible(obj.reason),
            _("Granted by"): obj.granted_by,
            _("From"): obj.granted_at,
            _("Until"): obj.expires_at,
        }
        verb = _("End now") if obj.expires_at > timezone.now() else None
        return self.page(request, "facts", obj, facts=facts, verb=verb)

    @admin.display(description=_("State"), ordering="expires_at")
    def state(self, grant: Grant) -> str:
        return badge("active" if grant.expires_at > timezone.now() else "ended")
