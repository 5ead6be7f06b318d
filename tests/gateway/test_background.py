"""Calls that run on the worker."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.utils import timezone
from standardwebhooks import Webhook

from acl.callers import callback_secret
from approvals.models import Ticket
from gateway.calls import transitions
from gateway.calls.jobs import delete_old_calls
from gateway.models import Call
from tests.harness import RESET, Reply, Upstream, eventually
from tests.harness.event_loop import in_event_loop
from tests.harness.world import call_id, error

LATER = {"expects_response": False}


@pytest.fixture
def blocked(world, hold):
    """A write whose connector is full, so that calls to it stay queued."""
    world.connector(max_concurrency=1)
    name = world.write()
    world.call(name, {"n": "first"}, **LATER)
    eventually(lambda: world.sent)
    return name


@pytest.mark.parametrize(("keys", "fields"), [({}, LATER), ({"mode": "async"}, {})])
@pytest.mark.parametrize("kind", ["read", "write"])
def test_a_background_call_is_accepted_and_then_run(world, kind, keys, fields):
    accepted = world.call(getattr(world, kind)(**keys), **fields)

    assert (accepted["code"], accepted["status"]) == (202, "queued")
    assert world.follow(accepted)["data"] == {"ok": True}
    assert [record.status for record in world.records()] == ["queued", "ok"]


def test_a_wait_that_runs_out_gives_the_call_as_it_stands(world, hold):
    accepted = world.call(world.write(), **LATER)
    eventually(lambda: world.sent)
    assert world.follow(accepted, wait=0.1)["status"] == "running"


def test_urgent_calls_go_first(world, hold, blocked):
    for priority in ("low", "normal", "high"):
        world.call(blocked, {"n": priority}, metadata={"priority": priority}, **LATER)

    hold.set()

    eventually(lambda: len(world.sent) == 4)
    assert [request.json["n"] for request in world.sent] == ["first", "high", "normal", "low"]


def test_a_call_that_cannot_start_within_its_ttl_expires(world, blocked):
    assert error(world.follow(world.call(blocked, ttl=0.1, **LATER))) == "EXPIRED"
    assert len(world.sent) == 1


def test_a_queued_call_can_be_cancelled_and_a_running_one_cannot(world, hold, blocked):
    running = {"metadata": {"call_id": str(world.records()[0].call_id)}}

    assert error(world.cancel(world.call(blocked, **LATER))) == "CANCELLED"
    assert world.cancel(running)["status"] == "running"
    hold.set()
    assert (world.follow(running)["code"], len(world.sent)) == (0, 1)


def test_a_full_connector_holds_up_no_other(world, blocked):
    world.call(blocked, metadata={"priority": "high"}, **LATER)
    with Upstream() as other:
        connector = world.connector(name=f"{world.name}_other", base_url=other.url)
        accepted = world.call(world.write("other", connector=connector.name), **LATER)
        assert world.follow(accepted)["code"] == 0


def test_one_worker_keeps_hundreds_of_slow_calls_in_flight(world, hold):
    name = world.write()
    with ThreadPoolExecutor(8) as callers:
        accepted = list(callers.map(lambda n: world.call(name, {"n": n}, **LATER), range(300)))

    eventually(lambda: len(world.sent) == 300)
    hold.set()
    assert world.follow(accepted[-1])["code"] == 0


def test_no_more_of_an_agents_calls_are_claimed_than_it_has_room_for(world, hold):
    world.connector(max_concurrency=1)  # The first call fills it, so the worker leaves the rest.
    name, other = world.write(), world.other_key()
    world.call(name, **LATER)
    eventually(lambda: world.sent)
    for number, key in enumerate([None] * 4 + [other]):
        world.call(name, {"n": number}, key=key, **LATER)

    @in_event_loop
    async def claim():
        claimed = await transitions.claim(100, {f"{world.name} ": 2})
        claimed += await transitions.claim(100, {f"{world.name} ": 0})
        for stored in claimed:
            await transitions.commit(transitions.to_queue(stored))
        agents = [one.agent_name for one in claimed if one.capability == name]
        assert agents == [world.name, world.name, f"{world.name}_other"]

    claim()


def test_a_callback_is_signed_and_retried_until_it_is_taken(world):
    with Upstream() as agent_side:
        agent_side.reply(Reply(500), Reply())
        agent = world.agent(callback_url=f"{agent_side.url}/done")

        accepted = world.call(world.write(), **LATER)

        eventually(lambda: len(agent_side.requests) == 2)
        eventually(lambda: Call.objects.get(pk=call_id(accepted)).callback_at is None)
    first, second = agent_side.requests
    verified = Webhook(callback_secret(agent.pk)).verify(second.body, dict(second.headers))
    assert verified == world.follow(accepted)
    assert first.headers["webhook-id"] == second.headers["webhook-id"]


@pytest.mark.parametrize(
    ("refusal", "delay"),
    [(Reply(410), None), (Reply(503, headers={"Retry-After": "600"}), 10)],
    ids=["gone", "retry-after"],
)
def test_a_callback_stops_at_a_410_and_waits_as_long_as_it_is_asked(world, refusal, delay):
    def minutes_to_next_attempt():
        due = Call.objects.get(pk=call_id(accepted)).callback_at
        return due and round((due - timezone.now()).total_seconds() / 60)

    with Upstream() as agent_side:
        agent_side.reply(refusal)
        world.agent(callback_url=f"{agent_side.url}/done")
        accepted = world.call(world.write(), expects_response=False)
        eventually(lambda: agent_side.requests and minutes_to_next_attempt() == delay)
    assert len(agent_side.requests) == 1


def test_old_calls_are_forgotten_but_not_their_audit_rows_or_an_unknown_outcome(world):
    rejected = world.call(world.write("sensitive", sensitive=True))
    world.decide(rejected, approve=False)
    recent = world.call(world.write(), {"n": 1})
    world.upstream.reply(RESET)
    unknown = world.call(world.write(), {"n": 2})
    long_ago = timezone.now() - timedelta(days=8)
    Call.objects.filter(pk__in=[call_id(rejected), call_id(unknown)]).update(
        created_at=long_ago, finished_at=long_ago
    )

    delete_old_calls()

    assert [world.follow(reply)["code"] for reply in (rejected, recent, unknown)] == [404, 0, 424]
    assert not Ticket.objects.filter(pk=call_id(rejected)).exists()
    assert len(world.records()) == 4
