"""Writes, background calls, approvals, and a healthy upstream beside a hung one."""

import asyncio
import os
import signal
import time
from collections.abc import Iterator
from math import nan
from statistics import median

import aiohttp
from aiohttp import web

from bench import approver, load, product, stock
from bench.load import UNIQUE, FailedRun, Result
from bench.processes import cpu_ms
from bench.product import Product, require_rows
from bench.servers import listening
from bench.suite import Bench, Row, ratio, summarise

CONNECTIONS = 32
DRAIN_LIMIT_S = 600
APPROVALS_A_ROUND = 20
# One agent may have at most 448 calls in flight on a connector.
HUNG_CALLERS = 440
# The default timeout: when the hung calls end and the breaker opens.
HANG_S = 10


def run(bench: Bench) -> Iterator[Row]:
    upstream = bench.stack.enter_context(stock.upstream())
    ours = bench.stack.enter_context(product.serving())
    yield from _rates(bench, ours, upstream)
    delays = asyncio.run(_approval_delays(ours, APPROVALS_A_ROUND * bench.rounds))
    yield Row(
        "Approval to upstream, median",
        median(delays) * 1000,
        "{:.0f} ms",
        must=100,
        lower_is_better=True,
    )
    ours.declare("stock.query", upstream)
    yield Row(
        "Healthy throughput beside a hung upstream, callers heed Retry-After",
        _share_kept(bench, ours, patient=True),
        "{:.0%}",
        must=0.8,
    )
    yield Row(
        "The same, callers call again at once", _share_kept(bench, ours, patient=False), "{:.0%}"
    )


def _rates(bench: Bench, ours: Product, upstream: str) -> Iterator[Row]:
    ours.declare("stock.reserve", upstream, method="POST")
    trials = {"writes": lambda: _write(bench, ours), "drained": lambda: _drain(bench, ours)}
    if fastmcp := bench.start_peers(upstream, "fastmcp").get("fastmcp"):
        trials["fastmcp"] = lambda: bench.measure(fastmcp, CONNECTIONS)
    title = f"Writes, {CONNECTIONS} connections"
    medians = summarise(title, bench.interleave(title, trials))
    rates = {name: result.calls_per_s for name, result in medians.items()}
    yield Row(
        "Synchronous writes a second, against FastMCP",
        ratio(rates["writes"], rates.get("fastmcp")),
        "{:.2f}×",
        must=2.3,
        goal=3.5,
    )
    yield Row(
        "Background calls drained a second, against those writes",
        rates["drained"] / rates["writes"],
        "{:.0%}",
        must=0.25,
    )


def _write(bench: Bench, ours: Product) -> Result:
    target = ours.target("stock.reserve", message_id=UNIQUE, payload={"sku": UNIQUE})
    bench.warm_up(target, CONNECTIONS)
    before = ours.succeeded(target.name)
    result = target.load(CONNECTIONS, bench.seconds)
    require_rows("succeeded calls", ours.succeeded(target.name) - before, result.calls)
    return result


def _drain(bench: Bench, ours: Product) -> Result:
    """Queue calls while the worker is paused, then time how long it takes over them."""
    target = ours.target(
        "stock.reserve", message_id=UNIQUE, payload={"sku": UNIQUE}, expects_response=False
    )
    worker = ours.pid("worker")
    os.killpg(worker, signal.SIGSTOP)
    try:
        calls = target.load(CONNECTIONS, bench.seconds).calls
        succeeded, audited = ours.succeeded(target.name), ours.audit_rows(target.name)
        cpu_before, began = cpu_ms(*target.all_pids), time.time()
    finally:
        os.killpg(worker, signal.SIGCONT)
    if not ours.installation.wait_until_idle(DRAIN_LIMIT_S):
        raise FailedRun(f"The worker did not drain {calls} calls in {DRAIN_LIMIT_S} s.")
    cpu = cpu_ms(*target.all_pids) - cpu_before
    [(ended,)] = ours.installation.rows("SELECT max(finished_at) FROM gateway_call")
    require_rows("succeeded calls", ours.succeeded(target.name) - succeeded, calls)
    require_rows("final audit rows", ours.audit_rows(target.name) - audited, calls)
    return Result(calls, calls / (ended.timestamp() - began), nan, nan, nan, cpu / calls)


async def _approval_delays(ours: Product, count: int) -> list[float]:
    """Seconds from just before each decision to the call's arrival at the upstream."""
    arrivals: asyncio.Queue[float] = asyncio.Queue()

    async def note_arrival(_: web.BaseRequest) -> web.Response:
        arrivals.put_nowait(time.monotonic())
        return web.json_response(text=stock.RECORD)

    delays = []
    async with (
        listening(note_arrival) as upstream,
        approver.running(ours.installation) as person,
        aiohttp.ClientSession(ours.installation.url, headers=ours.headers) as agent,
    ):
        ours.declare("stock.write_off", upstream, method="POST", sensitive=True)
        for number in range(count):
            envelope = {"reach_name": "stock.write_off", "payload": {"sku": f"A-{number}"}}
            async with agent.post("/reach", json=envelope) as ticket:
                call_id = (await ticket.json())["metadata"]["call_id"]
            # A worker still busy with the last call could find this one without being woken.
            await asyncio.sleep(0.1)
            attempt = await person.approve(call_id)
            async with agent.get(f"/calls/{call_id}?wait=30") as reply:
                if attempt.result != "approved" or reply.status != 200 or arrivals.qsize() != 1:
                    raise FailedRun(f"An approved call did not run once: {await reply.text()}")
            delays.append(arrivals.get_nowait() - attempt.began)
    return delays


def _share_kept(bench: Bench, ours: Product, *, patient: bool) -> float:
    """Of the healthy upstream's rate, in the worse phase: while calls hang, or afterwards."""
    healthy = ours.target("stock.query")

    def phases() -> tuple[Result, Result, Result]:
        with stock.upstream(delay_ms=3_600_000) as hung:
            # Its address is new, so its breaker starts closed.
            ours.declare("stock.query_hung", hung)
            alone = bench.measure(healthy, CONNECTIONS)
            call, limit = ours.target("stock.query_hung").call, HANG_S + int(bench.seconds) + 120
            with load.background_callers(call, HUNG_CALLERS, patient=patient, at_most_s=limit):
                hanging = healthy.load(CONNECTIONS, HANG_S)
                return alone, hanging, healthy.load(CONNECTIONS, bench.seconds)

    title = f"Healthy reads, {HUNG_CALLERS} {'patient' if patient else 'hasty'} callers"
    rounds = zip(*bench.interleave(title, {title: phases})[title], strict=True)
    names = "alone", "while calls hang", "with the breaker open"
    alone, *beside = summarise(title, dict(zip(names, rounds, strict=True))).values()
    return min(phase.calls_per_s for phase in beside) / alone.calls_per_s
