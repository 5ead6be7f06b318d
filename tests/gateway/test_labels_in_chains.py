"""Labels along a chain of agents."""

import pytest
from agent_reach import RetryableError

from accounts.actors import PersonActor
from gateway.checks.actions import clear_labels, labels_of
from tests.gateway.test_chains import provider, tried  # noqa: F401
from tests.gateway.test_labels import is_held, secret, session  # noqa: F401
from tests.harness import eventually
from tests.harness.world import call_id
from tests.search.test_intents import offered, route


@pytest.fixture
def helper(world, provider, secret):  # noqa: F811
    """An agent's capability, which calls the capability that it is given."""
    agent = provider()

    def relay(name: str):
        return tried(agent.client, name)

    name = agent.serve(relay, effect="read")
    return lambda onward, **options: world.call(name, {"name": onward}, **options)["data"]


def test_clearing_a_clients_labels_clears_the_agents_that_it_called(world, secret, helper):  # noqa: F811
    world.open_to_people()
    world.key = world.sign_in(kim := world.member())
    helper(secret)
    assert is_held(world)
    assert len({row.session_key for row in labels_of(kim)}) == 2

    clear_labels(labels_of(kim).first().session_key, actor=PersonActor(kim))

    assert helper(world.send) == "ok"
    assert not is_held(world)


@pytest.mark.parametrize(("session_id", "status"), [("chat", "awaiting_approval"), (None, "ok")])
def test_two_programs_share_a_helpers_labels_only_under_one_id(
    world,
    secret,  # noqa: F811
    helper,
    session_id,
    status,
):
    other = world.other_key()
    helper(secret, **session(session_id))
    assert helper(world.write("send"), key=other, **session("another")) == "ok"
    assert helper(world.send, key=other, **session(session_id)) == status


def test_a_lesson_does_not_quote_an_agent_that_read_labelled_data(world, provider, secret):  # noqa: F811
    agent = provider()

    def sales_report():
        raise RetryableError(f"It says {agent.client.invoke(secret).data}")

    name = agent.serve(sales_report, effect="read")
    world.call(name, trace_id=route(world, "sales report for May")["trace_id"])
    lessons = eventually(lambda: offered(world, "sales report for June")[name]["lessons"])
    assert lessons == ["failed on a similar request: UPSTREAM_ERROR"]


def test_a_nested_agent_cannot_name_another_session_for_what_it_reads(world, provider, secret):  # noqa: F811
    agent = provider()
    queued = world.call(world.read("secret", mode="async"), key=agent.key, **session("own"))

    def collect():
        agent.client.wait(call_id(queued), session_id="own")

    assert world.call(agent.serve(collect, effect="read"))["code"] == 0
    assert (is_held(world), is_held(world, "own")) == (True, False)
