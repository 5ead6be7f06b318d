"""Group commit: whatever arrives while one round trip is in flight goes in the next."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context
from typing import Generic, TypeVar

from runtime import resources
from runtime.errors import BackendUnavailable

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_BATCH = 256
MAX_BATCH_BYTES = 512 * 1024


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

    def __call__(self, item: Item) -> asyncio.Future[Result]:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Result] = loop.create_future()
        self._waiting.append((item, future))
        if self._draining is None:
            # In a context of its own, since it serves more calls than the one that started it.
            self._draining = loop.create_task(self._drain(), context=Context())
        return future

    async def _drain(self) -> None:
        try:
            while self._waiting:
                count = self._next_count()
                batch, self._waiting = self._waiting[:count], self._waiting[count:]
                await self._run(batch)
        finally:
            self._draining = None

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
                for entry in batch:  # one bad item must not fail the rest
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
    return lambda item: resources.get(Batcher, handle)(item)
