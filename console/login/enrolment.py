"""The forms that add a second factor, during a login or on the security page."""

from base64 import b64encode
from typing import Any

from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from accounts import second_factors
from console.me.base import render_page
from console.submissions import shown_once
from runtime import keyring

_TOTP_SECRET = "new_totp_secret"


def forms_context(request: HttpRequest, person: User) -> dict[str, Any]:
    from allauth.mfa.adapter import get_adapter

    context: dict[str, Any] = {"passkey_options": second_factors.passkey_options(person, new=True)}
    if not second_factors.factors_of(person).filter(type=second_factors.TOTP).exists():
        adapter, secret = get_adapter(), _totp_secret(request)
        url = adapter.build_totp_url(person, secret)
        image = b64encode(adapter.build_totp_svg(url).encode()).decode()
        context["totp"] = {"secret": secret, "url": url, "image": image}
    return context


def add_factor(request: HttpRequest, person: User) -> tuple[str, list[str]]:
    """Returns what the audit log calls the factor, and any new recovery codes."""
    if credential := request.POST.get("credential"):
        name = request.POST.get("name", "")
        return "passkey", second_factors.add_passkey(person, name, credential)
    codes = second_factors.add_totp(person, _totp_secret(request), request.POST.get("code", ""))
    del request.session[_TOTP_SECRET]
    return "code", codes


def recovery_codes_page(request: HttpRequest, codes: list[str], next_url: str) -> HttpResponse:
    grouped = [" ".join(code[at : at + 4] for at in range(0, len(code), 4)) for code in codes]
    title = _("Your recovery codes")
    return shown_once(render_page(request, "recovery_codes", title, codes=grouped, next=next_url))


def _totp_secret(request: HttpRequest) -> str:
    """The session keeps it, encrypted, until a code proves that the person's app has it."""
    from allauth.mfa.totp.internal.auth import generate_totp_secret

    if _TOTP_SECRET not in request.session:
        request.session[_TOTP_SECRET] = keyring.current().encrypt(generate_totp_secret().encode())
    return keyring.current().decrypt(request.session[_TOTP_SECRET]).decode()
