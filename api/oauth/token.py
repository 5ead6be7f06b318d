"""OAuth 2.0 client credentials: the one grant."""

from base64 import b64decode
from contextlib import suppress
from typing import Annotated, Literal
from urllib.parse import parse_qsl, unquote_plus

import msgspec
from django.http import HttpRequest, HttpResponse
from msgspec import Meta

from acl import tokens
from acl.callers import TokenRestrictions
from acl.signing import MAX_LIFETIME
from acl.specs import AgentSpec, Budget
from api import authentication, openapi
from api.envelope import Text
from api.views import AgentAPIView, json_response
from audit import writer as audit
from gateway import snapshot
from gateway.outcomes import Outcome
from registry.names import checked_pattern
from runtime import jsontext
from runtime.errors import ConfigError, did_you_mean

MAX_REQUEST_BYTES = 8192
_STANDARD = ("resource", "audience")


class TokenRequest(msgspec.Struct):
    grant_type: Annotated[str, Meta(examples=["client_credentials"])]
    client_id: Annotated[str, Meta(description="The agent's name; or use HTTP Basic.")] = ""
    client_secret: Annotated[str, Meta(description="One of its keys.")] = ""
    scope: Annotated[str | None, Meta(description="Patterns, separated by spaces.")] = None
    resource_hint: Annotated[str | None, Meta(description="A JSON object.")] = None
    cost_budget: Annotated[
        str | None, Meta(description="A number for the session, or {per_session, per_day}.")
    ] = None
    user: Text | None = None
    tenant: Text | None = None
    session_id: Text | None = None
    expires_in: Annotated[int, Meta(ge=1, le=MAX_LIFETIME.seconds)] = tokens.LIFETIME_S


class TokenReply(msgspec.Struct):
    access_token: str
    token_type: Literal["Bearer"]
    expires_in: int
    scope: str


class OAuthError(msgspec.Struct):
    error: str
    error_description: str


class OAuthFailure(Exception):
    """With an error code of RFC 6749, and a description."""


class Token(AgentAPIView):
    @openapi.operation(
        "get_token",
        "Exchange a key for a short-lived token, narrowed to one task",
        body=TokenRequest,
        media_type="application/x-www-form-urlencoded",
        public=True,
        replies={200: TokenReply, 400: OAuthError, 401: OAuthError, 503: Outcome},
    )
    async def post(self, request: HttpRequest) -> HttpResponse:
        try:
            response = json_response(await _grant(request))
        except OAuthFailure as failure:
            error = OAuthError(*failure.args)
            response = json_response(error, 400)
            if error.error == "invalid_client":
                response.status_code = 401
                response["WWW-Authenticate"] = 'Basic realm="agent-reach"'
        response["Cache-Control"] = "no-store"
        return response


class Authorize(AgentAPIView):
    @openapi.operation("authorize", "Always refuses", public=True, replies={400: OAuthError})
    async def get(self, request: HttpRequest) -> HttpResponse:
        advice = "Agents do not sign in. Give the client a key, as 'Authorization: Bearer <key>'."
        return json_response(OAuthError("unsupported_response_type", advice), 400)


async def _grant(request: HttpRequest) -> TokenReply:
    if request.META.get("QUERY_STRING"):
        raise OAuthFailure("invalid_request", "Give the parameters in the body, not in the URL.")
    asked = _read(request.body)
    if asked.grant_type != "client_credentials":
        raise OAuthFailure("unsupported_grant_type", "The one grant_type is client_credentials.")
    name, key = _basic(request) or (asked.client_id, asked.client_secret)
    policy = (await snapshot.current()).policy
    holder = policy.by_key(key)
    if holder is None or holder.agent.name != name:
        await authentication.audit_rejection(request, key)
        raise OAuthFailure("invalid_client", "Give the agent's name and one of its current keys.")
    restrictions = _restrictions(asked)
    try:
        token = tokens.issue(policy, holder, restrictions, asked.expires_in)
    except tokens.Widens as widens:
        code = "invalid_scope" if widens.parameter == "scope" else "invalid_request"
        raise OAuthFailure(code, f"{widens.parameter}: {widens}") from None
    authentication.record_use(holder.key_id)
    details = {"key_id": holder.key_id, "narrowing": restrictions, "expires_in": asked.expires_in}
    await audit.commit_event(audit.event(name, "token.issue", token.id, **details))
    return TokenReply(token.text, "Bearer", asked.expires_in, " ".join(token.scopes))


def _read(body: bytes) -> TokenRequest:
    """An empty or unknown parameter is refused: ignoring it would give a wider token."""
    try:
        if len(body) > MAX_REQUEST_BYTES:
            raise ValueError(f"it is larger than {MAX_REQUEST_BYTES} bytes")
        pairs = parse_qsl(body.decode(), keep_blank_values=True, errors="strict")
        if len(form := dict(pairs)) < len(pairs):
            raise ValueError("a parameter is repeated")
        known = TokenRequest.__struct_fields__
        for name, value in pairs:
            if name in known and not value.strip() and not name.startswith("client_"):
                raise ValueError(f"'{name}' is empty; give it a value or leave it out")
            if name not in (*known, *_STANDARD):
                hint = did_you_mean(name, known) or f" Use: {', '.join(known)}."
                raise ValueError(f"there is no parameter {name[:40]!r}.{hint}")
        return msgspec.convert(form, TokenRequest, strict=False)
    except ValueError as error:
        raise OAuthFailure("invalid_request", f"This is not a valid form: {error}") from None


def _basic(request: HttpRequest) -> tuple[str, str] | None:
    scheme, _, encoded = request.META.get("HTTP_AUTHORIZATION", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            name, _, key = b64decode(encoded).decode().partition(":")
            return unquote_plus(name), unquote_plus(key)
    return None


def _restrictions(asked: TokenRequest) -> TokenRestrictions:
    try:
        scopes = asked.scope and tuple(map(checked_pattern, asked.scope.split()))
    except ValueError as error:
        raise OAuthFailure("invalid_scope", str(error)) from None
    try:
        cost = jsontext.loads(asked.cost_budget or "{}")
        wanted = AgentSpec.parse(
            {
                "name": "token",
                "resource_hint": jsontext.loads(asked.resource_hint or "{}"),
                "cost_budget": cost if isinstance(cost, dict) else {"per_session": cost or 0},
            }
        )
    except (jsontext.BadJson, ConfigError) as error:
        raise OAuthFailure("invalid_request", f"resource_hint or cost_budget: {error}") from None
    budget = wanted.cost_budget or Budget()
    if asked.cost_budget and not budget.document():
        raise OAuthFailure(
            "invalid_request", "cost_budget sets no limit; give one or leave it out."
        )
    return TokenRestrictions(
        scopes=scopes or None,
        resource_hint=wanted.resource_hint or None,
        budget_per_session=budget.per_session,
        budget_per_day=budget.per_day,
        user=asked.user,
        tenant=asked.tenant,
        session_id=asked.session_id,
    )
