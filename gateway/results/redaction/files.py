"""Redacting a text file as it is stored, with only a piece of it in memory."""

import asyncio
import codecs
import re
from collections.abc import AsyncIterator

from gateway.models import Blob
from gateway.outcomes import Handling
from gateway.results import storage, stored_results
from gateway.results.redaction.detectors import MARK, Detectors, Edit, applied, detectors_for
from gateway.results.redaction.fields import Table

# A value or a row must end within this many characters.
MAX_HELD = 8 * 1024 * 1024
# Any label is shorter than this, and so is the part of a value that it takes to recognise it.
_OVERLAP = 2048
_OPENS_JSON = re.compile(r'[\s\ufeff]*+(?:\{\s*+["}]|\[\s*+(?:["{\[\]]|-?[\d.]++\s*+,))')
# These formats may have no byte that marks them as binary, but they encode their text.
_ENCODED = ("%PDF-", "{\\rtf", "%!PS")
_NOT_TEXT = "It is not UTF-8 text."


class Unsearchable(Exception):
    """Its text is a sentence for the caller that says why."""


async def redacted(
    demanded: Handling, blob: Blob, chunks: AsyncIterator[bytes]
) -> AsyncIterator[bytes]:
    """Raises `Unsearchable`, perhaps after some pieces, which must then be thrown away."""
    if not stored_results.may_be_text(blob):
        raise Unsearchable(_NOT_TEXT)
    file, pending = _File(detectors_for(demanded)), bytearray()
    async for chunk in chunks:
        pending += chunk
        # Waiting for as much again as is held keeps the time linear.
        while len(pending) >= (size := max(storage.FRAME * 2, file.held)):
            yield await asyncio.to_thread(file.take, bytes(pending[:size]), is_last=False)
            del pending[:size]
    yield await asyncio.to_thread(file.take, bytes(pending), is_last=True)


class _File:
    def __init__(self, detectors: Detectors) -> None:
        self._detectors = detectors
        self._decoder = codecs.getincrementaldecoder("utf-8")()
        self._has_begun = self._is_json = False
        self._table: Table | None = None
        # A row that has not ended; text that has been given out; and text that has not.
        self._row = self._context = self._text = ""

    @property
    def held(self) -> int:
        return len(self._row) + len(self._text)

    def take(self, piece: bytes, *, is_last: bool) -> bytes:
        """As much of the file as can be given out by now."""
        try:
            text = self._decoder.decode(piece, final=is_last)
        except UnicodeDecodeError:
            raise Unsearchable(_NOT_TEXT) from None
        if "\0" in text:
            raise Unsearchable(_NOT_TEXT)
        header = "" if self._has_begun else self._begin(text)
        text = text[len(header) :]
        if self._table:
            text = self._without_columns(self._table, text, is_last)
        recent, as_cell = self._text[-_OVERLAP:] + text, self._table is not None
        if not self._is_json and self._detectors.mentions_field(recent, as_cell=as_cell):
            raise Unsearchable("It names a hidden field, and is neither JSON nor a CSV column.")
        if header:
            header = applied(header, self._detectors.edits([header], tables=False).get(0, ()))
        text = header + self._without_values(text, is_last)
        if self.held > MAX_HELD:
            raise Unsearchable("It has a value or a row that is too long.")
        return text.encode()

    def _begin(self, text: str) -> str:
        """Work out the format. Returns the first line, if that is a table's header."""
        self._has_begun, self._is_json = True, bool(_OPENS_JSON.match(text))
        if text.startswith(_ENCODED):
            raise Unsearchable(_NOT_TEXT)
        self._table, rows = Table.opening(text, 0, len(text), self._detectors.hides)
        return text[:rows]

    def _without_columns(self, table: Table, text: str, is_last: bool) -> str:
        edits: list[Edit] = []
        text, cut = self._row + text, 0
        for end, cells in table.rows(text, 0, len(text)):
            if end == len(text) and not is_last:
                break
            cut = end
            edits += ((*cell, MARK) for cell in cells)
        self._row = text[cut:]
        return applied(text[:cut], edits)

    def _without_values(self, more: str, is_last: bool) -> str:
        text, begin = self._context + self._text + more, len(self._context)
        cut = len(text) if is_last else max(len(text) - _OVERLAP, begin)
        edits, ended = [], 0
        found = self._detectors.edits([text], tables=False, is_json=self._is_json)
        for start, end, mark in found.get(0, ()):
            if end > cut:
                cut = max(min(cut, start), begin)
                break
            ended = end
            if end > begin:
                edits.append((max(start - begin, 0), end - begin, mark))
        self._context, self._text = text[max(cut - _OVERLAP, ended) : cut], text[cut:]
        return applied(text[begin:cut], edits)
