"""What the event loop of a web or worker process does when it starts and when it stops."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from connectors.http import client
from gateway import snapshot
from gateway.calls import leases
from gateway.execution import circuit_breaker
from runtime import background, redis, resources, tracing

DRAIN_S = 30


@asynccontextmanager
async def running(*loops: Callable[[], Coroutine[Any, Any, None]]) -> AsyncIterator[None]:
    """Run these tasks for the length of the block, and then let calls in flight finish."""
    async with resources.scope():
        # Loading the configuration also refuses a wrong master key.
        await background.retry_until_available(snapshot.current)
        resources.collect_garbage_rarely()
        loops = (
            leases.keep_renewing,
            circuit_breaker.keep_reporting,
            redis.keep_following_primary,
            *loops,
        )
        tasks = [asyncio.create_task(run()) for run in loops]
        try:
            yield
        finally:
            await background.drain(DRAIN_S)
            for task in tasks:
                task.cancel()
    await client.close()
    await asyncio.to_thread(tracing.flush)
