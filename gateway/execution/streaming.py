"""Sending a call whose caller reads the reply chunk by chunk."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from connectors.base import Outbound, SendError
from gateway import audit_rows, outcomes
from gateway.execution.upstream_outcomes import CallerLeft
from gateway.invocation import Invocation
from gateway.outcomes import Execution
from gateway.results import release
from runtime.errors import BackendUnavailable
from runtime.streams import Stream

# How long a caller has to take the chunks that were held back, once the attempt has failed.
_FLUSH_SECONDS = 1


async def relay(
    call: Invocation, stream: Stream, outbound: Outbound, send: Callable[[], Awaitable[Any]]
) -> Any:
    """Make one attempt. If the caller disconnects, a read stops and a write runs to its end."""
    tool, redact, is_write = call.tool, call.redact, outbound.is_write
    chunks = redact.across_chunks()

    async def flush() -> None:
        while chunks.ready:
            if not stream.began:  # No data leaves before the call is in the audit log.
                await audit_rows.commit(call, Execution(outcomes.pending("running", call.call_id)))
            await stream.put(await release.chunk(call, chunks.ready[0]))
            chunks.ready.popleft()

    async def emit(chunk: Any) -> None:
        chunks.add(redact.chunk(chunk))
        await flush()

    if not (tool.spec.result or tool.spec.evidence):  # These two need the whole reply.
        outbound.emit = emit
    try:
        async with asyncio.timeout(outbound.seconds_left) as limit:
            if not is_write:
                stream.abort = lambda: None if limit.expired() else limit.reschedule(0)
                if stream.left:
                    raise CallerLeft
            data = await send()
            chunks.end(broken=False)
            await flush()
            return data
    except (SendError, TimeoutError) as error:
        stream.abort = None
        chunks.end(broken=True)
        with suppress(TimeoutError, BackendUnavailable):
            await asyncio.wait_for(flush(), _FLUSH_SECONDS)
        if isinstance(error, TimeoutError) and stream.left and not is_write:
            raise CallerLeft from None
        raise
    finally:
        stream.abort = None
