"""Ranking the tools that a caller may see for a query."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

import numpy as np

from registry.catalogue import Catalogue, Tool
from search import health, index
from search.queries import Query

# Health reorders only this many of the best matches.
SHORTLIST = 200


async def ranked(
    catalogue: Catalogue, tools: Sequence[Tool], query: Query, boosts: Mapping[str, float]
) -> Iterator[Tool]:
    """The tools that match, best first. `boosts` is added to the scores of the names in it."""
    if not tools:
        return iter(())
    scores = await index.scores(catalogue, tools, query)
    if boosts:
        scores = scores + np.array([boosts.get(tool.name, 0) for tool in tools], np.float32)
    named = catalogue.find(query.text)
    if named and named in tools:
        scores[tools.index(named)] = np.inf
    health_table = await health.current()
    order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > 0)]
    best = order[:SHORTLIST].tolist()
    best.sort(key=lambda row: -float(scores[row]) * health_table.score_factor(tools[row]))
    return (tools[row] for row in chain(best, order[SHORTLIST:]))
