"""Detecting that the database was restored, and holding the calls that may have run since.

A worker increments the `Watermark` row each second, and between claiming and sending writes.
A restore leaves at least one of three signs:

- The counter is below a copy that was kept outside the database.
- The row's `xmin` is not the transaction id stored in it, since loading a dump rewrites the row.
- Postgres is on a later timeline, as it is after point-in-time recovery or a failover.
"""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial

from django.db import transaction
from django.db.models import Q

from approvals import actions as approvals
from approvals.models import Ticket, TicketState
from audit.writer import record_event
from gateway import outcomes
from gateway.calls import restore_watermarks, transitions
from gateway.calls.restore_watermarks import Copies, Copy
from gateway.models import PENDING, Call, State
from gateway.outcomes import Execution
from runtime import postgres
from runtime.actors import GATEWAY, Actor, Forbidden
from runtime.errors import BackendUnavailable
from runtime.orm_threads import execute, run_orm

BATCH = 500
CAUSE = "the gateway was restored from a backup made before it ended, and it may have run since"

log = logging.getLogger(__name__)

# `created_at` comes from a web process, whose clock may be ahead of the database's.
_LATEST = "greatest(now(), (SELECT max(created_at) FROM gateway_call))"
_STAMP = "transaction_id = pg_current_xact_id()::xid::text, timeline = runtime_timeline()"
_ADVANCE = f"""
    UPDATE runtime_watermark SET counter = counter + 1, {_STAMP}
    WHERE counter >= %s AND transaction_id = xmin::text AND timeline >= runtime_timeline()
    RETURNING counter, {_LATEST}, held_until, ARRAY(
        SELECT id::text FROM gateway_call WHERE id = ANY(%s::uuid[]) AND state = 'running'
    )
"""
_INSPECT = f"""
    SELECT counter, transaction_id <> xmin::text, timeline < runtime_timeline(), {_LATEST}
    FROM runtime_watermark FOR UPDATE
"""
_ACCEPT = f"""
    UPDATE runtime_watermark
    SET counter = greatest(counter, %s), held_until = greatest(held_until, %s), {_STAMP}
"""


async def safe_to_send(claimed: Sequence[Call] = ()) -> list[Call]:
    """Advance the watermark, and return the claimed calls that no restore has affected."""
    ids = [str(call.id) for call in claimed]
    # The copies are read first, so that they are ahead of the database only after a restore.
    copies = await restore_watermarks.read()
    rows = await postgres.connection("watermark").rows(_ADVANCE, copies.highest.counter, ids)
    if not rows:
        await run_orm(partial(hold_if_restored, copies))
        return await safe_to_send(claimed)
    [(counter, latest, held_until, running)] = rows
    mark = Copy(counter, latest.timestamp())
    await restore_watermarks.save(mark, share=copies.shared is not None)
    calls = [call for call, call_id in zip(claimed, ids, strict=True) if call_id in running]
    if held_until and any(c.effect != "read" and c.created_at <= held_until for c in calls):
        await run_orm(partial(_hold, held_until, "calls were loaded after the restore was seen"))
        return await safe_to_send(claimed)
    return calls


def hold_if_restored(copies: Copies | None = None) -> None:
    highest, shared = copies or restore_watermarks.read_blocking()
    with transaction.atomic():
        if not (rows := execute(_INSPECT)):
            raise BackendUnavailable("Postgres")  # A dump is still being loaded.
        [(counter, reloaded, recovered, latest)] = rows
        held_until = None
        if counter < highest.counter:
            # That copy was made after the backup, so a later call was accepted after the restore.
            held_until = datetime.fromtimestamp(highest.time, UTC)
            _hold(held_until, "it has lost changes that were committed")
        elif reloaded:
            held_until = latest
            _hold(held_until, "it was loaded from a dump")
        elif recovered and not (shared and 0 < shared.counter == counter):
            held_until = latest
            _hold(held_until, "it was recovered or failed over, and may have lost changes")
        execute(_ACCEPT, [highest.counter, held_until])


def hold_all(*, actor: Actor, subject: str) -> str:
    """Hold every unfinished write after a known restore, even if it could not be detected."""
    if not actor.has_host_access:
        raise Forbidden
    highest = restore_watermarks.read_blocking().highest
    with transaction.atomic():
        [(*_, latest)] = execute(_INSPECT)
        execute(_ACCEPT, [highest.counter, latest])
        return _hold_unfinished(latest, actor, subject)


def _hold(accepted_by: datetime, sign: str) -> None:
    summary = _hold_unfinished(accepted_by, GATEWAY, sign)
    message = "The database seems to have been restored: %s. Unfinished writes are held. %s"
    transaction.on_commit(partial(log.warning, message, sign, summary))


def _hold_unfinished(accepted_by: datetime, actor: Actor, subject: str) -> str:
    """Make unfinished writes unknown, and cancel open tickets. Returns a summary for a person."""
    doubtful = Q(state=State.AWAITING_APPROVAL) | Q(state__in=PENDING) & ~Q(effect="read")
    calls = Call.objects.filter(doubtful, created_at__lte=accepted_by).defer("encrypted_arguments")
    tickets = Ticket.objects.filter(state=TicketState.OPEN, created_at__lte=accepted_by)
    with transaction.atomic():
        # A decision locks the ticket before its call, and the same order avoids a deadlock.
        ticket_ids = list(tickets.select_for_update().values_list("pk", flat=True))
        unknown, closed = 0, len(ticket_ids)
        while batch := list(calls[:BATCH]):
            unknown += len(transitions.commit_blocking(*map(_to_unknown, batch)))
        for ticket_id in ticket_ids:
            approvals.cancel(ticket_id, actor=actor)
        record_event(actor, "backup.restore", subject, unknown=unknown, tickets_closed=closed)
    return f"Calls now unknown, to settle in the console: {unknown}. Tickets closed: {closed}."


def _to_unknown(call: Call) -> transitions.Move:
    return transitions.to_end(call, Execution(outcomes.unknown(CAUSE), sent=True))
