"""Leases on running calls, and the sweeper that handles expired leases and deadlines."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.db import transaction
from django.db.models.functions import Now

from approvals.actions import expire_overdue
from gateway import outcomes
from gateway.calls import store, transitions
from gateway.checks import delegation
from gateway.models import Call, State
from gateway.outcomes import Execution
from runtime import postgres
from runtime.errors import BackendUnavailable

SWEEP_BATCH = 500
_RENEW_EVERY_S = 2

# Locked rows are skipped, to avoid a deadlock. Whoever has locked one is ending that call.
_RENEW = f"""
    UPDATE gateway_call SET due_at = now() + interval '{transitions.LEASE_S} s'
    WHERE id = ANY(ARRAY(
        SELECT id FROM gateway_call WHERE id = ANY(%s::uuid[]) AND state = 'running'
        FOR UPDATE SKIP LOCKED
    ))
"""

_held: set[str] = set()


@contextmanager
def held(call_id: str) -> Iterator[None]:
    _held.add(call_id)
    try:
        yield
    finally:
        _held.discard(call_id)


async def keep_renewing() -> None:
    while True:
        await asyncio.sleep(_RENEW_EVERY_S)
        if _held:
            with suppress(BackendUnavailable):
                await postgres.connection("leases").rows(_RENEW, list(_held))


def sweep() -> bool:
    """Recover abandoned calls, and end overdue calls and tickets. True if there may be more."""
    expire_overdue()
    calls = Call.objects.defer("encrypted_arguments").order_by()
    with transaction.atomic():
        calls = calls.select_for_update(skip_locked=True)
        abandoned = calls.filter(state=State.RUNNING, due_at__lt=Now())[:SWEEP_BATCH]
        overdue = calls.filter(state=State.QUEUED, start_by__lte=Now())[:SWEEP_BATCH]
        moved = transitions.commit_blocking(
            *map(_recover, abandoned),
            *(transitions.to_end(call, Execution(outcomes.expired())) for call in overdue),
        )
    return len(moved) >= SWEEP_BATCH


def _recover(call: Call) -> transitions.Move:
    """Only a read is run again. A write may already have been sent."""
    chain = store.restrictions(call).chain
    if call.effect == "read" and not delegation.has_nested_writes(str(call.id), chain):
        return transitions.to_queue(call)
    outcome = outcomes.unknown("the gateway process that was sending it stopped")
    return transitions.to_end(call, Execution(outcome, attempts=1, sent=True))
