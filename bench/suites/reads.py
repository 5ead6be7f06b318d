"""Reads: throughput, latency, many slow calls at once, and memory."""

from collections.abc import Iterator

from bench import product, stock
from bench.processes import resident_mb
from bench.suite import Bench, Row, ratio

GATEWAYS = "litellm", "contextforge"


def run(bench: Bench) -> Iterator[Row]:
    fast = bench.stack.enter_context(stock.upstream())
    slow = bench.stack.enter_context(stock.upstream(delay_ms=200))
    ours = bench.stack.enter_context(product.serving())
    ours.declare("stock.query", fast)
    ours.declare("stock.query_slowly", slow)

    targets = {product.NAME: ours.target("stock.query")} | bench.start_peers(
        fast, "bare-proxy", "fastmcp", *GATEWAYS
    )
    busy = bench.compare("Reads, 32 connections", targets, 32)
    rates = {name: result.calls_per_s for name, result in busy.items()}
    fastest = max((rates[name] for name in GATEWAYS if name in rates), default=None)
    yield Row(
        "Reads a second, against FastMCP",
        ratio(rates[product.NAME], rates.get("fastmcp")),
        "{:.2f}×",
        must=3.5,
        goal=5,
    )
    yield Row(
        "Reads a second, against the faster of ContextForge and LiteLLM",
        ratio(rates[product.NAME], fastest),
        "{:.1f}×",
        must=25,
        goal=40,
    )
    yield Row(
        "Reads a second, against a bare proxy",
        ratio(rates[product.NAME], rates.get("bare-proxy")),
        "{:.0%}",
    )

    alone = bench.compare("Reads, 1 connection", targets, 1)
    times = {name: result.p50_ms for name, result in alone.items()}
    yield Row(
        "A lone read's median time, against FastMCP's",
        ratio(times[product.NAME], times.get("fastmcp")),
        "{:.2f}×",
        must=1.4,
        goal=1,
        lower_is_better=True,
    )

    targets = {product.NAME: ours.target("stock.query_slowly")} | bench.start_peers(slow, "nginx")
    waiting = bench.compare("Reads, 256 connections, 200 ms upstream", targets, 256)
    rates = {name: result.calls_per_s for name, result in waiting.items()}
    yield Row(
        "256 connections to a 200 ms upstream, against nginx",
        ratio(rates[product.NAME], rates.get("nginx")),
        "{:.1%}",
        must=0.9,
        goal=0.97,
    )

    yield Row(
        "Memory of the web worker",
        resident_mb(ours.pid("web")),
        "{:.0f} MB",
        must=150,
        goal=110,
        lower_is_better=True,
    )
    ours.installation.http.get("/admin/login/").raise_for_status()
    yield Row("The same once it has served the console", resident_mb(ours.pid("web")), "{:.0f} MB")
