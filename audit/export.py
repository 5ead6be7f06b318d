"""Exporting the audit log as JSON Lines or CSV, a batch at a time."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import chain
from typing import Any, Literal

from django.db.models import QuerySet

from audit.writer import Row, record_event
from runtime import jsontext
from runtime.actors import Actor
from runtime.formatting import printable

BATCH = 1000
# Without this mark, Excel reads the file in a legacy code page.
BOM = "\ufeff"
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]")
# JSON does not escape these characters, but they control a terminal or split a line.
_CONTROLS = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


Format = Literal["jsonl", "csv"]


def export(rows: QuerySet[Any], form: Format, *, actor: Actor, **filters: Any) -> Iterator[bytes]:
    """The rows that the actor may see, oldest first, in UTF-8. The event log gets `filters`."""
    record_event(actor, "audit.export", str(rows.model._meta.model_name), format=form, **filters)
    columns = [field.name for field in rows.model._meta.fields if not field.primary_key]
    batches = _batches(actor.restrict(rows), columns)
    if form == "jsonl":
        return ("".join(map(json_line, batch)).encode() for batch in batches)
    lines = ("".join(_csv_line(map(_cell, row.values())) for row in batch) for batch in batches)
    return map(str.encode, chain([BOM + _csv_line(columns)], lines))


def json_line(value: Any) -> str:
    text = jsontext.dumps(value).decode()
    return _CONTROLS.sub(lambda found: json.dumps(found[0])[1:-1], text) + "\n"


def utc(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _batches(rows: QuerySet[Any], columns: list[str]) -> Iterator[list[Row]]:
    """Each batch is a query. A database cursor would hold locks for a slow reader."""
    rest = ordered = rows.order_by("timestamp", "pk").values(
        "pk", *columns, *rows.query.annotations
    )
    while batch := list(rest[:BATCH]):
        moment, pk = batch[-1]["timestamp"], batch[-1]["pk"]
        for row in batch:
            del row["pk"]
            row["timestamp"] = utc(row["timestamp"])
            for name in rows.query.annotations:  # `current_cost` replaces `cost`, and so on.
                row[name.removeprefix("current_")] = row.pop(name)
        yield batch
        if len(batch) < BATCH:
            return
        rest = ordered.filter(timestamp__gte=moment).exclude(timestamp=moment, pk__lte=pk)


def _csv_line(cells: Iterable[Any]) -> str:
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
    return line.getvalue()


def _cell(value: Any) -> Any:
    if value is None or type(value) in (int, float):
        return value
    if isinstance(value, dict | list):
        return json_line(value).rstrip()
    text = printable(str(value))
    return f"'{text}" if _FORMULA.match(text) else text
