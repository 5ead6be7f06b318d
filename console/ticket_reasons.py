"""Why a ticket asks: the calls that gave its session labels, and where its own call sends."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

from django.db.models import QuerySet
from django.utils.translation import gettext as _

from approvals.models import Ticket
from audit.models import CallRecord
from console.display import host_of
from registry.conditions import labels_read
from registry.models import Connector

# The sentence names these first, and has words of its own for them.
_KNOWN_LABELS = ("untrusted", "private")


@dataclass(frozen=True)
class LabelOrigin:
    label: str
    capability: str
    # The audit row of the call that brought the label, if the reader may see it.
    record: CallRecord | None


def label_origins(ticket: Ticket, readable: QuerySet[CallRecord]) -> list[LabelOrigin]:
    ids = [origin["call_id"] for origin in ticket.labels.values() if origin["call_id"]]
    records = {str(row.call_id): row for row in readable.filter(call_id__in=ids)}
    return [
        LabelOrigin(label, origin["capability"], records.get(origin["call_id"]))
        for label, origin in _in_order(ticket.labels)
    ]


def sentence(ticket: Ticket, *, by_user: bool) -> str:
    """The reason, for the person who confirms the call or else for its approvers."""
    conditions = ticket.requirements.filter(by_user=by_user).values_list("when", flat=True)
    causes = {label for when in conditions for label in _labels_read(when, ticket)}
    clauses = [
        _clause(label) % {"call": origin["capability"] or _("an uploaded file"), "label": label}
        for label, origin in _in_order(ticket.labels)
        if label in causes
    ]
    connector = Connector.objects.filter(name=ticket.connector).first()
    host = host_of(connector) if connector else ""
    target = f"{ticket.connector} ({host})" if host else ticket.connector
    if not clauses:
        message = _("You are asked because the rules require it before this call goes to %s.")
        return message % target
    reasons = reduce(lambda a, b: _("%(first)s, %(next)s") % {"first": a, "next": b}, clauses)
    message = _("You are asked because %(reasons)s, and this call sends data to %(target)s.")
    return message % {"reasons": reasons, "target": target}


def _labels_read(condition: str, ticket: Ticket) -> list[str]:
    """The labels that a condition names, or all of them if it reads labels in another way."""
    named, reads_others = labels_read(condition)
    return [label for label in ticket.labels if reads_others or label in named]


def _clause(label: str) -> str:
    if label == "untrusted":
        return _("%(call)s brought in untrusted text")
    if label == "private":
        return _("%(call)s brought in private data")
    return _("%(call)s brought in data labelled “%(label)s”")


def _in_order(labels: dict[str, Any]) -> list[tuple[str, Any]]:
    names = dict.fromkeys([*_KNOWN_LABELS, *sorted(labels)])
    return [(name, labels[name]) for name in names if name in labels]
