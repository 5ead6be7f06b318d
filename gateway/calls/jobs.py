"""Background jobs on stored calls: sending, recovering, checking and deleting them."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from approvals.models import Ticket
from gateway import snapshot
from gateway.calls import callbacks, confirmation, leases, restore_detection, store, transitions
from gateway.calls.confirmation import Finding
from gateway.calls.dispatcher import Dispatcher
from gateway.models import Call, Spend, State
from gateway.outcomes import Execution
from runtime import background, offload, postgres
from runtime.background import Job, orm_job

BATCH = 2000
# A session's budget is forgotten once it has been idle this long.
IDLE_BUDGET = timedelta(days=90)
MAX_ATTEMPTS_AT_ONCE = 200
# How long one attempt may take before another worker takes it over.
ATTEMPT_LEASE_S = 30


def jobs(call_queued: asyncio.Event) -> list[Job]:
    deliver_callbacks = Job(RetrySchedule("callback_at", "true", callbacks.deliver))
    dispatcher = Dispatcher(on_room=call_queued.set, on_callback=deliver_callbacks.wakeup.set)
    return [
        Job(dispatcher.dispatch, call_queued),
        deliver_callbacks,
        Job(restore_detection.safe_to_send),  # With no calls, it only advances the watermark.
        Job(RetrySchedule("due_at", "state = 'unknown'", _recheck)),
        orm_job(leases.sweep),
    ]


def delete_old_calls() -> None:
    """Delete finished calls with their arguments and results. Their audit rows stay.

    A call whose outcome is unknown is kept until someone settles it.
    """
    cutoff = timezone.now() - timedelta(days=settings.REACH_CALL_RETENTION_DAYS)
    old = Call.objects.filter(created_at__lt=cutoff, finished_at__lt=cutoff)
    old = old.exclude(state=State.UNKNOWN).order_by()
    while ids := list(old.values_list("pk", flat=True)[:BATCH]):
        with transaction.atomic():
            Ticket.objects.filter(pk__in=ids).only("pk").delete()
            Call.objects.filter(pk__in=ids).only("pk").delete()
    Spend.objects.filter(updated_at__lt=timezone.now() - IDLE_BUDGET).delete()


async def _recheck(stored: Call) -> float | None:
    """Run the `confirm` check of an unknown outcome. None if there is no use in another."""
    config = await snapshot.current()
    tool = config.catalogue.tools.get(stored.capability)
    agent = config.policy.agents.get(stored.agent_name)
    # If the capability's target has changed, the check would look at some other system.
    if not (tool and (confirm := tool.spec.confirm) and agent and tool.terms == stored.terms):
        return None
    caller, size = store.caller_of(agent, stored), len(stored.encrypted_arguments)
    call = await offload.in_thread_if_large(agent.id, size, store.resume, config, caller, stored)
    unknown = stored.outcome()
    finding = await confirmation.check(call, confirm, stored, confirmation.result_in(unknown))
    if finding is Finding.PROVED:
        outcome = confirmation.confirmed(unknown, confirm.capability)
        execution = Execution(outcome, stored.record["attempts"], sent=True)
        await transitions.commit(transitions.to_end(stored, execution, call))
    return 0 if finding is Finding.NOT_YET else None


class RetrySchedule:
    """Runs `attempt` on each call whose `column` has come due, until it returns None.

    Each delay is the time since the call finished, but at least a second and at most an hour.
    If `attempt` returns more seconds than that, they are the delay. The attempts stop after a day.
    """

    def __init__(
        self, column: str, condition: str, attempt: Callable[[Call], Awaitable[float | None]]
    ) -> None:
        self._attempt = attempt
        self._in_flight: set[asyncio.Future[None]] = set()
        self._claim = f"""
            UPDATE gateway_call AS call SET {column} = now() + interval '{ATTEMPT_LEASE_S} s'
            WHERE id = ANY(ARRAY(
                SELECT id FROM gateway_call WHERE {condition} AND {column} <= now()
                ORDER BY {column} LIMIT %s FOR UPDATE SKIP LOCKED
            ))
            RETURNING {store.COLUMNS}
        """
        self._reschedule = f"""
            UPDATE gateway_call SET {column} = CASE
                WHEN NOT %s AND finished_at > now() - interval '1 day'
                THEN now() + greatest(
                    least(now() - finished_at, '1 hour'), '1 s', make_interval(secs => %s)
                ) END
            WHERE id = %s AND state = %s
        """

    async def __call__(self) -> bool:
        """Start the attempts that are due. Returns whether there were any."""
        rows = await postgres.rows(self._claim, MAX_ATTEMPTS_AT_ONCE - len(self._in_flight))
        for row in rows:
            task = background.spawn(self._run_attempt(store.from_row(row)))
            self._in_flight.add(task)
            task.add_done_callback(self._in_flight.discard)
        return bool(rows)

    async def _run_attempt(self, call: Call) -> None:
        delay = await self._attempt(call)
        await postgres.rows(self._reschedule, delay is None, float(delay or 0), call.id, call.state)
