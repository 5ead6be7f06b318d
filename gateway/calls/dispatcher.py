"""Taking queued calls, checking them once more, and sending them."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from gateway import outcomes, snapshot
from gateway.calls import leases, restore_detection, runner, store, transitions, waiting
from gateway.checks import labels
from gateway.execution.circuit_breaker import Permit, guard_of, share_of
from gateway.hooks import call_stage
from gateway.invocation import Invocation
from gateway.models import Call
from gateway.monitoring.spans import observed
from gateway.outcomes import Code, Execution, Outcome, Refusal
from gateway.snapshot import Snapshot
from runtime import background, offload
from runtime.errors import BackendUnavailable

MAX_IN_FLIGHT = 2000
CLAIM = 128
# A call that takes longer to prepare gives up its slot. It then waits so long for another, before
# it goes back to the queue.
_SLOW_S, _SLOT_WAIT_S = 0.25, 10


class Dispatcher:
    def __init__(self, on_room: Callable[[], None], on_callback: Callable[[], None]) -> None:
        self._on_room, self._on_callback = on_room, on_callback
        self._in_flight: Counter[str] = Counter()
        # By connector and agent, the calls that are claimed and will soon ask for a permit.
        # Otherwise more would be claimed than can be sent, and their hooks asked many times.
        self._preparing: defaultdict[str, Counter[str]] = defaultdict(Counter)

    async def dispatch(self) -> bool:
        """Start what there is room for. True if that was anything."""
        most = min(CLAIM, MAX_IN_FLIGHT - self._in_flight.total())
        if not most:
            return False
        rooms = self._rooms(await snapshot.current())
        free_slots = {key: max(0, room) for key, room in rooms if room < most}
        if not (calls := await transitions.claim(most, free_slots)):
            return False
        try:
            if any(stored.effect != "read" for stored in calls):
                calls = await restore_detection.safe_to_send(calls)
            # The configuration is read after the claim, so it has every revocation.
            config = await snapshot.current()
        except Exception:
            for stored in calls:
                runner.commit_eventually(transitions.to_queue(stored))
            raise
        for stored in calls:
            self._in_flight[stored.agent_name] += 1
            self._count(stored, 1)
            background.spawn(self._run(config, stored))
        return True

    def _rooms(self, config: Snapshot) -> Iterator[tuple[str, int]]:
        """The free slots of each agent, of each connector, and of each agent that is using it."""
        free = MAX_IN_FLIGHT - self._in_flight.total()
        for agent, held in self._in_flight.items():
            yield f"{agent} ", share_of(free, held)
        for connector in config.catalogue.connectors.values():
            guard, preparing = guard_of(connector), self._preparing[connector.name]
            yield connector.name, guard.free_slots() - preparing.total()
            for agent in {*guard.held, *preparing}:
                yield f"{agent} {connector.name}", guard.free_slots_for(agent) - preparing[agent]

    async def _run(self, config: Snapshot, stored: Call) -> None:
        try:
            with leases.held(str(stored.id)):
                if call := await self._prepare_in_turn(config, stored):
                    await _send(call, stored)
        finally:
            self._in_flight -= {stored.agent_name: 1}
            self._on_room()
            if stored.wants_callback:
                self._on_callback()

    async def _prepare_in_turn(self, config: Snapshot, stored: Call) -> Invocation | None:
        """A call that is slow to prepare, as when its hook is, lets others have its slot."""
        is_slow = False

        def give_way() -> None:
            nonlocal is_slow
            is_slow = True
            self._count(stored, -1)
            self._on_room()

        timer = asyncio.get_running_loop().call_later(_SLOW_S, give_way)
        try:
            call = await _prepare(config, stored)
        finally:
            timer.cancel()
            if not is_slow:
                self._count(stored, -1)
        if not (call and is_slow):
            return call
        self._count(stored, 1)  # So no more are claimed, and the next free slot is for this one.
        try:
            return await _when_slot_is_free(call, stored)
        finally:
            self._count(stored, -1)

    def _count(self, stored: Call, change: int) -> None:
        self._preparing[stored.connector] += {stored.agent_name: change}


async def _prepare(config: Snapshot, stored: Call) -> Invocation | None:
    """The call, if it may still be sent. Otherwise it is ended, or put back in the queue."""
    caller = await background.retry_until_available(partial(waiting.current_caller, config, stored))
    if caller is None:
        _end(stored, outcomes.no_longer_allowed(), "(key or agent withdrawn)")
        return None
    load_labels = partial(labels.of_caller, config, caller, stored.session_id)
    held = await background.retry_until_available(load_labels)
    call = await offload.in_thread_if_large(
        caller.agent.id, len(stored.encrypted_arguments), store.resume, config, caller, stored, held
    )
    refusal = waiting.refusal_of(call, stored)
    if not refusal and call.checks.controls:
        try:
            refusal = await call_stage.ask_hooks(call) or waiting.refusal_of(call, stored)
        except Refusal as missing_file:
            refusal = missing_file.outcome
        except BackendUnavailable:
            runner.commit_eventually(transitions.to_queue(stored, due_in=1))
            return None
    if refusal:
        is_denied = refusal.has_code(Code.DENIED)
        _end(stored, refusal, call.checks.rule if is_denied else stored.record["rule"])
    return None if refusal else call


async def _when_slot_is_free(call: Invocation, stored: Call) -> Invocation | None:
    """The call goes back to the queue, to be checked again, if its checks may be out of date."""
    has_slot = partial(guard_of(call.tool.connector).free_slots_for, stored.agent_name)
    is_current = True
    with suppress(TimeoutError, BackendUnavailable):
        async with asyncio.timeout(_SLOT_WAIT_S):
            while is_current and not has_slot():
                await asyncio.sleep(0.05)
                is_current = (await snapshot.current()).generation == call.snapshot.generation
        if is_current:
            return call
    runner.commit_eventually(transitions.to_queue(stored))
    return None


async def _send(call: Invocation, stored: Call) -> None:
    if permit := guard_of(call.tool.connector).acquire(stored.agent_name):
        await observed(call, _execute(call, stored, permit), "CONSUMER")
    else:
        runner.commit_eventually(transitions.to_queue(stored, due_in=0.1))


async def _execute(call: Invocation, stored: Call, permit: Permit) -> Outcome:
    with permit:
        execution = await runner.send(call, stored, permit.guard)
    error = execution.outcome.error
    if error and error.code == Code.UNAVAILABLE and error.retryable and not execution.sent:
        # Its caller cannot try again, since the same message id would only return this outcome.
        runner.commit_eventually(transitions.to_queue(stored, due_in=1))
        return execution.outcome
    return await runner.finish(call, stored, execution)


def _end(stored: Call, outcome: Outcome, rule: str) -> None:
    stored.record["rule"] = rule
    runner.commit_eventually(transitions.to_end(stored, Execution(outcome)))
