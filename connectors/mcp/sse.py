"""The HTTP+SSE transport of revision 2024-11-05.

The server's messages all come on one event stream, whose first event names the URL to post to.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

import aiohttp

from connectors.base import NotSent, PerhapsSent, SendError
from connectors.http import client, replies, streams
from connectors.mcp import framing
from connectors.mcp.http_transport import (
    GET_HEADERS,
    POST_HEADERS,
    HttpTransport,
    messages_in_event,
)
from connectors.mcp.protocol import Message, NotificationHandler, RequestOptions, SessionExpired
from connectors.mcp.router import Pending
from runtime import background

_ENDPOINT_S = 5


class NoEndpoint(PerhapsSent):
    """The URL does not speak this transport."""

    def __init__(self) -> None:
        super().__init__("it named no endpoint for messages")


class SseTransport(HttpTransport):
    _has_session = True
    _reading: asyncio.Task[None] | None = None

    async def start(self) -> None:
        response = await self._send("GET", GET_HEADERS)
        try:
            events = streams.read_events(response.content.iter_any(), streams.EventParser())
            endpoint = client.same_origin(self._url, await _endpoint(events))
            if endpoint is None:
                raise NotSent("its endpoint for messages is on another origin", transient=False)
        except BaseException:
            response.close()
            raise
        self._url = endpoint
        self._reading = asyncio.create_task(self._read(events))
        self._reading.add_done_callback(lambda _: response.close())

    async def request(self, request: Message, options: RequestOptions) -> Message:
        if not self.alive:
            raise SessionExpired
        with self._router.track(request, options) as pending:
            # The reply may come, or the stream may end, before the POST is answered.
            posting = background.spawn(self._post(pending))
            try:
                reply = await pending.reply()
            except BaseException:
                posting.cancel()
                raise
        if not posting.done():  # If it finishes, its connection can be used again.
            asyncio.get_running_loop().call_later(1, posting.cancel)
        return reply

    async def listen(self, handler: NotificationHandler) -> None:
        if self.alive:
            await self._router.listen(handler)

    async def close(self) -> None:
        self.alive = False
        if self._reading:
            self._reading.cancel()

    async def _post(self, pending: Pending) -> None:
        try:
            response = await self._send("POST", POST_HEADERS, pending.request, pending.options)
            # The request was accepted, so the reply may still come if this body is lost.
            with suppress(aiohttp.ClientError):
                async with response:
                    # Some servers put the reply here and not on the stream.
                    for found in await framing.messages_in(await replies.read_body(response)):
                        await self._router.receive(found)
        except Exception as error:
            pending.fail(error)

    async def _read(self, events: AsyncIterator[tuple[str, bytes]]) -> None:
        cause: SendError = PerhapsSent(client.CONNECTION_LOST)
        self._router.read_for_all()
        try:
            with suppress(aiohttp.ClientError):
                async for name, data in events:
                    for found in await messages_in_event(name, data):
                        await self._router.receive(found)
        except PerhapsSent as error:
            cause = error
        finally:
            self.alive = False
            self._router.fail(cause)


async def _endpoint(events: AsyncIterator[tuple[str, bytes]]) -> str:
    with suppress(TimeoutError, aiohttp.ClientError):
        async with asyncio.timeout(_ENDPOINT_S):
            async for name, data in events:
                if name == "endpoint":
                    return data.decode(errors="replace").strip()
    raise NoEndpoint
