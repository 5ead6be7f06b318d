"""A call's reply as server-sent events: its chunks, and then its result."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine
from typing import Any

from django.http import HttpRequest, StreamingHttpResponse

from gateway import outcomes
from gateway.outcomes import Outcome
from runtime import background, jsontext
from runtime.streams import Stream

# Proxies drop a connection that stays silent.
KEEP_ALIVE_S = 15
KEEP_ALIVE = b": waiting\n\n"

log = logging.getLogger(__name__)


def is_wanted(request: HttpRequest) -> bool:
    accept = request.META.get("HTTP_ACCEPT", "")
    return "text/event-stream" in accept and "application/json" not in accept


async def respond(stream: Stream, call: Coroutine[Any, Any, Outcome]) -> StreamingHttpResponse:
    """A call that ends before any chunk keeps its own status; after one, it can only be 200."""

    async def run() -> None:
        try:
            outcome = await call
        except Exception:
            log.exception("A streamed call failed")
            outcome = outcomes.unknown("the gateway failed while handling it")
        await stream.put(outcome)
        await stream.wait_if_large()

    background.spawn(run())  # The call goes on even if the caller leaves.
    first = await _next(stream)
    status = (first.code or 200) if isinstance(first, Outcome) else 200
    return event_stream(_events(stream, first), status)


def event_stream(events: AsyncIterator[bytes], status: int = 200) -> StreamingHttpResponse:
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingHttpResponse(events, "text/event-stream", status, headers=headers)


async def _events(stream: Stream, item: Any) -> AsyncIterator[bytes]:
    try:
        while not isinstance(item, Outcome):
            yield KEEP_ALIVE if item is ... else event(b"chunk", jsontext.dumps(item))
            item = await _next(stream)
        # No reference is kept, so that a large result is freed once it is on the disk.
        unsent, item = [event(b"result", jsontext.dumps(item))], None
        yield unsent.pop()
    finally:
        stream.leave()


async def _next(stream: Stream) -> Any:
    try:
        async with asyncio.timeout(KEEP_ALIVE_S):
            return await stream.get()
    except TimeoutError:
        return ...


def event(name: bytes, data: bytes) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name, data)
