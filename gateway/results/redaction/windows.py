"""Finding the few places in a long text where a pattern could match.

A pattern takes 20 ns or more for each character. This search takes a few for all patterns
together, and other threads run during most of it.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache, reduce
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from runtime.textsearch import Span

if TYPE_CHECKING:
    from gateway.results.redaction.detectors import Hint

Positions = NDArray[np.intp]

# A block fits the processor's cache, and limits how long one pattern holds the interpreter's lock.
_BLOCK = 128 * 1024
_OVERLAP = 1024
# The part of a hint's reach that is left for the separators in a label.
_LABEL_SLACK = 8
_SEPARATORS = b" _-.()"
_LOWER_CASE = bytes(range(256)).lower()
_BREAKS = b' \t\r\n",'
_LABEL_ENDS = b":=>,"


def find(text: str, hints: Sequence["Hint"]) -> Iterator[tuple[int, list[Span]]]:
    """Yield a hint's index with the spans of whole words around its occurrences, in order."""
    marks = tuple(mark for hint in hints for mark in hint.marks)
    stems = tuple(stem for hint in hints for stem in hint.stems)
    for start in range(0, len(text), _BLOCK):
        offset = max(start - _OVERLAP, 0)
        block = _Block(text[offset : start + _BLOCK + _OVERLAP], marks, stems)
        for index, hint in enumerate(hints):
            hits = block.hits(hint)
            hits = hits[(hits >= start - offset) & (hits < start - offset + _BLOCK)]
            if hits.size:
                starts, ends = (at + offset for at in block.words_around(hits, hint.reach))
                yield index, list(zip(starts.tolist(), ends.tolist(), strict=True))


class _Block:
    def __init__(self, text: str, marks: tuple[str, ...], stems: tuple[str, ...]) -> None:
        self._text = text
        # One byte for each character.
        self._ascii = text.encode("ascii", "replace")
        # In lower case, without the separators that may be inside a name or a number.
        self._folded = self._ascii.translate(_LOWER_CASE, _SEPARATORS)
        self._marks, self._stems = _Words(self._ascii, marks), _Words(self._folded, stems)

    def hits(self, hint: "Hint") -> Positions:
        found = [self._marks.find(hint.marks)]
        if hint.before_user and found[0].size:
            found = [self._before_user(found[0])]
        if hint.digits:
            found.append(self._unfolded(self._runs_of_digits()))
        if hint.stems:
            found += [self._unfolded(self._names(hint)), self._other_scripts(hint.stems)]
        return np.sort(np.concatenate(found))

    def words_around(self, hits: Positions, reach: int) -> tuple[Positions, Positions]:
        breaks = self._breaks
        starts = breaks[breaks.searchsorted(hits) - 1] + 1
        ends = breaks[breaks.searchsorted(np.minimum(hits + reach, breaks[-1]))]
        is_apart = starts[1:] > ends[:-1]
        return starts[np.append(True, is_apart)], ends[np.append(is_apart, True)]

    @cached_property
    def _breaks(self) -> Positions:
        return np.concatenate(([-1], _where(self._ascii, _BREAKS), [len(self._ascii)]))

    @cached_property
    def _gaps(self) -> Positions:
        """For each separator, its place in the folded text."""
        separators = _where(self._ascii, _SEPARATORS)
        return separators - np.arange(separators.size)

    @cached_property
    def _label_ends(self) -> Positions:
        return _where(self._folded + b",", _LABEL_ENDS)

    def _unfolded(self, positions: Positions) -> Positions:
        return (
            positions + self._gaps.searchsorted(positions, "right") if positions.size else positions
        )

    def _before_user(self, hits: Positions) -> Positions:
        """Each `://` that is followed by an `@` before any other `/`."""
        text = np.frombuffer(closed := self._ascii + b"/", np.uint8)
        ends = _where(closed, b"@/")
        return hits[np.flatnonzero(text[ends[ends.searchsorted(hits + len("://"))]] == ord("@"))]

    def _runs_of_digits(self) -> Positions:
        """Where nine digits begin, which is as few as any personal number has."""
        run = np.frombuffer(self._folded, np.uint8) - ord("0") < 10
        for step in (1, 2, 4, 1):
            run = run[:-step] & run[step:]
        return np.flatnonzero(run)

    def _names(self, hint: "Hint") -> Positions:
        hits = self._stems.find(hint.stems)
        if not (hint.labels_only and hits.size):
            return hits
        ends = self._label_ends[self._label_ends.searchsorted(hits)]
        is_sign = np.frombuffer(self._folded + b",", np.uint8)[ends] != ord(",")
        return hits[np.flatnonzero(is_sign & (ends - hits <= hint.reach - _LABEL_SLACK))]

    def _other_scripts(self, stems: tuple[str, ...]) -> Positions:
        found: list[int] = []
        for stem in () if self._text.isascii() else stems:
            letter = next((one for one in stem if not one.isascii()), "")
            for spelling in {letter, letter.upper()} if letter else ():
                if spelling in self._text:
                    found += (one.start() for one in re.finditer(re.escape(spelling), self._text))
        return np.array(found, np.intp)


def _where(text: bytes, characters: bytes) -> Positions:
    codes = np.frombuffer(text, np.uint8)
    return np.flatnonzero(reduce(np.logical_or, [codes == one for one in characters]))


def _codes(text: bytes) -> NDArray[np.integer]:
    """Five bits for each byte, which differ among the small letters, the space and `@`."""
    codes = np.frombuffer(text, np.uint8)
    return (codes + (codes >> 5)) & 31


class _Words:
    """Finds where the first eight letters of ASCII words begin, in one pass for all the words."""

    def __init__(self, text: bytes, words: tuple[str, ...]) -> None:
        padded = text + bytes(8)
        self._likely: Positions = np.empty(0, np.intp)
        if words:
            letters = _codes(padded).astype(np.uint16)
            trigrams = letters[:-8] * 1024 + letters[1:-7] * 32 + letters[2:-6]
            self._likely = np.flatnonzero(_trigrams_of(words).take(trigrams, mode="wrap"))
        seen = np.ndarray(len(text), ">u8", padded, strides=(1,))[self._likely]
        self._seen = seen.astype(np.uint64)

    def find(self, words: tuple[str, ...]) -> Positions:
        if not _prefixes(words):
            return self._likely[:0]
        return self._likely[np.flatnonzero(_ranges_of(words).searchsorted(self._seen, "right") & 1)]


@lru_cache(maxsize=256)
def _prefixes(words: tuple[str, ...]) -> list[bytes]:
    return [word.encode()[:8] for word in words if word.isascii()]


@lru_cache(maxsize=256)
def _trigrams_of(words: tuple[str, ...]) -> NDArray[np.bool_]:
    """A table of the words' first three letters, by their codes."""
    table = np.zeros((32, 32, 32), np.bool_)
    for prefix in _prefixes(words):
        table[tuple(_codes(prefix[:3]))] = True
    return table.ravel()


@lru_cache(maxsize=256)
def _ranges_of(words: tuple[str, ...]) -> NDArray[np.uint64]:
    """The start and the end of each range of eight-byte numbers that begin with a word."""
    edges: list[int] = []
    for prefix in sorted(_prefixes(words)):
        start = int.from_bytes(prefix.ljust(8, b"\0"))
        if not edges or start >= edges[-1]:  # Otherwise it begins with an earlier word.
            edges += start, start + 256 ** (8 - len(prefix))
    return np.array(edges, np.uint64)
