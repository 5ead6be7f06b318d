"""Finding a stored call for its owner, and waiting for it to end."""

import asyncio
from contextlib import suppress
from uuid import UUID

from acl.callers import Caller
from gateway.calls import pubsub, store
from gateway.models import Call
from gateway.outcomes import Code, Refusal
from gateway.results import release
from gateway.snapshot import Snapshot
from runtime import background, postgres

MAX_WAIT_S = 60
_POLL_S = 1


async def find(snapshot: Snapshot, caller: Caller, call_id: str) -> Call:
    """Someone else's call looks the same as one that was never made."""
    with suppress(ValueError):
        stored = await store.find(str(UUID(call_id)))
        if stored and release.may_read(snapshot, caller, stored):
            await mark_collected(stored)
            return stored
    raise Refusal(
        Code.NOT_FOUND,
        "You have no such call. Only writes, queued calls and calls that need approval are kept.",
    )


async def mark_collected(stored: Call) -> None:
    """Record that the caller of a confirmed call is about to get its outcome."""
    if stored.uncollected and not stored.pending:
        sql = "UPDATE gateway_call SET uncollected = false WHERE id = %s"
        await postgres.rows(sql, stored.id)


async def wait_until_ended(stored: Call, seconds: float) -> None:
    """Return when the call ends, the time is up or the process stops. It holds no connection."""
    call_id = str(stored.id)
    with pubsub.subscribe(call_id) as changed, suppress(TimeoutError):
        async with asyncio.timeout(min(seconds, MAX_WAIT_S)):
            while not background.stopping.is_set() and await store.is_pending(call_id):
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), _POLL_S)
                changed.clear()
