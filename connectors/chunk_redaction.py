"""Removing a secret that is split across the chunks of a stream.

A reader joins the texts that successive chunks hold in the same field, so each field is searched
as one text. A chunk is held back only while one of its fields ends with the start of a secret.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from runtime.textsearch import Finder, Span, replaced, to_bytes, to_text

REDACTED = "[secret]"

# A field that this many chunks have not continued has ended.
_MAX_IDLE_CHUNKS = 32
# When a text is cut off, an unfinished match of at least this length is redacted too.
_MIN_BROKEN_BYTES = 8
# This much of the text already sent is kept, because a match may begin in its last two characters,
# which may be escaped.
_CONTEXT_BYTES = 64
# An event whose text is all digits has been read as a number.
_EVENT_TEXT = ((), ("data",))

Path = tuple[Any, ...]


@dataclass(slots=True)
class _Piece:
    """The text of one field in one chunk, which is `holder[key]`."""

    chunk_number: int
    holder: Any
    key: Any
    text: bytes
    spans: list[Span] = field(default_factory=list)


class _Field:
    def __init__(self) -> None:
        self.last_chunk_number = 0
        # The pieces that hold the start of what may be a secret.
        self.held: deque[_Piece] = deque()
        self._tail = b""
        self._unfinished = 0

    def add(self, piece: _Piece, finder: Finder) -> None:
        self.last_chunk_number = piece.chunk_number
        self.held.append(piece)
        text = self._tail + piece.text
        for start, end in finder.spans(text):
            self._redact(len(text) - start, len(text) - end)
        start = finder.unfinished(text)
        self._tail, self._unfinished = text[max(start - _CONTEXT_BYTES, 0) :], len(text) - start
        size = sum(len(one.text) for one in self.held)
        while self.held and size - len(self.held[0].text) >= self._unfinished:
            size -= len(self.held.popleft().text)

    def break_off(self) -> None:
        if self._unfinished >= _MIN_BROKEN_BYTES:
            self._redact(self._unfinished, 0)

    def _redact(self, start_from_end: int, end_from_end: int) -> None:
        size = sum(len(piece.text) for piece in self.held)
        start, end = max(size - start_from_end, 0), size - end_from_end
        for piece in self.held:
            if start < len(piece.text) and end > 0:
                piece.spans.append((start, end))
                piece.holder[piece.key] = to_text(replaced(piece.text, piece.spans, REDACTED))
            start, end = start - len(piece.text), end - len(piece.text)


class ChunkRedactor:
    """Redacts the chunks of one stream in place, and keeps their number and order."""

    def __init__(self, finder: Callable[[], Finder]) -> None:
        self._finder = finder
        # The chunks that may be sent on.
        self.ready: deque[Any] = deque()
        # Each chunk is wrapped in a list, so that a chunk that is a string can be replaced.
        self._held: deque[list[Any]] = deque()
        self._fields: dict[Path, _Field] = {}
        self._count = 0

    def add(self, chunk: Any) -> None:
        self._held.append(box := [chunk])
        self._count += 1
        if finder := self._finder():
            for path, holder, key in texts_in(box, ()):
                piece = _Piece(self._count, holder, key, to_bytes(str(holder[key])))
                self._fields.setdefault(path, _Field()).add(piece, finder)
        first_held = self._count + 1
        for path, one in list(self._fields.items()):
            if self._count - one.last_chunk_number >= _MAX_IDLE_CHUNKS:
                self._fields.pop(path).break_off()
            elif one.held:
                first_held = min(first_held, one.held[0].chunk_number)
        while len(self._held) > self._count + 1 - first_held:
            self.ready += self._held.popleft()

    def end(self, *, broken: bool) -> None:
        while broken and self._fields:
            self._fields.popitem()[1].break_off()
        while self._held:
            self.ready += self._held.popleft()


def redact_list(chunks: list[Any], finder: Finder) -> list[Any]:
    """Redact secrets that are split across the items of a complete list of chunks."""
    if not finder.spans(to_bytes("\0".join(_joined_fields(chunks, ())))):
        return chunks
    redactor = ChunkRedactor(lambda: finder)
    for chunk in chunks:
        redactor.add(chunk)
    redactor.end(broken=False)
    return list(redactor.ready)


def texts_in(holder: Any, path: Path) -> Iterator[tuple[Path, Any, Any]]:
    """The field of each text in a chunk, and the `holder` and `key` at which it is."""
    is_object = isinstance(holder, dict)
    for key, value in holder.items() if is_object else enumerate(holder):
        inner = (*path, key) if is_object else path
        if isinstance(value, dict | list):
            yield from texts_in(value, inner)
        elif (type(value) is str and value) or (type(value) is int and inner in _EVENT_TEXT):
            yield inner, holder, key


def _joined_fields(values: list[Any], path: Path) -> Iterator[str]:
    """The whole text of each field. Working a column at a time is faster than `texts_in`."""
    kinds = set(map(type, values))
    while list in kinds:
        values = [item for one in values for item in (one if type(one) is list else (one,))]
        kinds = set(map(type, values))
    texts = (str, int) if path in _EVENT_TEXT else (str,)
    if kinds == {str}:
        yield "".join(values)
    elif not kinds.isdisjoint(texts):
        yield "".join([str(one) for one in values if type(one) in texts])
    if dict in kinds:
        columns = defaultdict(list)
        for one in values:
            if type(one) is dict:
                for key, item in one.items():
                    columns[key].append(item)
        for key, column in columns.items():
            yield from _joined_fields(column, (*path, key))
