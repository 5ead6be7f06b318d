"""A timeout for the path of every call, where one almost never expires.

`asyncio.timeout` starts and cancels a timer each time. These share one, set for the earliest.
"""

import asyncio
import math
from contextvars import Context
from time import monotonic
from typing import Self

from runtime import resources

# The timer fires no more often than this, since it then looks at every timeout.
_RESOLUTION_S = 0.01


class Timeout:
    """It works as `asyncio.timeout` does, but in a plain `with` block."""

    __slots__ = ("_cancelling", "_expired", "_task", "_timer", "_when")

    def __init__(self, seconds: float) -> None:
        self._when: float | None = monotonic() + seconds
        self._expired = False

    def __enter__(self) -> Self:
        task = asyncio.current_task()
        assert task
        self._task, self._cancelling = task, task.cancelling()
        self._timer = resources.get(_SharedTimer, task.get_loop())
        self._timer.timeouts.add(self)
        self._timer.fire_by(self._when)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._timer.timeouts.discard(self)
        is_only_cause = self._expired and self._task.uncancel() <= self._cancelling
        if is_only_cause and kind is asyncio.CancelledError:
            raise TimeoutError

    def when(self) -> float | None:
        return self._when

    def reschedule(self, when: float | None) -> None:
        """Move it to this monotonic time, or pause it with None."""
        self._when = when
        self._timer.fire_by(when)

    def expire(self) -> None:
        self._expired = True
        self._task.cancel()


class _SharedTimer:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._due = loop, math.inf
        self._handle: asyncio.TimerHandle | None = None
        self.timeouts: set[Timeout] = set()

    def fire_by(self, when: float | None) -> None:
        if when is not None and when < self._due:
            if self._handle:
                self._handle.cancel()
            self._due = when
            self._handle = self._loop.call_later(when - monotonic(), self._fire, context=Context())

    def _fire(self) -> None:
        now, self._due = monotonic(), math.inf
        running = {one: when for one in self.timeouts if (when := one.when()) is not None}
        for timeout, when in running.items():
            if when <= now:
                self.timeouts.remove(timeout)
                timeout.expire()
        if later := [when for when in running.values() if when > now]:
            self.fire_by(max(min(later), now + _RESOLUTION_S))
