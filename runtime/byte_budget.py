"""A limit on the bytes that a process works on at once, so that large work waits its turn.

Requests and replies have separate budgets. With one, calls that wait for room for their replies
could hold all of it with their requests.
"""

import asyncio
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from django.conf import settings

from runtime import resources

# Work on this many bytes or fewer is not counted, and never waits.
SMALL_BYTES = 64 * 1024


@dataclass(eq=False)
class _Claim:
    task: asyncio.Task[Any]
    agent: Hashable
    size: int
    granted: asyncio.Future[None] = field(default_factory=asyncio.Future)


class ByteBudget:
    """Bytes belong to the asyncio task that took them, until it ends or calls `release`.

    An agent takes at most half, unless that is a single piece of work. Among those that wait, the
    agent that holds least goes first, and work that fits passes work that does not.
    """

    def __init__(self, total: int) -> None:
        self._total = total
        self._held: dict[asyncio.Task[Any], _Claim] = {}
        self._by_agent: Counter[Hashable] = Counter()
        self._waiting: list[_Claim] = []

    async def hold(self, size: int, agent: Hashable) -> None:
        """Wait until the current task may work on `size` bytes in all."""
        if size <= SMALL_BYTES:
            return
        task = asyncio.current_task()
        assert task
        if claim := self._held.get(task):
            # It does not wait again, since tasks that hold and wait could wait for each other.
            self._by_agent[claim.agent] += max(0, size - claim.size)
            claim.size = max(size, claim.size)
            return
        self._waiting.append(claim := _Claim(task, agent, size))
        self._grant()
        try:
            await claim.granted
        finally:
            if claim in self._waiting:
                self._waiting.remove(claim)

    def release(self, task: asyncio.Task[Any] | None = None) -> None:
        """Give back what a task holds. By default, that is the current task."""
        if self._held and (claim := self._held.pop(task or asyncio.current_task(), None)):  # type: ignore[arg-type]
            claim.task.remove_done_callback(self.release)
            self._by_agent -= {claim.agent: claim.size}
            self._grant()

    def hand_over(self, task: asyncio.Task[Any]) -> None:
        """Pass what the current task holds to a task that goes on with its work."""
        if task not in self._held and (claim := self._held.pop(asyncio.current_task(), None)):  # type: ignore[arg-type]
            claim.task.remove_done_callback(self.release)
            claim.task, self._held[task] = task, claim
            task.add_done_callback(self.release)

    def _grant(self) -> None:
        while fitting := [claim for claim in self._waiting if self._fits(claim)]:
            claim = min(fitting, key=lambda one: self._by_agent[one.agent])
            self._waiting.remove(claim)
            self._held[claim.task] = claim
            self._by_agent[claim.agent] += claim.size
            claim.task.add_done_callback(self.release)
            claim.granted.set_result(None)

    def _fits(self, claim: _Claim) -> bool:
        used, own = self._by_agent.total(), self._by_agent[claim.agent]
        return (
            not claim.granted.cancelled()
            and (not used or used + claim.size <= self._total)
            and (not own or own + claim.size <= self._total / 2)
        )


def requests() -> ByteBudget:
    return resources.get(_requests)


def replies() -> ByteBudget:
    return resources.get(_replies)


def release_all() -> None:
    """Give back all that the current task holds."""
    requests().release()
    replies().release()


def _requests() -> ByteBudget:
    return ByteBudget(settings.REACH_MAX_BYTES_IN_FLIGHT // 5)


def _replies() -> ByteBudget:
    return ByteBudget(settings.REACH_MAX_BYTES_IN_FLIGHT * 4 // 5)
