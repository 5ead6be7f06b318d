"""Comparing names regardless of case and separators, and finding misspellings."""

import re
from collections.abc import Iterable

_SEPARATORS = re.compile(r"[\W_]+")


def fold(name: str) -> str:
    """Normalise a name, so that `order_id`, `orderId` and `Order-ID` are equal."""
    return _SEPARATORS.sub("", name).casefold() or name


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` looks like a misspelling of, if any."""
    from rapidfuzz import fuzz, process  # It takes 4 MB, and most processes never need it.
    from rapidfuzz.distance import OSA

    if len(word) > 200:
        return None
    choices = list(choices)
    match = process.extractOne(word, choices, scorer=fuzz.ratio, processor=fold, score_cutoff=80)
    # One typo in a short word gives too low a ratio, so edit distance is tried too.
    if match is None and len(word) > 2:
        match = process.extractOne(
            word, choices, scorer=OSA.distance, processor=fold, score_cutoff=1
        )
    return match[0] if match else None
