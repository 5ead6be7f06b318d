"""Redaction: its speed alone and through the gateway, and what it does to other calls."""

import csv
import io
import json
import random
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any, get_args

import httpx

from acl.specs import PrivateData
from bench import product, stock
from bench.load import FailedRun
from bench.product import Product
from bench.servers import Servers
from bench.suite import Bench, Row, print_table, summarise
from gateway.results.redaction import values
from gateway.results.redaction.detectors import MARK, Detectors
from runtime.resources import collect_garbage_rarely

SIZE = 8_000_000
KINDS, FIELDS = get_args(PrivateData), ["salary"]
DOMAIN = "@example.com"
PROSE = (
    "the customer asked whether their order had been shipped and we told them that it would leave "
    "our warehouse on Monday, after the author of the design signs off. A key part of this task is "
    "passing the code review, which usually takes 2 or 3 days."
)
WORDS = PROSE.split()


def run(bench: Bench) -> Iterator[Row]:
    collect_garbage_rarely()  # The gateway's processes do this too.
    results = samples()
    detectors = Detectors(frozenset(KINDS), frozenset(FIELDS))
    for name, data in results.items():
        if name.endswith("file"):  # Files are measured only through the gateway.
            continue
        seconds = _seconds(bench, partial(values.redacted, detectors, data))
        must = None if name.startswith("Contacts") else 50
        yield Row(f"{name}, alone", _megabytes(data) / seconds, "{:.0f} MB/s", must=must)

    ours = bench.stack.enter_context(product.serving())
    rule = {"name": "hide", "role": "*", "match": "stock.hidden_*"}
    ours.apply({"acl": {"rules": [rule | {"redact": KINDS, "redact_fields": FIELDS}]}})
    lines = []
    for number, (name, data) in enumerate(results.items()):
        url = _serving(bench, data, is_file=name.endswith("file"))
        times = []
        for capability in (f"stock.plain_{number}", f"stock.hidden_{number}"):
            ours.declare(capability, url)
            _check(ours, capability)
            times.append(_seconds(bench, partial(_call, ours, capability)))
        lines.append([name, *(f"{_megabytes(data) / seconds:.0f}" for seconds in times)])
    print_table(["Whole calls through the gateway, MB/s", "No rule", "Redacted"], lines)

    ours.declare("stock.query", bench.stack.enter_context(stock.upstream()))
    trials = {
        "Beside large results": partial(_beside, bench, ours, "stock.plain_0"),
        "Beside large results that are redacted": partial(_beside, bench, ours, "stock.hidden_0"),
    }
    title = "Small reads, 4 connections"
    plain, hidden = summarise(title, bench.interleave(title, trials)).values()
    yield Row("99th percentile of small reads beside large results", plain.p99_ms, "{:.0f} ms")
    yield Row("The same when those are redacted", hidden.p99_ms, "{:.0f} ms")


def samples() -> dict[str, Any]:
    """Tickets and text have a personal value in about each 600 bytes, and contacts in each 40."""
    rng = random.Random(0)

    def prose(words: int) -> str:
        return " ".join(rng.choices(WORDS, k=words))

    def ticket(n: int) -> dict[str, Any]:
        return {
            "id": n,
            "url": f"https://help.example.com/api/tickets/{n}",
            "title": prose(8),
            "body": prose(rng.randrange(20, 100)),
            "state": rng.choice(["open", "closed"]),
            "labels": rng.sample(["bug", "billing", "urgent", "question"], 2),
            "reporter": {"id": n * 7, "login": f"user{n}", "email": f"user{n}{DOMAIN}"},
            "created_at": f"2026-01-{n % 28 + 1:02}T10:{n % 60:02}:00Z",
            "comments": n % 9,
        }

    def contact(n: int) -> dict[str, Any]:
        reach = {"email": f"user{n}{DOMAIN}", "phone": f"+1 415 555 {n % 10000:04}"}
        return {"id": n, "name": f"Person {n}", **reach, "city": "Leeds", "salary": 40_000 + n}

    tickets = [ticket(n) for n in range(SIZE // 600)]
    contacts = [contact(n) for n in range(SIZE // 120)]
    text = "\n".join(f"{prose(110)} Write to user{n}{DOMAIN}." for n in range(SIZE // 600))
    writer = csv.DictWriter(table := io.StringIO(), list(contacts[0]))
    writer.writeheader()
    writer.writerows(contacts)
    return {
        "Tickets as JSON": tickets,
        "Tickets as JSON inside text": json.dumps(tickets),
        "Text": text,
        "Text file": text,
        "Contacts as JSON": contacts,
        "Contacts as a CSV file": table.getvalue(),
    }


def _encoded(data: Any) -> bytes:
    return (data if isinstance(data, str) else json.dumps(data, separators=(",", ":"))).encode()


def _megabytes(data: Any) -> float:
    return len(_encoded(data)) / 1e6


def _seconds(bench: Bench, work: Callable[[], object]) -> float:
    def once() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return median(once() for _ in range(3 * bench.rounds))


def _serving(bench: Bench, data: Any, *, is_file: bool) -> str:
    servers = bench.stack.enter_context(Servers())
    servers.dir.chmod(0o755)  # for the workers of nginx
    (path := servers.dir / "result").write_bytes(_encoded(data))
    kind = "text/plain" if isinstance(data, str) else "application/json"
    header = "add_header Content-Disposition attachment;" if is_file else ""
    return servers.nginx(f"location = /stock {{ default_type {kind}; {header} alias {path}; }}")


def _call(ours: Product, capability: str) -> httpx.Response:
    body = {"reach_name": capability, "payload": stock.ARGUMENTS}
    reply = ours.installation.http.post("/reach", json=body, headers=ours.headers)
    if reply.status_code != 200:
        raise FailedRun(f"A call of {capability} got: {reply.text[:300]}")
    return reply


def _check(ours: Product, capability: str) -> None:
    reply = _call(ours, capability)
    if isinstance(data := reply.json()["data"], dict):
        reply = ours.installation.http.get(f"/results/{data['file']}", headers=ours.headers)
    is_hidden = "hidden" in capability
    if (MARK in reply.text, DOMAIN not in reply.text) != (is_hidden, is_hidden):
        raise FailedRun(f"The result of {capability} is not as its rules say.")


def _beside(bench: Bench, ours: Product, capability: str) -> Any:
    done = threading.Event()

    def keep_calling() -> None:
        while not done.is_set():
            _call(ours, capability)

    thread = threading.Thread(target=keep_calling)
    thread.start()
    try:
        return bench.measure(ours.target("stock.query"), 4)
    finally:
        done.set()
        thread.join()
