"""The pages of identity providers: settings, the client secret, and what is wrong."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from accounts.providers.actions import set_client_secret
from accounts.providers.models import PAUSE_AFTER, IdentityProvider, Outage, ProviderSecret
from accounts.providers.specs import ProviderSpec
from console.forms.specs import Layout
from console.login.provider import redirect_uri
from console.pages.entry_secrets import EntryWithSecretsAdmin, SecretsForm
from registry import entry_secrets
from runtime.actors import Actor


class ProviderForm(SecretsForm):
    def secret_labels(self) -> dict[str, tuple[str, str]]:
        help_text = gettext(
            "Stored encrypted. Enter it again whenever the issuer or the client id changes."
        )
        return {"secret": (gettext("Client secret"), help_text)}


class ProviderAdmin(EntryWithSecretsAdmin):
    list_display = ["name", "issuer", "state", "problem", "manifest"]
    list_filter = []
    template = "provider"
    form_class = ProviderForm
    spec = ProviderSpec
    layout = Layout(
        first=["name", "description", "issuer", "client_id", "secret_env", "groups"], folded={}
    )

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).select_related("outage")

    def waiting(self, request: HttpRequest) -> int:
        return Outage.objects.filter(provider__enabled=True).count()

    def context_for(self, request: HttpRequest, obj: IdentityProvider | None) -> dict[str, Any]:
        if obj is None:
            return {}
        spec = obj.spec()
        current = obj.identities.filter(confirmed_at__gt=timezone.now() - PAUSE_AFTER)
        return {
            "redirect_uri": redirect_uri(obj),
            "outage": getattr(obj, "outage", None),
            "lacks_secret": _lacks_secret(obj),
            "people": obj.identities.filter(issuer=spec.issuer_id).count(),
            "of_other_issuers": obj.identities.exclude(issuer=spec.issuer_id).count(),
            "without_refresh_token": current.filter(encrypted_refresh_token="").count(),
        }

    def store_secrets(self, obj: IdentityProvider, secrets: dict[str, str], actor: Actor) -> None:
        set_client_secret(obj, secrets["secret"], actor=actor)

    @admin.display(description=_("Issuer"))
    def issuer(self, provider: IdentityProvider) -> str:
        return str(provider.settings["issuer"])

    @admin.display(description=_("Problem"))
    def problem(self, provider: IdentityProvider) -> str:
        if outage := getattr(provider, "outage", None):
            return gettext(outage.problem)
        if _lacks_secret(provider):
            return gettext("There is no client secret for this issuer and client id.")
        return ""


def _lacks_secret(provider: IdentityProvider) -> bool:
    return not (provider.spec().secret_env or entry_secrets.load(ProviderSecret, provider))
