"""Masking the sensitive arguments that an upstream repeats in its result."""

import re
from collections.abc import Iterator
from itertools import chain, islice, repeat
from typing import Any

from audit.masking import CUT, MASK, is_masked, mask_text
from audit.sensitive_patterns import private_spans
from runtime import jsontext
from runtime.textsearch import Finder, replaced, to_bytes, to_text

# A shorter value would match by chance.
_MIN_BYTES = 4
# No summary is longer, so only the start of a longer value can be in it.
_MAX_CHARACTERS = 500
# With more hidden values, or more values in all, the whole summary is masked rather than searched.
_MAX_VALUES, _MAX_VISITED = 1000, 20_000
# The log keeps no more than this many characters of an argument.
_MAX_READ = 8000
_MARKERS = re.compile(f"({re.escape(MASK)}|{re.escape(CUT)})")


def mask_echoed_values(summary: str, arguments: Any, masked: Any) -> str:
    """`summary` without the values that `arguments` has and its `masked` copy hides."""
    if not summary or not is_masked(masked):
        return summary
    visited = list(islice(_hidden_values(arguments, masked), _MAX_VISITED + 1))
    hidden = [text[:_MAX_CHARACTERS] for text in visited if text is not None]
    if len(hidden) > _MAX_VALUES or len(visited) > _MAX_VISITED:
        return MASK
    if MASK in summary:  # A pattern may have masked one part of an echo, and left the others.
        hidden += [part for text in hidden for part in mask_text(text).split(MASK)]
    finder = Finder({text for text in hidden if len(to_bytes(text)) >= _MIN_BYTES})
    parts = [*_MARKERS.split(summary), ""]
    for index in range(0, len(parts), 2):
        text = to_bytes(parts[index])
        text = replaced(text, finder.spans(text), MASK)
        if parts[index + 1] and len(text) - (start := finder.unfinished(text)) >= _MIN_BYTES:
            text = text[:start]
        parts[index] = to_text(text)
    return "".join(parts)


def _hidden_values(given: Any, masked: Any) -> Iterator[str | None]:
    """Also gives None for each value that it visits, so that the caller can limit its time."""
    yield None
    if isinstance(given, dict):
        for key, value in given.items():
            yield from _hidden_values(
                value, masked.get(key, MASK) if isinstance(masked, dict) else masked
            )
    elif isinstance(given, list):
        kept = masked if isinstance(masked, list) else [masked]
        # Items after the cut are assumed to be masked as the first item is.
        whole = kept[:-2] if kept[-1:] == [CUT] else kept
        for value, copy in zip(
            given, chain(whole, repeat(kept[0] if kept else MASK)), strict=False
        ):
            yield from _hidden_values(value, copy)
    elif masked == MASK and type(given) in (str, int, float):
        yield str(given)
    elif isinstance(given, str) and isinstance(masked, str) and MASK in masked:
        if isinstance(parsed := jsontext.loads_or_text(given), dict | list):
            yield from _hidden_values(parsed, jsontext.loads_or_text(masked))
        yield from (given[start:end] for start, end in private_spans(given[:_MAX_READ]))
