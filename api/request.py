"""A request on the fast path, whose body is read only as far as its endpoint allows."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any

from django.conf import settings
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

BODY_TIMEOUT_S = 60


class ClientDisconnected(Exception):
    """The client left, or stopped sending, before the end of its request."""


class LazyRequest(ASGIRequest):
    def __init__(self, scope: Message, receive: Receive) -> None:
        super().__init__(scope, BytesIO())
        self._receive = receive

    async def read_whole(self) -> None:
        """Fill `body`, to its end or to just past the size limit, which the endpoint checks."""
        deadline = asyncio.get_running_loop().time() + BODY_TIMEOUT_S
        chunks, size, more = [], 0, True
        while more and size <= settings.REACH_MAX_REQUEST_BYTES:
            chunk, more = await self._next(deadline)
            chunks.append(chunk)
            size += len(chunk)
        self._body = b"".join(chunks)

    async def chunks(self) -> AsyncIterator[bytes]:
        more = True
        while more:
            chunk, more = await self._next(asyncio.get_running_loop().time() + BODY_TIMEOUT_S)
            yield chunk

    async def _next(self, deadline: float) -> tuple[bytes, bool]:
        try:
            async with asyncio.timeout_at(deadline):
                message = await self._receive()
        except TimeoutError:
            raise ClientDisconnected from None
        if message["type"] != "http.request":
            raise ClientDisconnected
        return message["body"], message["more_body"]


async def wait_for_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


@contextmanager
def on_disconnect(request: HttpRequest, callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` if the client leaves during the block. The body must have been read."""
    assert isinstance(request, LazyRequest)
    watching = asyncio.create_task(wait_for_disconnect(request._receive))
    watching.add_done_callback(lambda task: None if task.cancelled() else callback())
    try:
        yield
    finally:
        watching.cancel()
