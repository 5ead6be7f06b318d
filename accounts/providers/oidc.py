"""The OpenID Connect client. It blocks, and sends only through the egress check.

django-allauth builds the requests. Import this module only when it is needed, since it is large.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlencode

import jwt
import requests
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.providers.oauth2.client import OAuth2Client, OAuth2Error
from django.http import HttpRequest
from django.utils.functional import cached_property
from django.utils.translation import gettext_noop
from jwt.utils import base64url_decode, base64url_encode
from pydantic import BaseModel, ValidationError

from accounts.providers.errors import Refused, Unavailable
from accounts.providers.models import IdentityProvider, ProviderSecret
from accounts.providers.specs import SecureUrl
from connectors.http.blocking import checked
from registry import entry_secrets
from runtime.errors import ConfigError

CLOCK_SKEW_S = 120
SIGNATURES = [
    *(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    "EdDSA",
]
COORDINATE_BYTES = {"P-256": 32, "P-384": 48, "P-521": 66}
# The errors of a token endpoint that are about the person. Any other is about us or the provider.
REFUSALS = (
    "invalid_grant",
    "access_denied",
    "login_required",
    "consent_required",
    "interaction_required",
)
CLIENT_ERRORS = ("invalid_client", "unauthorized_client")
BAD_ID_TOKEN = gettext_noop("The provider's ID token is not valid.")
BAD_ANSWER = gettext_noop("The provider's answer is not what OpenID Connect specifies.")


class SocialAccountAdapter(DefaultSocialAccountAdapter):
    def get_requests_session(self) -> requests.Session:
        checked(session := requests.Session())
        # allauth's own error has no status, and quotes the reply, which may hold tokens.
        session.hooks["response"].append(lambda reply, **_: reply.raise_for_status())
        return session


class Metadata(BaseModel):
    issuer: str
    authorization_endpoint: SecureUrl
    token_endpoint: SecureUrl
    jwks_uri: SecureUrl
    userinfo_endpoint: SecureUrl | None = None
    scopes_supported: list[str] | None = None
    token_endpoint_auth_methods_supported: list[str] | None = None


class Tokens(BaseModel):
    access_token: str
    id_token: str | None = None
    refresh_token: str | None = None


@dataclass(frozen=True)
class Profile:
    subject: str
    username: str
    email: str
    groups: list[str] = field(repr=False)


class Client:
    """Its methods raise `Unavailable`, and those that ask about a person also raise `Refused`."""

    def __init__(self, provider: IdentityProvider) -> None:
        self.spec, self._secret = provider.spec(), client_secret(provider)

    @cached_property
    def metadata(self) -> Metadata:
        with _asking("discovery"):
            reply = _get(f"{self.spec.issuer_id}/.well-known/openid-configuration")
            metadata = Metadata.model_validate(_document(reply))
        if metadata.issuer.rstrip("/") != self.spec.issuer_id:
            raise Unavailable(gettext_noop("The provider names another issuer."), metadata.issuer)
        return metadata

    def authorization_url(self, redirect_uri: str, **parameters: str) -> str:
        offered = self.metadata.scopes_supported or ()
        extras = [scope for scope in ("groups", "offline_access") if scope in offered]
        scope = self.spec.scope or " ".join(["openid", "profile", "email", *extras])
        if self.spec.ask_consent and "offline_access" in scope.split():
            parameters["prompt"] = "consent"
        parameters |= {"client_id": self.spec.client_id, "redirect_uri": redirect_uri}
        query = urlencode({"response_type": "code", "scope": scope, **parameters})
        endpoint = self.metadata.authorization_endpoint
        return f"{endpoint}{'&' if '?' in endpoint else '?'}{query}"

    def exchange_code(self, code: str, redirect_uri: str, verifier: str) -> Tokens:
        return self._fetch_tokens(code=code, redirect_uri=redirect_uri, code_verifier=verifier)

    def refresh(self, refresh_token: str) -> Tokens:
        return self._fetch_tokens(grant_type="refresh_token", refresh_token=refresh_token)

    def profile_at_login(self, tokens: Tokens, nonce: str) -> Profile:
        claims = self._verify(tokens.id_token or "")
        if claims.get("nonce") != nonce:
            raise Unavailable(BAD_ID_TOKEN, "nonce")
        return self._profile(tokens, claims)

    def profile_at_refresh(self, tokens: Tokens, subject: str) -> Profile:
        if not (tokens.id_token or self.metadata.userinfo_endpoint):
            raise Unavailable(BAD_ANSWER, "id_token")
        claims = self._verify(tokens.id_token) if tokens.id_token else {"sub": subject}
        if claims["sub"] != subject:
            raise Unavailable(BAD_ID_TOKEN, "sub")
        return self._profile(tokens, claims)

    def _fetch_tokens(self, **form: str) -> Tokens:
        client_id, secret = self.spec.client_id, self._secret
        methods = self.metadata.token_endpoint_auth_methods_supported or ()
        if basic := "client_secret_post" not in methods:
            client_id, secret = quote(client_id, safe=""), quote(secret, safe="")
        endpoint, headers = self.metadata.token_endpoint, {"Accept": "application/json"}
        client: Any = OAuth2Client(
            HttpRequest(),
            client_id,
            secret,
            "POST",
            endpoint,
            "",
            headers=headers,
            basic_auth=basic,
        )
        with _asking("token endpoint"):
            try:
                return Tokens.model_validate(client.get_access_token("", extra_data=form))
            except requests.HTTPError as error:
                _raise_for_error_code(error.response)
                raise

    def _verify(self, id_token: str) -> dict[str, Any]:
        with _asking("jwks_uri"):
            published = _document(_get(self.metadata.jwks_uri))["keys"]
            keys = jwt.PyJWKSet(list(map(_with_whole_coordinates, published))).keys
        try:
            wanted = jwt.get_unverified_header(id_token).get("kid")
            signing = (key for key in keys if key.public_key_use != "enc")
            if not (key := next((key for key in signing if wanted in (None, key.key_id)), None)):
                raise jwt.InvalidTokenError("The provider does not publish its signing key")
            claims = jwt.decode(
                id_token,
                key.key,
                SIGNATURES,
                audience=self.spec.client_id,
                issuer=self.metadata.issuer,
                leeway=CLOCK_SKEW_S,
                options={"require": ["sub", "exp", "iat"]},
            )
        except (jwt.PyJWTError, TypeError, ValueError) as error:
            raise Unavailable(BAD_ID_TOKEN, str(error)) from None
        if claims.get("azp", self.spec.client_id) != self.spec.client_id:
            raise Unavailable(BAD_ID_TOKEN, "azp")
        if not (0 < len(claims["sub"]) <= 255 and claims["sub"].isprintable()):
            raise Unavailable(BAD_ID_TOKEN, "sub")
        return claims

    def _profile(self, tokens: Tokens, claims: dict[str, Any]) -> Profile:
        if endpoint := self.metadata.userinfo_endpoint:
            with _asking("userinfo endpoint"):
                userinfo = _userinfo(endpoint, tokens.access_token)
            if userinfo.get("sub") != claims["sub"]:
                raise Unavailable(BAD_ANSWER, "userinfo endpoint: sub")
            claims = claims | {name: value for name, value in userinfo.items() if value is not None}
        groups = claims.get(self.spec.groups_claim)
        groups = groups if isinstance(groups, list) else [groups]
        return Profile(
            claims["sub"],
            _text(claims.get("preferred_username")),
            _text(claims.get("email")),
            sorted(set(map(_text, groups)) - {""}),
        )


def client_secret(provider: IdentityProvider) -> str:
    problem = gettext_noop("There is no client secret for this issuer and client id.")
    if variable := provider.spec().secret_env:
        try:
            return entry_secrets.from_environment(variable)
        except ConfigError as error:
            raise Unavailable(problem, str(error)) from None
    if (stored := entry_secrets.load(ProviderSecret, provider)) is None:
        raise Unavailable(problem)
    return stored.decode()


def _with_whole_coordinates(key: dict[str, Any]) -> dict[str, Any]:
    """Gitea leaves out the leading zeros of an EC key's coordinates, and PyJWT requires them."""
    if not (size := COORDINATE_BYTES.get(key.get("crv", ""))):
        return key
    padded = {name: base64url_decode(key[name]).rjust(size, b"\0") for name in ("x", "y")}
    return key | {name: base64url_encode(value).decode() for name, value in padded.items()}


def _userinfo(endpoint: str, access_token: str) -> dict[str, Any]:
    """Gitea still gives tokens for a disabled person, and then answers here with a web page."""
    reply = _get(endpoint, Authorization=f"Bearer {access_token}")
    is_page = reply.status_code == 200 and "text/html" in reply.headers.get("Content-Type", "")
    # A maintenance page or a firewall would also replace the 401 to a request with no token.
    if (is_page or reply.status_code == 403) and _get(endpoint).status_code == 401:
        raise Refused("access_denied")
    return _document(reply)


def _get(url: str, **headers: str) -> requests.Response:
    with requests.Session() as session:
        checked(session)
        return session.get(url, headers={"Accept": "application/json", **headers})


def _document(reply: requests.Response) -> dict[str, Any]:
    reply.raise_for_status()
    if not isinstance(document := reply.json(), dict):
        raise ValueError("The reply is not a JSON object.")
    return document


@contextmanager
def _asking(endpoint: str) -> Iterator[None]:
    """No detail quotes a reply or a request, since either may hold a token."""
    try:
        yield
    except requests.HTTPError as error:
        problem = gettext_noop("The provider answered with an error.")
        status = getattr(error.response, "status_code", "")
        raise Unavailable(problem, f"{endpoint}: HTTP {status}") from None
    except requests.ConnectionError as error:
        problem = gettext_noop("The provider cannot be reached.")
        raise Unavailable(problem, f"{endpoint}: {error}") from None
    except ValidationError as error:
        names = ", ".join(".".join(map(str, one["loc"])) for one in error.errors())
        raise Unavailable(BAD_ANSWER, f"{endpoint}: {names}") from None
    except (OAuth2Error, jwt.PyJWTError, ValueError, LookupError, TypeError, AttributeError):
        raise Unavailable(BAD_ANSWER, endpoint) from None


def _raise_for_error_code(reply: Any) -> None:
    try:
        code = reply.json()["error"]
    except (ValueError, LookupError, TypeError):
        return
    if reply.status_code not in (400, 401, 403) or not re.fullmatch(r"[a-z_]{1,40}", str(code)):
        return
    if code in REFUSALS:
        raise Refused(code)
    if code in CLIENT_ERRORS:
        raise Unavailable(gettext_noop("The provider refused the client id or secret."), code)
    raise Unavailable(gettext_noop("The provider answered with an error."), code)


def _text(value: Any) -> str:
    return value if isinstance(value, str) and value.isprintable() else ""
