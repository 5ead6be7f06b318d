"""Background work: tasks that outlive their request, and the jobs that the worker repeats."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from runtime.errors import BackendUnavailable
from runtime.orm_threads import run_orm

Result = TypeVar("Result")

log = logging.getLogger(__name__)
# Set when the process has been asked to stop.
stopping = asyncio.Event()
_tasks: set[asyncio.Future[Any]] = set()


def spawn(work: Awaitable[Any]) -> asyncio.Future[Any]:
    task = asyncio.ensure_future(work)
    _tasks.add(task)  # The event loop itself holds only a weak reference.
    task.add_done_callback(_finished)
    return task


async def drain(seconds: float) -> None:
    """Let spawned work finish, for at most this long."""
    deadline = asyncio.get_running_loop().time() + seconds
    while _tasks and (left := deadline - asyncio.get_running_loop().time()) > 0:
        await asyncio.wait(_tasks, timeout=left)


async def retry_until_available(step: Callable[[], Awaitable[Result]]) -> Result:
    """Repeat a step that is safe to repeat, until the service that it needs is back."""
    while True:
        try:
            return await step()
        except BackendUnavailable:
            await asyncio.sleep(0.5)


def _finished(task: asyncio.Future[Any]) -> None:
    _tasks.discard(task)
    error = None if task.cancelled() else task.exception()
    if error and not isinstance(error, BackendUnavailable):
        log.error("Background work failed", exc_info=error)


@dataclass(frozen=True)
class Job:
    """Every worker runs it each second, so it must be safe to run in many workers at once.

    Each app lists its jobs in a `jobs.py`.
    """

    # If it returns a true value, it has more to do and is run again at once.
    run: Callable[[], Awaitable[object]]
    # Setting this event runs the job without waiting for the next second.
    wakeup: asyncio.Event = field(default_factory=asyncio.Event)


def orm_job(work: Callable[[], object]) -> Job:
    """A job that uses Django's ORM, and so runs in a thread."""
    return Job(partial(run_orm, work))
