"""The circuit breaker and the executor, with a scripted connector and no server."""

import asyncio
from types import SimpleNamespace

import pytest

from acl.callers import Caller
from connectors.base import Answered, NotSent, PerhapsSent, ToolFailed
from connectors.redaction import Redactor
from gateway.execution import circuit_breaker
from gateway.execution.circuit_breaker import ConnectorGuard
from gateway.execution.executor import execute
from gateway.invocation import CheckResult, Invocation, Request
from registry.specs import capability_spec, connector_spec
from runtime.streams import Stream
from tests.harness.event_loop import in_event_loop

HANG = object()


class ScriptedConnector:
    """Gives or raises each scripted answer in turn. The last one repeats."""

    id, name, in_flight, calls_back, account_auth = 1, "shop", 0, False, None

    def __init__(self, *script, **settings):
        self.spec = connector_spec("http").parse(
            {"name": "shop", "base_url": "http://127.0.0.1:9", **settings}
        )
        self.script, self.sender, self.redact = list(script), self, Redactor(["s3cret-token-1"])
        self.guard = ConnectorGuard(self)

    async def send(self, operation, outbound):
        answer = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        if answer is HANG:
            await asyncio.sleep(60)
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def execute(self, effect, stream=None, **settings):
        entry = {"name": "shop.do", "connector": "shop", "endpoint": "/", "effect": effect}
        spec = capability_spec("http").parse(entry | {"retry": {"backoff_base_ms": 1}} | settings)
        tool = SimpleNamespace(name=spec.name, spec=spec, effect=effect, connector=self)
        tool.output_check = None
        snapshot, caller = SimpleNamespace(hooks={}), Caller(SimpleNamespace(id=1), "key")
        call = Invocation(snapshot, caller, Request("reach", stream=stream), frozenset())
        call.checks = CheckResult(tool=tool, arguments={})
        return await execute(call, self.guard)


@pytest.fixture(autouse=True)
def events(monkeypatch):
    """The audit events that the breaker records."""
    recorded = []

    async def commit(row):
        recorded.append(row["action"])

    monkeypatch.setattr(circuit_breaker, "commit_event", commit)
    return recorded


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0)
    monkeypatch.setattr(circuit_breaker, "monotonic", lambda: clock.now)
    return clock


# The circuit breaker


@in_event_loop
async def test_only_failures_in_a_row_open_the_breaker(events):
    connector = ScriptedConnector(breaker={"failures": 2})
    guard = connector.guard
    guard.record_failure(), guard.record_success(), guard.record_failure()
    assert not guard.is_open

    guard.record_failure()
    await asyncio.sleep(0)

    assert (guard.acquire("a"), guard.refusal().error.code) == (None, "CIRCUIT_OPEN")
    assert events == ["call.breaker_open"]


@pytest.mark.parametrize(("works", "slots"), [(True, 512), (False, 0)])
@in_event_loop
async def test_an_open_breaker_lets_one_probe_decide(clock, works, slots):
    connector = ScriptedConnector(breaker={"failures": 1, "open_seconds": 5})
    guard = connector.guard
    guard.record_failure()
    clock.now += 5

    with guard.acquire("a"):
        assert guard.acquire("a") is None
        guard.record_success() if works else guard.record_failure()

    assert guard.free_slots() == slots


def test_the_bulkhead_refuses_calls_past_max_concurrency():
    connector = ScriptedConnector(max_concurrency=2)
    guard = connector.guard
    with guard.acquire("a"), guard.acquire("a"):
        assert (guard.acquire("a"), guard.refusal().error.code) == (None, "BUSY")
    assert guard.free_slots() == 2


@in_event_loop
async def test_a_freed_slot_goes_to_the_waiting_agent_that_holds_fewest():
    guard = (connector := ScriptedConnector(max_concurrency=2)).guard
    first, second = guard.acquire("busy"), guard.acquire("busy")
    busy, quiet = (asyncio.create_task(guard.wait_for_permit(one)) for one in ("busy", "quiet"))
    await asyncio.sleep(0)
    guard.release(first)
    assert ((await quiet).agent, busy.done()) == ("quiet", False)
    guard.release(second)
    assert ((await busy).agent, connector.in_flight) == ("busy", 2)


@pytest.mark.parametrize("is_granted_first", [False, True])
@in_event_loop
async def test_a_call_that_stops_waiting_keeps_no_slot(is_granted_first):
    guard = (connector := ScriptedConnector(max_concurrency=1)).guard
    held, waiting = guard.acquire("a"), asyncio.create_task(guard.wait_for_permit("b"))
    await asyncio.sleep(0)
    steps = [waiting.cancel, lambda: guard.release(held)]
    for step in reversed(steps) if is_granted_first else steps:
        step()
    await asyncio.wait([waiting])
    assert (waiting.cancelled(), connector.in_flight, guard.held) == (True, 0, {})


def test_overload_halves_the_limit_once_and_successes_restore_it(clock):
    connector = ScriptedConnector(max_concurrency=8)
    guard, connector.in_flight = connector.guard, 8
    for _ in range(8):
        guard.record_overload(sent_at=clock.now - 1, retry_after=None)
    assert guard.limit == 4

    for _ in range(20):
        guard.record_success()
    assert guard.limit == 8


def test_retry_after_pauses_the_connector_for_a_minute_at_most(clock):
    connector = ScriptedConnector()
    connector.guard.record_overload(clock.now, retry_after=3600)
    assert connector.guard.refusal().error.details == {"retry_after": 60}
    assert connector.guard.acquire("a") is None
    clock.now += 60
    assert connector.guard.acquire("a")


# The executor


@pytest.mark.parametrize(
    ("effect", "error", "attempts", "code", "sent"),
    [
        ("read", Answered(500, ""), 3, "UPSTREAM_ERROR", True),
        ("read", Answered(404, ""), 1, "UPSTREAM_ERROR", True),
        ("read", PerhapsSent("lost"), 3, "UPSTREAM_ERROR", True),
        ("idempotent_write", PerhapsSent("lost"), 3, "OUTCOME_UNKNOWN", True),
        ("write", NotSent("refused"), 3, "UPSTREAM_ERROR", False),
        ("write", PerhapsSent("lost"), 1, "OUTCOME_UNKNOWN", True),
        ("write", Answered(500, ""), 1, "OUTCOME_UNKNOWN", True),
        ("write", Answered(429, ""), 1, "UPSTREAM_ERROR", True),
        ("write", ToolFailed(200, "declined"), 1, "UPSTREAM_ERROR", True),
        ("write", KeyError("a bug in the connector"), 1, "OUTCOME_UNKNOWN", True),
    ],
)
@in_event_loop
async def test_how_far_a_request_got_decides_its_retries_and_outcome(
    effect, error, attempts, code, sent
):
    done = await ScriptedConnector(error).execute(effect)
    assert (done.attempts, done.outcome.error.code, done.sent) == (attempts, code, sent)


@in_event_loop
async def test_a_retry_that_succeeds_gives_its_data_without_the_secret():
    done = await ScriptedConnector(NotSent("refused"), {"key": "s3cret-token-1"}).execute("write")
    assert (done.attempts, done.outcome.data) == (2, {"key": "[secret]"})


@in_event_loop
async def test_a_refusal_after_a_lost_attempt_does_not_say_that_nothing_changed():
    connector = ScriptedConnector(PerhapsSent("lost"), Answered(404, ""))
    assert (await connector.execute("idempotent_write")).outcome.status == "unknown"


@pytest.mark.parametrize(("effect", "code"), [("read", "TIMEOUT"), ("write", "OUTCOME_UNKNOWN")])
@in_event_loop
async def test_a_timeout_is_not_retried(effect, code):
    done = await ScriptedConnector(HANG).execute(effect, timeout_ms=20)
    assert (done.attempts, done.outcome.error.code) == (1, code)


@in_event_loop
async def test_a_retry_after_past_the_deadline_ends_the_call_at_once():
    done = await ScriptedConnector(Answered(429, "", retry_after=30)).execute("read")
    assert (done.attempts, done.outcome.error.details["retry_after"]) == (1, 30)


@pytest.mark.parametrize(
    ("error", "opens"),
    [(Answered(500, ""), True), (Answered(400, ""), False), (ToolFailed(200, ""), False)],
)
@in_event_loop
async def test_only_a_failing_upstream_counts_toward_the_breaker(error, opens):
    connector = ScriptedConnector(error, breaker={"failures": 1})
    await connector.execute("read")
    assert connector.guard.is_open == opens


@in_event_loop
async def test_a_write_that_fails_after_a_chunk_may_have_applied_and_is_not_unknown():
    stream = Stream()
    await stream.put("progress")
    done = await ScriptedConnector(ToolFailed(200, "failed")).execute("write", stream)
    assert (done.outcome.status, done.outcome.error.details["may_have_applied"]) == ("error", True)


def test_the_last_slot_is_left_for_an_agent_that_found_none():
    guard = (connector := ScriptedConnector(max_concurrency=2)).guard
    with guard.acquire("a"):
        with guard.acquire("a"):
            assert guard.acquire("b") is None
        assert guard.acquire("a") is None
        assert guard.acquire("b")
    assert connector.in_flight == 1
