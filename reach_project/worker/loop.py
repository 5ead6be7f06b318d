"""The worker's event loop, which runs the background jobs in a thread beside Celery's own."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import uvloop

from gateway import process
from reach_project.worker import schedule
from runtime import background
from runtime.background import Job
from runtime.errors import BackendUnavailable

# If a wake-up message is lost or Redis is unavailable, work is delayed by at most this long.
POLL_S = 1

log = logging.getLogger(__name__)


class WorkerLoop(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="calls", daemon=True)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._call_queued = asyncio.Event()

    def wake(self) -> None:
        self._call_in_loop(self._call_queued.set)

    def stop(self) -> None:
        self._call_in_loop(background.stopping.set)

    def start(self) -> None:
        self._loop = uvloop.new_event_loop()
        super().start()

    def run(self) -> None:
        try:
            assert self._loop
            self._loop.run_until_complete(self._serve())
        except BaseException:
            # Without this exit, Celery would keep taking messages but would run no calls.
            log.critical("The worker cannot go on", exc_info=True)
            os._exit(1)

    def _call_in_loop(self, action: Callable[[], None]) -> None:
        if self._loop:
            self._loop.call_soon_threadsafe(action)

    async def _serve(self) -> None:
        loops = (partial(_repeat, job) for job in schedule.jobs(self._call_queued))
        async with process.running(*loops):
            log.info("The worker has started")
            await background.stopping.wait()


async def _repeat(job: Job) -> None:
    """Run a job at each poll and whenever it is woken, until the process stops."""
    while not background.stopping.is_set():
        job.wakeup.clear()
        try:
            if await job.run():
                continue
        except BackendUnavailable:
            pass
        except Exception:
            log.exception("A background job failed")
        with suppress(TimeoutError):
            await asyncio.wait_for(job.wakeup.wait(), POLL_S)
