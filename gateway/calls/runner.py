"""Sending a stored call and recording how it ended, in the web process and in the worker alike.

Nothing here raises once a write may have been sent, since an error could say that it was not.
"""

import logging
from functools import partial

from gateway import outcomes
from gateway.calls import confirmation, leases, store, transitions
from gateway.calls.confirmation import Finding
from gateway.execution import executor
from gateway.execution.circuit_breaker import ConnectorGuard
from gateway.hooks import result_stage
from gateway.invocation import Invocation
from gateway.models import Call
from gateway.outcomes import Code, Execution, Metadata, Outcome
from gateway.results import handling, stored_parts
from runtime import background
from runtime.errors import BackendUnavailable
from runtime.tracing import traced

_GATEWAY_FAILED = "the gateway failed while handling it"

log = logging.getLogger(__name__)


async def send(call: Invocation, stored: Call, guard: ConnectorGuard) -> Execution:
    try:
        await confirmation.check_before_sending(call, stored, guard)
    except BackendUnavailable as error:
        return Execution(outcomes.unavailable(error))
    try:
        return await executor.execute(call, guard)
    except Exception:
        log.exception("Call %s failed", stored.id)
        return Execution(outcomes.unknown(_GATEWAY_FAILED), attempts=1, sent=True)


async def finish(call: Invocation, stored: Call, execution: Execution) -> Outcome:
    """Run the call's `confirm` check and its hooks if it needs them, and commit its outcome."""
    try:
        execution.outcome = await _confirm(call, stored, execution.outcome)
        if call.has_hooks:
            execution.outcome = await result_stage.ask_hooks(call, execution.outcome)
            if execution.outcome.has_code(Code.DENIED):
                stored.record["rule"] = call.checks.rule
        await handling.attach(call, execution.outcome)
        if execution.outcome.status == "unknown":
            log.warning("The outcome of a call to %s is unknown", stored.capability)
        return await _commit(call, stored, execution)
    except Exception:
        log.exception("Call %s could not be finished", stored.id)
        return _with_metadata(stored, outcomes.unknown(_GATEWAY_FAILED))


def commit_eventually(move: transitions.Move, outcome: Outcome | None = None) -> None:
    """Keep trying to commit a move while Postgres is unavailable, and hold its lease meanwhile."""

    async def keep_trying() -> None:
        with leases.held(move.id):
            await background.retry_until_available(partial(_save_and_move, move, outcome))

    background.spawn(keep_trying())


async def _confirm(call: Invocation, stored: Call, outcome: Outcome) -> Outcome:
    """The check runs when the upstream answered, unless its evidence already shows the effect."""
    spec = call.tool.spec
    unproved_success = outcome.code == 0 and not spec.evidence
    lacks_evidence = outcome.error and "result" in outcome.error.details
    if not (spec.confirm and (unproved_success or lacks_evidence)):
        return outcome
    result = confirmation.result_in(outcome)
    match await confirmation.check(call, spec.confirm, stored, result):
        case Finding.PROVED:
            return confirmation.confirmed(outcome, spec.confirm.capability)
        case Finding.NOT_YET:
            return outcomes.unknown("the service answered, but no change shows yet", result=result)
    return outcome


@traced("audit")
async def _commit(call: Invocation, stored: Call, execution: Execution) -> Outcome:
    move = transitions.to_end(stored, execution, call)
    try:
        if await _save_and_move(move, execution.outcome):
            return execution.outcome
        ended = await store.find(move.id)  # Its lease expired, and the sweeper ended it.
        if ended is None:
            return execution.outcome
        return await stored_parts.load(ended.outcome(), stored.agent_id)
    except BackendUnavailable as error:
        commit_eventually(move, execution.outcome)
        not_recorded = outcomes.unknown("it was sent, but could not be recorded yet")
        return _with_metadata(
            stored, not_recorded if execution.sent else outcomes.unavailable(error)
        )


async def _save_and_move(move: transitions.Move, outcome: Outcome | None) -> bool:
    if outcome:
        await stored_parts.save(move.id, outcome)
    return await transitions.commit(move)


def _with_metadata(stored: Call, outcome: Outcome) -> Outcome:
    outcome.metadata = Metadata(**stored.metadata)
    return outcome
