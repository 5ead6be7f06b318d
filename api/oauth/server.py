"""The OAuth server for people's clients: Authlib's grants and endpoints, joined to our tables.

Authlib is slow to import, so import this module when it is first needed.
"""

import hmac
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from authlib.oauth2 import rfc6749, rfc7009, rfc7591, rfc7636, rfc9207
from authlib.oauth2.rfc6749 import OAuth2Error
from authlib.oauth2.rfc6749.requests import BasicOAuth2Payload
from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.http import HttpResponse
from yarl import URL

from accounts import memberships
from accounts.actors import PersonActor
from acl.callers import CompiledAgent, key_digest
from acl.policy import Policy
from acl.sign_in import actions, redirects, tokens
from acl.sign_in.models import AuthorizationCode, Client, ClientConnection
from acl.tokens import Widens, granted_scopes
from api.oauth import clients, scopes
from api.oauth.forms import Form, OAuthFailure
from runtime import jsontext
from runtime.actors import GATEWAY


class InvalidTargetError(OAuth2Error):
    """RFC 8707."""

    error = "invalid_target"


@dataclass(frozen=True)
class OAuthClient(rfc6749.ClientMixin):
    row: Client

    def get_default_redirect_uri(self) -> str | None:
        uris: list[str] = self.row.redirect_uris
        return uris[0] if len(uris) == 1 else None

    def get_allowed_scope(self, scope: str | None) -> str:
        return " ".join(_narrowed((), scope or self.row.default_scope))

    def check_redirect_uri(self, redirect_uri: str) -> bool:
        return redirects.is_registered(redirect_uri, self.row.redirect_uris)

    def check_client_secret(self, client_secret: str) -> bool:
        return hmac.compare_digest(self.row.secret_digest, key_digest(client_secret))

    def check_endpoint_auth_method(self, method: str, endpoint: str) -> bool:
        return (method == "none") == (not self.row.secret_digest)

    def check_response_type(self, response_type: str) -> bool:
        return response_type == "code"

    def check_grant_type(self, grant_type: str) -> bool:
        return grant_type in clients.GRANT_TYPES


@dataclass(frozen=True)
class Code(rfc6749.AuthorizationCodeMixin):
    row: AuthorizationCode
    # Whether the token request has a redirect_uri. With PKCE, OAuth 2.1 does not need one.
    check_redirect_uri: bool
    code_challenge_method = "S256"

    @property
    def code_challenge(self) -> str:
        return self.row.code_challenge

    def get_redirect_uri(self) -> str | None:
        return self.row.redirect_uri if self.check_redirect_uri else None

    def get_scope(self) -> str:
        return " ".join(self.row.scopes)


@dataclass(frozen=True)
class Token(rfc6749.TokenMixin):
    connection: ClientConnection
    # The number of a refresh token.
    number: int = 0

    def check_client(self, client: OAuthClient) -> bool:
        return client.row.id == self.connection.client_id

    def get_scope(self) -> str:
        return " ".join(self.connection.scopes)


class Request(rfc6749.OAuth2Request[OAuthClient, User]):
    """As OAuth says, a parameter that has no value counts as left out."""

    def __init__(self, method: str, form: Form, authorization: str = "") -> None:
        # Authlib requires HTTPS or loopback. A proxy ends TLS, so the public URL is what counts.
        super().__init__(
            method, settings.REACH_PUBLIC_URL, headers={"Authorization": authorization}
        )
        self.payload = BasicOAuth2Payload({k: given[0] for k, given in form.items() if given[0]})
        self.payload.datalist.update(form)  # type: ignore[attr-defined]

    @property
    def form(self) -> Mapping[str, str]:
        return self.payload.data


class S256Only(rfc7636.CodeChallenge):
    SUPPORTED_CODE_CHALLENGE_METHOD = ["S256"]

    def is_code_challenge_required(self, request: Any) -> bool:
        return True


class Issuer(rfc9207.IssuerParameter):
    def get_issuer(self) -> str:
        return str(settings.REACH_PUBLIC_URL)


class CodeGrant(rfc6749.AuthorizationCodeGrant[OAuthClient, User, Code]):
    TOKEN_ENDPOINT_AUTH_METHODS = list(clients.AUTH_METHODS)
    server: "Server"
    # The agents that the person can choose from, and the one that they chose.
    agents: list[CompiledAgent]
    agent: CompiledAgent

    @property
    def scopes(self) -> list[str]:
        return (self.request.scope or "").split()

    def validate_authorization_request_payload(self, redirect_uri: str) -> None:
        super().validate_authorization_request_payload(redirect_uri)
        _check_resource(self.request)
        admitting = actions.agents_for(self.server.policy, self.request.user)
        self.agents = [agent for agent in admitting if self._covers_scopes(agent)]
        if not self.agents:
            raise rfc6749.InvalidScopeError(
                "A scope is a pattern of capability names, such as gitea.*, and one of those asked "
                "for matches nothing that this person may use. Leave it out."
            )

    def save_authorization_code(self, code: str, request: Any) -> None:
        assert self.redirect_uri
        actions.allow_client(
            request.client.row,
            self.agent,
            code=code,
            code_challenge=request.payload.data["code_challenge"],
            redirect_uri=self.redirect_uri,
            scopes=self.scopes,
            actor=PersonActor(request.user),
        )

    def query_authorization_code(self, code: str, client: OAuthClient) -> Code | None:
        """A used code is found too. Its reuse counts only once its verifier has been checked."""
        _check_resource(self.request)
        locked = AuthorizationCode.objects.select_for_update()
        row = locked.filter(pk=key_digest(code), client=client.row).first()
        return Code(row, "redirect_uri" in self.request.form) if row else None

    def authenticate_user(self, authorization_code: Code) -> User:
        code = authorization_code.row
        patterns = _narrowed(code.scopes, self.request.payload.scope)
        try:
            connection = actions.redeem_code(self.server.policy, code)
        except actions.Refused as refusal:
            raise rfc6749.InvalidGrantError(str(refusal)) from None
        self.request.credential = Issue(connection, 0, patterns)
        return connection.person

    def delete_authorization_code(self, authorization_code: Code) -> None:
        """`redeem_code` has marked it as used."""

    def _covers_scopes(self, agent: CompiledAgent) -> bool:
        groups = memberships.groups_of_blocking(self.request.user.username) or ()
        allowed = self.server.policy.rule_index.allowed_patterns(agent.roles_in(""), groups)
        try:
            granted_scopes(self.scopes, allowed)
        except Widens:
            return False
        return True


class RefreshGrant(rfc6749.RefreshTokenGrant[OAuthClient, User, Token]):
    TOKEN_ENDPOINT_AUTH_METHODS = list(clients.AUTH_METHODS)
    INCLUDE_NEW_REFRESH_TOKEN = True
    server: "Server"

    def authenticate_refresh_token(self, refresh_token: str) -> Token:
        _check_resource(self.request)
        if token := _locked(*tokens.read_refresh_token(refresh_token) or (None, 0)):
            return token
        raise rfc6749.InvalidGrantError(
            "This refresh token is wrong, or its connection has ended. Sign in again."
        )

    def _validate_token_scope(self, token: Token) -> None:
        """Authlib compares scopes as words. They are patterns, so `authenticate_user` does it."""

    def authenticate_user(self, refresh_token: Token) -> User:
        connection, number = refresh_token.connection, refresh_token.number
        patterns = _narrowed(connection.scopes, self.request.payload.scope)
        try:
            actions.use_refresh_token(self.server.policy, connection, number)
        except actions.Refused as refusal:
            raise rfc6749.InvalidGrantError(str(refusal)) from None
        self.request.credential = Issue(connection, number + 1, patterns)
        return connection.person

    def revoke_old_credential(self, refresh_token: Token) -> None:
        """`use_refresh_token` has counted it as used."""


@dataclass(frozen=True)
class Issue:
    """What a grant has decided that the client gets."""

    connection: ClientConnection
    refresh_number: int
    scopes: list[str]


class Revocation(rfc7009.RevocationEndpoint[OAuthClient, User, Token]):
    def query_token(self, token_string: str, token_type_hint: str) -> Token | None:
        assert isinstance(self.server, Server)
        if token_type_hint == "refresh_token":
            return _locked(*tokens.read_refresh_token(token_string) or (None, 0))
        return _locked(tokens.read_access_token(self.server.policy.signer, token_string))

    def revoke_token(self, token: Token, request: Any) -> None:
        actions.end_connection(token.connection, actor=GATEWAY, reason="The client revoked it.")


class Registration(rfc7591.ClientRegistrationEndpoint[OAuthClient]):
    def authenticate_token(self, request: Any) -> bool:
        """Anyone may register. A client gets no access until a person allows it."""
        return True

    def extract_client_metadata(self, request: Any) -> dict[str, Any]:
        asked: clients.ClientMetadata = request.metadata
        return {
            "client_name": asked.display_name(),
            "redirect_uris": asked.redirect_uris,
            "token_endpoint_auth_method": asked.token_endpoint_auth_method or "client_secret_basic",
            "grant_types": clients.GRANT_TYPES,
            "response_types": ["code"],
        } | ({"scope": asked.scope} if asked.scope else {})

    def save_client(
        self, client_info: dict[str, Any], client_metadata: dict[str, Any], request: Any
    ) -> OAuthClient:
        secret = client_info.get("client_secret")
        row = Client.objects.create(
            id=client_info["client_id"],
            name=client_metadata["client_name"],
            redirect_uris=client_metadata["redirect_uris"],
            default_scope=client_metadata.get("scope", ""),
            secret_digest=key_digest(secret) if secret else "",
        )
        return OAuthClient(row)


class RegistrationRequest(rfc6749.JsonRequest):
    def __init__(self, metadata: clients.ClientMetadata) -> None:
        super().__init__("POST", settings.REACH_PUBLIC_URL)
        self.metadata = metadata


class Server(rfc6749.AuthorizationServer[OAuthClient, User, HttpResponse]):
    """One is made for each request, with the policy as it stands then."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy
        self.register_grant(CodeGrant, [S256Only()])
        self.register_grant(RefreshGrant)
        self.register_endpoint(Revocation(self))
        self.register_endpoint(Registration(self))
        self.register_extension(Issuer())
        self.register_token_generator("default", self._tokens)

    def query_client(self, client_id: str) -> OAuthClient | None:
        return OAuthClient(row) if (row := clients.find(client_id)) else None

    def save_token(self, token: dict[str, Any], request: Any) -> None:
        """An access token is signed and a refresh token is derived, so neither is stored."""

    def send_signal(self, name: str, *args: Any, **kwargs: Any) -> None:
        """Nothing listens to Authlib's signals."""

    def create_oauth2_request(self, request: Request) -> Request:
        return request

    def create_json_request(self, request: RegistrationRequest) -> RegistrationRequest:
        return request

    def handle_response(
        self, status: int | None, body: dict[str, Any] | str | None, headers: list[tuple[str, str]]
    ) -> HttpResponse:
        content = b"" if body == "" else jsontext.dumps(body)
        return HttpResponse(
            content, status=status, headers={"Content-Type": "application/json", **dict(headers)}
        )

    def _tokens(self, request: Request, **_: Any) -> dict[str, Any]:
        issue: Issue = request.credential
        return {
            "access_token": tokens.access_token(self.policy.signer, issue.connection, issue.scopes),
            "token_type": "Bearer",
            "expires_in": tokens.LIFETIME_S,
            "refresh_token": tokens.refresh_token(issue.connection.id, issue.refresh_number),
            "scope": " ".join(issue.scopes) or scopes.EVERYTHING,
        }


@transaction.atomic
def answer(policy: Policy, endpoint: str, form: Form, authorization: str) -> HttpResponse:
    """Answer at "token" or "revocation". A refusal commits too, since it may end a connection."""
    try:
        request = Request("POST", form, authorization)
    except rfc6749.InsecureTransportError as error:
        raise OAuthFailure(error.error, "Signing in needs an https REACH_PUBLIC_URL.") from None
    if endpoint == "token":
        return Server(policy).create_token_response(request)
    return Server(policy).create_endpoint_response(endpoint, request)


def register(policy: Policy, metadata: clients.ClientMetadata) -> HttpResponse:
    request = RegistrationRequest(metadata)
    return Server(policy).create_endpoint_response(Registration.ENDPOINT_NAME, request)


def _locked(connection_id: str | None, number: int = 0) -> Token | None:
    """The lock makes processes that are given the same token take turns."""
    connection = ClientConnection.objects.select_for_update().filter(pk=connection_id).first()
    return Token(connection, number) if connection else None


def _narrowed(granted: Sequence[str], scope: str | None) -> list[str]:
    try:
        return scopes.narrow(granted, scope)
    except ValueError:
        raise rfc6749.InvalidScopeError(
            "A scope is a list of patterns of capability names, such as gitea.*. It cannot be "
            "wider than the one that the person allowed."
        ) from None


def _check_resource(request: rfc6749.OAuth2Request[Any, Any]) -> None:
    """A token is only for this gateway, so a client that wants one for another server gets none."""
    public = settings.REACH_PUBLIC_URL
    ours = {URL(public + path) for path in ("", "/", "/mcp", "/mcp/")}
    for resource in filter(None, request.payload.datalist.get("resource", ())):
        try:
            is_ours = "#" not in resource and URL(str(URL(resource).with_query(None))) in ours
        except ValueError:
            is_ours = False
        if not is_ours:
            raise InvalidTargetError(f"The resource must be {URL(public + '/mcp')}.")
