"""An agent that searches one catalogue through HTTP, and the recall of what it finds."""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import Any

from bench.load import FailedRun
from bench.product import Product

WAIT_LIMIT_S = 600

_EMBEDDED = "(SELECT count(*) FROM search_embedding) >= (SELECT count(*) FROM registry_capability)"


class Searcher:
    """It may see the capabilities whose names start with `space`, and nothing else."""

    def __init__(self, ours: Product, space: str) -> None:
        self._ours = ours
        ours.apply(
            {
                "agents": [{"name": space, "roles": [space]}],
                "acl": {"rules": [{"name": space, "role": [space], "allow": [f"{space}.*"]}]},
            }
        )
        key = ours.installation.reach("key", "create", space).stdout.strip()
        self._headers = {"Authorization": f"Bearer {key}"}
        self.search("warm up")
        wait(ours, "The worker did not embed the catalogue.", _EMBEDDED)
        for _ in range(3):  # The web process looks for new vectors once a second.
            time.sleep(0.6)
            self.search("warm up")

    def search(self, query: str) -> list[str]:
        reply = self._ask("GET", "/capabilities", params={"q": query, "limit": 5})
        return [found["name"] for found in reply["capabilities"]]

    def route(self, intent: str, trace_id: str | None = None) -> list[str]:
        reply = self._ask("POST", "/route", json={"intent": intent, "trace_id": trace_id})
        return [found["name"] for found in reply["candidates"]]

    def call(self, name: str, trace_id: str) -> None:
        self._ask("POST", "/reach", json={"reach_name": name, "trace_id": trace_id})

    def _ask(self, method: str, path: str, **options: Any) -> Any:
        reply = self._ours.installation.http.request(method, path, headers=self._headers, **options)
        if reply.status_code != 200:
            raise FailedRun(f"{path} answered {reply.text[:300]}")
        return reply.json()


def recall(query: dict[str, Any], found: Sequence[str]) -> float:
    """The share of the query's right tools that were found."""
    return mean(right in found for right in query["tools"])


def wait(ours: Product, otherwise: str, condition: str) -> None:
    deadline = time.monotonic() + WAIT_LIMIT_S
    while not ours.installation.rows(f"SELECT {condition}")[0][0]:
        problems = ours.installation.rows("SELECT problem FROM search_embedder WHERE problem <> ''")
        if problems or time.monotonic() > deadline:
            raise FailedRun(" ".join([otherwise, *(problem for (problem,) in problems)]))
        time.sleep(0.3)


def read_lines(path: Path) -> list[dict[str, Any]]:
    return list(map(json.loads, path.read_bytes().splitlines()))
