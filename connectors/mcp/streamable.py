"""The streamable HTTP transport."""

import asyncio
from base64 import b64encode
from contextlib import suppress
from typing import Any

import aiohttp
from yarl import URL

from connectors.base import Answered, NotSent, PerhapsSent, SendError, ToolFailed
from connectors.http import client, replies, streams, styles
from connectors.http.access import Access
from connectors.http.challenges import required_scope
from connectors.http.streams import EVENTS, Position
from connectors.mcp import protocol
from connectors.mcp.protocol import (
    DEFAULT_OPTIONS,
    STATELESS_REVISION,
    Message,
    NotificationHandler,
    RequestOptions,
    SessionExpired,
    Transport,
)
from connectors.mcp.router import Pending, Router
from runtime import jsontext

_SESSION = "Mcp-Session-Id"
_POST = {"Content-Type": "application/json", "Accept": f"application/json, {EVENTS}"}
# The parameter that each method repeats in the Mcp-Name header.
_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}


class HttpTransport(Transport):
    stateful = False

    def __init__(self, url: URL, access: Access, token: str) -> None:
        self._url, self._access, self._token = url, access, token
        self._session: dict[str, str] = {}
        self._router = Router(self.notify)

    async def request(self, request: Message, options: RequestOptions) -> Message:
        with self._router.track(request, options) as pending:
            return await self._exchange(pending)

    async def _exchange(self, pending: Pending) -> Message:
        request, options = pending.request, pending.options
        headers = _POST | _routing_headers(request, options.params) if self._stateless else _POST
        try:
            async with await self._send("POST", headers, request, options) as response:
                if request["method"] == "initialize" and _SESSION in response.headers:
                    self._session, self.stateful = {_SESSION: response.headers[_SESSION]}, True
                if response.content_type != EVENTS:
                    return await _whole_reply(response, request["id"])
                position = Position()
                reply = await self._read_events(response, position, pending)
            return reply or await self._resume(position, pending)
        except aiohttp.ClientError as error:
            raise client.send_error(error) from None

    async def notify(self, message: Message) -> None:
        await self._command("POST", message)

    async def listen(self, handler: NotificationHandler) -> None:
        with suppress(aiohttp.ClientError):
            async with await self._send("GET", {"Accept": EVENTS}) as response:
                await self._read_events(response, Position(), Pending({}, RequestOptions(handler)))

    async def close(self) -> None:
        if self._session and self.alive:
            self.alive = False
            await self._command("DELETE", None)

    def change_token(self, token: str) -> bool:
        self._token = token
        return True

    @property
    def _stateless(self) -> bool:
        return self.revision == STATELESS_REVISION

    async def _command(self, method: str, message: Message | None) -> None:
        try:
            (await self._send(method, _POST, message)).release()
        except aiohttp.ClientError as error:
            raise client.send_error(error) from None

    async def _send(
        self,
        method: str,
        headers: dict[str, str],
        message: Message | None = None,
        options: RequestOptions = DEFAULT_OPTIONS,
    ) -> aiohttp.ClientResponse:
        headers = headers | self._session
        if self.revision:
            headers["MCP-Protocol-Version"] = self.revision
        body = None if message is None else jsontext.dumps(message)
        for _ in range(client.MAX_REDIRECTS + 1):
            response = await self._access.open(
                method,
                self._url,
                headers,
                body,
                is_write=options.is_write,
                seconds=options.seconds,
                credential=self._token,
            )
            if response.status < 300:
                return response
            async with response:
                location = response.status in (307, 308) and response.headers.get("Location")
                if options.is_write or not location:
                    raise await self._refusal(response, method, options.is_write)
            if (target := client.same_origin(self._url, location)) is None:
                raise PerhapsSent("it redirected to another origin", transient=False)
            # The handshake stores the final URL, so that no write has to follow a redirect.
            self._url = target
        raise PerhapsSent("it redirected too many times", transient=False)

    async def _refusal(
        self, response: aiohttp.ClientResponse, method: str, is_write: bool
    ) -> SendError:
        # Servers built on the reference code answer 400 for a session that they do not know.
        # That proves nothing, so it ends the session but does not let a write be sent again.
        if response.status in (400, 404) and method == "POST" and self.opened:
            self.alive = False
            if self._session and (response.status == 404 or not is_write):
                return SessionExpired()
        refusal = await replies.refusal(response)
        if response.status == 403:
            refusal.required_scope = required_scope(response.headers.get("WWW-Authenticate", ""))
        if response.status in (400, 404):
            # The stateless revision sends a running tool's JSON-RPC error under these statuses.
            error = protocol.error_in(jsontext.loads_or_text(refusal.body))
            if isinstance(error, ToolFailed) and self.opened:
                return error
        return refusal

    async def _read_events(
        self,
        response: aiohttp.ClientResponse,
        position: Position,
        pending: Pending,
    ) -> Message | None:
        """Read events until the reply comes, or the stream ends."""
        with suppress(aiohttp.ClientError, UnicodeError):
            async for _, data in streams.events(response, position=position):
                for message in _messages(data):
                    if not protocol.is_reply(message):
                        await self._router.dispatch(message, pending)
                    elif _is_reply_to(message, pending.request.get("id")):
                        await _drain(response)
                        return message
        return None

    async def _resume(self, position: Position, pending: Pending) -> Message:
        """Resume the event stream, which a server may close during a long call."""
        with suppress(aiohttp.ClientError, Answered, NotSent):
            while position.last_id and position.last_id.isprintable() and not self._stateless:
                await asyncio.sleep(max(position.retry_s, 0.05))
                headers = {"Accept": EVENTS, "Last-Event-ID": position.last_id}
                async with await self._send("GET", headers) as response:
                    if response.content_type != EVENTS:
                        break
                    if reply := await self._read_events(response, position, pending):
                        return reply
        raise PerhapsSent(client.CONNECTION_LOST)


async def _whole_reply(response: aiohttp.ClientResponse, request_id: int) -> Message:
    for message in _messages(await replies.read_body(response)):
        if "method" not in message and _is_reply_to(message, request_id):
            return message
    raise protocol.malformed()


async def _drain(response: aiohttp.ClientResponse) -> None:
    """Wait briefly for the end of the response, so that its connection can be reused."""
    if not response.content.is_eof():
        with suppress(TimeoutError, aiohttp.ClientError):
            async with asyncio.timeout(0.02):
                await response.content.wait_eof()


def _messages(text: str | bytes) -> list[Message]:
    try:
        return protocol.parse_messages(text) if text else []
    except jsontext.BadJson:
        raise protocol.malformed() from None


def _is_reply_to(reply: Message, request_id: Any) -> bool:
    """Whether this replies to the request. An error for an unreadable request has no id."""
    return bool(reply.get("id") == request_id or (reply.get("id") is None and "error" in reply))


def _routing_headers(request: Message, params: dict[str, Any]) -> dict[str, str]:
    """The stateless revision repeats parts of a request in its headers, for proxies."""
    headers = {f"Mcp-Param-{name}": _header_value(value) for name, value in params.items()}
    headers["Mcp-Method"] = request["method"]
    if key := _NAMED_BY.get(request["method"]):
        headers["Mcp-Name"] = _header_value(request["params"][key])
    return headers


def _header_value(value: Any) -> str:
    text = styles.plain(value)
    plain = text.isascii() and text.isprintable() and text == text.strip()
    if plain and not text.startswith("=?base64?"):
        return text
    return f"=?base64?{b64encode(text.encode()).decode()}?="
