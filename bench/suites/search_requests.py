"""Search: recall on everyday requests, in English and Chinese, over imported APIs."""

import math
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import mean, stdev

from bench import product, search
from bench.load import FailedRun
from bench.product import Product
from bench.search.searcher import Searcher, read_lines, recall
from bench.suite import Bench, Row

# A folder with each API's OpenAPI description, named as in the requests: `gitea.json`, `okta.yaml`.
APIS = "BENCH_SEARCH_APIS"
# Choose a design and its weights on the first half alone.
HALVES = ("tuning", "held_out")
LANGUAGES = {"en": "English", "zh": "Chinese"}
# These are 5 and 15 points above the recall of an English model and keywords alone.
TARGETS = {("held_out", "all"): (0.438, 0.538)}


def run(bench: Bench) -> Iterator[Row]:
    if APIS not in os.environ:
        print(f"Skipping search_requests: set {APIS}; see docs/benchmarks.md.", file=sys.stderr)
        return
    ours = bench.stack.enter_context(product.serving(REACH_QUERIES_PER_MINUTE="0"))
    halves = {half: read_lines(Path(search.__file__).with_name(f"{half}.jsonl")) for half in HALVES}
    apis = sorted({request["api"] for requests in halves.values() for request in requests})
    searchers = {api: _imported(ours, api) for api in apis}
    for half, requests in halves.items():
        recalls = defaultdict[str, list[float]](list)
        for request in requests:
            found = searchers[request["api"]].search(request["query"])
            for group in ("all", LANGUAGES[request["language"]]):
                recalls[group].append(recall(request, found))
        for group, values in recalls.items():
            margin = 1.96 * stdev(values) / math.sqrt(len(values))
            measure = f"Recall@5 on {half}, {group} ({len(values)} requests, ±{margin:.1%})"
            yield Row(measure, mean(values), "{:.1%}", *TARGETS.get((half, group), ()))


def _imported(ours: Product, api: str) -> Searcher:
    if (description := next(Path(os.environ[APIS]).glob(f"{api}.*"), None)) is None:
        raise FailedRun(f"{APIS} has no description of {api}.")
    print(f"Importing {api}…", file=sys.stderr)
    options = "--connector", api, "--base-url", "http://127.0.0.1:1"
    manifest = ours.installation.reach("import", "openapi", description, *options).stdout
    ours.installation.reach("apply", "--yes", "-", input=manifest)
    return Searcher(ours, api)
