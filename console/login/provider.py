"""Logging in through an identity provider: the way there, and the way back."""

import re
import secrets
from urllib.parse import urlencode

from django.conf import settings
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import reverse
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET

from accounts import logins
from accounts.providers.checks import tracking_outage
from accounts.providers.errors import Refused, Unavailable
from accounts.providers.identities import record_login
from accounts.providers.models import IdentityProvider
from console.login import steps
from console.me.base import render_page
from console.site import locked_out
from runtime.errors import ConfigError


def start_url(provider: IdentityProvider, next_url: str) -> str:
    """It names the public host, because the cookie must be there when the provider sends back."""
    query = f"?{urlencode({'next': next_url})}" if next_url else ""
    return settings.REACH_PUBLIC_URL + reverse("login:provider", args=[provider.name]) + query


def redirect_uri(provider: IdentityProvider) -> str:
    return settings.REACH_PUBLIC_URL + reverse("login:callback", args=[provider.name])


@never_cache
@require_GET
def start(request: HttpRequest, name: str) -> HttpResponse:
    from allauth.socialaccount.internal import statekit
    from allauth.socialaccount.providers.oauth2.utils import generate_code_challenge

    from accounts.providers.oidc import Client

    next_url = steps.next_url_of(request)
    if (provider := _find(name)) is None:
        return _unknown_page(request)
    pkce, state_id, nonce = generate_code_challenge(), *map(secrets.token_urlsafe, (32, 32))
    state = {"next": next_url, "nonce": nonce, "verifier": pkce.pop("code_verifier")}
    try:
        with tracking_outage(provider, proves_recovery=False):
            client = Client(provider)
            url = client.authorization_url(
                redirect_uri(provider), state=state_id, nonce=nonce, **pkce
            )
    except Unavailable as error:
        return _outage_page(request, error, next_url)
    statekit.stash_state(request, provider_id=_state_key(provider), state=state, state_id=state_id)
    return HttpResponseRedirect(url)


@never_cache
@require_GET
def callback(request: HttpRequest, name: str) -> HttpResponse:
    from allauth.socialaccount.internal import statekit

    if (provider := _find(name)) is None:
        return _unknown_page(request)
    state_id, method = request.GET.get("state", ""), f"provider {provider.name}"
    state = statekit.unstash_state(request, provider_id=_state_key(provider), state_id=state_id)
    next_url = state["next"] if state else ""
    try:
        if state is None:
            raise ConfigError(_("This login is no longer valid. Start again."))
        person = _identify(request, provider, state)
    except (ConfigError, Unavailable) as error:
        # The count only limits rows in the log. It names nobody, so it locks nobody out.
        logins.fail(request, method, method)
        request.axes_locked_out = False  # type: ignore[attr-defined]
        if isinstance(error, Unavailable):
            return _outage_page(request, error, next_url)
        return _failure_page(request, str(error), 400, next_url)
    # Wrong passwords that anyone types under this name must not stop a person who has none.
    if person.has_usable_password() and logins.is_locked_out(request, person.username):
        return locked_out(request)
    if not (person.is_active and person.is_staff):
        logins.fail(request, person.username, method)
        return _failure_page(request, _("Your account here has been deactivated."), 403, next_url)
    return steps.pass_first_step(request, person, method, next_url)


def _identify(request: HttpRequest, provider: IdentityProvider, state: dict[str, str]) -> User:
    from accounts.providers.oidc import Client

    issuer, code = provider.spec().issuer_id, request.GET.get("code")
    if request.GET.get("iss", issuer).rstrip("/") != issuer:
        raise ConfigError(_("This answer came from another provider."))
    try:
        if "error" in request.GET or not code:
            raise Refused(request.GET.get("error", ""))
        with tracking_outage(provider):
            client = Client(provider)
            tokens = client.exchange_code(code, redirect_uri(provider), state["verifier"])
            profile = client.profile_at_login(tokens, state["nonce"])
    except Refused as error:
        reason = f" ({error})" if re.fullmatch(r"[a-z_]{1,40}", str(error)) else ""
        raise ConfigError(_("The provider did not log you in.") + reason) from None
    return record_login(provider, profile, tokens.refresh_token)


def _find(name: str) -> IdentityProvider | None:
    enabled = IdentityProvider.objects.filter(enabled=True)
    return enabled.filter(name=name).first() if name.isprintable() else None


def _state_key(provider: IdentityProvider) -> str:
    """A state is good only for the entry, the issuer and the client that it was made for."""
    return f"{provider.name} {provider.spec().origin()}"


def _unknown_page(request: HttpRequest) -> HttpResponse:
    return _failure_page(request, _("There is no such identity provider."), 404, "")


def _outage_page(request: HttpRequest, error: Unavailable, next_url: str) -> HttpResponse:
    """The detail is for superusers, who see it on the provider's page."""
    advice = _("Try again in a moment. If it keeps failing, tell an administrator.")
    return _failure_page(request, f"{_(error.problem)} {advice}", 503, next_url)


def _failure_page(request: HttpRequest, message: str, status: int, next_url: str) -> HttpResponse:
    title = _("You are not logged in")
    return render_page(request, "login_failed", title, status, error=message, next=next_url)
