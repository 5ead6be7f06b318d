"""Reading server-sent events and lines of JSON as they arrive."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from aiohttp import ClientResponse
from django.conf import settings

from connectors.base import PerhapsSent
from runtime import jsontext

EVENTS = "text/event-stream"
JSON_LINES = frozenset({
    "application/x-ndjson", "application/ndjson", "application/jsonl", "application/x-jsonlines",
    "application/jsonlines", "application/stream+json",
})  # fmt: skip


@dataclass(slots=True)
class Position:
    """The last event id of a stream, and how long to wait before resuming it."""

    last_id: str = ""
    retry_s: float = 1


def events(response: ClientResponse, limit_total: bool = False) -> AsyncIterator[tuple[str, str]]:
    return parse_events(response.content.iter_any(), limit_total)


async def parse_events(
    chunks: AsyncIterator[bytes],
    limit_total: bool = False,
    position: Position | None = None,
    errors: str = "strict",
) -> AsyncIterator[tuple[str, str]]:
    """Yield each event's name and data. An incomplete last event is dropped."""
    data: list[str] = []
    name, size = "", 0
    position = position or Position()
    event_id = position.last_id
    async for line in _lines(chunks, limit_total, errors):
        key, _, value = line.partition(":")
        if not line:
            position.last_id = event_id
            if data:
                yield name, "\n".join(data)
            name, data, size = "", [], 0
        elif key == "event":
            name = value.removeprefix(" ")
        elif key == "id":
            event_id = value.removeprefix(" ")
        elif key == "retry" and value.strip().isdecimal():
            position.retry_s = float(value) / 1000
        elif key == "data":
            data.append(value.removeprefix(" "))
            check_size(size := size + len(line))


async def json_lines(response: ClientResponse, limit_total: bool) -> AsyncIterator[Any]:
    async for line in _lines(response.content.iter_any(), limit_total):
        if line.strip():
            yield jsontext.loads(line)


def check_size(size: int) -> None:
    limit = settings.REACH_MAX_REPLY_BYTES
    if size > limit:
        raise PerhapsSent(f"its reply is larger than the limit of {limit} bytes", transient=False)


async def _lines(
    chunks: AsyncIterator[bytes], limit_total: bool, errors: str = "strict"
) -> AsyncIterator[str]:
    """Split before decoding, so that no character is cut. A line ends in CR, LF or both."""
    line, total, after_return = bytearray(), 0, False
    async for chunk in chunks:
        if limit_total:
            check_size(total := total + len(chunk))
        for piece in (chunk.removeprefix(b"\n") if after_return else chunk).splitlines(True):
            line += piece
            check_size(len(line))
            if piece.endswith((b"\n", b"\r")):
                yield line.rstrip(b"\r\n").decode("utf-8-sig", errors)
                line.clear()
        after_return = chunk.endswith(b"\r")
    if line:
        yield line.decode("utf-8-sig", errors)
