"""Search: recall on labelled catalogues, what routing learns, and latency in a large catalogue."""

import json
import os
import random
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from statistics import mean, quantiles
from typing import Any

from bench import product, stock
from bench.load import FailedRun
from bench.processes import cpu_ms
from bench.product import Product
from bench.suite import Bench, Row
from registry.names import normalise

# A folder of catalogues, each a folder with `tools.jsonl` and `queries.jsonl`.
DATA = "BENCH_SEARCH_DATA"
TARGETS = {"toole": (0.79, 0.88), "acebench-zh": (0.96, 0.99)}
LARGE_CATALOGUE = 10_000
TIMED = 500
# For routing, this many queries are the history, and as many others the test.
HISTORY = 400
WAIT_LIMIT_S = 600


class Catalogue:
    """Some tools, and an agent that may see them and nothing else."""

    def __init__(self, ours: Product, space: str, tools: Sequence[dict[str, Any]]) -> None:
        self._ours, self._names = ours, _names(space, [tool["name"] for tool in tools])
        ours.apply(
            {
                "capabilities": [
                    tool
                    | {"name": self._names[tool["name"]], "connector": "all", "endpoint": "/stock"}
                    for tool in tools
                ],
                "agents": [{"name": space, "roles": [space]}],
                "acl": {"rules": [{"name": space, "role": [space], "allow": [f"{space}.*"]}]},
            }
        )
        key = ours.installation.reach("key", "create", space).stdout.strip()
        self._headers = {"Authorization": f"Bearer {key}"}
        self.search("warm up")
        _wait(ours, "The worker did not embed the catalogue.", _EMBEDDED)
        for _ in range(3):  # this process loads its model, and then the vectors
            time.sleep(0.6)
            self.search("warm up")

    def search(self, query: str) -> list[str]:
        reply = self._ask("GET", "/capabilities", params={"q": query, "limit": 5})
        return [found["name"] for found in reply["capabilities"]]

    def route(self, intent: str, trace_id: str | None = None) -> list[str]:
        reply = self._ask("POST", "/route", json={"intent": intent, "trace_id": trace_id})
        return [found["name"] for found in reply["candidates"]]

    def call(self, name: str, trace_id: str) -> None:
        self._ask("POST", "/reach", json={"reach_name": self._names[name], "trace_id": trace_id})

    def recall(self, queries: Sequence[dict[str, Any]], found: Sequence[list[str]]) -> float:
        return mean(
            mean(self._names[right] in names for right in query["tools"])
            for query, names in zip(queries, found, strict=True)
        )

    def _ask(self, method: str, path: str, **options: Any) -> Any:
        reply = self._ours.installation.http.request(method, path, headers=self._headers, **options)
        if reply.status_code != 200:
            raise FailedRun(f"{path} answered {reply.text[:300]}")
        return reply.json()


_EMBEDDED = "(SELECT count(*) FROM search_embedding) >= (SELECT count(*) FROM registry_capability)"
_LEARNED = f"(SELECT count(*) FROM search_experience) >= {HISTORY}"


def run(bench: Bench) -> Iterator[Row]:
    folders = sorted(Path(os.environ[DATA]).glob("*/tools.jsonl")) if DATA in os.environ else []
    if not folders:
        print(f"Skipping search: set {DATA}, as docs/search.md describes.", file=sys.stderr)
        return
    upstream = bench.stack.enter_context(stock.upstream())
    ours = bench.stack.enter_context(product.serving(REACH_QUERIES_PER_MINUTE="0"))
    ours.apply({"connectors": [{"name": "all", "base_url": upstream}]})
    every_tool, every_query = [], []
    for number, folder in enumerate(path.parent for path in folders):
        print(f"Searching {folder.name}…", file=sys.stderr)
        tools, queries = _lines(folder / "tools.jsonl"), _lines(folder / "queries.jsonl")
        catalogue = Catalogue(ours, f"c{number}", tools)
        recall = catalogue.recall(queries, [catalogue.search(one["query"]) for one in queries])
        yield Row(f"Recall@5 on {folder.name}", recall, "{:.1%}", *TARGETS.get(folder.name, ()))
        takes_nothing = not any(tool["input_schema"].get("required") for tool in tools)
        if takes_nothing and len(queries) >= 2 * HISTORY:
            yield from _learning(ours, catalogue, folder.name, queries)
        every_tool += tools
        every_query += [one["query"] for one in queries]
    yield from _latency(ours, every_tool, every_query)


def _learning(
    ours: Product, catalogue: Catalogue, title: str, queries: list[dict[str, Any]]
) -> Iterator[Row]:
    """The agent calls the right tool for each intent of its history, and is then asked others."""
    history, unseen = queries[:HISTORY], queries[-HISTORY:]
    learned = ours.count("search_experience")
    before = [catalogue.search(one["query"]) for one in unseen]
    for number, one in enumerate(history):
        catalogue.route(one["query"], f"t{number}")
        catalogue.call(one["tools"][0], f"t{number}")
    _wait(ours, "Routing did not learn.", f"{_LEARNED} + {learned}")
    after = [catalogue.route(one["query"]) for one in unseen]
    for top in (1, 5):
        for when, found in (("no", before), (HISTORY, after)):
            recall = catalogue.recall(unseen, [names[:top] for names in found])
            yield Row(f"Recall@{top} on unseen {title} intents, {when} past ones", recall, "{:.1%}")


def _latency(ours: Product, tools: list[dict[str, Any]], queries: list[str]) -> Iterator[Row]:
    print(f"Embedding {LARGE_CATALOGUE:,} capabilities…", file=sys.stderr)
    copies = enumerate(islice(cycle(tools), LARGE_CATALOGUE))
    large = Catalogue(ours, "crowd", [t | {"name": f"{t['name']}_{n}"} for n, t in copies])
    times, cpu_before = [], cpu_ms(ours.pid("web"))
    for query in random.Random(0).choices(queries, k=TIMED):
        began = time.perf_counter()
        large.search(query)
        times.append(1000 * (time.perf_counter() - began))
    cpu = (cpu_ms(ours.pid("web")) - cpu_before) / TIMED
    cuts, among = quantiles(times, n=100), f"with {LARGE_CATALOGUE:,} capabilities"
    yield Row(f"Web CPU for a search {among}", cpu, "{:.1f} ms")
    yield Row(f"Search P50 {among}", cuts[49], "{:.1f} ms")
    yield Row(f"Search P99 {among}", cuts[98], "{:.1f} ms", 50, 20, lower_is_better=True)


def _wait(ours: Product, otherwise: str, condition: str) -> None:
    deadline = time.monotonic() + WAIT_LIMIT_S
    while not ours.installation.rows(f"SELECT {condition}")[0][0]:
        problems = ours.installation.rows("SELECT problem FROM search_embedder WHERE problem <> ''")
        if problems or time.monotonic() > deadline:
            raise FailedRun(" ".join([otherwise, *(problem for (problem,) in problems)]))
        time.sleep(0.3)


def _names(space: str, given: list[str]) -> dict[str, str]:
    """Names that differ only in spelling are one name here, so the later ones are numbered."""
    names, seen = {}, Counter[str]()
    for name in given:
        plain = f"{space}.{normalise(name)}"
        seen[plain] += 1
        names[name] = plain if seen[plain] == 1 else f"{plain}_{seen[plain]}"
    return names


def _lines(path: Path) -> list[dict[str, Any]]:
    return list(map(json.loads, path.read_bytes().splitlines()))
