"""Timeouts that share a timer behave as asyncio's own do."""

import asyncio
from time import monotonic

import pytest

from runtime.timeouts import Timeout
from tests.harness.event_loop import in_event_loop


async def sleep_within(seconds, limit):
    with Timeout(limit):
        await asyncio.sleep(seconds)
    return "slept"


@in_event_loop
async def test_each_expires_at_its_own_time_whatever_the_order_of_starting():
    ended = []

    async def note_expiry(limit):
        began = monotonic()
        with pytest.raises(TimeoutError):
            await sleep_within(15, limit)
        ended.append((limit, monotonic() - began >= limit, asyncio.current_task().cancelling()))

    await asyncio.gather(*map(note_expiry, [0.3, 0.02, 0.15, 0]))
    assert ended == [(limit, True, 0) for limit in (0, 0.02, 0.15, 0.3)]


@in_event_loop
async def test_one_that_has_ended_cancels_nothing_later():
    assert await sleep_within(0, 0.02) == "slept"
    assert await sleep_within(0.1, 15) == "slept"


@in_event_loop
async def test_it_can_be_paused_and_resumed():
    paused = False
    with pytest.raises(TimeoutError), Timeout(0.02) as timeout:  # noqa: PT012
        timeout.reschedule(None)
        await asyncio.sleep(0.1)
        paused = True
        timeout.reschedule(monotonic() + 0.02)
        await asyncio.sleep(15)
    assert paused


@in_event_loop
async def test_an_inner_timeout_does_not_take_the_expiry_of_an_outer_one():
    async def go_on_after_timeouts():
        try:
            await sleep_within(15, 15)
        except TimeoutError:
            return

    with pytest.raises(TimeoutError), Timeout(0.02):
        await go_on_after_timeouts()


@in_event_loop
async def test_a_cancellation_stays_one_even_as_it_expires():
    async def cancelled_as_it_expires():
        with Timeout(15) as timeout:
            timeout.expire()
            asyncio.current_task().cancel()
            await asyncio.sleep(15)

    with pytest.raises(asyncio.CancelledError):
        await asyncio.create_task(cancelled_as_it_expires())
