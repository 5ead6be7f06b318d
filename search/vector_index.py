"""The capabilities' stored vectors, held in memory with one byte for each dimension."""

import math
from collections.abc import Sequence
from time import monotonic

import numpy as np
from numpy.typing import NDArray

from search import vectors
from search.bm25 import Rows
from search.models import Embedding
from search.vectors import Floats

# How often to look for the vectors that the worker has yet to store.
POLL_S = 1
_FETCHED_AT_ONCE = 500


class VectorIndex:
    """One model's vectors, with a row for each digest. Threads may read it during `fetch`."""

    def __init__(self, digests: Sequence[str], model: str = "", size: int = 0) -> None:
        self._digests, self._model = digests, model
        self._matrix = np.zeros((len(digests), size), np.int8)
        # What each row is multiplied by. It is zero until the row has a vector.
        self._scales = np.zeros(len(digests), np.float32)
        self._fetched_at = -math.inf

    def with_rows(self, kept: Rows, digests: Sequence[str]) -> "VectorIndex":
        """An index of `digests`, which start with the rows in `kept`."""
        index = VectorIndex(digests, self._model, self._matrix.shape[1])
        index._matrix[: len(kept)] = self._matrix[kept]
        index._scales[: len(kept)] = self._scales[kept]
        return index

    def is_for(self, model: str, size: int) -> bool:
        return (self._model, self._matrix.shape[1]) == (model, size)

    def should_fetch(self, among: Rows) -> bool:
        return monotonic() > self._fetched_at + POLL_S and not self._scales[among].all()

    def fetch(self) -> None:
        missing = np.flatnonzero(self._scales == 0).tolist()
        for start in range(0, len(missing), _FETCHED_AT_ONCE):
            self._fetch_rows(missing[start : start + _FETCHED_AT_ONCE])
        self._fetched_at = monotonic()

    def cosines(self, vector: Floats, among: Rows) -> tuple[Floats, NDArray[np.bool_]]:
        """The cosine of each row in `among`, and whether the row has a vector."""
        scales = self._scales[among]
        return vectors.similarities(self._matrix, vector)[among] * scales, scales > 0

    def _fetch_rows(self, wanted: list[int]) -> None:
        digests = [self._digests[row] for row in wanted]
        found = Embedding.objects.filter(embedder=self._model, digest__in=digests)
        stored = {digest: bytes(vector) for digest, vector in found.values_list("digest", "vector")}
        rows = [row for row in wanted if self._digests[row] in stored]
        new = vectors.unpacked([stored[self._digests[row]] for row in rows], self._matrix.shape[1])
        scales = np.maximum(np.abs(new).max(axis=1), 1e-9) / np.iinfo(np.int8).max
        self._matrix[rows] = np.round(new / scales[:, None])
        self._scales[rows] = scales
