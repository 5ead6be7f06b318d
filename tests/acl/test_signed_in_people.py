"""The calls of people who have signed in, and how their access ends."""

import asyncio
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from uuid import uuid4

import pytest
from agent_reach import current_call
from django.conf import settings
from django.contrib.auth.models import Group, User
from django.db import connection
from django.test.utils import CaptureQueriesContext

from acl.actions import create_key, grant_role
from acl.models import Rule
from acl.sign_in.models import ClientConnection
from audit.models import CallRecord
from gateway.actions import collect_warnings
from gateway.remote_agents.models import Route
from runtime.errors import ConfigError
from runtime.models import Installation
from tests.gateway.test_chains import context_given_to, nested
from tests.harness import TESTER, Reply, Upstream, eventually
from tests.harness.agents import providers
from tests.harness.world import call_id, error


@pytest.fixture
def kim(world):
    world.open_to_people()
    return world.member()


def test_a_persons_call_is_the_agents_and_is_bound_to_them(world, kim):
    assert world.call(world.read(), key=world.sign_in(kim))["code"] == 0
    [record] = world.records()
    assert (record.user_id, record.user_verified) == (kim.username, True)
    assert record.narrowing["sign_in"]["groups"] == [world.name]


def test_an_agent_that_people_sign_in_as_has_no_keys(world):
    token, name = world.token(user="kim"), world.read()
    agent = world.open_to_people()
    assert error(world.call(name)) == error(world.call(name, key=token)) == "UNAUTHENTICATED"
    with pytest.raises(ConfigError, match="no keys"):
        create_key(agent, actor=TESTER)


ENDINGS = {
    "client revoked": lambda world, kim: kim.client_connections.all().delete(),
    "deactivated": lambda world, kim: User.objects.filter(pk=kim.pk).update(is_active=False),
    "left the group": lambda world, kim: kim.groups.clear(),
    "group deleted": lambda world, kim: Group.objects.filter(name=world.name).delete(),
    "agent closed": lambda world, kim: world.agent(),
    "agent off": lambda world, kim: world.open_to_people(enabled=False),
}


@pytest.mark.parametrize("end", ENDINGS.values(), ids=ENDINGS)
def test_the_end_of_access_holds_from_the_next_call_and_for_waiting_calls(world, kim, end):
    token, name = world.sign_in(kim), world.read()
    waiting = world.call(world.write(sensitive=True), key=token)
    assert world.call(name, key=token)["code"] == 0
    end(world, kim)
    assert error(world.call(name, key=token)) == "UNAUTHENTICATED"
    world.decide(waiting)
    eventually(lambda: world.records()[-1].error_code == "DENIED")
    assert len(world.sent) == 1


def test_reactivating_a_person_does_not_bring_their_clients_back(world, kim):
    token = world.sign_in(kim)
    for active in False, True:
        User.objects.filter(pk=kim.pk).update(is_active=active)
    assert error(world.call(world.read(), key=token)) == "UNAUTHENTICATED"


def test_a_sign_in_changes_no_configuration(world, kim):
    before = Installation.objects.get().generation
    world.sign_in(world.member())
    assert Installation.objects.get().generation == before


def test_a_rule_with_groups_applies_only_to_their_signed_in_members(world, kim):
    team, lee = f"{world.name}_team", world.member(f"{world.name}_team")
    name, program = world.read(), world.other_key()
    world.rule(allow=[name], groups=[team])
    tokens = world.sign_in(kim), world.sign_in(lee), program
    assert [error(world.call(name, key=token)) for token in tokens] == ["DENIED", None, "DENIED"]
    listed = [len(world.get("/tools", token, builtins=False).json()["tools"]) for token in tokens]
    assert listed[1] == listed[0] + 1 == listed[2] + 1

    kim.groups.add(Group.objects.get(name=team))
    assert error(world.call(name, key=tokens[0])) is None


def test_a_waiting_call_is_checked_under_todays_groups(world, kim):
    barred = Group.objects.create(name=f"{world.name}_barred")
    name, token = world.write(sensitive=True), world.sign_in(kim)
    world.rule("_deny", deny=[name], when=f"'{barred.name}' in groups")
    waiting = world.call(name, key=token)
    kim.groups.add(barred)
    world.decide(waiting)
    assert error(world.follow(waiting, key=token)) == "DENIED"
    assert not world.sent


def test_a_change_warns_of_peoples_waiting_calls_with_no_query_for_each(world, kim):
    name = world.write(sensitive=True)

    def deny_after_more_calls(people):
        world.rule("_deny", deny=["nothing"])
        for person in people:
            world.call(name, key=world.sign_in(person))
        rule = {"name": f"{world.name}_deny", "role": [world.name], "deny": [name]}
        with CaptureQueriesContext(connection) as queries, collect_warnings(TESTER) as warnings:
            world.declare(Rule, **rule)
        return len([query for query in queries if "auth_user" in query["sql"]]), warnings

    for_one, _ = deny_after_more_calls([kim])
    for_six, [warning] = deny_after_more_calls([world.member() for _ in range(5)])
    assert for_six == for_one
    assert "open tickets: 6" in warning


def test_one_person_cannot_see_anothers_call(world, kim):
    made = world.call(world.write(), key=world.sign_in(kim))
    assert world.get(f"/calls/{call_id(made)}", world.sign_in(kim)).status_code == 200
    assert world.get(f"/calls/{call_id(made)}", world.sign_in(world.member())).status_code == 404


def test_each_client_has_its_own_default_session(world, kim):
    name, laptop, phone = world.write(), world.sign_in(kim), world.sign_in(kim)
    replies = [world.call(name, key=key, path="/execute") for key in (laptop, laptop, phone)]
    assert list(map(error, replies)) == [None, "DUPLICATE", None]


@pytest.mark.parametrize(
    ("limit", "code"),
    [
        ({"cost_budget": {"per_session": 1}}, "BUDGET_EXCEEDED"),
        ({"session_rate_limit": {"capacity": 1, "refill_per_second": 0.001}}, "RATE_LIMITED"),
    ],
)
@pytest.mark.parametrize("metadata", [{}, {"session_id": "chat"}])
def test_session_budgets_and_limits_count_for_each_person(world, kim, limit, code, metadata):
    world.open_to_people(**limit)
    name = world.read(cost=1)
    tokens = world.sign_in(kim), world.sign_in(kim), world.sign_in(world.member())
    replies = [world.call(name, key=token, metadata=metadata) for token in tokens]
    assert list(map(error, replies)) == [None, code, None]


def test_open_tickets_count_for_each_person(world, kim):
    name, token, limit = (
        world.write(sensitive=True),
        world.sign_in(kim),
        settings.REACH_MAX_OPEN_TICKETS,
    )
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda n: world.call(name, {"n": n}, key=token), range(limit + 2)))
    assert Counter(reply["code"] for reply in replies) == {202: limit, 413: 2}
    assert world.call(name, key=world.sign_in(kim))["code"] == 413
    assert world.call(name, key=world.sign_in(world.member()))["code"] == 202


@pytest.fixture
def chain(world, kim):
    """Kim has called an agent. It may call `name` with her context, through her group alone."""
    for provider in providers(world):
        agent, name = provider(), world.read()
        world.rule(allow=f"{world.name}.*", groups=world.name)
        context = context_given_to(agent, world, key=world.sign_in(kim))
        yield SimpleNamespace(provider=provider, key=agent.key, name=name, context=context)


def test_a_sign_in_passes_down_a_chain_with_its_current_groups(world, kim, chain):
    assert error(world.call(chain.name, key=chain.key)) == "DENIED"
    assert error(nested(world, chain.name, chain.key, chain.context)) is None

    inner = chain.provider("inner")

    def header():
        return current_call().header

    onward = nested(world, inner.serve(header), chain.key, chain.context)["data"]
    reply = nested(world, chain.name, inner.key, onward)
    record = CallRecord.objects.get(call_id=call_id(reply))
    assert (record.status, record.user_id) == ("ok", kim.username)
    assert record.narrowing["sign_in"]["groups"] == [world.name]

    barred = Group.objects.create(name=f"{world.name}_barred")
    world.rule("_deny", deny=chain.name, groups=barred.name)
    kim.groups.add(barred)
    assert error(nested(world, chain.name, inner.key, onward)) == "DENIED"


@pytest.mark.parametrize("end", ENDINGS.values(), ids=ENDINGS)
def test_the_end_of_access_ends_a_chain_and_its_waiting_calls(world, kim, chain, end):
    world.rule(allow=f"{world.name}.*")
    waiting = nested(world, world.write(sensitive=True), chain.key, chain.context)
    end(world, kim)
    assert error(nested(world, chain.name, chain.key, chain.context)) == "DENIED"
    world.decide(waiting)
    eventually(CallRecord.objects.filter(call_id=call_id(waiting), error_code="DENIED").exists)
    assert not world.sent


@pytest.mark.parametrize("change", ["none", "client revoked", "left the rule's group"])
@pytest.mark.parametrize("way", ["callback", "long poll", "nested long poll"])
def test_a_result_is_withheld_if_access_ended_while_the_call_ran(world, kim, chain, way, change):
    team, answer = Group.objects.create(name=f"{world.name}_team"), threading.Event()
    kim.groups.add(team)
    world.rule(allow=f"{world.name}.*", groups=team.name)
    world.upstream.reply(
        lambda _: asyncio.to_thread(lambda: answer.wait(10) and Reply(json="private"))
    )
    key, headers = world.sign_in(kim), {}
    if way == "nested long poll":
        key, headers = chain.key, {"Reach-Context": chain.context}
    with Upstream() as receiver, ThreadPoolExecutor() as pool:
        world.open_to_people(callback_url=receiver.url)
        body = {"reach_name": world.write(), "expects_response": False}
        path = f"/calls/{call_id(world.request('POST', '/reach', key, headers, json=body).json())}"
        poll = pool.submit(world.request, "GET", f"{path}?wait=10", key, headers)
        eventually(lambda: world.sent)
        time.sleep(0.2)  # The poll has then passed its first authentication.
        if change == "client revoked":
            kim.client_connections.all().delete()
        elif change != "none":
            kim.groups.remove(team)
        answer.set()
        got = eventually(lambda: receiver.requests)[0].body if way == "callback" else None
        assert (b"private" in (got or poll.result().content)) == (change == "none")


def test_a_person_cannot_register_an_instance_or_get_a_programs_token(world, kim):
    token = world.sign_in(kim)
    world.declare(Route, pattern=f"{world.name}.*", target=world.name)
    body = {"url": world.upstream.url, "capabilities": [{"name": f"{world.name}.do"}]}
    assert world.request("PUT", f"/instances/{uuid4()}", token, json=body).status_code == 403
    assert world.ask_token(client_secret=token).status_code == 401


def test_a_persons_token_works_only_as_the_agent_of_its_connection(world, kim):
    token, other = world.sign_in(kim), world.open_to_people(name=f"{world.name}_other")
    ClientConnection.objects.filter(person=kim).update(agent=other)
    assert error(world.call(world.read(), key=token)) == "UNAUTHENTICATED"


def test_a_temporary_role_for_a_clients_default_session_shows_in_its_listing(world, kim):
    name, token = world.read(), world.sign_in(kim)
    agent, session = world.open_to_people(roles=[]), f"client:{kim.client_connections.get().id}"
    until = datetime.now(UTC) + timedelta(hours=1)
    grant_role(agent, world.name, until, reason="why", session_id=session, actor=TESTER)
    assert error(world.call(name, key=token)) is None
    assert name in world.get("/capabilities", token).text
