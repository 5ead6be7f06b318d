"""Background jobs on stored calls: sending, recovering, checking and deleting them."""

import asyncio
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from approvals.models import Ticket
from gateway import snapshot
from gateway.calls import callbacks, confirmation, restore_detection, store, sweeper, transitions
from gateway.calls.backoff import Schedule
from gateway.calls.confirmation import Finding
from gateway.calls.dispatcher import Dispatcher
from gateway.models import Call, Spend
from gateway.outcomes import Execution
from gateway.states import State
from runtime.background import Job, orm_job

BATCH = 2000
# A session's budget is forgotten once it has been idle this long.
IDLE_BUDGET = timedelta(days=90)


def jobs(call_queued: asyncio.Event) -> list[Job]:
    deliver_callbacks = Job(callbacks.deliver_due)
    dispatcher = Dispatcher(on_room=call_queued.set, on_callback=deliver_callbacks.wakeup.set)
    return [
        Job(dispatcher.dispatch, call_queued),
        deliver_callbacks,
        Job(restore_detection.safe_to_send),  # With no calls, it only advances the watermark.
        Job(Schedule("due_at", "state = 'unknown'", _recheck)),
        orm_job(sweeper.sweep),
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


async def _recheck(stored: Call) -> bool:
    """Run the `confirm` check of an unknown outcome. True if there is no use in another."""
    config = await snapshot.current()
    tool = config.catalogue.tools.get(stored.capability)
    agent = config.policy.agents.get(stored.agent_name)
    # If the capability's target has changed, the check would look at some other system.
    if not (tool and (confirm := tool.spec.confirm) and agent and tool.terms == stored.terms):
        return True
    call, unknown = store.resume(config, agent, stored), stored.outcome()
    finding = await confirmation.check(call, confirm, stored, confirmation.result_in(unknown))
    if finding is Finding.PROVED:
        outcome = confirmation.confirmed(unknown, confirm.capability)
        execution = Execution(outcome, stored.record["attempts"], sent=True)
        await transitions.commit(transitions.to_end(stored, execution, call))
    return finding is not Finding.NOT_YET
