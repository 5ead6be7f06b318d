"""Splitting a query or a capability into search terms, in English and Chinese."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from Stemmer import Stemmer

CHINESE = "\u3400-\u9fff"
MAX_CHARACTERS = 2000

_WORD = re.compile(rf"([{CHINESE}]+)|([^\W_{CHINESE}]+)")
_WORD_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[._]+")
# These are common in queries but not in descriptions, so BM25 would score them as rare words.
_STOP_WORDS = re.compile(
    "a|about|an|and|any|are|as|at|be|by|can|could|d|do|does|for|from|give|have|help|how|i|if|in|is"
    "|it|like|ll|m|me|my|need|of|on|or|please|provide|re|s|some|t|that|the|their|them|there|these"
    "|this|to|us|ve|want|was|we|what|when|where|which|who|will|with|would|you|your"
)


def terms(text: str) -> Iterator[str]:
    """Word stems. Chinese has no spaces, so it gives each character and each adjacent pair."""
    for chinese, word in _WORD.findall(spaced(unicodedata.normalize("NFKC", text))):
        if chinese:
            yield from chinese
            yield from map("".join, pairwise(chinese))
        elif stem := _stem(word):
            yield stem


def spaced(text: str) -> str:
    return _WORD_BOUNDARY.sub(" ", text).lower()


@lru_cache(maxsize=50_000)
def _stem(word: str) -> str:
    # A stemmer must not be shared between threads.
    return "" if _STOP_WORDS.fullmatch(word) else str(Stemmer("english", 0).stemWord(word[:40]))
