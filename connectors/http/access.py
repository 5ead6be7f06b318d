"""Authenticated requests to one HTTP upstream, for any connector that speaks HTTP."""

from base64 import b64encode
from collections.abc import Callable, Mapping
from copy import copy
from ssl import SSLContext
from time import monotonic
from typing import Any, Self
from urllib.parse import quote

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from connectors.base import Answered, Credential, NotSent
from connectors.files import Payload, StreamedBody
from connectors.http import client, proxies, replies
from connectors.http.cookies import Cookies
from connectors.http.reuse import IdleConnections
from connectors.http.signing import Signing
from connectors.http.specs import Auth, HttpConfig
from connectors.http.tokens import TokenSource
from runtime import tracing
from runtime.jmespaths import pick

_TOKENS_REDACTED = 8
# Giving up on a token or a connection just before the deadline proves that nothing was sent.
_SHARE_OF_TIME = 0.9
_DEFAULT_TIMEOUT = aiohttp.ClientTimeout(connect=client.CONNECT_TIMEOUT_S)


class Access:
    """Sends authenticated requests.

    A connector must use `secrets` as its own list, because fetched tokens are added to it for
    redaction.
    """

    def __init__(
        self,
        config: HttpConfig,
        reveal: Callable[[Credential], str],
        secrets: list[str] | None = None,
    ) -> None:
        """Several of these can share one list of `secrets`."""
        self._auth = auth = config.auth
        self._headers = CIMultiDict(config.headers)
        self._secret = reveal(auth) if auth and auth.has_secret else ""
        self._tokens = self._signing = None
        self._recent_tokens: list[str] = []
        self.secrets = [] if secrets is None else secrets
        self.secrets += [self._secret, *proxies.secrets()]
        self.ssl: SSLContext | bool = config.tls.context(reveal) if config.tls else True
        self._idle: dict[aiohttp.ClientSession, IdleConnections] = {}
        # This context is for other origins, which must not see the client certificate.
        self.anonymous_ssl = self.ssl
        if config.tls and config.tls.client_key:
            self.anonymous_ssl = config.tls.anonymous_context()
        if auth and auth.is_connected:
            self._secret = ""  # The OAuth client's secret is never sent to the upstream itself.
        elif auth and auth.token_url:
            self._tokens = TokenSource(auth, self._secret, self.ssl, self._on_token)
            self.secrets += self._tokens.secrets
        elif auth and auth.type == "hmac":
            self._signing = auth.signing or Signing()
        elif auth:
            self._secret = self._fixed_credential(auth, self._secret)
        self._extra = [(one, self._fixed_credential(one, reveal(one))) for one in config.extra_auth]

    def with_token(self, token: str) -> Self:
        """A copy that sends a connected account's token."""
        other = copy(self)
        other._secret, other.secrets = token, [*self.secrets, token]
        return other

    async def credential(self, seconds: float) -> str:
        """The key, or a token that has not expired."""
        if self._tokens:
            return await self._tokens.current(seconds * _SHARE_OF_TIME)
        return self._secret

    async def open(
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        body: Payload | None = None,
        *,
        is_write: bool,
        seconds: float,
        credential: str = "",
        cookies: Cookies | None = None,
    ) -> aiohttp.ClientResponse:
        """Send once, following no redirect. Use the response in `async with`.

        Raises a `SendError`, or an `aiohttp.ClientError` for `client.send_error`.
        """
        deadline = monotonic() + seconds
        sent = self._headers.copy()
        sent.update(headers)
        if tracing.ENABLED:
            sent.update(tracing.headers())
        for auth, value in self._extra:
            url = _add_credential(auth, value, url, sent)
        if self._signing:
            sent.update(await self._signing.sign(self._secret, method, url, body))
        elif self._auth and (credential := credential or await self.credential(seconds)):
            url = _add_credential(self._auth, credential, url, sent)
        if cookies:
            cookies.add_to(sent, url)
        data: Any = body
        if isinstance(body, StreamedBody):
            data, sent["Content-Length"] = body.chunks(), str(body.size)
        pool = client.session_for(url, for_writes=is_write)
        if (idle := self._idle.get(pool)) is None:
            idle = self._idle[pool] = IdleConnections(pool, url.origin(), self.ssl)
        response = await idle.send(method, url, sent, data) or await pool.request(
            method,
            url,
            headers=sent,
            data=data,
            ssl=self.ssl,
            allow_redirects=False,
            timeout=_timeout(deadline - monotonic()),
        )
        if cookies:
            cookies.take_from(response)
        if self._tokens and response.status == 401:
            async with response:
                raise self.stale(credential, await replies.refusal(response))
        return response

    @property
    def stale_when(self) -> str | None:
        auth = self._auth
        return auth.stale_when if auth and auth.type == "token_exchange" else None

    def refuses_token(self, reply: Any) -> bool:
        """Whether the reply's body rejects the token, as some services do under any status."""
        return bool(self.stale_when and pick(self.stale_when, reply))

    def stale(self, token: str, refusal: Answered) -> Answered:
        """Discard a rejected token and mark the error transient. The executor retries if safe."""
        if self._tokens:
            self._tokens.drop(token)
            refusal.transient = True
        return refusal

    def _fixed_credential(self, auth: Auth, secret: str) -> str:
        """The form in which a secret is sent. Each form of it is added to `secrets`."""
        self.secrets.append(secret)
        if auth.type == "basic":
            pair = secret if auth.username is None else f"{auth.username}:{secret}"
            secret = b64encode(pair.encode()).decode()
            self.secrets += [secret, pair, _secret_half(pair)]
        elif not auth.query and not secret.isprintable():
            raise NotSent("its credential holds a line break or control character")
        return secret

    def _on_token(self, token: str) -> None:
        self.secrets.append(token)
        self._recent_tokens.append(token)
        if len(self._recent_tokens) > _TOKENS_REDACTED:
            self.secrets.remove(self._recent_tokens.pop(0))


def _add_credential(auth: Auth, credential: str, url: URL, headers: CIMultiDict[str]) -> URL:
    place, name = auth.place
    if place == "query":
        own = f"{quote(name, safe='')}="
        # The query is joined as text, because yarl would re-encode the other parameters.
        kept = [p for p in url.raw_query_string.split("&") if p and not p.startswith(own)]
        query = "&".join([*kept, own + quote(credential, safe="")])
        return URL(f"{url.with_query(None).with_fragment(None)}?{query}", encoded=True)
    if place == "cookie":
        headers["Cookie"] = "; ".join([f"{name}={credential}", *headers.getall("Cookie", ())])
    elif auth.header or auth.type == "api_key":
        headers[name] = credential
    else:
        headers[name] = f"{'Basic' if auth.type == 'basic' else 'Bearer'} {credential}"
    return url


def _secret_half(pair: str) -> str:
    """The secret part of `user:password`. Some services use the key as the user name."""
    user, _, password = pair.partition(":")
    return user if password.lower() in ("", "x", "x-oauth-basic", "api_token") else password


def _timeout(seconds: float) -> aiohttp.ClientTimeout:
    if (spare := seconds * _SHARE_OF_TIME) >= client.CONNECT_TIMEOUT_S:
        return _DEFAULT_TIMEOUT
    return aiohttp.ClientTimeout(connect=max(spare, 0.001))
