"""Writing to the audit log."""

from collections.abc import Iterable
from typing import Any

from django.utils import timezone

from audit.credentials import mask_credentials
from audit.masking import mask_text
from audit.models import CallRecord, Event
from runtime import postgres
from runtime.actors import Actor
from runtime.batching import batched

Row = dict[str, Any]

_INSERT_CALLS, _INSERT_EVENTS = postgres.insert_sql(CallRecord), postgres.insert_sql(Event)


def record_event(actor: Actor | str, action: str, subject: str, **details: Any) -> None:
    """Audit an event, in the caller's transaction."""
    record_events([event(actor, action, subject, **details)])


def record_events(rows: Iterable[Row]) -> None:
    Event.objects.bulk_create([Event(**row) for row in rows], batch_size=500)


def event(actor: Actor | str, action: str, subject: str, **details: Any) -> Row:
    """The row of an event. The log cannot be edited later, so its credentials are masked."""
    if isinstance(reason := details.get("reason"), str):  # A reason is free text.
        details["reason"] = mask_text(reason)
    if isinstance(actor, Actor):
        details |= actor.audit_details()
    return {
        "timestamp": timezone.now(),
        "actor": str(actor),
        "action": action,
        "subject": subject,
        "details": mask_credentials(details),
    }


@batched
async def commit_call(rows: list[Row]) -> list[None]:
    """Write a call's row from the event loop. The row is committed when this returns."""
    await postgres.connection("call log").rows(_INSERT_CALLS, postgres.json_batch(rows))
    return [None] * len(rows)


@batched
async def commit_event(rows: list[Row]) -> list[None]:
    await postgres.connection("event log").rows(_INSERT_EVENTS, postgres.json_batch(rows))
    return [None] * len(rows)
