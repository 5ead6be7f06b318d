"""The dashboard's figures, from the rollups. Each carries a link to the calls behind it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from django.db.models import QuerySet, Sum
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from audit.models import CallRecord, Rollup
from audit.rollups import PERIODS, SUMS, WHOLE
from console.navigation import url_of
from runtime.actors import Actor

RANKED = 6
PERIOD_NAMES = {
    "hour": _("1 hour"),
    "day": _("24 hours"),
    "week": _("7 days"),
    "month": _("30 days"),
}

Sums = dict[str, float]


@dataclass(frozen=True)
class Measure:
    key: str
    title: object
    # The filter of the call log that finds its calls.
    query: dict[str, str]
    # Its value, with any unit.
    pattern: object = "%s"

    def of(self, sums: Sums) -> float:
        if self.key == "latency":
            return round(sums["duration_ms"] / sums["timed"]) if sums["timed"] else 0
        return sums[self.key]

    def text(self, value: float) -> str:
        return str(self.pattern) % f"{value:,.2f}".removesuffix(".00")

    def url(self, since: datetime, **more: str) -> str:
        query = {**self.query, "since": since.isoformat(), **more}
        return f"{url_of(CallRecord)}?{urlencode(query)}"


@dataclass(frozen=True)
class Bar:
    label: object
    text: str
    url: str
    # The length as a percentage of the longest bar, formatted for SVG.
    share: str


@dataclass(frozen=True)
class Chart:
    key: str
    title: object
    bars: list[Bar]
    whole: Bar | None = None
    peak: str = ""


_FINISHED = {"outcome": "finished"}
CALLS = Measure("calls", _("Calls"), _FINISHED)
ERRORS = Measure("errors", _("Errors"), {"outcome": "failed"})
DENIALS = Measure("denials", _("Denials"), {**_FINISHED, "error_code": "DENIED"})
LATENCY = Measure("latency", _("Mean latency"), _FINISHED, _("%s ms"))
COST = Measure("cost", _("Cost"), _FINISHED)


def figures(actor: Actor, period: str) -> dict[str, Any]:
    starts = PERIODS[period].starts(timezone.now())
    rollups = actor.restrict(Rollup.objects.filter(period=period))
    steps = rollups.filter(facet="", start__gte=starts[0]).values_list("start")
    found = {
        start: dict(zip(SUMS, sums, strict=True))
        for start, *sums in steps.annotate(*[Sum(key) for key in SUMS])
    }
    series = {start: found.get(start, dict.fromkeys(SUMS, 0)) for start in starts}
    whole = rollups.filter(start=WHOLE).exclude(name="")
    return {
        "since": starts[0],
        "series": [_over_time(measure, series) for measure in (CALLS, ERRORS, DENIALS, LATENCY)],
        "rankings": [
            _ranking(_("Busiest capabilities"), CALLS, whole, "capability", starts[0]),
            _ranking(_("Failing capabilities"), ERRORS, whole, "capability", starts[0]),
            _ranking(_("Cost by agent"), COST, whole, "agent", starts[0]),
        ],
    }


def _over_time(measure: Measure, series: dict[datetime, Sums]) -> Chart:
    first, second, *_rest = series
    peak = max(map(measure.of, series.values()))
    bars = []
    for start, sums in series.items():
        url = measure.url(start, until=(start + (second - first)).isoformat())
        bars.append(_bar(measure, start, measure.of(sums), peak, url))
    total = measure.of({key: sum(sums[key] for sums in series.values()) for key in SUMS})
    whole = _bar(measure, measure.title, total, total, measure.url(first))
    return Chart(measure.key, measure.title, bars, whole, measure.text(peak))


def _ranking(
    title: object, measure: Measure, rollups: QuerySet[Rollup], facet: str, since: datetime
) -> Chart:
    counted = rollups.filter(facet=facet, **{f"{measure.key}__gt": 0}).values_list("name")
    top = list(counted.annotate(total=Sum(measure.key)).order_by("-total", "name")[:RANKED])
    bars = [
        _bar(measure, name, total, top[0][1], measure.url(since, **{facet: name}))
        for name, total in top
    ]
    return Chart(measure.key, title, bars)


def _bar(measure: Measure, label: object, value: float, peak: float, url: str) -> Bar:
    # A value above zero always gets a visible bar.
    share = max(2, 100 * value / peak) if value else 0
    return Bar(label, measure.text(value), url, f"{share:.1f}")
