"""A process's search index, which scores capabilities by keywords and by vector similarity."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from registry.catalogue import Catalogue, Tool
from runtime import offload
from runtime.memory import release_freed_memory
from runtime.orm_threads import run_orm
from search import operations
from search.bm25 import KeywordIndex, Rows
from search.documents import Document
from search.queries import Query
from search.vector_index import VectorIndex
from search.vectors import Floats

# What is added to the cosine for a rare word of the query, and for the operation that it asks for.
KEYWORD_WEIGHT, OPERATION_WEIGHT = 0.06, 0.06
# With no word in common, a capability whose cosine is below this is no match.
MIN_SIMILARITY = 0.15


@dataclass(frozen=True)
class Index:
    rows: dict[Tool, int]
    digests: list[str]
    operations: NDArray[np.uint8]
    keywords: KeywordIndex
    vectors: VectorIndex

    def with_tools(self, old: Sequence[Tool], new: Sequence[Tool]) -> "Index":
        """An index of `old`, which this one holds, and of `new`."""
        kept = np.array([self.rows[tool] for tool in old], np.intp)
        digests = [self.digests[row] for row in kept]

        def read() -> Iterator[dict[str, float]]:
            for document in map(Document, new):
                digests.append(document.digest())
                yield document.weighted_terms()

        keywords = self.keywords.with_rows(kept, read())
        new_operations = np.array([operations.of_name(tool.name) for tool in new], np.uint8)
        return Index(
            {tool: row for row, tool in enumerate([*old, *new])},
            digests,
            np.concatenate([self.operations[kept], new_operations]),
            keywords,
            self.vectors.with_rows(kept, digests),
        )

    def lacks_vectors(self, query: Query, among: Rows) -> bool:
        return query.vector is not None and (
            not self.vectors.is_for(query.model, len(query.vector))
            or self.vectors.should_fetch(among)
        )

    def with_vectors(self, model: str, size: int) -> "Index":
        is_same = self.vectors.is_for(model, size)
        vectors = self.vectors if is_same else VectorIndex(self.digests, model, size)
        vectors.fetch()
        release_freed_memory()
        return replace(self, vectors=vectors)

    def scores(self, query: Query, among: Rows) -> Floats:
        """The score of each row in `among`, above zero if it matches. Other rows have no effect."""
        keywords = self.keywords.scores(query.text, among)
        if query.vector is None:
            return KEYWORD_WEIGHT * keywords
        cosines, has_vector = self.vectors.cosines(query.vector, among)
        cosines = np.maximum(cosines, 0)
        # For a row with no vector yet, the similarity is estimated from its keyword score.
        guessed = cosines.max() * keywords / max(keywords.max(), 1e-9)
        is_asked_for = self.operations[among] & int(operations.of_query(query.text)) > 0
        blend = np.where(has_vector, cosines, guessed)
        blend += KEYWORD_WEIGHT * keywords + OPERATION_WEIGHT * is_asked_for
        return np.asarray(blend * ((keywords > 0) | (cosines >= MIN_SIMILARITY)), np.float32)


class _GrowingIndex:
    """An index that adds each capability when a search first includes it."""

    def __init__(self) -> None:
        self._index = Index({}, [], np.empty(0, np.uint8), KeywordIndex(), VectorIndex([]))
        self._lock = asyncio.Lock()

    async def scores(self, catalogue: Catalogue, tools: Sequence[Tool], query: Query) -> Floats:
        index, rows = self._index, self._rows(tools)
        if rows is None or index.lacks_vectors(query, rows):
            # Every search needs the index, so the work goes on if this caller leaves.
            index, rows = await asyncio.shield(self._update(catalogue, tools, query))
        return await offload.in_thread(offload.current_agent.get(), index.scores, query, rows)

    async def _update(
        self, catalogue: Catalogue, tools: Sequence[Tool], query: Query
    ) -> tuple[Index, Rows]:
        offload.current_agent.set(None)  # Others wait for it, so it must not wait for one agent.
        async with self._lock:
            while (rows := self._rows(tools)) is None:
                self._index = await asyncio.to_thread(self._extended, tools, catalogue)
                await asyncio.to_thread(release_freed_memory)
            if query.vector is not None and self._index.lacks_vectors(query, rows):
                size = len(query.vector)
                self._index = await run_orm(lambda: self._index.with_vectors(query.model, size))
            return self._index, rows

    def _rows(self, tools: Sequence[Tool]) -> Rows | None:
        with suppress(KeyError):
            return np.fromiter(map(self._index.rows.__getitem__, tools), np.intp, len(tools))
        return None

    def _extended(self, tools: Sequence[Tool], catalogue: Catalogue) -> Index:
        known, wanted = self._index.rows, set(tools)
        old = [tool for tool in known if tool in wanted or catalogue.tools.get(tool.name) is tool]
        return self._index.with_tools(old, [tool for tool in tools if tool not in known])


scores = _GrowingIndex().scores
