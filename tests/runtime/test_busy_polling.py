"""Busy polling keeps the event loop awake only for a lone wait that is likely to be short."""

import asyncio
from time import thread_time

import pytest

from runtime import busy_polling
from runtime.busy_polling import BusyPolling
from tests.harness.event_loop import in_event_loop


@pytest.fixture(autouse=True)
def long_limit(monkeypatch):
    monkeypatch.setattr(busy_polling, "MAX_POLL_S", 0.5)


async def wait(polling, seconds):
    with polling:
        await asyncio.sleep(seconds)


async def uses_cpu(*waits):
    before = thread_time()
    await asyncio.gather(*waits)
    return thread_time() - before > 0.01


@in_event_loop
async def test_it_polls_after_a_short_wait_and_not_after_a_long_one():
    polling = BusyPolling()
    found = [await uses_cpu(wait(polling, seconds)) for seconds in (0.2, 0.6, 0.2, 0.2)]
    assert found == [False, True, False, True]


@in_event_loop
async def test_it_stops_when_the_wait_ends_and_when_another_begins():
    await wait(polling := BusyPolling(), 0)
    await wait(polling, 0)
    assert not await uses_cpu(asyncio.sleep(0.2))
    assert not await uses_cpu(wait(polling, 0.2), wait(polling, 0.2))


@in_event_loop
async def test_one_wait_after_another_leaves_no_callback_behind(monkeypatch):
    polling, polls = BusyPolling(), []
    poll = polling._poll
    monkeypatch.setattr(polling, "_poll", lambda loop: polls.append(poll(loop)))
    for _ in range(100):
        await wait(polling, 0)
    assert 100 <= len(polls) <= 300
