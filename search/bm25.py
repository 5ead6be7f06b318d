"""BM25 over any subset of an index.

A library computes each term's inverse document frequency (IDF) over the whole index. Then the
capabilities that a caller cannot see would change the order of those that it can.
"""

import math
from array import array
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from search import tokenization
from search.vectors import Floats

Rows = NDArray[np.intp]

# The usual BM25 parameters: term frequency saturation, and length normalisation.
_K1, _B = 1.2, 0.75


class KeywordIndex:
    """An inverted index: for each term, the rows that have it and its weight in each of them."""

    def __init__(self) -> None:
        self._term_ids: dict[str, int] = {}
        # The entries of the term with id `n` are those from `_starts[n]` up to `_starts[n + 1]`.
        self._starts = np.zeros(1, np.intp)
        self._rows, self._weights = np.empty(0, np.int32), np.empty(0, np.float32)
        self._lengths = np.empty(0)

    def with_rows(self, kept: Rows, added: Iterable[Mapping[str, float]]) -> "KeywordIndex":
        """An index of the rows in `kept`, and then a row for each mapping of terms to weights."""
        index = KeywordIndex()
        index._term_ids = term_ids = dict(self._term_ids)
        new_row_of = np.full(len(self._lengths), -1, np.int32)
        new_row_of[kept] = np.arange(len(kept))
        is_kept = new_row_of[self._rows] >= 0
        old_terms = np.repeat(np.arange(len(term_ids), dtype=np.int32), np.diff(self._starts))
        terms = array("i", old_terms[is_kept].tobytes())
        rows = array("i", new_row_of[self._rows[is_kept]].tobytes())
        weights = array("f", self._weights[is_kept].tobytes())
        lengths = self._lengths[kept].tolist()
        for row, weighted in enumerate(added, len(kept)):
            terms.extend([term_ids.setdefault(term, len(term_ids)) for term in weighted])
            rows.extend([row] * len(weighted))
            weights.extend(weighted.values())
            lengths.append(sum(weighted.values()))
        order = np.argsort(terms, kind="stable")
        index._starts = np.searchsorted(np.asarray(terms)[order], np.arange(len(term_ids) + 1))
        index._rows, index._weights = np.asarray(rows)[order], np.asarray(weights)[order]
        index._lengths = np.array(lengths)
        return index

    def scores(self, query: str, among: Rows) -> Floats:
        """The score of each row in `among`. A word that only one of them has scores about 1."""
        visible = np.zeros(len(self._lengths), bool)
        visible[among] = True
        relative = self._lengths / max(1, self._lengths[among].mean())
        damping = _K1 * (1 - _B + _B * relative)
        total = np.zeros(len(visible))
        for term in sorted(set(tokenization.terms(query)) & self._term_ids.keys()):
            term_id = self._term_ids[term]
            span = slice(self._starts[term_id], self._starts[term_id + 1])
            rows, weights = self._rows[span], self._weights[span]
            idf = _idf(int(np.count_nonzero(visible[rows])), len(among))
            total[rows] += idf * weights * (_K1 + 1) / (weights + damping[rows])
        return np.asarray(total[among] / _idf(1, len(among)), np.float32)


def _idf(matching: int, documents: int) -> float:
    return math.log((documents + 1) / (matching + 0.5))
