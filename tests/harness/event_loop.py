"""Running the engine's coroutines in a test, with no server."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import wraps

from runtime import resources


def in_event_loop(test):
    """Run an async test in a loop and a resource scope of its own.

    It uses a thread, since Playwright may already have a loop in the main one.
    """

    @wraps(test)
    def run(*args, **kwargs):
        async def scoped():
            async with resources.scope(), asyncio.timeout(20):
                await test(*args, **kwargs)

        # An earlier test's tasks may have made resources as they ended, after its scope had closed.
        resources._resources.clear()
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, scoped()).result()

    return run
