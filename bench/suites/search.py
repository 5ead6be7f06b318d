"""Search: recall on labelled catalogues, what routing learns, and speed and memory at scale."""

import os
import random
import sys
import time
from collections import Counter
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from statistics import mean, quantiles
from typing import Any

from bench import product, stock
from bench.processes import cpu_ms, resident_mb
from bench.product import Product
from bench.search.model_process import model_pids
from bench.search.searcher import Searcher, read_lines, recall, wait
from bench.suite import Bench, Row
from registry.names import normalise

# A folder of catalogues, each a folder with `tools.jsonl` and `queries.jsonl`.
DATA = "BENCH_SEARCH_DATA"
TARGETS = {"toole": (0.79, 0.88), "acebench-zh": (0.96, 0.99)}
LARGE_CATALOGUE = 10_000
TIMED = 500
# For routing, this many queries are the history, and as many others the test.
HISTORY = 400

_LEARNED = f"(SELECT count(*) FROM search_experience) >= {HISTORY}"


def run(bench: Bench) -> Iterator[Row]:
    folders = sorted(Path(os.environ[DATA]).glob("*/tools.jsonl")) if DATA in os.environ else []
    if not folders:
        print(f"Skipping search: set {DATA}, as docs/benchmarks.md describes.", file=sys.stderr)
        return
    upstream = bench.stack.enter_context(stock.upstream())
    ours = bench.stack.enter_context(product.serving(REACH_QUERIES_PER_MINUTE="0"))
    ours.apply({"connectors": [{"name": "all", "base_url": upstream}]})
    every_tool, every_query = [], []
    for number, folder in enumerate(path.parent for path in folders):
        print(f"Searching {folder.name}…", file=sys.stderr)
        tools, queries = read_lines(folder / "tools.jsonl"), read_lines(folder / "queries.jsonl")
        names = _declare(ours, f"c{number}", tools)
        queries = [one | {"tools": [names[name] for name in one["tools"]]} for one in queries]
        catalogue = Searcher(ours, f"c{number}")
        share = mean(recall(one, catalogue.search(one["query"])) for one in queries)
        yield Row(f"Recall@5 on {folder.name}", share, "{:.1%}", *TARGETS.get(folder.name, ()))
        takes_nothing = not any(tool["input_schema"].get("required") for tool in tools)
        if takes_nothing and len(queries) >= 2 * HISTORY:
            yield from _learning(ours, catalogue, folder.name, queries)
        every_tool += tools
        every_query += [one["query"] for one in queries]
    yield from _large_catalogue(ours, every_tool, every_query)


def _learning(
    ours: Product, catalogue: Searcher, title: str, queries: list[dict[str, Any]]
) -> Iterator[Row]:
    """The agent calls the right tool for each intent of its history, and is then asked others."""
    history, unseen = queries[:HISTORY], queries[-HISTORY:]
    learned = ours.count("search_experience")
    before = [catalogue.search(one["query"]) for one in unseen]
    for number, one in enumerate(history):
        catalogue.route(one["query"], f"t{number}")
        catalogue.call(one["tools"][0], f"t{number}")
    wait(ours, "Routing did not learn.", f"{_LEARNED} + {learned}")
    after = [catalogue.route(one["query"]) for one in unseen]
    for top in (1, 5):
        for when, found in (("no", before), (HISTORY, after)):
            share = mean(map(recall, unseen, (names[:top] for names in found)))
            yield Row(f"Recall@{top} on unseen {title} intents, {when} past ones", share, "{:.1%}")


def _large_catalogue(
    ours: Product, tools: list[dict[str, Any]], queries: list[str]
) -> Iterator[Row]:
    print(f"Embedding {LARGE_CATALOGUE:,} capabilities…", file=sys.stderr)
    copies = enumerate(islice(cycle(tools), LARGE_CATALOGUE))
    _declare(ours, "crowd", [t | {"name": f"{t['name']}_{n}"} for n, t in copies])
    large, web = Searcher(ours, "crowd"), ours.pid("web")
    models = model_pids(web, ours.pid("worker"))
    times, cpu_before = [], cpu_ms(web, *models)
    for query in random.Random(0).choices(queries, k=TIMED):
        began = time.perf_counter()
        large.search(query)
        times.append(1000 * (time.perf_counter() - began))
    cpu = (cpu_ms(web, *models) - cpu_before) / TIMED
    cuts, among = quantiles(times, n=100), f"with {LARGE_CATALOGUE:,} capabilities"
    yield Row(f"CPU for a search {among}, the model's included", cpu, "{:.1f} ms")
    yield Row(f"Search P50 {among}", cuts[49], "{:.1f} ms")
    yield Row(f"Search P99 {among}", cuts[98], "{:.1f} ms", 50, 20, lower_is_better=True)
    yield Row(f"Memory of the web worker {among}", resident_mb(web), "{:.0f} MB", 300, 200, True)
    yield Row("Memory of the model process", sum(map(resident_mb, models)), "{:.0f} MB")
    yield Row("Memory of the background worker", resident_mb(ours.pid("worker")), "{:.0f} MB")


def _declare(ours: Product, space: str, tools: list[dict[str, Any]]) -> dict[str, str]:
    """Returns the name that each tool has as a capability."""
    names = _names(space, [tool["name"] for tool in tools])
    read = {"connector": "all", "endpoint": "/stock"}
    ours.apply({"capabilities": [tool | read | {"name": names[tool["name"]]} for tool in tools]})
    return names


def _names(space: str, given: list[str]) -> dict[str, str]:
    """Names that differ only in spelling are one name here, so the later ones are numbered."""
    names, seen = {}, Counter[str]()
    for name in given:
        plain = f"{space}.{normalise(name)}"
        seen[plain] += 1
        names[name] = plain if seen[plain] == 1 else f"{plain}_{seen[plain]}"
    return names
