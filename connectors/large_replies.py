"""Receiving a reply of any size within the process's budget for bytes in flight.

A large reply is read to disk as fast as it comes, so its upstream never waits. It then waits for
room in the budget, and is parsed off the event loop. The call's timeout is paused meanwhile, since
the upstream has already answered.
"""

import asyncio
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from io import FileIO
from tempfile import TemporaryFile
from typing import Any, NamedTuple, TypeVar

from connectors.base import PerhapsSent
from runtime import byte_budget, large_json, offload
from runtime.cached_settings import settings
from runtime.large_json import LARGE_BYTES
from runtime.timeouts import Timeout

Result = TypeVar("Result")

SUCCEEDED_UNREAD = (
    "The action succeeded, but the service's reply could not be read. Do not send it again."
)


_disk_threads = offload.FairPool("spool", size=4, share=1)


class Attempt(NamedTuple):
    agent: int
    timeout: asyncio.Timeout | Timeout
    task: asyncio.Task[Any] | None


# The attempts that the current task reads replies for. The reader of an MCP session has several.
attempts: ContextVar[list[Attempt]] = ContextVar("attempts", default=[])  # noqa: B039


class TooComplex(PerhapsSent):
    def __init__(self) -> None:
        super().__init__("its reply takes too much memory or time to read", transient=False)


class Spool:
    """Bytes that are still arriving. They stay in memory if they are few, or the disk is full."""

    def __init__(self) -> None:
        self.size = 0
        self._memory = bytearray()
        self._file: FileIO | None = None

    def write(self, piece: bytes) -> None:
        self.size += len(piece)
        self._memory += piece
        if len(self._memory) > LARGE_BYTES:
            self._flush()

    async def write_off_loop(self, piece: bytes) -> None:
        """Like `write`. One agent's large replies take turns, which leaves time for others."""
        if len(self._memory) + len(piece) <= LARGE_BYTES:
            self.write(piece)
            return
        with _timeouts_paused():
            await _disk_threads.run(current_agent(), partial(self.write, piece))

    def content(self) -> bytes:
        if self._file is None:
            return bytes(self._memory)
        self._flush()
        self._file.seek(0)
        return self._file.read() + bytes(self._memory)

    async def read(self, agent: int | None = None) -> bytes:
        """Like `content`, for the event loop. It waits for room in the budget."""
        if self.size <= LARGE_BYTES:
            return self.content()
        return await in_thread(self.size, self.content, agent=agent)

    def _flush(self) -> None:
        with suppress(OSError):
            if self._file is None:
                self._file = TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            del self._memory[: self._file.write(self._memory)]


def begin_attempt(agent: int, timeout: asyncio.Timeout | Timeout) -> None:
    attempts.set([Attempt(agent, timeout, asyncio.current_task())])


def end_attempt() -> None:
    """Otherwise the task refers to itself, and only the garbage collector could free it."""
    attempts.set([])


def current_agent() -> int | None:
    return next((attempt.agent for attempt in attempts.get()), None)


def extended(deadline: float) -> float:
    """A connector's own deadline, moved on by as long as its attempt's timeout was paused."""
    return max([deadline, *(attempt.timeout.when() or 0 for attempt in attempts.get())])


def check_size(size: int) -> None:
    limit = settings.REACH_MAX_REPLY_BYTES
    if size > limit:
        raise PerhapsSent(f"its reply is larger than the limit of {limit} bytes", transient=False)


async def parse(read: Callable[..., Any], body: bytes, *more: Any) -> Any:
    """`read(body, *more)`. What it gives for a large body may be a `LargeJson`."""
    if len(body) <= LARGE_BYTES:
        return read(body, *more)
    return await parse_off_loop(read, body, *more)


async def parse_off_loop(read: Callable[..., Any], body: bytes, *more: Any) -> Any:
    """Like `parse`, for a function that is too slow for the event loop even on a small body."""
    return await run(len(body), large_json.call_and_pack, read, body, *more)


async def transform(work: Callable[..., Any], value: Any, *more: Any) -> Any:
    """`work(value, *more)`, where `value` is what `parse` gave."""
    if size := large_json.size_of(value):
        return await run(size, large_json.call_and_pack, work, value, *more)
    return work(value, *more)


async def run(
    size: int, work: Callable[..., Result], *arguments: Any, agent: int | None = None
) -> Result:
    """Like `large_json.run`, within the budget. Raises `TooComplex`.

    Outside an attempt, give the `agent` that the work is for.
    """
    with _timeouts_paused():
        try:
            return await large_json.run(await _hold(size, agent), size, work, *arguments)
        except offload.LimitExceeded:
            raise TooComplex from None


async def in_thread(
    size: int, work: Callable[..., Result], *arguments: Any, agent: int | None = None
) -> Result:
    """Like `run`, for work that cannot be sent to another process."""
    with _timeouts_paused():
        return await offload.in_thread(await _hold(size, agent), work, *arguments)


async def _hold(size: int, agent: int | None = None) -> int | None:
    """Wait for room in the budget. Returns the agent whose share was used."""
    agent, served = agent or current_agent(), attempts.get()
    await byte_budget.replies().hold(size, agent, lambda: (attempt.task for attempt in served))
    return agent


@contextmanager
def _timeouts_paused() -> Iterator[None]:
    loop, seconds_left = asyncio.get_running_loop(), {}
    for _, timeout, _ in attempts.get():
        if (when := timeout.when()) is not None:
            with suppress(RuntimeError):  # Its attempt has ended.
                timeout.reschedule(None)
                seconds_left[timeout] = when - loop.time()
    try:
        yield
    finally:
        for timeout, seconds in seconds_left.items():
            if timeout.when() is None:  # Otherwise its caller has cancelled it.
                with suppress(RuntimeError):
                    timeout.reschedule(loop.time() + seconds)
