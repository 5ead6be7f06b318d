"""Redacting a value that is split across the chunks of a stream, or across a list of them.

A reader joins the texts that successive chunks hold in the same field, so each field is searched
as one text. Each chunk is also redacted by itself, as it leaves.
"""

import asyncio
from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from connectors.chunk_redaction import Path, texts_in
from gateway.outcomes import Handling
from gateway.results.redaction.detectors import (
    MARK,
    Detectors,
    Edit,
    applied,
    detectors_for,
    start_of_last_word,
)
from runtime import jsontext

# More than this is redacted in a thread.
MAX_INLINE_BYTES = 16 * 1024
# A field that this many chunks have not continued no longer holds any of them back.
_MAX_IDLE_CHUNKS = 8
_MAX_HELD_CHUNKS = 400
_MAX_FIELDS = 1000
# This much of the text that has left is searched again, since it may hold a value's label.
_CONTEXT = 128
# After a value this long, the rest of its field is hidden without being read.
_LONGEST_VALUE = 8 * 1024
# A list whose first items differ in more fields of text than this is one of records.
_MAX_CHANGING_FIELDS = 2
_SAMPLE = 50


@dataclass(slots=True)
class _Piece:
    """The text of one field in one chunk, which is `holder[key]`."""

    chunk_number: int
    holder: Any
    key: Any
    text: str
    # At first, what the text has to hide by itself.
    edits: list[Edit]

    @property
    def stands_alone(self) -> bool:
        """Whether it is exactly one address or number, as in a list of them."""
        is_whole = self.edits == [(0, len(self.text), MARK)]
        return is_whole and ("@" in self.text or self.text.lstrip("+(")[:1].isdigit())

    def hide(self, edits: list[Edit], offset: int) -> None:
        """`offset` is where the piece begins in the text that the edits are of."""
        size = len(self.text)
        inside = [(a - offset, b - offset, mark) for a, b, mark in edits if a - size < offset < b]
        if inside:
            self.edits = sorted({*self.edits, *inside})
            self.holder[self.key] = applied(self.text, self.edits)


class _Field:
    def __init__(self) -> None:
        self.last_chunk_number = 0
        # The pieces that hold the field's last word. `_text` ends with them.
        self.held: deque[_Piece] = deque()
        self._text = ""
        # The text that every chunk has had so far, such as a stream's id.
        self._constant: str | None = ""
        self._repeats = self._hides_rest = False

    def add(self, piece: _Piece, detectors: Detectors) -> None:
        is_first, self.last_chunk_number = not self.last_chunk_number, piece.chunk_number
        if self._hides_rest:
            piece.holder[piece.key] = ""
            return
        self._repeats = piece.text == self._constant and not piece.text.strip(" -").isdigit()
        self._constant = piece.text if is_first or self._repeats else None
        if self._repeats or piece.stands_alone:
            self.held.clear()
            self._text = ""
        if piece.stands_alone:
            return
        self.held.append(piece)
        text = self._text = self._text + piece.text
        edits = detectors.edits([text], tables=False).get(0, [])
        self._hide(edits)
        keep = last_word = start_of_last_word(text)
        size = sum(len(one.text) for one in self.held)
        while self.held and size - len(self.held[0].text) >= len(text) - last_word:
            size -= len(self.held.popleft().text)
        ended = 0
        for start, end, _ in edits:
            if end >= last_word - 1:  # The next chunk may continue it.
                keep = min(keep, start)
            else:
                ended = end
        self._hides_rest = len(text) - keep > _LONGEST_VALUE
        self._text = text[max(keep - _CONTEXT, min(ended, keep)) :]

    def break_off(self) -> None:
        """The last word of a stream that was cut may be the start of a value."""
        if not self._repeats:
            self._hide([(start_of_last_word(self._text), len(self._text), MARK)])

    def _hide(self, edits: list[Edit]) -> None:
        offset = len(self._text)
        for piece in reversed(self.held if edits else ()):
            offset -= len(piece.text)
            piece.hide(edits, offset)


class SplitValues:
    """Redacts the chunks of one stream in place, and keeps their number and order."""

    def __init__(self, demanded: Handling) -> None:
        self._detectors = detectors_for(demanded)
        # The chunks that may be sent on.
        self.ready: deque[Any] = deque()
        # Each chunk is wrapped in a list, so that a chunk that is a string can be replaced.
        self._held: deque[list[Any]] = deque()
        self._fields: dict[Path, _Field] = {}
        self._count, self._is_busy = 0, False

    async def add(self, chunk: Any) -> None:
        self._is_busy = True
        if len(jsontext.dumps(chunk)) > MAX_INLINE_BYTES // 4:
            await asyncio.to_thread(self._search, chunk)
        else:
            self._search(chunk)
        self._is_busy = False
        recent = self._count - _MAX_IDLE_CHUNKS
        holding = [f.held for f in self._fields.values() if f.held and f.last_chunk_number > recent]
        first_held = min((held[0].chunk_number for held in holding), default=self._count + 1)
        while len(self._held) > min(self._count + 1 - first_held, _MAX_HELD_CHUNKS):
            self.ready += self._held.popleft()
        while len(self._fields) > _MAX_FIELDS:
            del self._fields[next(iter(self._fields))]

    def end(self, *, broken: bool) -> None:
        if self._is_busy:  # The call ended during a search, so the held chunks are not safe.
            return
        for one in self._fields.values() if broken else ():
            one.break_off()
        while self._held:
            self.ready += self._held.popleft()

    def _search(self, chunk: Any) -> None:
        self._held.append(box := [chunk])
        self._count += 1
        for path, piece in _pieces(self._detectors, box, self._count):
            # The field that was used longest ago comes first.
            one = self._fields[path] = self._fields.pop(path) if path in self._fields else _Field()
            one.add(piece, self._detectors)


def without_split_values(detectors: Detectors, data: Any, is_chunks: bool | None = None) -> Any:
    """For a result that may be the list of a stream's chunks. It changes only a copy."""
    if not (isinstance(data, list) and len(data) > 1):
        return data
    if not (_may_be_chunks(data[:_SAMPLE]) if is_chunks is None else is_chunks):
        return data
    chunks = jsontext.loads(jsontext.dumps(data))
    by_path: dict[Path, list[_Piece]] = defaultdict(list)
    for path, piece in _pieces(detectors, chunks):
        by_path[path].append(_Piece(0, [""], 0, "\n", []) if piece.stands_alone else piece)
    columns = [column for column in by_path.values() if not _is_constant(column)]
    joined = ["".join([piece.text for piece in column]) for column in columns]
    for index, edits in detectors.edits(joined, tables=False).items():
        starts, ends, offset = [edit[0] for edit in edits], [edit[1] for edit in edits], 0
        for piece in columns[index]:
            end = offset + len(piece.text)
            piece.hide(edits[bisect_right(ends, offset) : bisect_left(starts, end)], offset)
            offset = end
    return chunks


def _pieces(
    detectors: Detectors, chunks: list[Any], number: int = 0
) -> Iterator[tuple[Path, _Piece]]:
    places = list(texts_in(chunks, ()))
    texts = [str(holder[key]) for _, holder, key in places]
    edits = detectors.edits(texts)
    for index, (path, holder, key) in enumerate(places):
        yield path, _Piece(number, holder, key, texts[index], edits.get(index, []))


def _may_be_chunks(sample: list[Any]) -> bool:
    seen: dict[Path, set[Any]] = defaultdict(set)
    for path, holder, key in texts_in(sample, ()):
        seen[path].add(holder[key])
    changing = sum(len(texts) > 1 for texts in seen.values())
    return changing <= _MAX_CHANGING_FIELDS or any("delta" in path for path in seen)


def _is_constant(column: list[_Piece]) -> bool:
    text = column[0].text
    return all(piece.text == text for piece in column) and not text.strip(" -").isdigit()
