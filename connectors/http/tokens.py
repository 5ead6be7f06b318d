"""Exchanging a connector's secret for an access token. Concurrent calls share one request."""

import asyncio
import re
from base64 import b64encode
from collections.abc import Callable
from ssl import SSLContext
from time import monotonic
from typing import Any
from urllib.parse import quote_plus

from yarl import URL

from connectors.base import NotSent, SendError
from connectors.http import client, replies
from connectors.http.specs import Auth
from connectors.redaction import shortened
from runtime import jsontext
from runtime.jmespaths import pick

_DEFAULT_LIFETIME_S = 3600
_RENEW_EARLY_S = 60


class TokenSource:
    def __init__(
        self, auth: Auth, secret: str, ssl: SSLContext | bool, on_token: Callable[[str], None]
    ) -> None:
        """`on_token` is called with each new token before it is used."""
        self._auth, self._ssl, self._on_token = auth, ssl, on_token
        self._url = URL(auth.token_url or "")
        self._token, self._renew_at = "", 0.0
        self._fetching: asyncio.Task[str | NotSent] | None = None
        self.secrets: list[str] = []
        self._request = (
            self._client_grant(secret) if auth.type == "oauth2" else self._token_exchange(secret)
        )

    async def current(self, seconds: float) -> str:
        """Return a valid token. Raises `NotSent` if none arrives in `seconds`."""
        if monotonic() < self._renew_at:
            return self._token
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch())
        # Waiting this way leaves the fetch running for others when this call gives up.
        done, _ = await asyncio.wait([self._fetching], timeout=seconds)
        fetched = done.pop().result() if done else NotSent(client.TIMED_OUT)
        if isinstance(fetched, NotSent):
            cause = f"its token endpoint gave no token ({fetched})"
            raise NotSent(cause, transient=fetched.transient)
        return fetched

    def drop(self, token: str) -> None:
        """Discard the token, unless a newer one has already replaced it."""
        if token == self._token:
            self._renew_at = 0

    def _client_grant(self, secret: str) -> dict[str, Any]:
        auth, client_id = self._auth, self._auth.client_id
        if client_id is None:
            client_id, _, secret = secret.partition(":")
            if not secret:
                raise NotSent("its auth has no client_id, and its secret is not 'id:secret'")
        fields = {"grant_type": "client_credentials", **auth.token_fields}
        fields |= {"scope": auth.scope} if auth.scope else {}
        pair = b64encode(f"{quote_plus(client_id)}:{quote_plus(secret)}".encode()).decode()
        self.secrets = [secret, pair]
        if auth.client_in == "body":
            return {"data": fields | {"client_id": client_id, "client_secret": secret}}
        return {"data": fields, "headers": {"Authorization": f"Basic {pair}"}}

    def _token_exchange(self, secret: str) -> dict[str, Any]:
        fields = self._auth.token_fields | {self._auth.secret_field or "": secret}
        if self._auth.token_method == "GET":
            return {"params": fields}
        kind = "application/json; charset=utf-8"
        return {"data": jsontext.dumps(fields), "headers": {"Content-Type": kind}}

    async def _fetch(self) -> str | NotSent:
        began, auth = monotonic(), self._auth
        sending = client.request(auth.token_method, self._url, ssl=self._ssl, **self._request)
        try:
            async with sending as response:
                reply = jsontext.loads_or_text(await replies.error_text(response))
        except SendError as error:
            return NotSent(str(error), transient=error.transient)
        token = pick(auth.token_path, reply) if response.status < 300 else None
        if not (isinstance(token, str) and re.fullmatch("[!-~][ -~]*", token)):
            # The rest of the reply may hold a token under a name that was not expected.
            reason = pick("error_description || error || errmsg || msg || ''", reply) or ""
            transient = response.status == 429 or response.status >= 500
            cause = shortened(f"status {response.status} {reason}".strip(), 2000)
            return NotSent(cause, transient=transient)
        stated = str(pick(auth.expiry_path, reply))
        life = float(stated) if re.fullmatch(r"\d{1,9}(\.\d+)?", stated) else _DEFAULT_LIFETIME_S
        self._on_token(token)
        self._token, self._renew_at = token, began + life - min(_RENEW_EARLY_S, life / 2)
        return token
