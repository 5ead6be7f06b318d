"""The calls of one trace, laid out on a timeline with each under the call that led to it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.db.models import QuerySet

from audit.models import CallRecord, Event
from console.display import badge

MAX_ROWS = 500
_MAX_INDENT = 6
# The smallest width of a bar, as a share of the timeline, so that a fast call is visible.
_MIN_WIDTH = 0.005


@dataclass(frozen=True)
class Step:
    # The call's latest row.
    record: CallRecord
    badge: str
    # Its ticket, each decision, and any settlement.
    events: list[Event]
    indent: range
    # These percentages are text, so that templates do not localize them.
    left: str
    width: str


@dataclass(frozen=True)
class Timeline:
    steps: list[Step]
    start: datetime
    took_ms: int
    cost: float
    is_truncated: bool


def timeline(records: QuerySet[Any], events: QuerySet[Event]) -> Timeline | None:
    """`records` are some of those that `current_calls` gives."""
    slim = records.defer("input_args", "output_summary")
    rows = list(slim.order_by("timestamp", "pk")[: MAX_ROWS + 1])
    if not rows:
        return None
    calls = {row.call_id: row for row in rows[:MAX_ROWS]}
    about = defaultdict(list)
    for event in events.filter(subject__in=[*map(str, calls)]).order_by("timestamp", "pk"):
        about[event.subject].append(event)
    badges = {status: badge(status) for status in {row.current_status for row in rows}}
    start = rows[0].timestamp
    took = max(map(_end, calls.values())) - start

    def step(call: Any, depth: int) -> Step:
        whole = took or timedelta.resolution
        left = min((call.timestamp - start) / whole, 1 - _MIN_WIDTH)
        width = max((_end(call) - call.timestamp) / whole, _MIN_WIDTH)
        indent = range(min(depth, _MAX_INDENT))
        its_events = about[str(call.call_id)]
        return Step(
            call, badges[call.current_status], its_events, indent, f"{left:.2%}", f"{width:.2%}"
        )

    return Timeline(
        steps=[step(*placed) for placed in _nested(calls)],
        start=start,
        took_ms=took // timedelta(milliseconds=1),
        cost=sum(call.current_cost for call in calls.values()),
        is_truncated=len(rows) > MAX_ROWS,
    )


def _nested(calls: dict[UUID, CallRecord]) -> Iterator[tuple[CallRecord, int]]:
    """Yield calls depth first. A call whose parent is not shown is at the top level."""
    children: dict[UUID | None, list[CallRecord]] = defaultdict(list)
    for call in calls.values():
        children[call.parent_call_id if call.parent_call_id in calls else None].append(call)
    stack = [(call, 0) for call in reversed(children[None])]
    while stack:
        call, depth = stack.pop()
        yield call, depth
        stack += ((child, depth + 1) for child in reversed(children[call.call_id]))


def _end(call: CallRecord) -> datetime:
    return call.timestamp + timedelta(milliseconds=call.duration_ms)
