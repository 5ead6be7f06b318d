import asyncio
import os
import sys
import threading
import time

import pytest

from runtime import offload
from runtime.orm_threads import run_orm
from tests.harness.event_loop import in_event_loop


async def until_ended(pid):
    async with asyncio.timeout(10):
        while True:
            try:
                os.kill(pid, 0)
            except ProcessLookupError:
                return
            await asyncio.sleep(0.01)


@in_event_loop
async def test_one_agents_work_leaves_threads_for_others_and_is_dropped_when_cancelled():
    started, release = [], threading.Event()

    def work():
        started.append(True)
        release.wait(10)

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


@in_event_loop
async def test_a_loop_in_a_thread_stops_when_its_caller_is_cancelled():
    def endless():
        for _ in range(1000):
            offload.raise_if_cancelled()
            time.sleep(0.01)

    for _ in range(2):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(offload.in_thread("agent", endless), 0.05)
    assert await asyncio.wait_for(offload.in_thread("agent", int), 3) == 0


@in_event_loop
async def test_a_child_is_used_again_after_an_error_and_killed_when_its_caller_is_cancelled():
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


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the limit.")
@in_event_loop
async def test_a_child_has_a_memory_limit():
    with pytest.raises(offload.LimitExceeded):
        await offload.in_process("agent", bytearray, 2**30)
    assert await offload.in_process("agent", sum, [1, 2]) == 3


@in_event_loop
async def test_an_idle_child_ends(monkeypatch):
    monkeypatch.setattr(offload, "IDLE_SECONDS", 0.05)
    await until_ended(await offload.in_process("agent", os.getpid))


@in_event_loop
async def test_one_agent_cannot_use_all_the_orm_threads(gateway):
    release = threading.Event()

    async def as_agent(agent, work):
        offload.current_agent.set(agent)
        return await run_orm(work)

    busy = asyncio.gather(*(as_agent("busy", lambda: release.wait(10)) for _ in range(9)))
    assert await asyncio.wait_for(as_agent("other", int), 3) == 0
    release.set()
    assert all(await busy)
