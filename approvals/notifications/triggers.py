"""Queueing notifications from the rows of the audit log, so that they add no work to a call."""

from collections.abc import Iterator
from datetime import timedelta

from django.db.models import QuerySet
from django.utils import timezone

from approvals.models import Ticket, TicketState
from approvals.notifications.models import Channel, Notification
from audit import cursors
from audit.models import CallRecord, Event, Status

# After an alert, the same one is not queued again for this long.
QUIET_PERIOD = timedelta(minutes=15)
# The share of a ticket's life that is left when its reminder is sent.
REMINDER_SHARE = 0.25
CONSUMER = "notifications"
IDS_PER_ROUND = 5000

# For an error code: the topic of its alert, and the column that says what it is about.
_ALERTS = {
    "OUTCOME_UNKNOWN": ("unknown_outcome", "connector"),
    "CIRCUIT_OPEN": ("breaker_open", "connector"),
    "CHAIN_TOO_DEEP": ("chain_cut_off", "agent_name"),
}


def queue_notifications() -> bool:
    """Read the new rows of both logs. Returns whether more rows are waiting."""
    # Either log can cause the same alert, so one worker at a time reads both of them.
    with cursors.lock(CONSUMER, "calls") as locked:
        if not locked:
            return False
        more_calls = cursors.consume(CONSUMER, "calls", _queue_for_calls, IDS_PER_ROUND)
        more_events = cursors.consume(CONSUMER, "events", _queue_for_events, IDS_PER_ROUND)
    return more_calls or more_events


def _queue_for_calls(after_id: int, last_id: int) -> None:
    if not (channels := list(Channel.objects.filter(enabled=True))):
        return
    rows = CallRecord.objects.filter(pk__gt=after_id, pk__lte=last_id)
    Notification.objects.bulk_create(_for_tickets(rows, channels), batch_size=500)
    for code, (topic, column) in _ALERTS.items():
        failed = rows.filter(error_code=code).exclude(status=Status.REPLAYED)
        for first in failed.order_by(column, "pk").distinct(column):
            _queue_alert(topic, getattr(first, column), _describe(first))


def _queue_for_events(after_id: int, last_id: int) -> None:
    opened = Event.objects.filter(pk__gt=after_id, pk__lte=last_id, action="call.breaker_open")
    for connector in set(opened.values_list("subject", flat=True)):
        _queue_alert("breaker_open", connector, {"connector": connector})


def _for_tickets(rows: QuerySet[CallRecord], channels: list[Channel]) -> Iterator[Notification]:
    records = {row.call_id: row for row in rows.filter(status=Status.AWAITING_APPROVAL)}
    specs = {channel: channel.spec() for channel in channels}
    tickets = Ticket.objects.filter(pk__in=records, state=TicketState.OPEN)
    for ticket in tickets.defer("encrypted_arguments").prefetch_related("requirements"):
        # A person is asked for their own confirmation in their client, and not in a channel.
        needed = [one for one in ticket.requirements.all() if not one.by_user]
        if not needed:
            continue
        record = records[ticket.pk]
        groups = list(dict.fromkeys(name for one in needed for name in one.deciding_groups))
        data = _describe(record) | {
            "user": record.user_id,
            "user_verified": bool(ticket.user),
            "arguments": record.input_args,
            "groups": groups,
            "quorum": max(one.quorum for one in needed),
            "requirements": [
                {"groups": one.deciding_groups, "quorum": one.quorum} for one in needed
            ],
            "expires_at": ticket.expires_at.isoformat(timespec="seconds"),
        }
        reminder_at = ticket.expires_at - (ticket.expires_at - ticket.created_at) * REMINDER_SHARE
        about = {"subject": ticket.capability, "ticket": ticket, "data": data}
        for topic, due_at in (("ticket", ticket.created_at), ("reminder", reminder_at)):
            for channel, spec in specs.items():
                if spec.wants(topic) and spec.serves(groups):
                    yield Notification(channel=channel, topic=topic, due_at=due_at, **about)


def _queue_alert(topic: str, subject: str, data: dict[str, object]) -> None:
    since = timezone.now() - QUIET_PERIOD
    recent = Notification.objects.filter(created_at__gt=since, topic=topic, subject=subject)
    for channel in Channel.objects.filter(enabled=True).exclude(pk__in=recent.values("channel")):
        if channel.spec().wants(topic):
            channel.notifications.create(topic=topic, subject=subject, data=data)


def _describe(record: CallRecord) -> dict[str, object]:
    return {
        "call_id": str(record.call_id),
        "trace_id": record.trace_id,
        "agent": record.agent_name,
        "capability": record.tool_name,
        "connector": record.connector,
    }
