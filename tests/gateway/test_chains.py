"""Agents calling agents."""

import itertools
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from agent_reach import ReachClient, RetryableError, current_call
from agent_reach.errors import ReachError

from acl.signing import Signer
from audit.models import CallRecord
from gateway.checks import delegation
from gateway.remote_agents.models import Instance
from runtime import redis
from tests.harness import RESET, Reply, eventually
from tests.harness.agents import providers
from tests.harness.installation import ROOT
from tests.harness.world import error, schema, shaped

RELAY = ROOT / "tests/harness" / "relay.py"
LANES = 4


@pytest.fixture
def provider(world):
    yield from providers(world)


def tried(client, name, payload=None, **options):
    try:
        return client.invoke(name, payload, **options).status
    except ReachError as failure:
        return failure.code


def context_given_to(agent, world, **call):
    def header():
        return current_call().header

    return world.call(agent.serve(header), **call)["data"]


def nested(world, name, key, context):
    headers = {"Reach-Context": context}
    return shaped(world.request("POST", "/reach", key, headers, json={"reach_name": name}))


def test_three_processes_complete_a_chain_under_one_trace_while_one_is_killed(
    world, provider, request
):
    a, b, c = map(provider, "abc")

    def start(agent, *onward):
        names = [f"{one.prefix}.relay" for one in (agent, *onward)]
        env = os.environ | {"REACH_URL": world.gateway.url, "REACH_KEY": agent.key}
        process = subprocess.Popen([sys.executable, RELAY, *names], env=env)
        request.addfinalizer(lambda: (process.kill(), process.wait()))
        return process

    def chain(n):
        return world.call(f"{a.prefix}.relay", {"n": n}, trace_id=f"{world.name}-{n}")

    def flow(lane):
        while not over.is_set():
            n = next(numbers)
            replies[n] = chain(n)

    def served_by(middle):
        route = [first.pid, middle.pid, last.pid]
        return [n for n, reply in replies.copy().items() if reply["data"] == route]

    first, doomed, survivor, last = start(a, b), start(b, c), start(b, c), start(c)
    running = Instance.objects.filter(agent_name__startswith=world.name)
    eventually(lambda: running.count() == 4, timeout=30)
    replies, numbers, over = {}, itertools.count(), threading.Event()

    with ThreadPoolExecutor() as pool:
        lanes = pool.map(flow, range(LANES))
        try:
            eventually(lambda: len(served_by(doomed)) >= LANES)
            doomed.kill()
            doomed.wait()
            since = next(numbers)
            eventually(lambda: sum(n > since for n in replies.copy()) >= 3 * LANES)
        finally:
            over.set()
        list(lanes)

    # Only a write that was in the dead instance's hands is left in doubt, and none runs twice.
    lost = {n: error(reply) for n, reply in replies.items() if error(reply)}
    assert set(lost.values()) <= {"OUTCOME_UNKNOWN"}
    assert all(n < since for n in lost)
    ends = CallRecord.objects.filter(agent_name=b.name).values_list("trace_id", flat=True)
    assert len(ends) == len(set(ends))
    trace = f"{world.name}-{max(served_by(survivor))}"
    rows = list(CallRecord.objects.filter(trace_id=trace).order_by("timestamp"))
    assert [row.agent_name for row in rows] == [world.name, a.name, b.name]
    assert [row.parent_call_id for row in rows] == [None, rows[0].call_id, rows[1].call_id]
    last.terminate()
    eventually(lambda: not running.filter(agent_name=c.name).exists())


def test_trace_session_user_deadline_and_hops_pass_down(world, provider):
    outer, inner = provider("outer"), provider("inner")
    outer.route(timeout_ms=3000)

    async def report():
        call = current_call()
        return [call.trace_id, call.session_id, call.user, call.hops_left, call.seconds_left <= 4]

    last = inner.serve(report)
    first = outer.serve(lambda: outer.client.invoke(last, metadata={"trace_id": "own"}).data)

    reply = world.call(first, key=world.token(user="u-7", session_id="s-1"), trace_id="t-1")
    assert reply["data"] == ["t-1", "s-1", "u-7", 3, True]


@pytest.mark.parametrize(("effect", "max_hops", "runs"), [("read", None, 5), ("write", 2, 2)])
def test_a_loop_ends_in_chain_too_deep(world, provider, effect, max_hops, runs):
    agent, seen = provider(), []

    def again():
        seen.append(current_call().hops_left)
        return agent.client.invoke(name, max_hops=20).data

    name = agent.serve(again, effect=effect)
    assert error(world.call(name, max_hops=max_hops)) == "CHAIN_TOO_DEEP"
    assert seen == list(reversed(range(runs)))


def test_the_first_callers_resource_hint_still_binds(world, provider):
    world.agent(resource_hint={"site": ["A"]})
    agent = provider(resource_hint={"site": "*"})
    stock = world.read(input_schema=schema(site="string"), resources={"site": "site"})
    name = agent.serve(lambda: [tried(agent.client, stock, {"site": site}) for site in "AB"])
    assert world.call(name)["data"] == ["ok", "DENIED"]


@pytest.mark.parametrize("asked", ['["A", "B"]', '"*"'])
def test_a_hint_taken_from_the_agent_does_not_live_on_in_its_tokens_chain(world, provider, asked):
    world.agent(resource_hint={"site": "*"})
    token = world.token(resource_hint=f'{{"site": {asked}}}')
    world.agent(resource_hint={"site": ["A"]})
    agent = provider(resource_hint={"site": "*"})
    stock = world.read(input_schema=schema(site="string"), resources={"site": "site"})
    name = agent.serve(lambda: [tried(agent.client, stock, {"site": site}) for site in "AB"])
    assert world.call(name, key=token)["data"] == ["ok", "DENIED"]


def test_the_first_callers_budget_still_binds(world, provider):
    world.agent(cost_budget={"per_day": 5})
    agent, costly = provider(), world.read(cost=3)
    name = agent.serve(lambda: [tried(agent.client, costly) for _ in range(2)])
    assert world.call(name)["data"] == ["ok", "BUDGET_EXCEEDED"]
    assert error(world.call(costly)) == "BUDGET_EXCEEDED"


def test_a_nested_call_is_authorised_as_the_agent_that_makes_it(world, provider):
    agent, read = provider(roles=[]), world.read()
    assert world.call(agent.serve(lambda: tried(agent.client, read)))["data"] == "DENIED"


def test_a_handler_can_follow_its_own_call_for_a_bound_user(world, provider):
    agent, queued = provider(), world.write(mode="async")
    name = agent.serve(lambda: tried(agent.client, queued, wait=8))
    assert world.call(name, key=world.token(user="u-7"))["data"] == "ok"


def test_a_context_is_good_only_for_its_own_agent(world, provider):
    agent, read = provider(), world.read()
    context = context_given_to(agent, world)
    assert error(nested(world, read, agent.key, context)) is None
    assert error(nested(world, read, world.key, context)) == "DENIED"
    assert error(nested(world, read, agent.key, "junk")) == "DENIED"


def test_an_expired_context_is_denied(world, provider):
    agent, signer = provider(), Signer.load()
    claims = signer.verify(delegation.CONTEXT, agent.name, context_given_to(agent, world))
    expired = signer.sign(delegation.CONTEXT, agent.name, claims | {"exp": int(time.time()) - 1})
    assert error(nested(world, world.read(), agent.key, expired)) == "DENIED"


def test_a_resend_that_outlives_its_context_does_not_say_that_the_write_failed(world, provider):
    agent, told = provider(), []
    agent.route(timeout_ms=300)
    denied = nested(world, world.write(), agent.key, "no longer good")
    world.upstream.reply(RESET, Reply(403, denied))

    def late():
        time.sleep(current_call().seconds_left)
        with ReachClient(world.upstream.url, agent.key, retries=1) as client:
            told.append(tried(client, "any.write"))

    world.call(agent.serve(late))
    assert eventually(lambda: told) == ["CONNECTION_LOST"]


def test_handlers_that_run_together_each_keep_their_own_context(world, provider):
    agent, read, together = provider(), world.read(), threading.Barrier(LANES)

    def onward():
        together.wait(5)
        return agent.client.invoke(read).trace_id

    name, traces = agent.serve(onward), [f"t-{n}" for n in range(LANES)]
    with ThreadPoolExecutor(LANES) as pool:
        assert list(pool.map(lambda t: world.call(name, trace_id=t)["data"], traces)) == traces


@pytest.mark.parametrize("bound", ["user", "tenant", "session_id"])
def test_a_context_cannot_override_what_a_token_binds(world, provider, bound):
    agent = provider()
    context = context_given_to(agent, world, key=world.token(**{bound: "one"}))
    token = world.token(client_id=agent.name, client_secret=agent.key, **{bound: "two"})
    assert error(nested(world, world.read(), token, context)) == "DENIED"


def test_a_call_is_never_retried_after_a_nested_write(world, provider):
    agent, write = provider(), world.write()

    def half_done():
        agent.client.invoke(write)
        raise RetryableError("not true")

    reply = world.call(agent.serve(half_done, effect="idempotent_write"))
    assert (error(reply), len(world.sent)) == ("OUTCOME_UNKNOWN", 1)


def test_a_chain_holds_a_thousand_nested_calls(world, provider):
    agent, read = provider(), world.read()

    def spend():
        assert tried(agent.client, read) == "ok"
        # Making the rest would take seconds, so all but two are taken from the count.
        count = f"reach:{{limit}}:chain:{current_call().call_id}"
        redis.blocking_client().hincrbyfloat(count, "tokens", 3 - 1000)
        return [tried(agent.client, read) for _ in range(3)]

    assert world.call(agent.serve(spend))["data"] == ["ok", "ok", "CHAIN_TOO_DEEP"]
