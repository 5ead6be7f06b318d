"""The streamable HTTP transport."""

import asyncio
import re
from base64 import b64encode
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from time import monotonic
from typing import Any

import aiohttp

from connectors.base import Answered, NotSent, PerhapsSent, SendError
from connectors.http import client, replies, streams, styles
from connectors.http.streams import EVENTS, Position
from connectors.mcp import framing, protocol
from connectors.mcp.framing import Found
from connectors.mcp.http_transport import (
    GET_HEADERS,
    POST_HEADERS,
    HttpTransport,
    messages_in_event,
)
from connectors.mcp.protocol import (
    STATELESS_REVISION,
    Message,
    NotificationHandler,
    RequestOptions,
)
from connectors.mcp.router import DOUBT_S, Pending

_SESSION = "Mcp-Session-Id"
# The parameter that each method repeats in the Mcp-Name header.
_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_STARTS_AS_EVENTS = re.compile(rb"(\xef\xbb\xbf)?\s*+(data|event|id|retry)?:")
_STARTS_AS_JSON = re.compile(rb"(\xef\xbb\xbf)?\s*+(\[\s*+)?\{")
# Some servers send the headers of the GET stream only with its first event.
_STREAM_HEADERS_S = 0.25


class StreamableTransport(HttpTransport):
    stateful = False
    # Reads the GET stream, on which a server with sessions may send anything, even a reply.
    _stream: asyncio.Task[None] | None = None
    # Whether that stream worked and then ended, so that the next request opens it again.
    _reopens_stream = False

    async def request(self, request: Message, options: RequestOptions) -> Message:
        if self._reopens_stream:
            await self.open_stream()
        headers = POST_HEADERS
        if self._stateless:
            headers = headers | _routing_headers(request, options.params)
        with self._router.track(request, options) as pending:
            position = Position()
            async with await self._send("POST", headers, request, options) as response:
                if request["method"] == "initialize" and response.headers.get(_SESSION):
                    self._headers[_SESSION] = response.headers[_SESSION]
                    self._has_session = self.stateful = True
                reply = await self._read_response(response, position, pending)
            if reply:
                return reply
            if position.last_id:
                return await self._resume(position, pending)
            if response.status in (202, 204):
                return await self._reply_on_stream(pending)
            raise (
                PerhapsSent(client.CONNECTION_LOST)
                if response.content_type == EVENTS
                else protocol.malformed()
            )

    async def notify(self, message: Message) -> None:
        # In the stateless revision, closing a request's connection is what cancels it.
        if not (self._stateless and "method" in message):
            await super().notify(message)

    async def open_stream(self) -> None:
        if self._stream is None or self._stream.done():
            self._reopens_stream, answered = False, asyncio.Event()
            self._stream = asyncio.create_task(self._read_stream(answered))
            with suppress(TimeoutError):
                await asyncio.wait_for(answered.wait(), _STREAM_HEADERS_S)

    async def listen(self, handler: NotificationHandler) -> None:
        await self.open_stream()
        if self._stream and not self._stream.done():
            await self._router.listen(handler)

    async def close(self) -> None:
        was_alive, self.alive = self.alive, False
        if self._stream:
            self._stream.cancel()
        if self._has_session and was_alive:
            (await self._send("DELETE", POST_HEADERS)).release()

    @property
    def _stateless(self) -> bool:
        return self.revision == STATELESS_REVISION

    async def _read_response(
        self, response: aiohttp.ClientResponse, position: Position, pending: Pending
    ) -> Message | None:
        """Read until the reply comes, or the response ends."""
        messages = _messages(response, position, self.opened)
        try:
            async with aclosing(messages), asyncio.timeout(None) as doubt:
                async for found in messages:
                    if not found.doubtful and _is_reply_to(found.message, pending):
                        await _drain(response)
                        return found.message
                    await self._router.receive(found, pending)
                    if pending.doubtful and doubt.when() is None:
                        doubt.reschedule(asyncio.get_running_loop().time() + DOUBT_S)
        except TimeoutError:
            if not doubt.expired():
                raise
        except aiohttp.ClientError:
            if not (position.last_id or pending.doubtful):
                raise PerhapsSent(client.CONNECTION_LOST) from None
        if pending.doubtful and pending.doubtful.broken:
            raise protocol.malformed()
        return pending.doubtful.message if pending.doubtful else None

    async def _resume(self, position: Position, pending: Pending) -> Message:
        """Resume the event stream, which a server may close during a long call."""
        with suppress(Answered, NotSent):
            while position.last_id and position.last_id.isprintable() and not self._stateless:
                await asyncio.sleep(max(position.retry_s, 0.05))
                headers = GET_HEADERS | {"Last-Event-ID": position.last_id}
                # The options give the caller's cookies. A GET cannot repeat the write.
                async with await self._send("GET", headers, None, pending.options) as response:
                    if reply := await self._read_response(response, position, pending):
                        return reply
                    if response.content_type != EVENTS:
                        break
        raise PerhapsSent(client.CONNECTION_LOST)

    async def _reply_on_stream(self, pending: Pending) -> Message:
        if self._stream is None and self._has_session:
            await self.open_stream()
        if self._stream is None or self._stream.done():
            pending.fail(PerhapsSent("it accepted the request but sent no reply"))
        return await pending.reply()

    async def _read_stream(self, answered: asyncio.Event) -> None:
        started, worked = monotonic(), False
        self._router.read_for_all()
        try:
            with suppress(SendError, aiohttp.ClientError):
                async with await self._send("GET", GET_HEADERS) as response:
                    answered.set()
                    try:
                        async for found in _messages(response, Position(), True):
                            worked = True
                            # Without a session id, a request here could be meant for any client.
                            if self._has_session or not protocol.is_request(found.message):
                                await self._router.receive(found)
                    finally:
                        self._reopens_stream = self.alive and (worked or monotonic() - started > 1)
        finally:
            answered.set()
            self._router.fail(PerhapsSent(client.CONNECTION_LOST))


async def _messages(
    response: aiohttp.ClientResponse, position: Position, opened: bool
) -> AsyncGenerator[Found]:
    """The messages in JSON or in events. The first bytes decide, as Content-Type may be wrong."""
    start = await response.content.readany()
    if _STARTS_AS_JSON.match(start) or not (
        _STARTS_AS_EVENTS.match(start) or response.content_type == EVENTS
    ):
        for found in await framing.messages_in(await replies.read_body(response, start)):
            yield found
        return
    chunks = _chunks(start, response)
    async for name, data in streams.read_events(chunks, streams.EventParser(position)):
        if name == "endpoint" and not opened and response.method == "POST":
            raise Answered(405, "It opened a stream of the HTTP+SSE transport.")
        for found in await messages_in_event(name, data):
            yield found


async def _chunks(chunk: bytes, response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    last = chunk
    while chunk:
        yield (last := chunk)
        chunk = await response.content.readany()
    if last.rstrip().endswith(b"}"):
        yield b"\n\n"  # Some servers leave out the blank line that ends the last event.


async def _drain(response: aiohttp.ClientResponse) -> None:
    """Wait briefly for the end of the response, so that its connection can be reused."""
    if not response.content.is_eof():
        with suppress(TimeoutError, aiohttp.ClientError):
            async with asyncio.timeout(0.02):
                await response.content.wait_eof()


def _is_reply_to(message: Message, pending: Pending) -> bool:
    """Whether this replies to the request. An error for an unreadable request has no id."""
    if not protocol.is_reply(message):
        return False
    if message.get("id") is None:
        return isinstance(message.get("error"), dict)
    return protocol.id_text(message["id"]) == str(pending.request["id"])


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
