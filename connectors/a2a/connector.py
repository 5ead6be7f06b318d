"""The A2A connector, which sends a message to an agent and polls its task until it ends."""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Any

import aiohttp
import msgspec
from pydantic import Field
from yarl import URL

from connectors import large_replies
from connectors.a2a import cards, messages
from connectors.a2a.cards import Card, Endpoint
from connectors.a2a.messages import Reply
from connectors.base import (
    Answered,
    BaseConnector,
    Config,
    Credential,
    Discovery,
    NotSent,
    Operation,
    Outbound,
    PerhapsSent,
    SendError,
    ToolFailed,
    error_body,
)
from connectors.egress import WebUrl
from connectors.http import client, replies
from connectors.http.access import Access
from connectors.http.specs import Auth, ExtraAuth, Headers, HttpConfig
from connectors.http.tls import Tls
from runtime import jsontext, large_json

_CARD_TIMEOUT_S = 10
_CARD_CACHE_S = 300
_MAX_POLL_INTERVAL_S = 2
_SEND = {"1.0": "SendMessage", "0.3": "message/send"}
_GET = {"1.0": "GetTask", "0.3": "tasks/get"}
# Bad JSON, or an unknown method, extension or version: the agent never saw the message.
_REFUSALS = (-32700, -32601, -32008, -32009)
# These look like refusals, but a running agent can raise them too. Any other code is treated as a
# 5xx.
_FAILURES = (-32600, -32602, -32001, -32003, -32004, -32005)


class A2aConfig(Config):
    url: WebUrl = Field(description="The agent's base URL, or its card's if that ends in .json.")
    rpc_path: str | None = Field(
        None, pattern=r"^/[^/\s]\S*$|^/$", description="Where to call, if the card is wrong."
    )
    auth: Auth | None = None
    extra_auth: ExtraAuth = Field([])
    headers: Headers = Field({}, description="Sent with every request.")
    tls: Tls | None = None

    def over_http(self) -> HttpConfig:
        keys: dict[str, Any] = {"auth": self.auth, "headers": self.headers, "tls": self.tls}
        return HttpConfig.model_construct(base_url=self.url, extra_auth=self.extra_auth, **keys)

    def origin(self) -> str:
        return self.over_http().origin()

    def credentials(self) -> list[Credential]:
        return self.over_http().credentials()


class A2aOperation(Operation):
    skill: str | None = Field(None, description="The skill's id, sent as a hint in the metadata.")


class A2aConnector(BaseConnector[A2aConfig, A2aOperation]):
    config_type = A2aConfig
    operation_type = A2aOperation
    console_may_add = True

    def __init__(self, config: A2aConfig, reveal: Callable[[Credential], str]) -> None:
        super().__init__(config, reveal)
        self._url = URL(config.url)
        self._access = Access(config.over_http(), reveal)
        self.secrets = self._access.secrets
        self._cached_endpoint: tuple[Endpoint, float] | None = None

    async def send(self, operation: A2aOperation, outbound: Outbound) -> Any:
        deadline = monotonic() + outbound.seconds_left
        endpoint = await self._endpoint(outbound.seconds_left / 2)
        owner, legacy = (self.config.url, *outbound.caller), endpoint.version == "0.3"
        params = {
            "message": messages.build_message(outbound, operation.skill, owner, legacy=legacy),
            "configuration": {"historyLength": 0} | ({"blocking": True} if legacy else {}),
        }
        answer = await self._rpc(endpoint, _SEND, params, deadline, is_write=outbound.is_write)
        pause = 0.05
        while answer.state in ("submitted", "working"):
            await asyncio.sleep(pause := min(pause * 2, _MAX_POLL_INTERVAL_S))
            try:
                params = {"id": answer.id, "historyLength": 0}  # type: ignore[dict-item]
                answer = await self._rpc(endpoint, _GET, params, deadline, is_write=False)
            except SendError as error:
                # The task exists, so no failure here may read as "nothing was sent".
                if not error.transient:
                    raise PerhapsSent("its task could not be followed", transient=False) from None
        return await messages.read_result(answer, outbound, owner)

    async def probe(self) -> None:
        await self.discover()

    async def discover(self) -> Discovery:
        card = await self._card(_CARD_TIMEOUT_S)
        cards.endpoint(card, self._url, self.config.rpc_path)
        return cards.discovery(card)

    async def _endpoint(self, seconds: float) -> Endpoint:
        if self._cached_endpoint is None or self._cached_endpoint[1] < monotonic():
            endpoint = cards.endpoint(await self._card(seconds), self._url, self.config.rpc_path)
            self._cached_endpoint = endpoint, monotonic() + _CARD_CACHE_S
        return self._cached_endpoint[0]

    async def _card(self, seconds: float) -> Card:
        try:
            async with asyncio.timeout(seconds):
                body = await self._fetch(cards.card_url(self._url), "1.0", None, seconds, False)
            return await large_replies.run(len(body), _read_card, body)
        except SendError as error:
            raise NotSent(f"its card is unavailable: {error}", transient=error.transient) from None
        except TimeoutError:
            raise NotSent("its card did not come in time") from None
        except msgspec.ValidationError as error:
            raise NotSent(f"its card is not valid: {error}", transient=False) from None

    async def _rpc(
        self, to: Endpoint, method: dict[str, str], params: Any, deadline: float, *, is_write: bool
    ) -> Reply:
        params = params | ({"tenant": to.tenant} if to.tenant else {})
        request = {"jsonrpc": "2.0", "id": 1, "method": method[to.version], "params": params}
        seconds = deadline - monotonic()
        body = await self._fetch(to.url, to.version, jsontext.dumps(request), seconds, is_write)
        if len(body) <= large_json.LARGE_BYTES:
            return _read_reply(body)
        return await large_replies.run(len(body), _read_large_reply, body)

    async def _fetch(
        self, url: URL, version: str, body: bytes | None, seconds: float, is_write: bool
    ) -> bytes:
        headers = {"A2A-Version": version, "Accept": "application/json"}
        headers |= {"Content-Type": "application/json"} if body else {}
        opening = self._access.open(
            "POST" if body else "GET", url, headers, body, is_write=is_write, seconds=seconds
        )
        try:
            async with await opening as response:
                if response.status != 200:
                    raise await replies.refusal(response)
                return await replies.read_body(response)
        except aiohttp.ClientError as error:
            raise client.send_error(error) from None


def _loads(body: bytes) -> Any:
    try:
        return jsontext.loads(body)
    except jsontext.BadJson as error:
        raise PerhapsSent(f"its reply cannot be read: {error}", transient=False) from None


def _read_card(body: bytes) -> Card:
    return cards.parse(_loads(body))


def _read_reply(body: bytes) -> Reply:
    match _loads(body):
        case {"error": {"code": code} as error} if code in _FAILURES:
            raise ToolFailed(400, error_body(error))
        case {"error": {"code": code} as error}:
            raise Answered(400 if code in _REFUSALS else 500, error_body(error))
        case {"result": result}:
            return messages.parse_reply(result)
    raise PerhapsSent("its reply is not JSON-RPC", transient=False)


def _read_large_reply(body: bytes) -> Reply:
    reply = _read_reply(body)
    return reply._replace(text=large_json.packed(reply.text), data=large_json.packed(reply.data))
