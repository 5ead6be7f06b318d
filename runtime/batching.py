"""Group commit: whatever arrives while one round trip is in flight goes in the next."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from contextvars import Context
from functools import partial
from time import monotonic
from typing import Generic, TypeVar

from runtime import resources
from runtime.busy_polling import BusyPolling
from runtime.errors import BackendUnavailable

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_BATCH = 256
MAX_BATCH_BYTES = 512 * 1024
# A round trip costs about as much CPU as a third of a call. So while the event loop has other work,
# a batch of fewer than `_WORTHWHILE_BATCH` items waits up to `_MAX_DELAY_S` for more.
_WORTHWHILE_BATCH, _MAX_DELAY_S = 20, 0.003
# An iteration of the event loop that is shorter than this did no other work.
_IDLE_ITERATION_S = 0.000_01
_SLEEPING = nullcontext()


class Batcher(Generic[Item, Result]):
    """Gives each caller its own result, from a round trip that began after it asked.

    `handle` returns one result for each item, and either does all its work or none. With `size`,
    a batch ends with the item that takes it past `MAX_BATCH_BYTES`.
    """

    def __init__(
        self,
        handle: Callable[[list[Item]], Awaitable[Sequence[Result]]],
        size: Callable[[Item], int] | None = None,
    ) -> None:
        self._handle, self._size = handle, size
        self._waiting: list[tuple[Item, asyncio.Future[Result]]] = []
        self._draining: asyncio.Task[None] | None = None
        self._is_shared, self._polling = False, BusyPolling()

    def __call__(self, item: Item) -> asyncio.Future[Result]:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Result] = loop.create_future()
        self._waiting.append((item, future))
        if self._draining is None:
            # The task has a context of its own, because it serves many calls.
            self._draining = loop.create_task(self._drain(), context=Context())
        return future

    async def _drain(self) -> None:
        try:
            while self._waiting:
                # Items with a size are slow to store, so they are sent without waiting for more.
                if self._is_shared and not self._size:
                    await self._wait_while_busy()
                count, self._is_shared = self._next_count(), len(self._waiting) > 1
                batch, self._waiting = self._waiting[:count], self._waiting[count:]
                with _SLEEPING if self._is_shared else self._polling:
                    await self._run(batch)
        finally:
            self._draining = None

    async def _wait_while_busy(self) -> None:
        began = now = monotonic()
        while len(self._waiting) < _WORTHWHILE_BATCH and now - began < _MAX_DELAY_S:
            before = now
            await asyncio.sleep(0)
            if (now := monotonic()) - before < _IDLE_ITERATION_S:
                return

    def _next_count(self) -> int:
        if self._size:
            total = 0
            for count, (item, _) in enumerate(self._waiting[:MAX_BATCH], 1):
                if (total := total + self._size(item)) > MAX_BATCH_BYTES:
                    return count
        return MAX_BATCH

    async def _run(self, batch: list[tuple[Item, asyncio.Future[Result]]]) -> None:
        try:
            results = await self._handle([item for item, _ in batch])
        except Exception as error:
            if len(batch) > 1 and not isinstance(error, BackendUnavailable):
                for entry in batch:  # One bad item must not make the others fail.
                    await self._run([entry])
                return
            for _, future in batch:
                if not future.done():
                    future.set_exception(error)
        else:
            for (_, future), result in zip(batch, results, strict=True):
                if not future.done():
                    future.set_result(result)


def batched(
    handle: Callable[[list[Item]], Awaitable[Sequence[Result]]],
) -> Callable[[Item], asyncio.Future[Result]]:
    """Turn a function of many items into a function of one, through the process's `Batcher`."""
    make = partial(Batcher, handle)
    return lambda item: resources.get(make)(item)
