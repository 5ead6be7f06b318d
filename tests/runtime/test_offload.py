import asyncio
import os
import sys
import threading
import time

import pytest

from runtime import offload


async def until_ended(pid):
    async with asyncio.timeout(10):
        while True:
            try:
                os.kill(pid, 0)
            except ProcessLookupError:
                return
            await asyncio.sleep(0.01)


def test_one_agents_work_leaves_threads_for_others_and_is_dropped_when_cancelled():
    started, release = [], threading.Event()

    def work():
        started.append(True)
        release.wait(10)

    async def scenario():
        busy = [asyncio.create_task(offload.in_thread("busy", work)) for _ in range(50)]
        await asyncio.sleep(0.05)
        assert await offload.in_thread("other", sum, [1, 2]) == 3
        for task in busy:
            task.cancel()
        # The cancelled work still runs, so it still counts against the agent's share.
        later = asyncio.create_task(offload.in_thread("busy", len, started))
        await asyncio.sleep(0.05)
        assert not later.done()
        release.set()
        assert await later == 2

    asyncio.run(scenario())


def test_a_loop_in_a_thread_stops_when_its_caller_is_cancelled():
    def endless():
        for _ in range(1000):
            offload.raise_if_cancelled()
            time.sleep(0.01)

    async def scenario():
        for _ in range(2):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(offload.in_thread("agent", endless), 0.05)
        assert await asyncio.wait_for(offload.in_thread("agent", int), 3) == 0

    asyncio.run(scenario())


def test_a_child_is_used_again_after_an_error_and_killed_when_its_caller_is_cancelled():
    async def scenario():
        pid = await offload.in_process("agent", os.getpid)
        with pytest.raises(ValueError, match="invalid literal"):
            await offload.in_process("agent", int, "x")
        assert await offload.in_process("agent", os.getpid) == pid != os.getpid()
        busy = [asyncio.create_task(offload.in_process("agent", time.sleep, 60)) for _ in range(9)]
        await asyncio.sleep(0.1)
        assert await offload.in_process("other", os.getpid) != pid
        for task in busy:
            task.cancel()
        await until_ended(pid)

    asyncio.run(scenario())


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the limit.")
def test_a_child_has_a_memory_limit():
    async def scenario():
        with pytest.raises(offload.LimitExceeded):
            await offload.in_process("agent", bytearray, 2**30)
        assert await offload.in_process("agent", sum, [1, 2]) == 3

    asyncio.run(scenario())


def test_an_idle_child_ends(monkeypatch):
    monkeypatch.setattr(offload, "IDLE_SECONDS", 0.05)
    asyncio.run(until_ended(asyncio.run(offload.in_process("agent", os.getpid))))
