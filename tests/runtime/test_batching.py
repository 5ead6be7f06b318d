"""The batcher shares round trips, and gives each caller its own result."""

import asyncio

import pytest

from runtime.batching import MAX_BATCH, MAX_BATCH_BYTES, Batcher, batched
from runtime.errors import BackendUnavailable
from tests.harness.event_loop import in_event_loop


class Backend:
    def __init__(self, error=None):
        self.batches, self.error = [], error

    async def __call__(self, items):
        self.batches.append(items)
        await asyncio.sleep(0.01)
        if self.error and "bad" in items:
            raise self.error
        return [item * 2 for item in items]


@in_event_loop
async def test_items_that_arrive_together_share_one_round_trip():
    backend = Backend()
    submit = batched(backend)
    assert await asyncio.gather(*map(submit, "abc")) == ["aa", "bb", "cc"]
    assert backend.batches == [["a", "b", "c"]]


@in_event_loop
async def test_an_item_never_joins_a_round_trip_that_has_begun():
    submit = Batcher(backend := Backend())
    first = submit("a")
    await asyncio.sleep(0.001)
    await asyncio.gather(first, submit("b"), submit("c"))
    assert backend.batches == [["a"], ["b", "c"]]


@in_event_loop
async def test_a_batch_has_a_largest_size():
    submit = Batcher(backend := Backend())
    results = await asyncio.gather(*map(submit, range(MAX_BATCH + 1)))
    assert results == [2 * number for number in range(MAX_BATCH + 1)]
    assert list(map(len, backend.batches)) == [MAX_BATCH, 1]


@in_event_loop
async def test_one_bad_item_fails_alone():
    submit = Batcher(Backend(error := ValueError()))
    results = await asyncio.gather(*map(submit, ["a", "bad", "c"]), return_exceptions=True)
    assert results == ["aa", error, "cc"]


@in_event_loop
async def test_an_unavailable_backend_fails_the_batch_once_and_not_the_next():
    submit = Batcher(backend := Backend(error := BackendUnavailable()))
    assert await asyncio.gather(submit("a"), submit("bad"), return_exceptions=True) == [error] * 2
    assert (await submit("c"), len(backend.batches)) == ("cc", 2)


@in_event_loop
async def test_a_cancelled_caller_does_not_disturb_the_others():
    submit = Batcher(Backend())
    cancelled, waiting = submit("a"), submit("b")
    cancelled.cancel()
    assert await waiting == "bb"
    with pytest.raises(asyncio.CancelledError):
        await cancelled


@in_event_loop
async def test_a_batch_is_bounded_by_bytes_too():
    submit = Batcher(backend := Backend(), size=lambda _: MAX_BATCH_BYTES // 2)
    await asyncio.gather(*map(submit, range(1, 8)))
    assert list(map(len, backend.batches)) == [3, 3, 1]


@in_event_loop
async def test_a_small_batch_does_not_wait_for_ever_beside_other_work():
    async def work():
        while True:
            sum(range(20_000))
            await asyncio.sleep(0)

    submit, working = Batcher(Backend()), asyncio.create_task(work())
    for _ in range(3):
        assert await asyncio.gather(submit("a"), submit("b")) == ["aa", "bb"]
    working.cancel()
