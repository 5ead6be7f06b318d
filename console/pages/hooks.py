"""The pages of hooks: settings, the signing secret, and a test."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from acl.hooks.compiled import compile_hook
from acl.hooks.specs import HookSpec
from acl.models import Hook
from console.forms.specs import Layout
from console.pages.base import actor_of
from console.pages.entry_secrets import EntryWithSecretsAdmin, SecretsForm
from gateway.hooks.actions import send_test, set_secret
from runtime.actors import Actor
from runtime.errors import ConfigError


class HookForm(SecretsForm):
    def secret_labels(self) -> dict[str, tuple[str, str]]:
        help_text = gettext("Stored encrypted. Enter it again whenever the URL changes.")
        return {"secret": (gettext("Signing secret"), help_text)}


class HookAdmin(EntryWithSecretsAdmin):
    list_display = ["name", "stage", "state", "problem", "manifest"]
    list_filter = []
    template = "hook"
    form_class = HookForm
    spec = HookSpec
    layout = Layout(first=["name", "description", "url", "stage", "timeout_ms"], folded={})

    def context_for(self, request: HttpRequest, obj: Hook | None) -> dict[str, Any]:
        if obj is None:
            return {}
        return {"problem": self.problem(obj), "rules": actor_of(request).restrict(obj.rules.all())}

    def object_page(self, request: HttpRequest, obj: Any) -> HttpResponse:
        if obj and "send_test" in request.POST:
            answer = send_test(obj, actor=actor_of(request))
            message = gettext("The hook answered: %s.") % answer.action
            return self.done(request, f"{message} {answer.message}", obj)
        return super().object_page(request, obj)

    def store_secrets(self, obj: Hook, secrets: dict[str, str], actor: Actor) -> None:
        set_secret(obj, secrets["secret"], actor=actor)

    @admin.display(description=_("Stage"))
    def stage(self, hook: Hook) -> str:
        return hook.spec().stage

    @admin.display(description=_("Problem"))
    def problem(self, hook: Hook) -> str:
        try:
            compile_hook(hook)
        except ConfigError as error:
            return str(error)
        return ""
