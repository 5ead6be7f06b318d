"""A request on the fast path, whose body is read only as far as its endpoint allows."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeVar

from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest
from django.http.request import HttpHeaders

from gateway.outcomes import Code, Refusal
from runtime import byte_budget
from runtime.cached_settings import settings

Result = TypeVar("Result")
Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


class ClientDisconnected(Exception):
    """The client left, or stopped sending, before the end of its request."""


class LazyRequest(ASGIRequest):
    def __init__(self, scope: Message, receive: Receive) -> None:
        """It sets only what the fast path uses, in a third of the time that Django takes."""
        self.scope, self.method, self.path = scope, scope["method"], scope["path"]
        address = scope["client"][0] if scope["client"] else ""
        self.META = meta = {"QUERY_STRING": scope["query_string"].decode(), "REMOTE_ADDR": address}
        for name, value in scope["headers"]:
            if key := _meta_key(name):
                text = value.decode("latin-1")
                meta[key] = f"{meta[key]},{text}" if key in meta else text
        self.receive, self._body = receive, b""
        self.declared_size = int(meta.get("CONTENT_LENGTH") or 0)
        self.has_more_body = True

    async def read_if_small(self) -> bool:
        """Fill `body` as far as any caller may send. Returns whether that was all of it."""
        limit = settings.REACH_MAX_ANONYMOUS_BYTES
        if self.declared_size <= limit:
            await self._read_past(limit)
        return not self.has_more_body and len(self._body) <= limit

    async def read_large(self, agent: int) -> None:
        """Fill `body`, to its end or to just past the size limit, which the endpoint checks."""
        limit, timeout = settings.REACH_MAX_REQUEST_BYTES, settings.REACH_IDLE_TIMEOUT_S
        size = (self.declared_size or limit) if self.has_more_body else len(self._body)
        try:
            async with asyncio.timeout(timeout):
                await byte_budget.requests().hold(min(size, limit), agent)
        except TimeoutError:
            message = "Too many large requests are in progress, so nothing was done. Try again."
            raise Refusal(Code.BUSY, message, retry_after=1) from None
        try:
            # Others may wait for these bytes, so a client that sends slowly has a deadline too.
            async with asyncio.timeout(2 * timeout):
                await self._read_past(limit)
        except TimeoutError:
            raise Refusal(Code.BAD_REQUEST, "The body arrived too slowly.") from None
        byte_budget.requests().reduce_to(len(self._body))  # Its length may not have been declared.

    async def chunks(self) -> AsyncIterator[bytes]:
        while self.has_more_body:
            yield await self._next()

    def replay(self, limit: int) -> Receive:
        """A `receive` for another handler, which gives the body from its start, up to `limit`."""
        start = {"type": "http.request", "body": self._body, "more_body": self.has_more_body}
        unread: list[Message] = [start]
        size = 0

        async def receive() -> Message:
            nonlocal size
            message = unread.pop() if unread else await self.receive()
            size += len(message.get("body", b""))
            return message if size <= limit else {"type": "http.disconnect"}

        return receive

    async def unless_client_leaves(self, work: Awaitable[Result]) -> Result:
        """Cancel the work if the client leaves. That cannot be seen before the body is read."""
        if self.has_more_body:
            return await work
        try:
            async with asyncio.timeout(None) as limit:
                with on_disconnect(self, lambda: limit.reschedule(0)):
                    return await work
        except TimeoutError:
            if limit.expired():
                raise ClientDisconnected from None
            raise

    async def _read_past(self, limit: int) -> None:
        chunks, size = [self._body] if self._body else [], len(self._body)
        while self.has_more_body and size <= limit:
            chunks.append(chunk := await self._next())
            size += len(chunk)
        self._body = b"".join(chunks)

    async def _next(self) -> bytes:
        message = await self.receive()
        if message["type"] != "http.request":
            raise ClientDisconnected
        self.has_more_body = message["more_body"]
        chunk: bytes = message["body"]
        return chunk


@lru_cache(maxsize=128)
def _meta_key(header: bytes) -> str:
    """A name with an underscore is left out, since it could pass for one with a hyphen."""
    return "" if b"_" in header else HttpHeaders.to_wsgi_name(header.decode("latin-1"))


async def wait_for_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


@contextmanager
def on_disconnect(request: HttpRequest, callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` if the client leaves during the block. The body must have been read."""
    assert isinstance(request, LazyRequest)

    async def watch() -> None:
        await wait_for_disconnect(request.receive)
        callback()

    watching = asyncio.create_task(watch())
    try:
        yield
    finally:
        watching.cancel()
