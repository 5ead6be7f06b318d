"""A well-behaved agent's calls beside each careless load, with a cap on each process's memory."""

import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from bench import product
from bench.neighbours import good_agent, memory_cap
from bench.neighbours.loads import LOADS, Step
from bench.neighbours.site import Site, Upstreams, start_upstream
from bench.redis_failover import RedisPair
from bench.servers import Servers
from bench.suite import Bench, Row, print_table


@dataclass(frozen=True)
class Seen:
    calls: int
    failed: int
    p50_ms: float
    p99_ms: float
    slowest_ms: float
    peak_mb: float
    unknown_writes: int


def run(bench: Bench) -> Iterator[Row]:
    servers = [bench.stack.enter_context(Servers()) for _ in Upstreams._fields]
    upstreams = Upstreams(*map(start_upstream, servers))
    with product.serving() as ours:
        site = Site(ours, upstreams)
        seen = {name: _beside(bench, site, name, load(site)) for name, load in LOADS.items()}
    with RedisPair(servers[0].dir) as redis, product.serving(REDIS_URL=redis.url) as ours:
        site, name = Site(ours, upstreams), "Redis fails over"
        seen[name] = _beside(bench, site, name, partial(_fail_over, redis))

    headings = ["Calls", "Failed", "p50 ms", "p99 ms", "Slowest ms", "Peak MB", "Unknown writes"]
    cells = [[name, *(f"{n:.0f}" for n in vars(one).values())] for name, one in seen.items()]
    print_table(["Beside", *headings], cells)
    for measure, field, form, must, goal in [
        ("Its failed calls", "failed", "{:.0f}", 0, None),
        ("Its 99th percentile", "p99_ms", "{:.0f} ms", 250, 50),
        ("The memory of one process", "peak_mb", "{:.0f} MB", memory_cap.CAP_MB, None),
        ("Writes that ended unknown", "unknown_writes", "{:.0f}", 0, None),
    ]:
        worst = max(getattr(one, field) for one in seen.values())
        yield Row(f"{measure}, at worst", worst, form, must, goal, lower_is_better=True)


def _fail_over(redis: RedisPair) -> None:
    time.sleep(3)
    redis.fail_over()


def _beside(bench: Bench, site: Site, name: str, step: Step) -> Seen:
    print(f"{name}…", file=sys.stderr)
    installation = site.installation
    with (
        memory_cap.enforced(installation.server.process.pid) as peaks_mb,
        good_agent.calling(installation.url, site.product.headers) as agent,
    ):
        end = time.monotonic() + bench.seconds
        while time.monotonic() < end:
            step()
        time.sleep(1)  # Work that goes on after its caller has left is measured too.
    for failure in agent.failures[:3]:
        print(f"A call failed: {failure}", file=sys.stderr)
    return Seen(
        len(agent.times_ms),
        len(agent.failures),
        agent.percentile_ms(0.5),
        agent.percentile_ms(0.99),
        max(agent.times_ms),
        max(peaks_mb.values()),
        site.product.count("gateway_call WHERE state IN ('unknown', 'running')"),
    )
