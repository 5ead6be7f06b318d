"""Finding JSON-RPC messages in a server's output, which may also hold banners, logs and prompts."""

import asyncio
import json
import re
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

from connectors import large_replies
from connectors.large_replies import check_size
from connectors.mcp.protocol import Message
from runtime import byte_budget, jsontext, large_json
from runtime.large_json import LARGE_BYTES

# How long output must pause before an unfinished line is read, and before an unfinished message
# is given up.
_LINE_PAUSE_S = 0.02
_MESSAGE_PAUSE_S = 2
# The pause before an unfinished line is read grows by `_LINE_PAUSE_S` for each of these.
_BYTES_A_PAUSE = 1024 * 1024
_READ_BYTES = 64 * 1024
# The most that are taken from one large text, and the most members that a large message has.
_MAX_MESSAGES, _MAX_MEMBERS = 2000, 64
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
    if len(text) > LARGE_BYTES:
        return await large_replies.run(len(text), _messages_in_large, text)
    if (found := _parse_whole(text)) is not None:
        return found
    return [one async for one in _paced(_Scanner().finish(text))]


async def read_messages(output: asyncio.StreamReader) -> AsyncIterator[Found]:
    """The messages in a process's output, as they arrive. Raises `PerhapsSent` past the limit."""
    scanner, chunk = _Scanner(), None
    while chunk != b"":
        chunk = await _read(output, scanner.pause_s)
        if scanner.size + len(chunk or b"") <= LARGE_BYTES:
            async for one in _paced(scanner.take(chunk)):
                yield one
            continue
        chunk = chunk and await _read_ahead(output, chunk, scanner.size)
        size = scanner.size + len(chunk or b"")
        scanner, found = await large_replies.run(size, _scan_large, scanner, chunk)
        chunk = None if chunk else chunk  # This frees its bytes.
        while found:
            yield found.popleft()
        byte_budget.replies().release()


async def _read(output: asyncio.StreamReader, pause_s: float | None) -> bytes | None:
    """None after a pause, and no bytes at the end."""
    with suppress(TimeoutError):
        async with asyncio.timeout(pause_s):
            return await output.read(_READ_BYTES)
    return None


async def _read_ahead(output: asyncio.StreamReader, first: bytes, scanned: int) -> bytes:
    """Read on until a large message may be whole.

    If it has many lines, each scan waits for as much again as came before, to keep the time linear.
    """
    spool, chunk, has_line = large_replies.Spool(), first, False
    least = scanned if scanned > LARGE_BYTES else 0
    while chunk:
        spool.write(chunk)
        check_size(scanned + spool.size)
        if (has_line := has_line or b"\n" in chunk) and spool.size >= least:
            break
        pause_s = _LINE_PAUSE_S * (1 + (scanned + spool.size) / _BYTES_A_PAUSE)
        may_be_whole = has_line or chunk.rstrip().endswith(b"}")
        chunk = await _read(output, pause_s if may_be_whole else None) or b""
    return await spool.read()


def _messages_in_large(text: bytes) -> list[Found]:
    found = _parse_whole(text)
    return list(_packed(_Scanner().finish(text) if found is None else found))


def _scan_large(scanner: "_Scanner", chunk: bytes | None) -> tuple["_Scanner", deque[Found]]:
    return scanner, _packed(scanner.take(chunk))


def _packed(steps: Iterable[Found | None]) -> deque[Found]:
    """The last messages. Their large members, and those of a result, become `LargeJson`."""
    packed = (one._replace(message=_packed_members(one.message, 2)) for one in steps if one)
    messages = (one for one in packed if isinstance(one.message, dict) and one.message)
    return deque(messages, _MAX_MESSAGES)


def _packed_members(value: Any, depth: int) -> Any:
    if depth and isinstance(value, dict) and len(value) <= _MAX_MEMBERS:
        return {key: _packed_members(member, depth - 1) for key, member in value.items()}
    return large_json.packed(value)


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
    def size(self) -> int:
        return len(self._buffer)

    @property
    def pause_s(self) -> float | None:
        """After how long without output `take` is to be given None."""
        if self._may_be_complete:
            return _LINE_PAUSE_S
        return _MESSAGE_PAUSE_S if self._depth and self._buffer.endswith(b"\n") else None

    def take(self, chunk: bytes | None) -> Steps:
        """Scan what `_read` gave."""
        if chunk is None:
            return self._scan() if self._may_be_complete else self.abandon()
        return self.feed(chunk) if chunk else self.finish()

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
