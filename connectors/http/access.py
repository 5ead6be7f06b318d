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
from connectors.http import client, replies
from connectors.http.signing import Signing
from connectors.http.specs import HttpConfig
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

    def __init__(self, config: HttpConfig, reveal: Callable[[Credential], str]) -> None:
        self._auth = auth = config.auth
        self._headers = CIMultiDict(config.headers)
        self._secret = reveal(auth) if auth and auth.has_secret else ""
        self._tokens = self._signing = None
        self.secrets = [self._secret]
        self.ssl: SSLContext | bool = config.tls.context(reveal) if config.tls else True
        if auth and auth.is_connected:
            self._secret = ""  # The OAuth client's secret is never sent to the upstream itself.
        elif auth and auth.token_url:
            self._tokens = TokenSource(auth, self._secret, self.ssl, self._on_token)
            self.secrets += self._tokens.secrets
        elif auth and auth.type == "hmac":
            self._signing = auth.signing or Signing()
        elif auth and auth.type == "basic":
            pair = self._secret if auth.username is None else f"{auth.username}:{self._secret}"
            self._secret = b64encode(pair.encode()).decode()
            self.secrets += [self._secret, pair, _secret_half(pair)]
        elif auth and not auth.query and not self._secret.isprintable():
            raise NotSent("its credential holds a line break or control character")
        self._fixed_count = len(self.secrets)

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
    ) -> aiohttp.ClientResponse:
        """Send once, following no redirect. Use the response in `async with`.

        Raises a `SendError`, or an `aiohttp.ClientError` for `client.send_error`.
        """
        deadline = monotonic() + seconds
        sent = self._headers.copy()
        sent.update(headers)
        sent.update(tracing.headers())
        if self._auth:
            credential = credential or await self.credential(seconds)
            url = self._add_credential(credential, url, sent)
        if self._signing:
            sent.update(await self._signing.sign(self._secret, method, url, body))
        data: Any = body
        if isinstance(body, StreamedBody):
            data, sent["Content-Length"] = body.chunks(), str(body.size)
        response = await client.session(url.raw_host or "", for_writes=is_write).request(
            method,
            url,
            headers=sent,
            data=data,
            ssl=self.ssl,
            allow_redirects=False,
            timeout=_timeout(deadline - monotonic()),
        )
        if self._tokens and response.status == 401:
            async with response:
                raise self.stale(credential, await replies.refusal(response))
        return response

    def refuses_token(self, reply: Any) -> bool:
        """Whether the reply's body rejects the token, as some services do under any status."""
        auth = self._auth
        return bool(auth and auth.type == "token_exchange" and pick(auth.stale_when, reply))

    def stale(self, token: str, refusal: Answered) -> Answered:
        """Discard a rejected token and mark the error transient. The executor retries if safe."""
        if self._tokens:
            self._tokens.drop(token)
            refusal.transient = True
        return refusal

    def _add_credential(self, credential: str, url: URL, headers: CIMultiDict[str]) -> URL:
        auth = self._auth
        if auth is None or self._signing or (auth.is_connected and not credential):
            return url
        if auth.query:
            own = f"{quote(auth.query, safe='')}="
            # The query is joined as text, because yarl would re-encode the other parameters.
            kept = [p for p in url.raw_query_string.split("&") if p and not p.startswith(own)]
            query = "&".join([*kept, own + quote(credential, safe="")])
            return URL(f"{url.with_query(None).with_fragment(None)}?{query}", encoded=True)
        if auth.cookie:
            cookies = f"{auth.cookie}={credential}", *headers.getall("Cookie", ())
            headers["Cookie"] = "; ".join(cookies)
        elif auth.header or auth.type == "api_key":
            headers[auth.header or "X-API-Key"] = credential
        else:
            scheme = "Basic" if auth.type == "basic" else "Bearer"
            headers["Authorization"] = f"{scheme} {credential}"
        return url

    def _on_token(self, token: str) -> None:
        tokens = [*self.secrets[self._fixed_count :], token]
        self.secrets[self._fixed_count :] = tokens[-_TOKENS_REDACTED:]


def _secret_half(pair: str) -> str:
    """The secret part of `user:password`. Some services use the key as the user name."""
    user, _, password = pair.partition(":")
    return user if password.lower() in ("", "x", "x-oauth-basic", "api_token") else password


def _timeout(seconds: float) -> aiohttp.ClientTimeout:
    if (spare := seconds * _SHARE_OF_TIME) >= client.CONNECT_TIMEOUT_S:
        return _DEFAULT_TIMEOUT
    return aiohttp.ClientTimeout(connect=max(spare, 0.001))
