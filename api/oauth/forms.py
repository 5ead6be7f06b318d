"""Reading the form of a token or revocation request."""

import re
from base64 import b64decode
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import parse_qsl, unquote_plus

from django.http import HttpRequest

from runtime.errors import did_you_mean

MAX_REQUEST_BYTES = 8192
# The parameters that make a token narrower.
NARROWING = ("scope", "resource_hint", "cost_budget", "user", "tenant", "session_id", "expires_in")

# Stock libraries send these, and some of them look like narrowing parameters.
_HARMLESS = re.compile(r"resource|login_hint|token_type_hint|(client|x)[-_].*", re.IGNORECASE)
# An unknown name with one of these words was probably meant to narrow the token.
_NARROWING_WORDS = (
    *("scope", "capabilit", "permission", "role", "resource", "hint", "cost", "budget", "limit"),
    *("user", "tenant", "session", "expir", "lifetime", "ttl"),
)

# The values of each parameter.
Form = dict[str, list[str]]


class OAuthFailure(Exception):
    """With an error code of RFC 6749, and a description."""


def read(request: HttpRequest) -> Form:
    """Only `resource` and `audience` may be repeated. The URL may hold only harmless extras."""
    form: Form = {}
    try:
        if len(request.body) > MAX_REQUEST_BYTES:
            raise ValueError(f"it is larger than {MAX_REQUEST_BYTES} bytes")
        for name, _ in parse_qsl(request.META.get("QUERY_STRING", ""), keep_blank_values=True):
            if name in ("client_id", "client_secret") or not _HARMLESS.fullmatch(name):
                raise ValueError("give the parameters in the body, not in the URL")
        pairs = parse_qsl(request.body.decode(), keep_blank_values=True, errors="strict")
        for name, value in pairs:
            if name in form and name not in ("resource", "audience"):
                raise ValueError("a parameter is repeated")
            form.setdefault(name, []).append(value)
    except ValueError as error:
        raise invalid(error) from None
    return form


def refuse_unknown_narrowing(form: Form, known: Collection[str]) -> None:
    """OAuth ignores unknown parameters, but ignoring a misspelt limit would give a wider token."""
    for name in form:
        if name not in known and not _HARMLESS.fullmatch(name) and _looks_narrowing(name):
            usable = [one for one in NARROWING if one in known]
            hint = did_you_mean(name, usable) or f" Narrow a token with: {', '.join(usable)}."
            raise invalid(f"this grant has no parameter {name[:40]!r}.{hint}")


def basic_credentials(request: HttpRequest) -> tuple[str, str] | None:
    scheme, _, encoded = request.META.get("HTTP_AUTHORIZATION", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            name, _, key = b64decode(encoded).decode().partition(":")
            return unquote_plus(name), unquote_plus(key)
    return None


def invalid(reason: object) -> OAuthFailure:
    return OAuthFailure("invalid_request", f"This is not a valid form: {reason}")


def _looks_narrowing(name: str) -> bool:
    """Whether the name has a narrowing word, allowing for a typing error in it."""
    from rapidfuzz.distance import OSA

    name = name.lower()
    words = re.findall("[a-z]+", name)
    return any(
        known in name or any(OSA.distance(known, word) <= 1 + (len(known) > 5) for word in words)
        for known in _NARROWING_WORDS
    ) or any(OSA.distance(known, name) <= len(known) // 3 for known in NARROWING)
