"""Requests to an authorization server as its client, through Authlib."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import requests
from authlib.integrations.base_client import OAuthError
from authlib.integrations.requests_client import OAuth2Session
from django.utils import timezone

from accounts.connected.models import Tokens, UpstreamClient, is_sendable
from accounts.connected.registration import BASIC, POST, PUBLIC, Source
from accounts.connected.upstream import Upstream
from connectors.base import NotSent
from runtime import keyring

_TEMPORARY = ("server_error", "temporarily_unavailable", "slow_down")
# The first is the standard's. GitHub and Slack have their own.
_BAD_GRANT = ("invalid_grant", "bad_refresh_token", "invalid_refresh_token")


class Refused(NotSent):
    """The token endpoint answered with an OAuth error. Only its code is shown."""

    def __init__(self, error: OAuthError) -> None:
        code, words = error_code(error.error), str(error.description).lower()
        super().__init__(f"its token endpoint answered {code}", transient=code in _TEMPORARY)
        # Gitea uses this code for a refresh token that is expired or spent.
        self.of_grant = code in _BAD_GRANT or (
            code == "unauthorized_client" and "token" in words and "client" not in words
        )
        self.of_client = code in ("invalid_client", "unauthorized_client") and not self.of_grant


@dataclass(frozen=True)
class Issued:
    tokens: Tokens
    expires_at: datetime | None


def error_code(code: object) -> str:
    """An OAuth error's code, if it is safe to show."""
    return code if isinstance(code, str) and re.fullmatch(r"[a-z_]{1,64}", code) else "an error"


def authorization_url(
    client: UpstreamClient, endpoint: str, scope: str, state: str, verifier: str
) -> str:
    extra = _resource(client)
    if "offline_access" in scope.split():  # OpenID Connect ignores that scope without this.
        extra["prompt"] = "consent"
    with OAuth2Session(
        client.client_id,
        scope=scope or None,
        redirect_uri=client.redirect_uri,
        code_challenge_method="S256",
    ) as session:
        return str(session.create_authorization_url(endpoint, state, verifier, **extra)[0])


def exchange_code(upstream: Upstream, client: UpstreamClient, code: str, verifier: str) -> Issued:
    """Some servers take a client's secret only in the body, which is tried second and kept."""
    try:
        return _exchange_code(upstream, client, code, verifier)
    except NotSent as error:
        is_guess = client.source == Source.CONFIGURED and client.auth_method == BASIC
        of_grant = isinstance(error, Refused) and error.of_grant
        if error.transient or of_grant or not (is_guess and upstream.auth.client_secret):
            raise
        client.auth_method = POST
        try:
            issued = _exchange_code(upstream, client, code, verifier)
        except NotSent:
            raise error from None  # The first attempt may have used up the code.
    client.save(update_fields=["auth_method"])
    return issued


def refresh_tokens(upstream: Upstream, client: UpstreamClient, refresh_token: str) -> Issued:
    with _session(upstream, client) as session:
        fields = _extra_fields(client)
        return _issue(
            lambda: session.refresh_token(client.token_url, refresh_token, **fields), refresh_token
        )


def revoke(upstream: Upstream, client: UpstreamClient, tokens: Tokens) -> None:
    """Revoke both tokens, since a server need not end one together with the other."""
    both = {"refresh_token": tokens.refresh_token, "access_token": tokens.access_token}
    with _session(upstream, client) as session:
        for hint, token in both.items():
            if token:
                session.revoke_token(client.revocation_url, token, hint)


def is_current(upstream: Upstream, client: UpstreamClient) -> bool:
    """Whether the connector still points where it did, and has the same client."""
    configured = client.client_id if client.source == Source.CONFIGURED else None
    return client.origin == upstream.origin and configured in (None, upstream.auth.client_id)


def _exchange_code(upstream: Upstream, client: UpstreamClient, code: str, verifier: str) -> Issued:
    grant = {"code": code, "code_verifier": verifier, "redirect_uri": client.redirect_uri}
    with _session(upstream, client) as session:
        fields = grant | _extra_fields(client)
        return _issue(lambda: session.fetch_token(client.token_url, **fields))


@contextmanager
def _session(upstream: Upstream, client: UpstreamClient) -> Iterator[Any]:
    """A session that authenticates as the client. Whatever goes wrong in it raises `NotSent`."""
    if not is_current(upstream, client):
        raise NotSent("the connector has changed", transient=False)
    secret, method = None, client.auth_method
    if client.source == Source.CONFIGURED:
        secret = upstream.client_secret()
        method = method if secret else PUBLIC
    elif client.encrypted_secret:
        secret = keyring.current().decrypt(client.encrypted_secret).decode()
    with OAuth2Session(client.client_id, secret, method, method) as session:
        upstream.prepare(session)
        try:
            yield session
        except OAuthError as error:
            raise Refused(error) from None
        except requests.HTTPError as error:
            status = getattr(error.response, "status_code", 500)
            cause = f"its token endpoint answered with status {status}"
            raise NotSent(cause, transient=status == 429 or status >= 500) from None
        except requests.RequestException as error:
            raise NotSent(f"its token endpoint gave no token ({error})") from None
        except (ValueError, TypeError):
            raise NotSent("its token endpoint's reply cannot be read") from None


def _issue(ask: Callable[[], Mapping[str, Any]], refresh_token: str | None = None) -> Issued:
    began, reply = timezone.now(), ask()
    if not is_sendable(access_token := reply.get("access_token")):
        raise NotSent("its token endpoint gave no token that can be sent")
    # A server that does not rotate refresh tokens gives no new one.
    if isinstance(successor := reply.get("refresh_token"), str) and successor:
        refresh_token = successor
    life = re.fullmatch(r"[1-9]\d{0,8}(\.\d+)?", str(reply.get("expires_in")))
    expires_at = began + timedelta(seconds=float(life[0])) if life else None
    return Issued(Tokens(str(access_token), refresh_token), expires_at)


def _resource(client: UpstreamClient) -> dict[str, Any]:
    return {"resource": client.resource} if client.resource else {}


def _extra_fields(client: UpstreamClient) -> dict[str, Any]:
    # A server on the official Python SDK looks for the id in the body, even beside Basic.
    repeats_id = client.resource and client.auth_method == BASIC
    return _resource(client) | ({"client_id": client.client_id} if repeats_id else {})
