"""The HTTP connector, which sends one request and follows a read's redirects."""

from collections.abc import Callable
from copy import copy
from http import HTTPStatus
from time import monotonic
from typing import Any, Self

import aiohttp
from yarl import URL

from connectors.base import Answered, BaseConnector, Credential, Outbound, PerhapsSent
from connectors.http import client, replies, requests
from connectors.http.access import Access
from connectors.http.operations import HttpOperation
from connectors.http.specs import HttpConfig
from runtime import jsontext
from runtime.jmespaths import pick

_REDIRECTS = frozenset({301, 302, 303, 307, 308})
_PROBE_S = 10


class HttpConnector(BaseConnector[HttpConfig, HttpOperation]):
    config_type = HttpConfig
    operation_type = HttpOperation
    console_may_add = True

    def __init__(self, config: HttpConfig, reveal: Callable[[Credential], str]) -> None:
        super().__init__(config, reveal)
        self.access = Access(config, reveal)
        self.secrets = self.access.secrets
        self._base = str(URL(config.base_url)).rstrip("/")
        self._exchanges_tokens = bool(config.auth and config.auth.type == "token_exchange")
        has_accept = "accept" in map(str.lower, config.headers)
        self._accept = {} if has_accept else {"Accept": "application/json, */*;q=0.5"}

    async def send(self, operation: HttpOperation, outbound: Outbound) -> Any:
        deadline = monotonic() + outbound.seconds_left
        token = outbound.token
        credential = token.value if token else await self.access.credential(outbound.seconds_left)
        request = requests.build(self.config, operation, outbound, credential)
        if operation.headers:
            own = {name.title(): value for name, value in operation.headers.items()}
            request.headers = own | request.headers
        request.headers = self._accept | request.headers
        if outbound.is_write:
            request.headers["Idempotency-Key"] = outbound.call_id
        error_when = operation.error_when or self.config.error_when
        try:
            async with await self._open(
                operation.method, request, outbound, deadline, credential
            ) as response:
                outbound.reply_headers = replies.selected_headers(response, operation.reply_headers)
                if response.status == HTTPStatus.CREATED and outbound.is_write and not error_when:
                    data = await replies.read_created(response, outbound)
                else:
                    data = await replies.read(response, outbound)
        except aiohttp.ClientError as error:
            raise client.send_error(error) from None
        except Answered as error:
            if self.access.refuses_token(jsontext.loads_or_text(error.body)):
                self.access.stale(credential, error)
            raise
        if error_when or self._exchanges_tokens:
            # Some services send their errors as text/plain.
            reply = jsontext.loads_or_text(data) if isinstance(data, str) else data
            if self.access.refuses_token(reply):
                raise self.access.stale(credential, replies.Reported(response.status, reply))
            if error_when and reply is not None and pick(error_when, reply):
                raise replies.Reported(response.status, reply)
        return data

    def with_token(self, token: str) -> Self:
        other = copy(self)
        other.access = self.access.with_token(token)
        other.secrets = other.access.secrets
        return other

    async def probe(self) -> None:
        """Send HEAD to the base URL. It often serves nothing, so a 403 or 404 is a success."""
        url = URL(self.config.base_url)
        try:
            opening = self.access.open("HEAD", url, {}, is_write=False, seconds=_PROBE_S)
            async with await opening as response:
                if response.status == 401 or (response.status >= 500 and response.status != 501):
                    raise await replies.refusal(response)
        except aiohttp.ClientError as error:
            raise client.send_error(error) from None

    async def _open(
        self,
        method: str,
        request: requests.Request,
        outbound: Outbound,
        deadline: float,
        credential: str,
    ) -> aiohttp.ClientResponse:
        url, body = URL(self._base + request.target, encoded=True), request.body
        for _ in range(client.MAX_REDIRECTS + 1):
            response = await self.access.open(
                method,
                url,
                request.headers,
                body,
                is_write=outbound.is_write,
                seconds=deadline - monotonic(),
                credential=credential,
            )
            location = response.status in _REDIRECTS and response.headers.get("Location")
            if outbound.is_write or not location:
                return response
            response.release()
            if (target := client.same_origin(url, location)) is None:
                raise PerhapsSent("it redirected to another origin", transient=False)
            url = target
            if response.status == 303 and method != "HEAD":
                method, body = "GET", None
        raise PerhapsSent("it redirected too many times", transient=False)
