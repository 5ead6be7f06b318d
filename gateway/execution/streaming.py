"""Sending a call whose caller reads the reply chunk by chunk, answers questions, or may cancel."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from audit import writer as audit
from connectors import large_replies
from connectors.base import NotSent, Outbound, SendError
from gateway import audit_rows, outcomes
from gateway.execution.upstream_outcomes import CallerLeft
from gateway.invocation import Invocation
from gateway.outcomes import Execution
from gateway.results import handling, release
from gateway.results.redaction.chunks import SplitValues
from runtime.errors import BackendUnavailable
from runtime.streams import Stream

# How long a caller has to take the chunks that were held back, once the attempt has failed.
_FLUSH_SECONDS = 1
MAX_ANSWER_S = 300


async def relay(
    call: Invocation, stream: Stream, outbound: Outbound, send: Callable[[], Awaitable[Any]]
) -> Any:
    """Make one attempt. If the caller leaves, a read stops. A write stops only if cancelled."""
    tool, redact, is_write = call.tool, call.redact, outbound.is_write
    chunks, deadline = redact.across_chunks(), monotonic() + outbound.seconds_left
    demanded = handling.before_result(call)
    split_values = SplitValues(demanded) if demanded.redacts else None
    ready = split_values.ready if split_values else chunks.ready

    def must_stop() -> bool:
        return stream.cancelled or (stream.left and not is_write)

    async def audit_start() -> None:
        if not stream.began:  # No data leaves before the call is in the audit log.
            await audit_rows.commit(call, Execution(outcomes.pending("running", call.call_id)))

    async def flush() -> None:
        while split_values and chunks.ready:
            await split_values.add(chunks.ready.popleft())
        while ready:
            await audit_start()
            await stream.put(await release.chunk(call, ready[0]))
            ready.popleft()

    async def finish(*, broken: bool) -> None:
        chunks.end(broken=broken)
        await flush()
        if split_values:
            split_values.end(broken=broken)
            await flush()

    async def ask(params: dict[str, Any]) -> dict[str, Any] | None:
        with suppress(TimeoutError, BackendUnavailable):
            # The rest of the time is left for the tool to act on the answer, or on the lack of one.
            async with asyncio.timeout(min(MAX_ANSWER_S, (deadline - monotonic()) * 0.8)):
                await audit_start()
                answer = await stream.ask(await release.question(call, redact.result(params)))
            if answer:
                await _audit_answer(call, answer)
            return answer
        return None

    async def emit(chunk: Any) -> None:
        chunks.add(redact.chunk(chunk))
        await flush()
        await stream.wait_if_large()

    # `result` and `evidence` need the whole reply.
    may_leave = not handling.needs_whole_result(call)
    if stream.wants_chunks and may_leave and not (tool.spec.result or tool.spec.evidence):
        outbound.emit = emit
    if stream.question_modes and may_leave:
        outbound.ask, outbound.question_modes = ask, stream.question_modes
    if must_stop():
        raise NotSent("the caller cancelled it", transient=False) if is_write else CallerLeft()
    try:
        async with asyncio.timeout(outbound.seconds_left) as limit:
            large_replies.begin_attempt(call.caller.agent.id, limit)
            stream.abort = lambda: (
                limit.reschedule(0) if must_stop() and not limit.expired() else None
            )
            data = await send()
            await finish(broken=False)
            return data
    except (SendError, TimeoutError) as error:
        stream.abort = None
        with suppress(TimeoutError, BackendUnavailable):
            await asyncio.wait_for(finish(broken=True), _FLUSH_SECONDS)
        if isinstance(error, TimeoutError) and must_stop():
            raise CallerLeft from None
        raise
    finally:
        stream.abort = None


async def _audit_answer(call: Invocation, answer: dict[str, Any]) -> None:
    """No schema says which of the values are private, so only the names of the fields are kept."""
    fields = [name[:100] for name in list(answer.get("content") or ())[:100]]
    details = {"capability": call.capability, "answer": answer["action"], "fields": fields}
    await audit.commit_event(
        audit.event(call.caller.agent.name, "call.answer", call.call_id, **details)
    )
