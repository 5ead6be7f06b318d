"""The OAuth endpoints that use no cookies: token, registration and revocation."""

from collections.abc import Awaitable
from contextlib import suppress
from ipaddress import ip_network
from typing import Any

import msgspec
from django.http import HttpRequest, HttpResponse

from api import openapi
from api.oauth import client_credentials, clients, forms
from api.oauth.client_credentials import TokenReply, TokenRequest
from api.oauth.forms import OAuthFailure
from api.views import AgentAPIView, json_response
from gateway import snapshot
from gateway.outcomes import Outcome
from runtime import redis
from runtime.orm_threads import run_orm

REGISTRATIONS_A_MINUTE = 60

_FORM = "application/x-www-form-urlencoded"
_STATUSES = {"invalid_client": 401, "too_many_requests": 429}
_PREFLIGHT_HEADERS = {
    # The wildcard does not cover Authorization.
    "Access-Control-Allow-Headers": "Authorization, *",
    "Access-Control-Max-Age": "7200",
}


class OAuthError(msgspec.Struct):
    error: str
    error_description: str = ""


class Registered(clients.ClientMetadata, kw_only=True):
    client_id: str
    # A client whose token_endpoint_auth_method is "none" gets no secret.
    client_secret: str | None = None


class RevocationRequest(msgspec.Struct):
    token: str
    client_id: str = ""
    client_secret: str = ""


class Revoked(msgspec.Struct):
    pass


class OAuthView(AgentAPIView):
    """No cookie counts here, so a page of any origin may call it."""

    async def dispatch(self, request: HttpRequest, **captured: Any) -> HttpResponse:  # type: ignore[override]
        if request.method == "OPTIONS":
            response = HttpResponse(headers=_PREFLIGHT_HEADERS)
            response["Access-Control-Allow-Methods"] = ", ".join(self.allowed_methods)
        else:
            response = await super().dispatch(request, **captured)
        response["Access-Control-Allow-Origin"] = "*"
        response["Access-Control-Expose-Headers"] = "Retry-After, WWW-Authenticate"
        if request.method == "POST":
            response["Cache-Control"] = "no-store"
        return response


class Token(OAuthView):
    @openapi.operation(
        "get_token",
        "Exchange a key, an authorization code or a refresh token for a short-lived token",
        body=TokenRequest,
        media_type=_FORM,
        public=True,
        replies={200: TokenReply, 400: OAuthError, 401: OAuthError, 503: Outcome},
    )
    async def post(self, request: HttpRequest) -> HttpResponse:
        return await _respond(_token(request))


class Register(OAuthView):
    @openapi.operation(
        "register_client",
        "Register a client that people can then allow (RFC 7591)",
        body=clients.ClientMetadata,
        public=True,
        replies={201: Registered, 400: OAuthError, 429: OAuthError, 503: Outcome},
    )
    async def post(self, request: HttpRequest) -> HttpResponse:
        return await _respond(_register(request))


class Revoke(OAuthView):
    @openapi.operation(
        "revoke_token",
        "End the connection that a token of a person's client belongs to (RFC 7009)",
        body=RevocationRequest,
        media_type=_FORM,
        public=True,
        replies={200: Revoked, 400: OAuthError, 401: OAuthError, 503: Outcome},
    )
    async def post(self, request: HttpRequest) -> HttpResponse:
        return await _respond(_revoke(request))


async def _respond(answering: Awaitable[HttpResponse]) -> HttpResponse:
    try:
        return await answering
    except OAuthFailure as failure:
        error = OAuthError(*failure.args)
    response = json_response(error, _STATUSES.get(error.error, 400))
    if response.status_code == 401:
        response["WWW-Authenticate"] = 'Basic realm="agent-reach"'
    elif response.status_code == 429:
        response["Retry-After"] = "60"
    return response


async def _token(request: HttpRequest) -> HttpResponse:
    form = forms.read(request)
    [grant_type] = form.get("grant_type", [""])
    if grant_type == "client_credentials":
        return json_response(await client_credentials.grant(request, form))
    if grant_type not in clients.GRANT_TYPES:
        raise OAuthFailure(
            "unsupported_grant_type" if grant_type else "invalid_request",
            "The grant_type is client_credentials, authorization_code or refresh_token.",
        )
    forms.refuse_unknown_narrowing(form, ["scope"])
    return await _answer(request, "token", form)


async def _revoke(request: HttpRequest) -> HttpResponse:
    return await _answer(request, "revocation", forms.read(request))


async def _answer(request: HttpRequest, endpoint: str, form: forms.Form) -> HttpResponse:
    # Some libraries send a public client's id by HTTP Basic, with an empty secret.
    if basic := forms.basic_credentials(request):
        form.setdefault("client_id", [basic[0]])
    policy, header = (await snapshot.current()).policy, request.META.get("HTTP_AUTHORIZATION", "")

    def work() -> HttpResponse:
        from api.oauth import server

        return server.answer(policy, endpoint, form, header)

    return await run_orm(work)


async def _register(request: HttpRequest) -> HttpResponse:
    metadata = clients.parse(request.body, clients.ClientMetadata)
    await _limit_registrations(request.META.get("REMOTE_ADDR", ""))
    policy = (await snapshot.current()).policy

    def work() -> HttpResponse:
        from api.oauth import server

        return server.register(policy, metadata)

    return await run_orm(work)


async def _limit_registrations(address: str) -> None:
    """An IPv6 host can use any address of its /64 network, so those count together."""
    if ":" in address and "." not in address:
        with suppress(ValueError):
            address = str(ip_network(f"{address}/64", strict=False))
    key = f"reach:limit:registration:{address}"
    counting = redis.client().pipeline()
    counting.set(key, 0, ex=60, nx=True)
    counting.incr(key)
    with redis.translate_errors():
        _, count = await counting.execute()
    if count > REGISTRATIONS_A_MINUTE:
        raise OAuthFailure(
            "too_many_requests", "Too many clients registered from here. Try again in a minute."
        )
