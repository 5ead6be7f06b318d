"""The path of every call, from any interface.

1. Admit it: the sequence of checks, its account, rate limits, hooks, budgets and the breaker.
2. Deduplicate it: a call that repeats an earlier one gets that call's reply.
3. Send it, queue it, or open a ticket for it.
4. Show its result to any hooks, commit its audit row, and release its reply.
"""

import logging

from django.conf import settings

from acl.callers import Caller
from audit.models import Status
from gateway import audit_rows, outcomes
from gateway.calls import admission, idempotency, leases, pubsub, runner, store, transitions
from gateway.checks import accounts, budgets, labels, rate_limits, sequence
from gateway.execution import token_refresh
from gateway.execution.call_files import files_for, references_in
from gateway.execution.circuit_breaker import Permit, guard_of
from gateway.execution.executor import execute
from gateway.hooks import call_stage, result_stage
from gateway.invocation import CheckResult, Invocation, Request
from gateway.models import Call
from gateway.monitoring.spans import observed
from gateway.outcomes import NO_DATA, Code, Execution, Outcome, Refusal
from gateway.results import handling, release
from gateway.snapshot import Snapshot
from runtime import background
from runtime.errors import BackendUnavailable
from runtime.tracing import traced

log = logging.getLogger(__name__)


async def handle(snapshot: Snapshot, caller: Caller, request: Request) -> Outcome:
    """Answer an authenticated request. Its audit row is committed by the time this returns."""
    if request.name == idempotency.REPEAT_TOOL:
        try:
            request = await idempotency.request_to_repeat(snapshot, caller, request)
        except Refusal as refusal:
            return await refuse(snapshot, caller, request, refusal)
    call = Invocation.start(snapshot, caller, request)
    return await observed(call, _handle(call), "SERVER")


async def refuse(snapshot: Snapshot, caller: Caller, request: Request, refusal: Refusal) -> Outcome:
    """Audit a request that was refused before it became a call."""
    call = Invocation.start(snapshot, caller, request)
    call.checks = CheckResult(request.name)
    return await release.reply(call, await _audit(call, Execution(refusal.outcome)))


async def _handle(call: Invocation) -> Outcome:
    try:
        outcome = await _run(call)
    except Refusal as refusal:
        outcome = await _end_unsent(call, refusal.outcome)
    except BackendUnavailable as error:
        outcome = await _end_unsent(call, outcomes.unavailable(error))
    except Exception:
        log.exception("Call %s failed", call.call_id)
        bug = outcomes.failure(Code.INTERNAL, f"The gateway failed on this call. {NO_DATA}")
        outcome = await _end_unsent(call, bug)
    return await release.reply(call, outcome)


async def _run(call: Invocation) -> Outcome:
    if refusal := await _admit(call):
        return await _end_unsent(call, refusal)

    tool = call.tool
    if call.checks.requirements or call.request.background or tool.spec.mode == "async":
        return await _defer(call)

    # The executor would do this too, but the call would hold a permit while it waits.
    if token_refresh.is_due(call) and (refusal := await token_refresh.prepare(call)):
        return await _end_unsent(call, refusal)

    guard, agent = guard_of(tool.connector), call.caller.agent.name
    if not (permit := guard.acquire(agent) or await guard.wait_for_permit(agent)):
        outcome = await _end_unsent(call, guard.refusal())
        await guard.delay_refusal()
        return outcome
    return await (_read(call, permit) if tool.effect == "read" else _write(call, permit))


async def _admit(call: Invocation) -> Outcome | None:
    """The refusal of a call that fails a check, lacks an account, or a limit or hook stops."""
    uses_labels = call.snapshot.policy.rule_index.uses_labels
    if uses_labels:
        call.labels = await labels.of_caller(call.snapshot, call.caller, call.session_id)
    call.checks = await sequence.run_without_blocking(call)
    if call.request.is_large:
        await call.encode_many_arguments()
    if uses_labels and not call.checks.failure and references_in(call.encoded_arguments):
        await files_for(call)  # The files in its arguments add their labels to the session.
        if not call.file_labels.issubset(call.labels):
            call.labels = await labels.of_caller(call.snapshot, call.caller, call.session_id)
            call.checks = await sequence.run_without_blocking(call)
    if failure := call.checks.failure:
        return failure.outcome()
    return (
        await accounts.check(call)
        or await rate_limits.take_tokens(call)
        or (await call_stage.ask_hooks(call) if call.has_hooks else None)
        or await budgets.charge(call)
    )


async def _read(call: Invocation, permit: Permit) -> Outcome:
    with permit:
        execution = await execute(call, permit.guard)
    if call.has_hooks:
        execution.outcome = await result_stage.ask_hooks(call, execution.outcome)
    await handling.attach(call, execution.outcome)
    return await _audit(call, execution)


async def _write(call: Invocation, permit: Permit) -> Outcome:
    with leases.held(call.call_id):
        with permit:
            stored = admission.new_call(call, deferred=False)
            try:
                if refusal := await _store_unless_duplicate(call, stored):
                    return await _end_unsent(call, refusal)
            except admission.PerhapsStored as error:
                # If the row exists, end it as unsent. The sweeper would end it as unknown.
                stored.charged = []
                unsent = Execution(outcomes.unavailable(error))
                runner.commit_eventually(transitions.to_end(stored, unsent))
                raise
            execution = await runner.send(call, stored, permit.guard)
        return await runner.finish(call, stored, execution)


async def _defer(call: Invocation) -> Outcome:
    await files_for(call)  # A missing file is refused now, and not after the wait.
    stored = admission.new_call(call, deferred=True)
    try:
        if refusal := await _store_unless_duplicate(call, stored):
            return await _end_unsent(call, refusal)
    except admission.PerhapsStored as error:
        background.spawn(_audit_if_not_stored(call, outcomes.unavailable(error)))
        outcome = outcomes.unknown("the gateway cannot tell whether it accepted the call")
        outcome.metadata = call.metadata()
        return outcome
    if not call.checks.requirements:
        pubsub.wake_worker_soon()
    return stored.outcome()


@traced("store")
async def _store_unless_duplicate(call: Invocation, stored: Call) -> Outcome | None:
    """One statement looks for an earlier call and stores this one, so a first call costs one."""
    match await admission.insert(call, stored):
        case "duplicate":
            # `_deduplicate` replaces this reply, unless the earlier call has ended meanwhile.
            message = "An identical call has just ended. Try again."
            return outcomes.failure(Code.BUSY, message, retry_after=1)
        case "too many tickets":
            return outcomes.failure(
                Code.TOO_LARGE,
                f"You already have {settings.REACH_MAX_OPEN_TICKETS} calls waiting for approval, "
                "which is the limit, so nothing was done. Wait for them, or cancel some.",
            )
    return None


async def _end_unsent(call: Invocation, refusal: Outcome) -> Outcome:
    return await _audit(call, Execution(await _deduplicate(call, refusal)))


async def _deduplicate(call: Invocation, refusal: Outcome) -> Outcome:
    """If a refused call repeats an earlier one, that call's reply replaces the refusal."""
    denied = refusal.has_code(Code.DENIED)
    try:
        return await idempotency.earlier_reply(call, identical_too=not denied) or refusal
    except BackendUnavailable as error:
        return outcomes.unavailable(error)


async def _audit_if_not_stored(call: Invocation, outcome: Outcome) -> None:
    if await background.retry_until_available(lambda: store.find(call.call_id)) is None:
        await _audit(call, Execution(outcome))


async def _audit(call: Invocation, execution: Execution) -> Outcome:
    """Audit a call that is not stored. If that fails, the caller gets no data."""
    outcome, own = execution.outcome, call.metadata()
    try:
        if outcome.metadata.replayed:
            await audit_rows.commit(
                call, execution, status=Status.REPLAYED, duration_ms=own.duration_ms
            )
        else:
            own.output_mismatch, outcome.metadata = outcome.metadata.output_mismatch, own
            await audit_rows.commit(call, execution)
    except BackendUnavailable as error:
        outcome = outcomes.unavailable(error)
        outcome.metadata = own
    if not execution.sent:
        await rate_limits.refund(call)
        await budgets.refund(call)
    return outcome
