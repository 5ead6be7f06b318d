"""The calls of people who have signed in, and how their access ends."""

import pytest
from django.contrib.auth.models import Group, User

from acl.actions import create_key
from runtime.errors import ConfigError
from runtime.models import Installation
from tests.harness import TESTER
from tests.harness.polling import eventually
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
    listed = [len(world.get("/tools", token).json()["tools"]) for token in tokens]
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
