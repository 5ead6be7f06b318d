"""The one executor, which sends a call within its timeout and retries it where that is safe."""

import asyncio
import logging
import math
from functools import partial
from time import monotonic

from connectors import large_replies
from connectors.base import (
    ACCOUNT_STATUSES,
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
from gateway.execution import retries, step_up, streaming, token_refresh, upstream_outcomes
from gateway.execution.call_files import files_for
from gateway.execution.circuit_breaker import ConnectorGuard
from gateway.execution.upstream_outcomes import TimedOut
from gateway.invocation import Invocation
from gateway.outcomes import Code, Execution, Outcome, Refusal
from registry.catalogue import Tool
from runtime.errors import BackendUnavailable
from runtime.timeouts import Timeout
from runtime.tracing import traced

TIMEOUT_MS = 10_000
# For background and streamed calls.
LONG_TIMEOUT_MS = 600_000

log = logging.getLogger(__name__)


async def execute(call: Invocation, guard: ConnectorGuard) -> Execution:
    """Send a call that has passed its checks. The caller holds a permit from `guard`."""
    tool = call.tool
    if tool.connector.sender is None:
        return Execution(upstream_outcomes.not_set_up(tool.connector.setup_error))
    try:
        files = await files_for(call)
        # The pipeline has just prepared a read's token. A write has waited for more since.
        is_ready = not tool.connector.account_auth or (call.account and tool.effect == "read")
        if not is_ready and (no_token := await token_refresh.prepare(call)):
            return Execution(no_token)
    except Refusal as refusal:
        return Execution(refusal.outcome)
    except BackendUnavailable as unavailable:
        return Execution(outcomes.unavailable(unavailable))

    stream = call.request.stream
    is_long = call.request.background or (stream and (stream.wants_chunks or stream.question_modes))
    timeout_ms = tool.spec.timeout_ms or (LONG_TIMEOUT_MS if is_long else TIMEOUT_MS)
    deadline = monotonic() + timeout_ms / 1000
    attempts, sent, in_doubt, may_refresh = 0, False, False, call.account is not None
    while True:
        attempts, began = attempts + 1, monotonic()
        try:
            outcome = await _attempt(call, files, deadline - began)
        except Exception as caught:
            error = _as_send_error(call, caught, timeout_ms)
        else:
            guard.record_success()
            return Execution(outcome, attempts, sent=True)
        finally:
            large_replies.end_attempt()

        log.info("Attempt %d at %s failed: %s", attempts, tool.name, call.redact(str(error)))
        had_effects = await retries.had_side_effects(call, error)
        in_doubt |= had_effects or not (isinstance(error, NotSent | ToolFailed) or error.refused)
        is_personal = _concerns_one_person(tool, error)
        # A person's own rate limit is not waited out, since that would hold a permit.
        may_retry = not (had_effects or (is_personal and error.status == 429))
        if may_refresh and error.status == 401 and not isinstance(error, ToolFailed):
            may_refresh, error.transient = False, True
            if no_token := await token_refresh.replace_rejected(call, deadline - monotonic()):
                may_have_applied = in_doubt and tool.effect != "read"
                if no_token.has_code(Code.CONNECT_REQUIRED) and not may_have_applied:
                    # The upstream did nothing, so this attempt uses up no budget or message id.
                    return Execution(no_token, attempts, sent)
                may_retry = False
        scope = "" if in_doubt else error.required_scope
        if scope and (link := await step_up.ask_to_connect_again(call, scope)):
            return Execution(link, attempts, sent)
        sent |= had_effects or not isinstance(error, NotSent)
        if isinstance(error, Answered) and error.status in (429, 503) and not is_personal:
            guard.record_overload(began, error.retry_after)
        delay = retries.delay_before_retry(tool, error, attempts) if may_retry else math.inf
        if monotonic() + delay >= deadline:
            _update_breaker(guard, error, is_personal)
            outcome = upstream_outcomes.on_error(tool, error, in_doubt, call.redact)
            return Execution(outcome, attempts, sent)
        await asyncio.sleep(delay)


@traced("upstream", "CLIENT")
async def _attempt(call: Invocation, files: Files, seconds_left: float) -> Outcome:
    connector = (tool := call.tool).connector
    assert connector.sender
    outbound = Outbound(call.call_id, call.arguments, tool.effect != "read", seconds_left, files)
    outbound.caller, outbound.session = call.caller.owner, call.session_id
    outbound.connector = connector.id
    outbound.token = call.account.token if call.account else None
    if connector.calls_back:
        outbound.context = partial(delegation.sign_context, call, seconds_left)
    send = partial(connector.sender.send, tool.spec, outbound)
    if stream := call.request.stream:
        data = await streaming.relay(call, stream, outbound, send)
    else:
        with Timeout(seconds_left) as timeout:
            large_replies.begin_attempt(call.caller.agent.id, timeout)
            data = await send()
    if call.request.interface != "mcp":
        outbound.reply_original = None
    call.result_is_chunks = outbound.is_chunks
    return await upstream_outcomes.on_answer(tool, data, outbound, call.redact)


def _as_send_error(call: Invocation, error: Exception, timeout_ms: int) -> SendError:
    if isinstance(error, SendError):
        return error
    if isinstance(error, TimeoutError):
        return TimedOut(f"it did not answer within {timeout_ms} ms")
    if not isinstance(error, BackendUnavailable):
        log.error("Connector %s failed: %s", call.tool.connector.name, call.redact(repr(error)))
    return PerhapsSent("the gateway failed while reading its answer", transient=False)


def _concerns_one_person(tool: Tool, error: SendError) -> bool:
    """Whether the error says nothing about how the upstream would answer other people."""
    auth = tool.connector.account_auth
    return bool(auth and not auth.shared and (auth.own_process or error.status in ACCOUNT_STATUSES))


def _update_breaker(guard: ConnectorGuard, error: SendError, is_personal: bool) -> None:
    """A 429 counts as neither a success nor a failure, and nor does one person's failure."""
    if upstream_outcomes.is_definite_answer(error):
        guard.record_success()
    elif error.transient and not (
        is_personal or error.refused or isinstance(error, LostWithOneServer)
    ):
        guard.record_failure()
