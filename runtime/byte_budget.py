"""A limit on the bytes that a process works on at once, so that large work waits its turn.

Requests and replies have separate budgets. With one, calls that wait for room for their replies
could hold all of it with their requests.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from django.conf import settings

from runtime import resources

# Work on this many bytes or fewer is not counted, and never waits.
SMALL_BYTES = 64 * 1024

Tasks = Callable[[], Iterable[asyncio.Task[Any] | None]]


@dataclass(eq=False)
class _Claim:
    task: asyncio.Task[Any]
    agent: Hashable
    size: int
    dependents: Tasks
    granted: asyncio.Future[None] = field(default_factory=asyncio.Future)


class ByteBudget:
    """Bytes belong to the asyncio task that took them, until it ends or calls `release`.

    An agent takes at most half, unless that is a single piece of work. Among those that wait, the
    agent that holds least goes first, and work that fits passes work that does not. But while an
    agent that holds nothing waits, the others get no more.
    """

    def __init__(self, total: int) -> None:
        self._total = total
        self._held: dict[asyncio.Task[Any], _Claim] = {}
        self._by_agent: Counter[Hashable] = Counter()
        self._waiting: list[_Claim] = []

    async def hold(self, size: int, agent: Hashable, dependents: Tasks = tuple) -> None:
        """Wait until the current task may work on `size` bytes in all.

        `dependents` gives the tasks that wait for this one. If one of them holds bytes, this one
        does not wait, or neither could go on. Call `grant` when one is added.
        """
        if size <= SMALL_BYTES:
            return
        task = asyncio.current_task()
        assert task
        if claim := self._held.get(task):
            # It does not wait again, since tasks that hold and wait could wait for each other.
            self._resize(claim, max(size, claim.size))
            return
        self._waiting.append(claim := _Claim(task, agent, size, dependents))
        self.grant()
        try:
            await claim.granted
        finally:
            if claim in self._waiting:
                self._waiting.remove(claim)
                self.grant()

    def reduce_to(self, size: int) -> None:
        """Give back what the current task holds beyond `size`."""
        if claim := self._held.get(asyncio.current_task()):  # type: ignore[arg-type]
            self._resize(claim, min(size, claim.size))
            self.grant()

    def is_held(self) -> bool:
        """Whether the current task holds bytes."""
        return asyncio.current_task() in self._held

    def release(self, task: asyncio.Task[Any] | None = None) -> None:
        """Give back what a task holds. By default, that is the current task."""
        if self._held and (claim := self._held.pop(task or asyncio.current_task(), None)):  # type: ignore[arg-type]
            claim.task.remove_done_callback(self.release)
            self._by_agent -= {claim.agent: claim.size}
            self.grant()

    def hand_over(self, task: asyncio.Task[Any]) -> None:
        """Pass what the current task holds to a task that goes on with its work."""
        if task not in self._held and (claim := self._held.pop(asyncio.current_task(), None)):  # type: ignore[arg-type]
            claim.task.remove_done_callback(self.release)
            claim.task, self._held[task] = task, claim
            task.add_done_callback(self.release)

    def grant(self) -> None:
        """Start the waiting work that may start."""
        while ready := self._ready():
            claim = min(ready, key=lambda one: self._by_agent[one.agent])
            self._waiting.remove(claim)
            self._held[claim.task] = claim
            self._by_agent[claim.agent] += claim.size
            claim.task.add_done_callback(self.release)
            claim.granted.set_result(None)

    def _ready(self) -> list[_Claim]:
        waiting = [claim for claim in self._waiting if not claim.granted.cancelled()]
        needed = [one for one in waiting if any(task in self._held for task in one.dependents())]
        first = [claim for claim in waiting if not self._by_agent[claim.agent]]
        return needed or list(filter(self._fits, first or waiting))

    def _fits(self, claim: _Claim) -> bool:
        used, own = self._by_agent.total(), self._by_agent[claim.agent]
        return (not used or used + claim.size <= self._total) and (
            not own or own + claim.size <= self._total / 2
        )

    def _resize(self, claim: _Claim, size: int) -> None:
        self._by_agent[claim.agent] += size - claim.size
        claim.size = size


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
