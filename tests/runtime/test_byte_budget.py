"""The budget for bytes in flight, without a server."""

import asyncio

import pytest

from runtime.byte_budget import SMALL_BYTES, ByteBudget

MB = 1_000_000


class Work:
    """A task that holds bytes until it is ended."""

    def __init__(self, budget, size, agent):
        self.started, self._end = False, asyncio.Event()
        self.task = asyncio.create_task(self._run(budget, size, agent))

    async def _run(self, budget, size, agent):
        await budget.hold(size, agent)
        self.started = True
        await self._end.wait()

    def end(self):
        self._end.set()


async def started(*works):
    for _ in range(6):
        await asyncio.sleep(0)
    return [work.started for work in works]


@pytest.fixture
def budget():
    return ByteBudget(10 * MB)


def test_large_work_waits_and_work_that_fits_passes_it(budget):
    async def run():
        sizes = {"a": 8 * MB, "b": 8 * MB, "c": 2 * MB, "d": SMALL_BYTES}
        works = [Work(budget, size, agent) for agent, size in sizes.items()]
        assert await started(*works) == [True, False, True, True]
        works[0].end()
        assert await started(*works) == [True] * 4

    asyncio.run(run())


def test_one_agent_leaves_half_for_the_others(budget):
    async def run():
        works = [Work(budget, 2 * MB, "a") for _ in range(4)] + [Work(budget, 5 * MB, "b")]
        assert await started(*works) == [True, True, False, False, True]

    asyncio.run(run())


def test_work_that_is_larger_than_the_budget_runs_alone(budget):
    async def run():
        first, large = Work(budget, MB, "a"), Work(budget, 30 * MB, "b")
        assert await started(first, large) == [True, False]
        first.end()
        assert await started(large) == [True]

    asyncio.run(run())


def test_cancelled_work_gives_back_its_bytes_and_its_turn(budget):
    async def run():
        works = [Work(budget, 9 * MB, agent) for agent in "abc"]
        assert await started(*works) == [True, False, False]
        works[1].task.cancel()
        works[0].task.cancel()
        assert await started(*works) == [True, False, True]

    asyncio.run(run())


def test_a_task_that_holds_bytes_grows_without_waiting(budget):
    async def run():
        other = Work(budget, 5 * MB, "a")
        await started(other)
        await budget.hold(4 * MB, "b")
        await budget.hold(9 * MB, "b")
        late = Work(budget, MB, "c")
        assert await started(late) == [False]
        budget.release()
        assert await started(late) == [True]

    asyncio.run(run())


def test_busy_agents_do_not_keep_passing_an_agent_that_holds_nothing(budget):
    async def run():
        busy = [Work(budget, 2 * MB, agent) for agent in "aabbaabb"]
        await started(*busy)
        large = Work(budget, 5 * MB, "c")
        await started(large)
        for work in (busy[0], busy[2]):
            work.end()
            await started(work)
        assert await started(large) == [True]

    asyncio.run(run())
