"""Reading server-sent events and lines of JSON as they arrive."""

import asyncio
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any

from connectors.large_replies import Spool, check_size
from runtime import byte_budget, jsontext

EVENTS = "text/event-stream"
JSON_LINES = frozenset({
    "application/x-ndjson", "application/ndjson", "application/jsonl", "application/x-jsonlines",
    "application/jsonlines", "application/stream+json",
})  # fmt: skip

# Other tasks get a turn after this many bytes, which may be thousands of lines.
_TURN_BYTES = 8 * 1024
# The rest of a longer line is ignored, unless it is data.
_MAX_FIELD_BYTES = 64 * 1024

# An event's name, and its data.
Event = tuple[str, Spool]


@dataclass(slots=True)
class Position:
    """The last event id of a stream, and how long to wait before resuming it."""

    last_id: str = ""
    retry_s: float = 1


class LineParser:
    """Gives each line as an event with no name. A line ends in CR, LF or both."""

    def __init__(self) -> None:
        self._data = Spool()
        self._after_return = False

    def feed(self, chunk: bytes) -> Iterator[Event]:
        for piece in (chunk.removeprefix(b"\n") if self._after_return else chunk).splitlines(True):
            text = piece.rstrip(b"\r\n")
            self._extend_line(text)
            if len(text) < len(piece) and (event := self._end_line()):
                yield event
        self._after_return = chunk.endswith(b"\r")

    def finish(self) -> Iterator[Event]:
        return self.feed(b"\r")

    def _extend_line(self, text: bytes) -> None:
        self._data.write(text)
        check_size(self._data.size)

    def _end_line(self) -> Event | None:
        data, self._data = self._data, Spool()
        return "", data


class EventParser(LineParser):
    """Gives each server-sent event. An incomplete last event is dropped."""

    def __init__(self, position: Position | None = None) -> None:
        super().__init__()
        self._position = position or Position()
        self._id, self._name = self._position.last_id, ""
        # The line so far, until it is known to be data. From then on it goes to the spool.
        self._line = b""
        self._has_data = self._in_data = False

    def finish(self) -> Iterator[Event]:
        return iter(())

    def _extend_line(self, text: bytes) -> None:
        if self._in_data:
            super()._extend_line(text)
            return
        self._line = (self._line + text)[:_MAX_FIELD_BYTES].removeprefix(BOM_UTF8)
        key, _, value = self._line.partition(b":")
        if key == b"data" and value:
            self._begin_data(value)

    def _begin_data(self, value: bytes) -> None:
        separator = b"\n" if self._has_data else b""
        self._has_data = self._in_data = True
        self._extend_line(separator + value.removeprefix(b" "))

    def _end_line(self) -> Event | None:
        line, self._line = self._line, b""
        if not line:
            return self._end_event()
        if not self._in_data:
            key, _, value = line.decode(errors="replace").partition(":")
            self._set_field(key, value.removeprefix(" "))
        self._in_data = False
        return None

    def _set_field(self, key: str, value: str) -> None:
        if key == "event":
            self._name = value
        elif key == "id":
            self._id = value
        elif key == "retry" and value.strip().isdecimal():
            self._position.retry_s = float(value) / 1000
        elif key == "data":
            self._begin_data(b"")

    def _end_event(self) -> Event | None:
        self._position.last_id = self._id
        event = (self._name, self._data) if self._has_data else None
        self._name, self._data, self._has_data = "", Spool(), False
        return event


async def read_events(
    chunks: AsyncIterator[bytes], parser: LineParser
) -> AsyncIterator[tuple[str, bytes]]:
    """A large event counts against the budget until the next one is asked for."""
    async for chunk in chunks:
        for number, piece in enumerate(_pieces(chunk)):
            if number:
                await asyncio.sleep(0)
            for name, data in parser.feed(piece):
                yield name, await data.read()
                byte_budget.replies().release()
    for name, data in parser.finish():
        yield name, await data.read()


def parser_for(content_type: str) -> LineParser:
    return EventParser() if content_type == EVENTS else LineParser()


def chunks_in_event(name: str, data: bytes, content_type: str) -> list[Any]:
    """The one chunk that an event or a line holds, or none for a blank line."""
    if content_type != EVENTS:
        line = data.decode("utf-8-sig")
        return [jsontext.loads(line)] if line.strip() else []
    value = jsontext.loads_or_text(data.decode())
    return [value if name in ("", "message") else {"event": name, "data": value}]


def chunks_in_body(body: bytes, content_type: str) -> list[Any]:
    """The chunks of a stream that has ended."""
    parser = parser_for(content_type)

    def events() -> Iterator[Event]:
        for piece in _pieces(body):
            yield from parser.feed(piece)
        yield from parser.finish()

    return [
        chunk
        for name, data in events()
        for chunk in chunks_in_event(name, data.content(), content_type)
    ]


def _pieces(chunk: bytes) -> Iterator[bytes]:
    return (chunk[start : start + _TURN_BYTES] for start in range(0, len(chunk), _TURN_BYTES))
