"""A process's search index, which scores capabilities by keywords and by vector similarity."""

import asyncio
import math
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic

import numpy as np

from registry.catalogue import Catalogue, Tool
from runtime import offload
from runtime.orm_threads import run_orm
from search import tokenization, vectors
from search.bm25 import KeywordIndex, Rows
from search.models import Embedding, model_name
from search.vectors import Floats

# How much a rare word that the query shares adds to the cosine similarity.
KEYWORD_WEIGHT = 0.1
# With no word in common, a capability whose cosine is below this is no match.
MIN_SIMILARITY = 0.15
# How often to look for the vectors that the worker has yet to store.
VECTOR_POLL_S = 1


class Index:
    def __init__(self, tools: Sequence[Tool], previous: "Index | None" = None) -> None:
        self.rows = {tool: row for row, tool in enumerate(tools)}
        self._keywords: KeywordIndex = KeywordIndex(tools, previous._keywords if previous else None)
        self._digests = list(map(tokenization.digest, tools))
        self._stored: dict[str, bytes] = {}
        if previous:
            kept = previous._stored.keys() & self._digests
            self._stored = {digest: previous._stored[digest] for digest in kept}
        # A row for each capability, and whether it has a vector. Both are replaced together.
        self._dense = np.zeros((len(tools), 0), np.float32), np.zeros(len(tools), bool)
        self._fetched_at = -math.inf

    def lacks_vectors(self, among: Rows) -> bool:
        return monotonic() > self._fetched_at + VECTOR_POLL_S and not self._dense[1][among].all()

    def fetch_vectors(self, size: int) -> None:
        missing = [digest for digest in self._digests if digest not in self._stored]
        found = Embedding.objects.filter(embedder=model_name(), digest__in=missing)
        new = {digest: bytes(vector) for digest, vector in found.values_list("digest", "vector")}
        self._fetched_at = monotonic()
        if new or self._dense[0].shape[1] != size:
            self._stored = self._stored | new
            stored = [self._stored.get(digest, b"") for digest in self._digests]
            self._dense = vectors.unpacked(stored, size), np.array(list(map(bool, stored)))

    def scores(self, query: str, vector: Floats | None, among: Rows) -> Floats:
        """The score of each row in `among`, above zero if it matches. Other rows have no effect."""
        keywords = self._keywords.scores(query, among)
        matrix, filled = self._dense
        if vector is None or len(vector) != matrix.shape[1]:
            return KEYWORD_WEIGHT * keywords
        cosines = np.maximum(vectors.similarities(matrix, vector)[among], 0)
        # For a row with no vector yet, the similarity is estimated from its keyword score.
        guessed = cosines.max() * keywords / max(keywords.max(), 1e-9)
        blend = np.where(filled[among], cosines, guessed) + KEYWORD_WEIGHT * keywords
        return np.asarray(blend * ((keywords > 0) | (cosines >= MIN_SIMILARITY)), np.float32)


class _GrowingIndex:
    """An index that adds each capability when a search first includes it."""

    def __init__(self) -> None:
        self._index = Index([])
        self._lock = asyncio.Lock()

    async def scores(
        self, catalogue: Catalogue, tools: Sequence[Tool], query: str, vector: Floats | None
    ) -> Floats:
        index, rows = self._index, self._rows(tools)
        if rows is None or (vector is not None and index.lacks_vectors(rows)):
            # Every search needs the index, so the work goes on if this caller leaves.
            index, rows = await asyncio.shield(self._update(catalogue, tools, vector))
        return await offload.in_thread(
            offload.current_agent.get(), index.scores, query, vector, rows
        )

    async def _update(
        self, catalogue: Catalogue, tools: Sequence[Tool], vector: Floats | None
    ) -> tuple[Index, Rows]:
        offload.current_agent.set(None)  # Others wait for it, so it must not wait for one agent.
        async with self._lock:
            while (rows := self._rows(tools)) is None:
                self._index = await asyncio.to_thread(self._extended, tools, catalogue)
            index = self._index
            if vector is not None and index.lacks_vectors(rows):
                await run_orm(lambda: index.fetch_vectors(len(vector)))
            return index, rows

    def _rows(self, tools: Sequence[Tool]) -> Rows | None:
        with suppress(KeyError):
            return np.fromiter(map(self._index.rows.__getitem__, tools), np.intp, len(tools))
        return None

    def _extended(self, tools: Sequence[Tool], catalogue: Catalogue) -> Index:
        kept = [tool for tool in self._index.rows if catalogue.tools.get(tool.name) is tool]
        return Index(list(dict.fromkeys([*kept, *tools])), self._index)


scores = _GrowingIndex().scores
