"""Prometheus metrics for the whole installation, which any web process can serve.

No label has values that a caller chooses, or of which there may be thousands.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import accumulate

from django.db.models import Count, Min
from django.utils import timezone
from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from approvals.models import Ticket, TicketState
from audit.lag import lag
from gateway.execution import circuit_breaker
from gateway.models import BUCKETS_MS, NOT_TIMED, Call, CallCount, State
from registry.models import Connector
from runtime.errors import BackendUnavailable
from runtime.orm_threads import run_orm


class _StaticCollector(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterable[Metric]:
        return self._metrics


async def exposition() -> bytes:
    """The metrics in Prometheus text format. It also works if Postgres or Redis is unavailable."""
    up = GaugeMetricFamily("reach_service_up", "Whether it answers.", labels=["service"])
    try:
        opened = await circuit_breaker.open_anywhere()
    except BackendUnavailable:
        opened = None
    try:
        stored = await run_orm(lambda: [*_calls(opened), *_waiting(), _audit_lag()])
    except BackendUnavailable:
        stored = []
    up.add_metric(["postgres"], bool(stored))
    up.add_metric(["redis"], opened is not None)
    return generate_latest(_StaticCollector([up, *stored]))


def _calls(opened: set[str] | None) -> Iterator[Metric]:
    connectors = list(Connector.objects.values_list("name", flat=True))
    ended: Counter[tuple[str, str, str]] = Counter({(name, "ok", ""): 0 for name in connectors})
    timed: dict[str, list[int]] = defaultdict(lambda: [0] * (len(BUCKETS_MS) + 1))
    total_ms: Counter[str] = Counter()
    for count in CallCount.objects.filter(connector__in=["", *connectors]):
        ended[count.connector, count.status, count.error_code] += count.calls
        if count.bucket != NOT_TIMED:
            timed[count.connector][count.bucket] += count.calls
            total_ms[count.connector] += count.total_ms

    calls = CounterMetricFamily(
        "reach_calls", "Calls that have ended.", labels=["connector", "status", "error_code"]
    )
    for labels, number in ended.items():
        calls.add_metric(labels, number)
    yield calls

    latency = HistogramMetricFamily(
        "reach_call_duration_seconds", "Of calls sent without approval.", labels=["connector"]
    )
    bounds = [*(str(ms / 1000) for ms in BUCKETS_MS), "+Inf"]
    for name, numbers in timed.items():
        buckets = list(zip(bounds, accumulate(numbers), strict=True))
        latency.add_metric([name], buckets, total_ms[name] / 1000)
    yield latency

    breaker = GaugeMetricFamily("reach_breaker_open", "In any process.", labels=["connector"])
    if opened is not None:
        for name in connectors:
            breaker.add_metric([name], name in opened)
    yield breaker


def _waiting() -> Iterator[Metric]:
    waits = {
        "approval": (Ticket.objects.filter(state=TicketState.OPEN), "created_at"),
        "worker": (Call.objects.filter(state=State.QUEUED), "due_at"),
        "settlement": (Call.objects.filter(state=State.UNKNOWN), "finished_at"),
    }
    depth = GaugeMetricFamily("reach_waiting_calls", "By what they wait for.", labels=["on"])
    age = GaugeMetricFamily("reach_oldest_wait_seconds", "The longest wait.", labels=["on"])
    for on, (rows, since) in waits.items():
        found = rows.aggregate(count=Count("*"), oldest=Min(since))
        depth.add_metric([on], found["count"])
        age.add_metric([on], _age(found["oldest"]))
    yield from (depth, age)


def _audit_lag() -> Metric:
    behind = lag()
    gauge = GaugeMetricFamily("reach_audit_lag_seconds", "Of the oldest row.", labels=["until"])
    gauge.add_metric(["sealed"], behind.unsealed_s)
    gauge.add_metric(["shipped"], behind.unshipped_s)
    return gauge


def _age(moment: datetime | None) -> float:
    return max(0, (timezone.now() - moment).total_seconds()) if moment else 0
