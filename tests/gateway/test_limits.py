"""Rate limits, budgets, and what protects a struggling upstream."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import HANG, Reply, Upstream, eventually, free_port
from tests.harness.world import error, schema

TWO = {"capacity": 2, "refill_per_second": 0.01}
ONCE = {"max_attempts": 1}


def codes(world, name, count, **fields):
    return [world.call(name, **fields)["code"] for _ in range(count)]


def crowd(world, name, count, **fields):
    with ThreadPoolExecutor(count) as callers:
        return list(callers.map(lambda n: world.call(name, {"n": n}, **fields), range(count)))


def test_an_empty_bucket_says_when_to_come_back(world):
    name = world.read(rate_limit=TWO)
    assert codes(world, name, 2) == [0, 0]

    response = world.request("POST", "/reach", json={"reach_name": name})

    assert (error(response.json()), response.json()["error"]["retryable"]) == ("RATE_LIMITED", True)
    assert 90 <= int(response.headers["Retry-After"]) <= 100
    assert len(world.sent) == 2


def test_a_bucket_refills(world):
    name = world.read(rate_limit={"capacity": 1, "refill_per_second": 2})
    eventually(lambda: world.call(name)["code"] == 429)
    assert eventually(lambda: world.call(name)["code"] == 0)


def test_a_crowd_gets_exactly_the_capacity(world):
    replies = crowd(world, world.read(rate_limit=TWO | {"capacity": 10}), 30)
    assert [reply["code"] for reply in replies].count(0) == len(world.sent) == 10


@pytest.mark.parametrize("owner", ["connector", "agent"])
def test_a_connectors_or_agents_bucket_spans_capabilities(world, owner):
    getattr(world, owner)(rate_limit=TWO)
    replies = [world.call(world.read(name)) for name in "abc"]
    assert [reply["code"] for reply in replies] == [0, 0, 429]
    assert replies[2]["error"]["details"]["limit"] == owner


@pytest.mark.parametrize(("scope", "field"), [("session", "session_id"), ("user", "user_hint")])
def test_each_session_or_user_has_a_bucket_and_naming_none_is_no_way_round(world, scope, field):
    world.agent(**{f"{scope}_rate_limit": TWO})
    name = world.read()
    for metadata in ({field: "one"}, {field: "two"}, {}):
        assert codes(world, name, 3, metadata=metadata) == [0, 0, 429]


def test_a_trace_may_call_a_capability_only_so_often(world):
    name = world.read(max_calls_per_trace=2)
    assert codes(world, name, 3, trace_id="t-1") == [0, 0, 429]
    assert codes(world, name, 1, trace_id="t-2") == [0]


def test_neither_a_replay_nor_another_agent_uses_up_a_trace(world):
    name = world.write(max_calls_per_trace=2)
    world.call(name, key=world.other_key(), trace_id="t-1")
    replies = [world.call(name, message_id=message, trace_id="t-1") for message in "aaabc"]
    assert [reply["code"] for reply in replies] == [0, 0, 0, 0, 429]


def test_a_refused_call_takes_from_none_of_its_buckets(world):
    world.agent(rate_limit=TWO | {"capacity": 3})
    assert codes(world, world.read("tight", rate_limit=TWO), 5) == [0, 0, 429, 429, 429]
    assert codes(world, world.read("loose"), 2) == [0, 429]


@pytest.mark.parametrize("kind", ["read", "write"])
def test_a_crowd_never_overspends_a_budget(world, kind):
    world.agent(cost_budget={"per_day": 1})
    replies = crowd(world, getattr(world, kind)(cost=0.1), 30)
    assert sorted(reply["code"] for reply in replies) == [0] * 10 + [402] * 20


def test_each_session_has_a_budget_within_the_days(world):
    world.agent(cost_budget={"per_session": 2, "per_day": 3})
    name = world.read(cost=1)
    assert codes(world, name, 3, metadata={"session_id": "one"}) == [0, 0, 402]
    assert codes(world, name, 2, metadata={"session_id": "two"}) == [0, 402]


def test_what_was_never_sent_costs_nothing(world):
    world.agent(cost_budget={"per_day": 2})
    sensitive = world.write("sensitive", cost=1, sensitive=True)
    waiting = world.call(sensitive)
    world.call(sensitive)  # its twin
    world.decide(waiting, approve=False)
    world.connector(base_url=f"http://127.0.0.1:{free_port()}")
    read, write = world.read(cost=1, retry=ONCE), world.write(cost=1, retry=ONCE)
    world.call(read), world.call(write), world.follow(world.call(write, expects_response=False))
    world.connector()

    assert codes(world, read, 3) == [0, 0, 402]
    assert sum(record.cost for record in world.records()) == 2


def test_a_replay_is_answered_even_when_the_limits_are_spent(world):
    world.agent(cost_budget={"per_day": 1})
    name = world.write(cost=1, rate_limit=TWO)
    assert codes(world, name, 4, message_id="m-1") == [0] * 4


def test_a_full_bulkhead_answers_busy_and_spares_other_connectors(world):
    world.connector(max_concurrency=2)
    world.upstream.reply(HANG)
    read = world.read(timeout_ms=5000)
    with ThreadPoolExecutor() as callers, Upstream() as healthy:
        other = world.connector(name=f"{world.name}_other", base_url=healthy.url).name
        names = [read, world.write(), world.read("other", connector=other)]
        callers.submit(crowd, world, read, 2)
        eventually(lambda: len(world.sent) == 2)

        assert [error(world.call(name)) for name in names] == ["BUSY", "BUSY", None]


def test_a_short_burst_waits_for_slots(world):
    world.connector(max_concurrency=2)
    world.upstream.reply(Reply(delay=0.05))
    assert [reply["code"] for reply in crowd(world, world.read(), 8)] == [0] * 8


def test_a_breaker_opens_lets_one_probe_through_and_closes(world):
    world.connector(breaker={"failures": 2, "open_seconds": 0.5})
    name = world.read(retry=ONCE)
    world.upstream.reply(Reply(500), Reply(500), Reply(delay=0.5), Reply())
    assert [error(world.call(name)) for _ in range(3)] == [*["UPSTREAM_ERROR"] * 2, "CIRCUIT_OPEN"]
    assert world.get("/capabilities").json()["capabilities"][0]["health"]["status"] == "failing"

    eventually(lambda: any(reply["code"] == 0 for reply in crowd(world, name, 4)))

    assert len(world.sent) == 3
    assert codes(world, name, 3) == [0, 0, 0]


def test_a_failed_probe_opens_the_breaker_again(world):
    world.connector(breaker={"failures": 1, "open_seconds": 0.5})
    name = world.read(retry=ONCE)
    world.upstream.reply(Reply(500))
    eventually(lambda: world.call(name) and len(world.sent) == 2)
    assert error(world.call(name)) == "CIRCUIT_OPEN"


def test_a_callers_own_mistakes_open_no_breaker(world):
    world.connector(breaker={"failures": 1})
    world.upstream.reply(Reply(404))
    name = world.read(input_schema=schema())
    assert [error(world.call(name)) for _ in range(3)] == ["UPSTREAM_ERROR"] * 3


def test_a_retry_waits_as_long_as_the_upstream_asks(world):
    world.upstream.reply(Reply(429, headers={"Retry-After": "1"}), Reply())
    reply = world.call(world.read())
    assert (reply["code"], reply["metadata"]["duration_ms"] >= 1000) == (0, True)


def test_a_long_retry_after_pauses_the_connector(world):
    world.upstream.reply(Reply(503, headers={"Retry-After": "60"}))
    name = world.read()

    first, second = world.call(name), world.call(name)

    assert (first["error"]["details"]["retry_after"], error(second)) == (60, "BUSY")
    assert len(world.sent) == 1


def test_the_concurrency_limit_shrinks_under_overload_and_grows_back(world):
    name = world.read(retry=ONCE)

    def admitted():
        return [error(reply) for reply in crowd(world, name, 16)].count(None)

    world.upstream.reply(Reply(429, delay=0.4))
    crowd(world, name, 16)
    world.upstream.reply(Reply(delay=2))  # longer than a call waits for a slot
    assert admitted() <= 8

    world.upstream.reply(Reply())
    codes(world, name, 40)
    world.upstream.reply(Reply(delay=2))
    assert admitted() == 16
