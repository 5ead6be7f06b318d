"""The manifest keys of an HTTP connector."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator
from yarl import URL

from connectors.base import AccountAuth, Config, Credential
from connectors.egress import WebUrl
from connectors.http.signing import Signing
from connectors.http.tls import Tls
from runtime.errors import Place
from runtime.jmespaths import Path
from runtime.specs import FieldError, Label, Spec
from runtime.translation import gettext as _

HEADER_NAME = r"^[A-Za-z0-9!#$%&'*+.^_`|~-]+$"
# No argument may become one of these.
RESERVED_HEADERS = frozenset({
    "accept", "accept-encoding", "connection", "content-length", "content-type", "cookie",
    "expect", "host", "idempotency-key", "te", "transfer-encoding", "upgrade",
})  # fmt: skip
MAX_PROFILES = 64
_FETCHED = ("oauth2", "token_exchange")
_CONNECTED = ("user_oauth", "user_token")
_FIXED = ("api_key", "bearer", "basic")
# For each key of `auth`, the types that it goes with.
_AUTH_KEYS = {
    "username": ("basic",),
    **dict.fromkeys(("header", "query", "cookie"), ("api_key", "token_exchange", "user_token")),
    "parameter": ("bearer", "api_key", *_FETCHED, *_CONNECTED),
    "authorize_url": ("user_oauth",),
    "token_url": (*_FETCHED, "user_oauth"),
    "token_fields": _FETCHED,
    **dict.fromkeys(("client_id", "scope"), ("oauth2", "user_oauth")),
    "client_in": ("oauth2",),
    "shared": _CONNECTED,
    **dict.fromkeys(
        ("secret_field", "token_method", "token_path", "expiry_path", "stale_when"),
        ("token_exchange",),
    ),
    "signing": ("hmac",),
}
_OAUTH_CLIENT_KEYS = ("authorize_url", "token_url", "client_id")
_REQUIRED_KEYS = {"oauth2": ("token_url",), "token_exchange": ("token_url", "secret_field")}


def _sendable(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not (re.fullmatch(HEADER_NAME, name) and value.isprintable()):
            raise FieldError(_("A header is a name with no spaces, and one line of text."), (name,))
        if name.lower() == "authorization":
            raise FieldError(
                _("Headers are shown and exported. Give a credential under 'auth'."), (name,)
            )
        if name.lower() in RESERVED_HEADERS - {"accept", "cookie"}:
            raise FieldError(_("The gateway sets '%(name)s' itself.") % {"name": name}, (name,))
    return headers


Headers = Annotated[dict[str, str], AfterValidator(_sendable)]


class Auth(Credential):
    type: Literal[
        "bearer", "basic", "api_key", "oauth2", "token_exchange", "hmac", "user_oauth", "user_token"
    ]
    username: str | None = Field(
        None, description="For basic. Without it, the secret is 'username:password'."
    )
    header: str | None = Field(
        None, pattern=HEADER_NAME, description="For api_key: the header. X-API-Key by default."
    )
    query: str | None = Field(None, description="For api_key: a query parameter to use instead.")
    cookie: str | None = Field(
        None, pattern=HEADER_NAME, description="For api_key: a cookie to use instead."
    )
    parameter: str | None = Field(
        None,
        pattern=HEADER_NAME,
        description="The credential's name, for a capability that has 'credential_in'.",
    )
    authorize_url: WebUrl | None = Field(None, description="For user_oauth: where people log in.")
    token_url: WebUrl | None = Field(None, description="For oauth2 and token_exchange.")
    token_fields: dict[str, str] = Field({}, description="More fields for the token request.")
    client_id: str | None = Field(
        None, description="For oauth2. Without it, the secret is 'client_id:client_secret'."
    )
    scope: str | None = Field(None, description="For oauth2: scopes, with spaces between.")
    client_in: Literal["header", "body"] = Field(
        "header", description="For oauth2: where the client's id and secret go."
    )
    secret_field: str | None = Field(
        None, description="For token_exchange: the field of the token request that is the secret."
    )
    token_method: Literal["POST", "GET"] = Field(
        "POST", description="For token_exchange: POST sends JSON, and GET a query."
    )
    token_path: Path = Field(
        "access_token || tenant_access_token", description="JMESPath to the token in its reply."
    )
    expiry_path: Path = Field(
        "expires_in || expire", description="JMESPath to the seconds that the token lasts."
    )
    stale_when: Path = Field(
        "code == `99991663` || errcode == `40014` || errcode == `42001`",
        description="For token_exchange: JMESPath that is true of a reply that refuses the token.",
    )
    signing: Signing | None = None
    shared: bool = Field(
        False, description="For user_oauth and user_token: one account serves all callers."
    )

    @property
    def is_connected(self) -> bool:
        return self.type in _CONNECTED

    @property
    def has_secret(self) -> bool:
        return bool(self.secret or self.key_env)

    @property
    def place(self) -> tuple[str, str]:
        """Where the credential is sent: in a query, a cookie or a header, and under which name."""
        if self.query:
            return "query", self.query
        if self.cookie:
            return "cookie", self.cookie
        return "header", self.header or ("X-API-Key" if self.type == "api_key" else "Authorization")

    def require_oauth_client(self) -> None:
        for key in _OAUTH_CLIENT_KEYS:
            if getattr(self, key) is None:
                raise FieldError(
                    _("Type 'user_oauth' needs '%(key)s' here.") % {"key": key}, (key,)
                )

    @model_validator(mode="after")
    def _keys_fit_the_type(self) -> Self:
        given = self.document()
        for key, kinds in _AUTH_KEYS.items():
            if key in given and self.type not in kinds:
                listed = " or ".join(f"'{kind}'" for kind in kinds)
                raise FieldError(
                    _("'%(key)s' goes with type %(types)s only.") % {"key": key, "types": listed},
                    (key,),
                )
        if len(places := [key for key in ("header", "query", "cookie") if key in given]) > 1:
            raise FieldError(
                _("Give either '%(one)s' or '%(other)s'.") % {"one": places[0], "other": places[1]},
                (places[1],),
            )
        for key in _REQUIRED_KEYS.get(self.type, ()):
            if key not in given:
                raise FieldError(
                    _("Type '%(type)s' needs '%(key)s'.") % {"type": self.type, "key": key}, (key,)
                )
        if self.type == "user_token" and self.has_secret:
            key = "secret" if self.secret else "key_env"
            raise FieldError(
                _("Each person pastes their own token, so remove '%(key)s'.") % {"key": key}, (key,)
            )
        # A client secret goes only to an endpoint that the operator named, never a discovered one.
        if self.type == "user_oauth" and (self.has_secret or self.authorize_url or self.token_url):
            self.require_oauth_client()
        return self


def _fit_together(extra: list[Auth], info: ValidationInfo) -> list[Auth]:
    _check_together(info.data.get("auth"), extra, ())
    return extra


def _check_together(main: Auth | None, extra: list[Auth], at: Place) -> None:
    taken = [" ".join(main.place).lower()] if main and main.type != "hmac" else []
    for index, auth in enumerate(extra):
        if auth.type not in _FIXED:
            message = _("Give type '%(type)s' under 'auth'. Here, use: %(types)s.") % {
                "type": auth.type,
                "types": ", ".join(_FIXED),
            }
            raise FieldError(message, (*at, index, "type"))
        if auth.parameter:
            raise FieldError(_("'parameter' goes under 'auth' only."), (*at, index, "parameter"))
        if (place := " ".join(auth.place).lower()) in taken:
            raise FieldError(
                _("Another credential is already sent in the %(place)s.") % {"place": place},
                (*at, index),
            )
        taken.append(place)


# A spec declares this after its `auth`, which the validator reads.
ExtraAuth = Annotated[
    list[Auth],
    AfterValidator(_fit_together),
    Field(
        max_length=16,
        description="More credentials for each request, such as: "
        "[{type: api_key, header: X-App-Key, secret: app_key}].",
    ),
]


def _ends_with_its_path(base_url: str) -> str:
    if "?" in base_url or "#" in base_url:
        raise ValueError(_("End the base URL with its path; put a query in the endpoint."))
    return base_url


BaseUrl = Annotated[WebUrl, AfterValidator(_ends_with_its_path)]


class Profile(Spec):
    """Another server or other credentials, for the capabilities that name it."""

    base_url: BaseUrl | None = None
    auth: Auth | None = None
    extra_auth: ExtraAuth = Field([])
    anonymous: bool = False

    @property
    def has_own_credentials(self) -> bool:
        return bool(self.auth or self.extra_auth or self.anonymous)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.anonymous and (self.auth or self.extra_auth):
            raise FieldError(_("Give either 'anonymous' or credentials."), ("anonymous",))
        if self.auth and self.auth.is_connected:
            message = _("Give type '%(type)s' under the connector's own 'auth'.") % {
                "type": self.auth.type
            }
            raise FieldError(message, ("auth", "type"))
        return self


class HttpConfig(Config):
    base_url: BaseUrl = Field(description="Every endpoint is appended to this.")
    auth: Auth | None = None
    extra_auth: ExtraAuth = Field([])
    headers: Headers = Field({}, description="Sent with every request.")
    tls: Tls | None = None
    error_when: Path | None = Field(
        None, description="JMESPath that is true of an error sent as HTTP 200, such as: errcode."
    )
    profiles: dict[Label, Profile] = Field(
        {},
        max_length=MAX_PROFILES,
        description="Other servers or credentials, by name, for capabilities that give 'profile'.",
    )
    cookies: bool = Field(True, description="Return the upstream's cookies within each session.")

    @field_validator("auth")
    @classmethod
    def _names_its_oauth_client(cls, auth: Auth | None) -> Auth | None:
        if auth and auth.type == "user_oauth":  # Only an MCP server's can be discovered.
            auth.require_oauth_client()
        return auth

    @model_validator(mode="after")
    def _profiles_fit(self) -> Self:
        for name, profile in self.profiles.items():
            if self.account_auth() and profile.auth and profile.auth.token_url:
                message = _("Beside connected accounts, use: %(types)s.") % {
                    "types": ", ".join(_FIXED)
                }
                raise FieldError(message, ("profiles", name, "auth", "type"))
            if not profile.auth:
                _check_together(self.auth, profile.extra_auth, ("profiles", name, "extra_auth"))
        return self

    def with_profile(self, profile: Profile) -> Self:
        keys: dict[str, Any] = {"base_url": profile.base_url or self.base_url, "profiles": {}}
        if profile.has_own_credentials:
            auth = None if profile.anonymous else profile.auth or self.auth
            keys |= {"auth": auth, "extra_auth": profile.extra_auth}
        return self.model_copy(update=keys)

    def origin(self) -> str:
        """A profile's whole URL counts, so that only an operator can point one at another path."""
        profiles = self.profiles.values()
        others = {profile.base_url for profile in profiles if profile.base_url}
        others |= {
            origin(profile.base_url or self.base_url, profile.auth)
            for profile in profiles
            if profile.auth and profile.auth.token_url
        }
        return " and ".join([origin(self.base_url, self.auth), *sorted(others)])

    def credentials(self) -> list[Credential]:
        own = self.auth if self.auth and self.auth.has_secret else None
        given = [own, *self.extra_auth, self.tls and self.tls.client_key]
        for profile in self.profiles.values():
            given += [one for one in (profile.auth, *profile.extra_auth) if one not in given]
        return [credential for credential in given if credential]

    def account_auth(self) -> AccountAuth | None:
        if not ((auth := self.auth) and auth.is_connected):
            return None
        return AccountAuth(
            "user_oauth" if auth.type == "user_oauth" else "user_token",
            auth.shared,
            auth.authorize_url,
            auth.token_url,
            auth.client_id,
            auth.scope,
            auth if auth.has_secret else None,
        )


def origin(url: str, auth: Auth | None) -> str:
    """Where a connector's credentials are sent: the upstream, and any OAuth endpoints."""
    own = str(URL(url).origin())
    if not (auth and auth.token_url):
        return own
    logins = f" and logins at {URL(auth.authorize_url).origin()}" if auth.authorize_url else ""
    return f"{own} with tokens from {URL(auth.token_url).with_query(None)}{logins}"
