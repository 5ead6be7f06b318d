"""Removing a connector's secrets from whatever its upstream sends back."""

import re
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from connectors.chunk_redaction import REDACTED, ChunkRedactor, redact_list
from runtime import jsontext
from runtime.textsearch import Finder, Span, merged, replaced, to_bytes, to_text

# A secret such as `admin` or `postgres`, which ordinary data may hold by chance.
_COMMON_WORD = re.compile(r".{,7}|[A-Za-z_]{,15}|\d{,15}")
# A label that marks the word after it as a credential.
_LABEL = re.compile(
    rb"""(?i)(?:(?:bearer|basic) |(?:key|token|secret|password|pwd)["']? ?[=:] ?["']?)\Z"""
)
_LABEL_BYTES = 16
# An operator may enter a whole header value, of which an upstream then quotes only the token.
_SCHEME = re.compile(r"(?i)^(?:bearer|basic|token|bot|api-?key|key|ssws) +")
_MIN_FRAME = 64 * 1024
_PREFILTER_BYTES = 16


class _Finders(NamedTuple):
    all: Finder
    common: Finder
    rare: Finder


class Redactor:
    def __init__(self, secrets: Sequence[str], constant: Sequence[str] = ()) -> None:
        """A connector that fetches tokens adds them to `secrets`, so the list is watched."""
        self._secrets, self._constant = secrets, constant
        self._prepare()

    def __call__(self, error: Any) -> Any:
        """Redact an error. Every secret is removed wherever it appears."""
        if not self._may_hold_secret(error):
            return error
        return _redacted(error, self._finders.all.spans, self._finders.all.spans)

    @property
    def has_secrets(self) -> bool:
        return any(self._secrets) or any(self._constant)

    def result(self, data: Any, may_be_chunks: bool = True) -> Any:
        """Redact a result. A common word is removed only as a whole value or as a credential."""
        data = self.chunk(data)
        if may_be_chunks and isinstance(data, list) and len(data) > 1 and self._finders.rare:
            return redact_list(data, self._finders.rare)
        return data

    def may_change(self, data: jsontext.LargeJson, may_be_chunks: bool) -> bool:
        """Whether `result` might change this value. It does not parse it."""
        return (may_be_chunks and data.text.startswith(b"[")) or self._may_hold_secret(data)

    def chunk(self, data: Any) -> Any:
        """Redact one chunk of a stream as a result. Pass it through `across_chunks` afterwards."""
        if not self._may_hold_secret(data):
            return data
        return _redacted(data, self._in_result, self._finders.rare.spans)

    def including(self, tokens: Iterable[str]) -> "Redactor":
        """A redactor for these tokens as well, which is small enough to keep for each person."""
        return _CompactRedactor(frozenset((*self._secrets, *self._constant, *tokens)))

    def across_chunks(self) -> ChunkRedactor:
        """A redactor for one stream. It also finds tokens that are fetched later."""
        return ChunkRedactor(lambda: self._finders.rare)

    async def file(self, frames: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """A file's bytes without the secrets. Only about one frame is held at a time."""
        self._refresh()
        buffer, is_binary = bytearray(), False
        overlap = self._finders.all.max_length + _LABEL_BYTES

        def take(cut: int) -> bytes:
            """Remove the buffer's bytes before `cut`, and return them redacted."""
            nonlocal is_binary
            is_binary = is_binary or 0 in buffer or buffer.startswith(b"%PDF-")
            if is_binary:
                self._overwrite(buffer)
            found = [] if is_binary else merged(self._in_result(bytes(buffer)))
            # A secret is taken together with the label before it.
            spans = [span for span in found if span[0] < cut + _LABEL_BYTES]
            cut = max([cut, *(end for _, end in spans)])
            taken = replaced(bytes(buffer[:cut]), spans, REDACTED)
            del buffer[:cut]
            return taken

        async for frame in frames:
            if not self._finders.all:
                yield frame
                continue
            buffer += frame
            if len(buffer) >= _MIN_FRAME + 2 * overlap:
                yield take(len(buffer) - overlap)
        yield take(len(buffer))

    def _overwrite(self, buffer: bytearray) -> None:
        """Redact binary data without changing its length, which its format relies on.

        UTF-16 text is found by searching every second byte.
        """
        for first, step in ((0, 1), (0, 2), (1, 2)):
            text = buffer[first::step]
            if spans := merged(self._finders.rare.spans(bytes(text))):
                for start, end in spans:
                    text[start:end] = REDACTED.encode().ljust(end - start, b"*")[: end - start]
                buffer[first::step] = text

    def _prepare(self) -> None:
        self._prepared = list(self._secrets)
        self._own_finders = _build_finders({*self._prepared, *self._constant})

    @property
    def _finders(self) -> _Finders:
        return self._own_finders

    def _refresh(self) -> None:
        if self._secrets and self._secrets != self._prepared:
            self._prepare()

    def _may_hold_secret(self, data: Any) -> bool:
        self._refresh()
        return bool(finder := self._finders.all) and finder.may_match(jsontext.dumps(data))

    def _in_result(self, text: bytes) -> list[Span]:
        return self._finders.rare.spans(text) + self._finders.common.spans(
            text, _looks_like_credential
        )


class _CompactRedactor(Redactor):
    """It keeps only a prefilter, since the finders for one long token take tens of kilobytes."""

    def __init__(self, secrets: frozenset[str]) -> None:
        self._secrets, self._constant = (), tuple(secrets)
        self._prefilter = _Prefilter(_with_bare_tokens(secrets))

    def across_chunks(self) -> ChunkRedactor:
        finder = self._finders.rare  # A stream keeps it, since the cache may drop it.
        return ChunkRedactor(lambda: finder)

    @property
    def _finders(self) -> _Finders:
        return _recent_finders(self._constant)

    def _may_hold_secret(self, data: Any) -> bool:
        return self._prefilter.may_match(jsontext.dumps(data))


class _Prefilter(Finder):
    """A finder for a short piece of each spelling. Only its `may_match` is of use."""

    def __init__(self, values: Iterable[str]) -> None:
        super().__init__(values)
        # The ends of tokens differ more than their starts do.
        self._words = list({word[-_PREFILTER_BYTES:] for word in self._words})
        self._spellings = dict.fromkeys(self._words[:1], 1)


def _with_bare_tokens(secrets: Collection[str]) -> set[str]:
    return {*secrets, *(_SCHEME.sub("", one).strip() for one in secrets)}


def _build_finders(given: Collection[str]) -> _Finders:
    secrets = _with_bare_tokens(given)
    common = set(filter(_COMMON_WORD.fullmatch, secrets))
    return _Finders(*map(Finder, (secrets, common, secrets - common)))


_recent_finders = lru_cache(maxsize=128)(_build_finders)


def shortened(text: str, limit: int) -> str:
    """Shorten text between words, so that a secret stays whole and can still be redacted."""
    return text if len(text) <= limit else text[: limit + 1].rpartition(" ")[0]


def _looks_like_credential(text: bytes, start: int, end: int) -> bool:
    before, after = text[max(start - _LABEL_BYTES, 0) : start], text[end : end + 1]
    if not (before or after) or (before.endswith(b":") and after == b"@"):
        return True
    return bool(_LABEL.search(before)) and not (after.isalnum() or after == b"_")


def _redacted(
    value: Any, in_values: Callable[[bytes], list[Span]], in_keys: Callable[[bytes], list[Span]]
) -> Any:
    if isinstance(value, str):
        spans = in_values(text := to_bytes(value))
        return to_text(replaced(text, spans, REDACTED)) if spans else value
    if isinstance(value, dict):
        return {
            _redacted(key, in_keys, in_keys): _redacted(item, in_values, in_keys)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_redacted(item, in_values, in_keys) for item in value]
    if type(value) is int and (0, len(digits := b"%d" % value)) in in_values(digits):
        return REDACTED
    if value is None or isinstance(value, int | float):
        return value
    # A plug-in may return a tuple or a dataclass. It is searched as the caller would get it.
    return _redacted(jsontext.loads(jsontext.dumps(value)), in_values, in_keys)
