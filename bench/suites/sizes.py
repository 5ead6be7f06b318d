"""Large arguments and results through each interface, and large catalogues under change."""

import json
import random
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from bench import product, stock
from bench.interfaces import interfaces, median_ms, milliseconds, request
from bench.load import Result, Target
from bench.product import Product
from bench.servers import Servers
from bench.suite import Bench, Row, print_table, summarise

CAPABILITIES = 10_000
AGENTS = RULES = 1000
SIZES = {"1 KB": 1000, "3 MB": 3_000_000, "20 MB": 20_000_000}
LINE = {"type": "object", "properties": {"sku": {"type": "string"}, "n": {"type": "integer"}}}
ORDER = {"type": "object", "properties": {"lines": {"type": "array", "items": LINE}}}


def run(bench: Bench) -> Iterator[Row]:
    upstream = bench.stack.enter_context(stock.upstream())
    small, large = (bench.stack.enter_context(product.serving()) for _ in range(2))
    for ours in (small, large):
        ours.declare("stock.query", upstream)
    small.apply(_catalogue(upstream, 10))
    _commands(large, upstream)
    yield from _rates(bench, small, large)
    _listings(bench, {"10": small, f"{CAPABILITIES:,}": large})
    _payloads(bench, small)


def _catalogue(upstream: str, count: int) -> dict[str, Any]:
    verbs, things = ["list", "find", "count", "check"], ["orders", "invoices", "parcels", "staff"]
    choose = random.Random(0).choice
    capabilities = [
        {
            "name": f"stock.team_{n % 100}.{choose(verbs)}_{n}",
            "description": f"{choose(verbs)} the {choose(things)} of depot {n}.",
            "connector": "depots",
            "endpoint": "/stock",
            "input_schema": stock.SCHEMA,
        }
        for n in range(count)
    ]
    agents = [{"name": f"bot_{n}", "roles": [f"team_{n}"]} for n in range(min(count, AGENTS))]
    rules = [
        {"name": f"team_{n}", "role": [f"team_{n}"], "allow": [f"stock.team_{n % 100}.*"]}
        for n in range(min(count, RULES))
    ]
    return {
        "connectors": [{"name": "depots", "base_url": upstream}],
        "capabilities": capabilities,
        "agents": agents,
        "acl": {"rules": rules},
    }


def _commands(ours: Product, upstream: str) -> None:
    reach, apply = ours.installation.reach, partial(ours.apply, _catalogue(upstream, CAPABILITIES))
    commands: dict[str, Callable[[], object]] = {
        "reach apply": apply,
        "reach apply, nothing changed": apply,
        "reach export": partial(reach, "export"),
        "reach explain": partial(reach, "explain", product.AGENT, "stock.query", '{"sku": "A"}'),
        "reach key create": partial(reach, "key", "create", "bot_1"),
    }
    lines = [[name, f"{milliseconds(command) / 1000:.1f}"] for name, command in commands.items()]
    print_table([f"With {CAPABILITIES:,} capabilities", "Seconds"], lines)


def _rates(bench: Bench, small: Product, large: Product) -> Iterator[Row]:
    few, many = small.target("stock.query"), large.target("stock.query")
    trials = {
        "10 capabilities": partial(bench.measure, few, 32),
        f"{CAPABILITIES:,} capabilities": partial(bench.measure, many, 32),
        "The same, changing": partial(_under_change, bench, large, many),
    }
    title = "Reads, 32 connections"
    base, big, changing = summarise(title, bench.interleave(title, trials)).values()
    yield Row(
        f"Reads with {CAPABILITIES:,} capabilities and {RULES:,} agents and rules, against 10",
        big.calls_per_s / base.calls_per_s,
        "{:.0%}",
        must=0.9,
    )
    yield Row(
        "The same, with a change each second", changing.calls_per_s / base.calls_per_s, "{:.0%}"
    )
    yield Row("Its 99th percentile", changing.p99_ms, "{:.0f} ms")


def _under_change(bench: Bench, ours: Product, target: Target) -> Result:
    """In SQL, since `reach apply` starting up each second would take half of the machine."""
    done = threading.Event()

    def change() -> None:
        while not done.wait(1):
            ours.installation.rows(
                """
                WITH edited AS (UPDATE acl_rule SET version = version + 1 WHERE name = 'stock')
                UPDATE runtime_installation SET generation = generation + 1 RETURNING 1
                """
            )

    threading.Thread(target=change, daemon=True).start()
    try:
        return bench.measure(target, 32)
    finally:
        done.set()


def _listings(bench: Bench, sites: dict[str, Product]) -> None:
    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    requests = {
        "GET /tools": ("/tools?format=openai", None, "stock__query"),
        "GET /capabilities": ("/capabilities", None, "stock.query"),
        "MCP tools/list": ("/mcp", listing, "stock__"),
    }
    lines = []
    for name, (path, body, expect) in requests.items():
        times = []
        for ours in sites.values():
            ask = partial(request, ours, path, body, expect)
            times += [f"{milliseconds(ask):.0f}", median_ms(bench, ask)]
        lines.append([name, *times])
    headings = [f"{count} tools, {when}" for count in sites for when in ("first ms", "then ms")]
    print_table(["Listing", *headings], lines)


def _payloads(bench: Bench, ours: Product) -> None:
    servers = bench.stack.enter_context(Servers())
    servers.dir.chmod(0o755)  # for nginx's workers
    served = f"root {servers.dir}; client_max_body_size 0; location /stock {{ return 200 '{{}}'; }}"
    upstream = servers.nginx(served)
    ours.declare("stock.take", upstream, method="POST", input_schema=ORDER)
    callers = interfaces(bench, ours)
    lines = []
    for label, size in SIZES.items():
        order = {"lines": [{"sku": f"SKU-{n:08}", "n": n % 1000} for n in range(size // 31)]}
        (servers.dir / f"{size}.json").write_text(json.dumps(order, separators=(",", ":")))
        ours.declare(f"stock.give_{size}", upstream, endpoint=f"/{size}.json", input_schema=ORDER)
        cases: dict[str, tuple[str, Any]] = {f"A read of {label}": (f"stock.give_{size}", {})}
        if size <= SIZES["3 MB"]:
            cases[f"A write of {label}"] = "stock.take", order
        for name, call in cases.items():
            lines.append([name, *(median_ms(bench, partial(d, *call)) for d in callers.values())])
    print_table(["One call, ms", *callers], lines)
