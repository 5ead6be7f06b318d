"""Protecting a connector: a circuit breaker, a bulkhead with an adaptive limit, and Retry-After.

Each process keeps its own state, so this costs no round trip and works without Redis. It reports
its open breakers to Redis only for the metrics.
"""

import asyncio
import logging
import math
import time
from collections import deque
from contextlib import suppress
from time import monotonic
from weakref import WeakKeyDictionary, proxy

from audit.writer import commit_event, event
from gateway import outcomes
from gateway.outcomes import NO_DATA, Code, Outcome
from registry.catalogue import CompiledConnector
from runtime import background, redis
from runtime.actors import GATEWAY
from runtime.errors import BackendUnavailable
from runtime.timeouts import Timeout

# The longest Retry-After that is honoured.
MAX_PAUSE_S = 60
# Callers that retry at once would keep the process busy with refusals, and slow every other
# connector. So past this many refusals in a second, each one is delayed.
PROMPT_REFUSALS_A_SECOND = 100
MAX_REFUSAL_DELAY_S = 3
# An agent gets another slot only while it holds fewer than this many times the free slots. So one
# agent alone takes at most seven eighths of them, and busy agents tend to equal shares.
SHARE_FACTOR = 7
# For this long after an agent found no slot, those that have one leave the last slot free.
CONTENDED_S = 60
# A call waits this long for a slot, so that a short burst of calls is not refused.
MAX_SLOT_WAIT_S = 1
_REPORT_KEY = "reach:open-breakers"
_REPORT_EVERY_S = 1

log = logging.getLogger(__name__)


def share_of(free: int, held: int) -> int:
    """How many of the free slots an agent may take, if it already holds `held`."""
    return max(0, math.ceil((SHARE_FACTOR * free - held) / (SHARE_FACTOR + 1)))


class ConnectorGuard:
    def __init__(self, connector: CompiledConnector) -> None:
        # A weak reference, so that the guard is dropped together with a replaced connector.
        self._connector, self.spec = proxy(connector), connector.spec
        # At most `max_concurrency`. It is halved when the upstream is overloaded, and grows back.
        self.limit = float(self.spec.max_concurrency)
        self._halved_at = self._paused_until = self._open_until = -math.inf
        self._failures = self._refusals = self._refusals_second = 0
        # The one call that may test the upstream while the breaker is open.
        self._probe: Permit | None = None
        # The slots that each agent holds, and when an agent that held none was last refused.
        self.held: dict[str, int] = {}
        self._starved_at = -math.inf
        # Each agent's calls that wait for a slot, oldest first.
        self._waiting: dict[str, deque[asyncio.Future[Permit]]] = {}

    @property
    def is_open(self) -> bool:
        """Whether the breaker has tripped, and no call has succeeded since."""
        return self._failures >= self.spec.breaker.failures

    def free_slots(self) -> int:
        """How many more calls would be let through now."""
        now, is_open = monotonic(), self.is_open
        if now < self._paused_until or (is_open and (now < self._open_until or self._probe)):
            return 0
        free: int = max(0, int(self.limit) - self._connector.in_flight)
        return min(free, 1) if is_open else free

    def free_slots_for(self, agent: str) -> int:
        """How many of the free slots this agent may take."""
        free, held = self.free_slots(), self.held.get(agent, 0)
        if held and monotonic() < self._starved_at + CONTENDED_S:
            free -= 1
        return share_of(free, held)

    def acquire(self, agent: str) -> "Permit | None":
        if not self.free_slots_for(agent):
            if self.held and agent not in self.held:
                self._starved_at = monotonic()
            return None
        self._connector.in_flight += 1
        self.held[agent] = self.held.get(agent, 0) + 1
        permit = Permit(self, agent)
        if self.is_open:
            self._probe = permit
        return permit

    async def wait_for_permit(self, agent: str) -> "Permit | None":
        """Call it when `acquire` gave none. It does not wait for a failing or paused upstream."""
        if self.is_open or monotonic() < self._paused_until:
            return None
        granted: asyncio.Future[Permit] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(agent, deque()).append(granted)
        permit = None
        try:
            with suppress(TimeoutError), Timeout(MAX_SLOT_WAIT_S):
                permit = await granted
        finally:
            if permit is None:
                self._stop_waiting(agent, granted)
        return permit

    def _stop_waiting(self, agent: str, granted: "asyncio.Future[Permit]") -> None:
        if not granted.cancelled():  # It got its slot just as it gave up.
            self.release(granted.result())
        elif granted in (queue := self._waiting.get(agent, deque())):
            queue.remove(granted)
            if not queue:
                del self._waiting[agent]

    def release(self, permit: "Permit") -> None:
        self._connector.in_flight -= 1
        if still_held := self.held.pop(permit.agent) - 1:
            self.held[permit.agent] = still_held
        if self._probe is permit:
            self._probe = None
        if self._waiting:
            self._grant_to_waiting()

    def _grant_to_waiting(self) -> None:
        """The agent that holds the fewest slots goes first. Agents that hold equally take turns."""
        while self._waiting:
            agent = min(self._waiting, key=lambda name: self.held.get(name, 0))
            if not self.free_slots_for(agent):
                return
            granted = (queue := self._waiting.pop(agent)).popleft()
            if queue:
                self._waiting[agent] = queue
            if not granted.cancelled() and (permit := self.acquire(agent)):
                granted.set_result(permit)

    def record_success(self) -> None:
        """The upstream works, even if it refused this call."""
        self._failures = 0
        self.limit = min(self.limit + 1 / math.sqrt(self.limit), self.spec.max_concurrency)

    def record_failure(self) -> None:
        self._failures += 1
        breaker = self.spec.breaker
        if self.is_open:
            self._open_until = monotonic() + breaker.open_seconds
        if self._failures == breaker.failures:
            log.warning("The breaker of connector %s has opened", self.spec.name)
            background.spawn(commit_event(event(GATEWAY, "call.breaker_open", self.spec.name)))

    def record_overload(self, sent_at: float, retry_after: float | None) -> None:
        now, in_flight = monotonic(), self._connector.in_flight
        if retry_after:
            self._paused_until = max(self._paused_until, now + min(retry_after, MAX_PAUSE_S))
        # A lone call, or one that was sent under an earlier limit, says nothing about this limit.
        if sent_at > self._halved_at and in_flight > 1:
            self.limit = max(1, min(self.limit, in_flight) / 2)
            self._halved_at = now

    def refusal(self) -> Outcome:
        """The reply to a call that got no permit."""
        if self.is_open:
            code, state, until = Code.CIRCUIT_OPEN, "keeps failing", self._open_until
        else:
            code, state, until = Code.BUSY, "is busy", -math.inf
        wait = math.ceil(max(1, until - monotonic(), self._paused_until - monotonic()))
        return outcomes.failure(
            code,
            f"The service behind this tool {state}, so nothing was sent to it. "
            f"Try again in {wait} s. {NO_DATA}",
            retry_after=wait,
        )

    async def delay_refusal(self) -> None:
        """Count a refusal, and wait if there have been too many in this second."""
        if (second := int(monotonic())) != self._refusals_second:
            self._refusals_second, self._refusals = second, 0
        self._refusals += 1
        if self._refusals > PROMPT_REFUSALS_A_SECOND:
            await asyncio.sleep(MAX_REFUSAL_DELAY_S if self.is_open else 1)


class Permit:
    """One call's slot on a connector. It is released at the end of a `with` block."""

    __slots__ = ("agent", "guard")

    def __init__(self, guard: ConnectorGuard, agent: str) -> None:
        self.guard, self.agent = guard, agent

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.guard.release(self)


_guards: WeakKeyDictionary[CompiledConnector, ConnectorGuard] = WeakKeyDictionary()


def guard_of(connector: CompiledConnector) -> ConnectorGuard:
    """Editing a connector resets its guard, since the edit may fix the failure."""
    return _guards.get(connector) or _guards.setdefault(connector, ConnectorGuard(connector))


async def keep_reporting() -> None:
    while True:
        await asyncio.sleep(_REPORT_EVERY_S)
        if names := [guard.spec.name for guard in list(_guards.values()) if guard.is_open]:
            with suppress(BackendUnavailable), redis.translate_errors():
                await redis.client().zadd(_REPORT_KEY, dict.fromkeys(names, time.time()))


async def open_anywhere() -> set[str]:
    with redis.translate_errors():
        await redis.client().zremrangebyscore(_REPORT_KEY, 0, time.time() - 5 * _REPORT_EVERY_S)
        names: list[bytes] = await redis.client().zrange(_REPORT_KEY, 0, -1)  # type: ignore[assignment]
    return {name.decode() for name in names}
