"""Taking queued calls, checking them once more, and sending them."""

import asyncio
from collections.abc import Callable
from functools import partial

from gateway import outcomes, snapshot
from gateway.calls import leases, restore_detection, runner, store, transitions, waiting
from gateway.checks import labels
from gateway.execution.circuit_breaker import Permit, guard_of
from gateway.invocation import Invocation
from gateway.models import Call
from gateway.monitoring.spans import observed
from gateway.outcomes import Code, Execution, Outcome
from gateway.snapshot import Snapshot
from runtime import background

MAX_IN_FLIGHT = 2000
CLAIM = 128


class Dispatcher:
    def __init__(self, on_room: Callable[[], None], on_callback: Callable[[], None]) -> None:
        self._on_room, self._on_callback = on_room, on_callback
        self._in_flight = 0

    async def dispatch(self) -> bool:
        """Start what there is room for. True if that was anything."""
        most = min(CLAIM, MAX_IN_FLIGHT - self._in_flight)
        if not most:
            return False
        connectors = (await snapshot.current()).catalogue.connectors.values()
        free_slots = {
            connector.name: room
            for connector in connectors
            if (room := guard_of(connector).free_slots()) < most
        }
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
            self._in_flight += 1
            background.spawn(self._run(config, stored))
        await asyncio.sleep(0)  # They then hold their permits before free slots are counted again.
        return True

    async def _run(self, config: Snapshot, stored: Call) -> None:
        try:
            with leases.held(str(stored.id)):
                await _send(config, stored)
        finally:
            self._in_flight -= 1
            self._on_room()
            if stored.wants_callback:
                self._on_callback()


async def _send(config: Snapshot, stored: Call) -> None:
    caller = await background.retry_until_available(partial(waiting.current_caller, config, stored))
    if caller is None:
        return _end(stored, outcomes.no_longer_allowed(), "(key or agent withdrawn)")
    load_labels = partial(labels.of_caller, config, caller, stored.session_id)
    call = store.resume(config, caller, stored, await background.retry_until_available(load_labels))
    if refusal := waiting.refusal_of(call, stored):
        is_denied = refusal.has_code(Code.DENIED)
        return _end(stored, refusal, call.checks.rule if is_denied else stored.record["rule"])
    if not (permit := guard_of(call.tool.connector).acquire()):
        return runner.commit_eventually(transitions.to_queue(stored, due_in=0.1))
    await observed(call, _execute(call, stored, permit), "CONSUMER")
    return None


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
