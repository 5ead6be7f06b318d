"""Finding JSON-RPC messages in a server's output, which may also hold banners, logs and prompts."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

from connectors.http.streams import check_size
from connectors.mcp.protocol import Message
from runtime import jsontext

# How long output must pause before an unfinished line is read, and before an unfinished message
# is given up.
_LINE_PAUSE_S = 0.02
_MESSAGE_PAUSE_S = 2
# Scanning noise lets other tasks run this often.
_TURN_S = 0.002

_START = re.compile(rb'\{(?=\s*+(?:"|\Z))')
# Whole strings, and the characters of JSON's punctuation, numbers and constants.
_BETWEEN_BRACES = re.compile(rb'(?:"(?:[^"\\\n]++|\\.)*+"|[\s\d\[\]:,+.aefilnrstuyEIN-]++)*+')
_NOT_TEXT = re.compile(rb"\x1b\[[0-?]*+[ -/]*+[@-~]|\x1b\][^\x07\x1b]*+|\x1b[(\\]?\w?|\xef\xbb\xbf")
_MESSAGE_START = re.compile(rb'\{ ?"(?:jsonrpc|id|result|error)"')
_TEXT = re.compile(rb"[\w\x80-\xff]")
# The id of a reply, as it stands before the outcome or at the end.
_REPLY_ID = re.compile(
    rb'"id": ?"?(\d++)"?, ?(?:"jsonrpc": ?"2\.0", ?)?"(?:result|error)"'
    rb'|"jsonrpc": ?"2\.0", ?"id": ?"?(\d++)"?\}'
)


class Found(NamedTuple):
    message: Message
    # Text came before it on its line, so it may be a log of a message and not the message itself.
    doubtful: bool = False
    # It is a reply that cannot be parsed, so `message` holds only its id.
    broken: bool = False


# Messages, and a None wherever the scan may be interrupted.
Steps = Iterator[Found | None]


async def messages_in(text: bytes) -> list[Found]:
    """The messages in a whole HTTP body or event."""
    if (found := _parse_whole(text)) is not None:
        return found
    scanner = _Scanner()
    return [one async for one in _paced(scanner.finish(text))]


async def read_messages(output: asyncio.StreamReader) -> AsyncIterator[Found]:
    """The messages in a process's output, as they arrive. Raises `PerhapsSent` past the limit."""
    scanner = _Scanner()
    while True:
        try:
            async with asyncio.timeout(scanner.pause_s):
                chunk = await output.read(256 * 1024)
        except TimeoutError:
            found = scanner.on_pause()
        else:
            if not chunk:
                break
            found = scanner.feed(chunk)
        async for one in _paced(found):
            yield one
    async for one in _paced(scanner.finish()):
        yield one


async def _paced(steps: Steps) -> AsyncIterator[Found]:
    began = monotonic()
    for found in steps:
        if found:
            yield found
        elif monotonic() - began > _TURN_S:
            await asyncio.sleep(0)
            began = monotonic()


class _Scanner:
    """Reads a line that is JSON directly. In any other it matches braces, in one pass."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        # Inside an object, the buffer starts with that object and is scanned up to `_position`.
        self._depth = self._position = 0
        self._after_text = False
        # Whether the unfinished line has a closing brace that has not been scanned.
        self._may_be_complete = False

    @property
    def pause_s(self) -> float | None:
        """After how long without output `on_pause` is to be called."""
        if self._may_be_complete:
            return _LINE_PAUSE_S
        return _MESSAGE_PAUSE_S if self._depth and self._buffer.endswith(b"\n") else None

    def on_pause(self) -> Steps:
        return self._scan() if self._may_be_complete else self.abandon()

    def feed(self, chunk: bytes) -> Steps:
        *lines, rest = chunk.split(b"\n")
        for line in lines:
            self._append(line + b"\n")
            is_fresh = not (self._depth or self._after_text)
            if is_fresh and (found := _parse_whole(bytes(self._buffer))) is not None:
                self._buffer.clear()
                yield from found
                yield None
            elif is_fresh and (last := _message_at_end(self._buffer)):
                # What precedes it may be cut off inside an object or a string.
                start, message = last
                del self._buffer[start:]
                yield from self._scan()
                is_doubtful = bool(self._depth or self._after_text)
                self._append(b"\n")
                yield from self._scan()
                yield from self.abandon()
                yield Found(message, is_doubtful)
            else:
                yield from self._scan()
            self._may_be_complete = False
        self._append(rest)
        self._may_be_complete |= b"}" in rest

    def finish(self, chunk: bytes = b"") -> Steps:
        yield from self.feed(chunk + b"\n")
        yield from self.abandon()

    def abandon(self) -> Iterator[Found]:
        """Give up the object that has been begun."""
        self._depth = 0
        return self._skip(self._position)

    def _append(self, piece: bytes) -> None:
        self._buffer += piece
        check_size(len(self._buffer))

    def _scan(self) -> Steps:
        buffer = self._buffer
        self._may_be_complete = False
        while buffer:
            yield None
            if not self._depth:
                start = _START.search(buffer)
                yield from self._skip(start.start() if start else len(buffer))
                if not buffer:
                    return
                self._depth = self._position = 1
            between = _BETWEEN_BRACES.match(buffer, self._position)
            assert between
            end = self._position = between.end()
            stop = buffer[end : end + 1]
            if not stop or (stop == b'"' and not buffer.endswith(b"\n")):
                return
            # Nested objects are indented, so a brace that starts a line starts a new message.
            if stop == b"}" or (stop == b"{" and buffer[end - 1 : end] != b"\n"):
                self._depth += 1 if stop == b"{" else -1
                self._position += 1
                if not self._depth:
                    yield from self._take_object()
            else:
                yield from self.abandon()

    def _take_object(self) -> Iterator[Found]:
        message = _parse_leniently(bytes(self._buffer[: self._position]))
        if message is None:
            yield from self.abandon()
            return
        del self._buffer[: self._position]
        self._position = 0
        yield Found(message, self._after_text)

    def _skip(self, size: int) -> Iterator[Found]:
        """Discard noise. A broken reply in it is reported, or its call would wait in vain."""
        noise = bytes(self._buffer[:size])
        del self._buffer[:size]
        self._position = 0
        _, newline, last_line = noise.rpartition(b"\n")
        has_text = bool(_TEXT.search(_NOT_TEXT.sub(b"", last_line)))
        self._after_text = has_text or (self._after_text and not newline)
        for found in _REPLY_ID.finditer(noise):
            yield Found({"id": (found[1] or found[2]).decode()}, doubtful=True, broken=True)


def _parse_whole(text: bytes) -> list[Found] | None:
    """Parse one message, or the batch that 2025-03-26 allows. Returns None if it is not JSON."""
    try:
        value = jsontext.loads(text)
    except jsontext.BadJson:
        return None
    batch = value if isinstance(value, list) else [value]
    return [Found(one) for one in batch if isinstance(one, dict)]


def _message_at_end(line: bytearray) -> tuple[int, Message] | None:
    """The message that ends a line of noise, and where it starts."""
    if start := _MESSAGE_START.search(line, 1):
        match _parse_whole(bytes(line[start.start() :])):
            case [Found({"jsonrpc": _} as message)]:
                return start.start(), message
    return None


def _parse_leniently(text: bytes) -> Any:
    """Accept invalid UTF-8, control characters in strings, and NaN, which becomes null."""
    with suppress(ValueError, RecursionError):
        value = json.loads(
            text.decode(errors="replace"), strict=False, parse_constant=lambda _: None
        )
        return jsontext.loads(json.dumps(value))
    return None
