"""The one executor, which sends a call within its timeout and retries it where that is safe."""

import asyncio
import logging
import math
from functools import partial
from time import monotonic

from connectors.base import (
    Answered,
    LostWithOneServer,
    NotSent,
    Outbound,
    PerhapsSent,
    SendError,
    ToolFailed,
)
from connectors.files import Files
from gateway import outcomes
from gateway.checks import delegation
from gateway.execution import retries, streaming, upstream_outcomes
from gateway.execution.call_files import files_for
from gateway.execution.circuit_breaker import ConnectorGuard
from gateway.execution.upstream_outcomes import TimedOut
from gateway.invocation import Invocation
from gateway.outcomes import Execution, Outcome, Refusal
from registry.catalogue import Tool
from runtime.errors import BackendUnavailable
from runtime.tracing import traced

TIMEOUT_MS = 10_000
# For background and streamed calls.
LONG_TIMEOUT_MS = 600_000

log = logging.getLogger(__name__)


async def execute(call: Invocation, guard: ConnectorGuard) -> Execution:
    """Send a call that has passed its checks. The caller holds a permit from `guard`."""
    tool, redact = call.tool, call.tool.connector.redact
    if tool.connector.sender is None:
        return Execution(upstream_outcomes.not_set_up(tool.connector.setup_error))
    try:
        files = await files_for(call)
    except Refusal as refusal:
        return Execution(refusal.outcome)
    except BackendUnavailable as unavailable:
        return Execution(outcomes.unavailable(unavailable))

    is_long = call.request.background or call.request.stream
    timeout_ms = tool.spec.timeout_ms or (LONG_TIMEOUT_MS if is_long else TIMEOUT_MS)
    deadline = monotonic() + timeout_ms / 1000
    attempts, sent, in_doubt = 0, False, False
    while True:
        attempts, began = attempts + 1, monotonic()
        try:
            outcome = await _attempt(call, files, deadline - began)
        except Exception as caught:
            error = _as_send_error(tool, caught, timeout_ms)
        else:
            guard.record_success()
            return Execution(outcome, attempts, sent=True)

        log.info("Attempt %d at %s failed: %s", attempts, tool.name, redact(str(error)))
        had_effects = await retries.had_side_effects(call, error)
        sent |= had_effects or not isinstance(error, NotSent)
        in_doubt |= had_effects or not (isinstance(error, NotSent | ToolFailed) or error.refused)
        if isinstance(error, Answered) and error.status in (429, 503):
            guard.record_overload(began, error.retry_after)
        delay = math.inf if had_effects else retries.delay_before_retry(tool, error, attempts)
        if monotonic() + delay >= deadline:
            _update_breaker(guard, error)
            return Execution(upstream_outcomes.on_error(tool, error, in_doubt), attempts, sent)
        await asyncio.sleep(delay)


@traced("upstream", "CLIENT")
async def _attempt(call: Invocation, files: Files, seconds_left: float) -> Outcome:
    tool, connector = call.tool, call.tool.connector
    assert connector.sender
    outbound = Outbound(call.call_id, call.arguments, tool.effect != "read", seconds_left, files)
    outbound.caller = call.caller.owner
    if connector.calls_back:
        outbound.context = partial(delegation.sign_context, call, seconds_left)
    send = partial(connector.sender.send, tool.spec, outbound)
    if stream := call.request.stream:
        data = await streaming.relay(call, stream, outbound, send)
    else:
        async with asyncio.timeout(seconds_left):
            data = await send()
    data = connector.redact.result(data, may_be_chunks=outbound.may_be_chunks)
    return upstream_outcomes.on_answer(tool, data, outbound)


def _as_send_error(tool: Tool, error: Exception, timeout_ms: int) -> SendError:
    if isinstance(error, SendError):
        return error
    if isinstance(error, TimeoutError):
        return TimedOut(f"it did not answer within {timeout_ms} ms")
    if not isinstance(error, BackendUnavailable):
        connector = tool.connector
        log.error("Connector %s failed: %s", connector.name, connector.redact(repr(error)))
    return PerhapsSent("the gateway failed while reading its answer", transient=False)


def _update_breaker(guard: ConnectorGuard, error: SendError) -> None:
    """A 429 counts as neither a success nor a failure."""
    if upstream_outcomes.is_definite_answer(error):
        guard.record_success()
    elif error.transient and not (error.refused or isinstance(error, LostWithOneServer)):
        guard.record_failure()
