"""Making the read that a capability names in `confirm` or `context`."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from gateway import audit_rows, outcomes
from gateway.checks import rate_limits, sequence
from gateway.execution import executor
from gateway.execution.circuit_breaker import ConnectorGuard, guard_of
from gateway.invocation import Invocation, Request
from gateway.outcomes import Code, Execution, Outcome


def prepare(call: Invocation, interface: str, name: str, arguments: dict[str, Any]) -> Invocation:
    """A read by the same caller and in the same trace as `call`, with its checks done."""
    request = Request(
        interface,
        name,
        arguments,
        trace_id=call.trace_id,
        parent_call_id=call.call_id,
        session_id=call.session_id,
        user_hint=call.user_id,
    )
    prepared = Invocation.start(call.snapshot, replace(call.caller, delegation=None), request)
    prepared.labels = call.labels
    prepared.checks = sequence.run(prepared)
    return prepared


async def read(
    call: Invocation,
    interface: str,
    name: str,
    arguments: dict[str, Any],
    held: ConnectorGuard | None = None,
) -> Outcome:
    """Send and audit a read on the operator's authority. `call` may hold a permit for `held`."""
    prepared = prepare(call, interface, name, arguments)
    execution = await _send(prepared, held)
    execution.outcome.metadata = prepared.metadata()
    await audit_rows.commit(prepared, execution, cost=0)
    return execution.outcome


async def _send(prepared: Invocation, held: ConnectorGuard | None) -> Execution:
    if failure := prepared.checks.failure:
        return Execution(failure.outcome())
    if dropped := prepared.checks.dropped:
        message = f"The read has no argument {dropped[0]}."
        return Execution(outcomes.failure(Code.VALIDATION_ERROR, message))
    if refusal := await rate_limits.take_tokens(prepared):
        return Execution(refusal)
    guard, agent = guard_of(prepared.tool.connector), prepared.caller.agent.name
    if not (permit := nullcontext() if guard is held else guard.acquire(agent)):
        return Execution(guard.refusal())
    with permit:
        return await executor.execute(prepared, guard)
