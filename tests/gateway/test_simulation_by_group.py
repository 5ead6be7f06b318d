"""Explain, replay, effective access, unused grants and the call log, for people who sign in."""

from datetime import UTC, datetime
from functools import partial

import pytest
from django.contrib.auth.models import Group, User

from acl.callers import TokenRestrictions
from acl.models import Agent, Rule
from acl.sign_in.actions import end_connection
from gateway import snapshot
from gateway.remote_agents.models import Route
from gateway.simulation import effective_access, explain, history, replay, unused_grants
from gateway.simulation.history import Period
from registry.models import Capability
from runtime import yamltext
from tests.gateway.test_explain import EXPLAIN, words
from tests.harness import TESTER
from tests.harness.console import Form, Visitor, page
from tests.harness.world import error


@pytest.fixture
def team(world):
    """A group that the world's rule is for. It does not let its members sign in."""
    name = Group.objects.create(name=f"{world.name}_team").name
    world.open_to_people()
    world.rule(allow=f"{world.name}.*", groups=name)
    return name


@pytest.fixture
def period():
    return Period(datetime.now(UTC), datetime(9999, 1, 1, tzinfo=UTC))


@pytest.fixture
def operator(gateway):
    return Visitor(gateway).become("operators")


def explained(agent, name, person=None, groups=(), **bound):
    now = snapshot.load()
    restrictions = TokenRestrictions(**bound)
    caller = explain.caller_for(now, now.policy.agents[agent], restrictions, person, groups)
    return explain.explain(now, caller, name, {})


def test_the_command_explains_a_call_as_a_person_or_with_given_groups(world, gateway, team):
    kim, command = world.member(), ["explain", world.name, world.read()]
    outputs = gateway.reach_each(
        [*command, "--person", kim.username], [*command, "--group", world.name, "--group", team]
    )
    as_kim, as_team = ({" ".join(line.split()) for line in out.splitlines()} for out in outputs)
    assert {
        "Decision: denied",
        f"Person: {kim.username}",
        f"Groups: {world.name}",
        f"Skipped rule: {world.name} allows for members of {team}: the person is in none of these",
    } <= as_kim
    assert f"Rule: {world.name} allows for members of {team} (decided)" in as_team


def test_explain_says_when_the_caller_could_not_authenticate(world, team):
    name, outsider, gone = world.read(), world.person(team), world.member(team)
    User.objects.filter(pk=gone.pk).update(is_active=False)
    world.other_key()
    cases = [
        (explained(world.name, name, outsider.username), "(cannot sign in)", "Only members of"),
        (explained(world.name, name, gone.username), "(cannot sign in)", "deactivated"),
        (explained(world.name, name, user=outsider.username), "(agent has no keys)", "no program"),
        (explained(f"{world.name}_other", name, groups=[team]), "(cannot sign in)", "Nobody can"),
    ]
    for found, decided_by, note in cases:
        assert (found.verdict, found.decided_by) == ("denied", decided_by)
        assert note in found.sign_in_note
        assert not any(rule.decided for rule in found.rules)


def test_an_agent_with_keys_has_groups_only_while_it_serves_a_person(world, team):
    name, kim, other = world.read(), world.member(team), f"{world.name}_other"
    world.other_key()
    now = snapshot.load()
    assert not list(effective_access.of_agent(now, now.policy.agents[other]))
    world.declare(Route, pattern=f"{world.name}.served.*", target=other)

    bound, nested = explained(other, name, user=kim.username), explained(other, name, kim.username)
    assert (bound.verdict, [rule.rule for rule in bound.skipped]) == ("denied", [world.name])
    assert (nested.verdict, "only while" in nested.sign_in_note) == ("allowed", True)
    [access] = effective_access.of_agent(now, now.policy.agents[other])
    assert access.further_groups == [team]


def test_the_explain_page_takes_a_person_or_groups(world, operator, team):
    kim, asked = world.member(), {"agent": world.name, "capability": world.read()}
    shown = words(operator.submit(EXPLAIN, asked | {"person": kim.username}))
    assert f"Skipped rule that allows {world.name} for members of {team}" in shown
    shown = words(operator.submit(EXPLAIN, asked | {"groups": f"{team}, {world.name}"}))
    assert "Decision Allowed" in shown
    for field, wrong in [
        ("person", {"person": "nobody-at-all"}),
        ("groups", {"groups": f"{team}s"}),
        ("user", {"groups": team, "user": "ann"}),
    ]:
        assert list(Form(operator.submit(EXPLAIN, asked | wrong).text).errors) == [field]


def test_the_pages_say_through_which_groups_an_agent_reaches_a_capability(world, operator, team):
    shared, own, barred = world.read("shared"), world.read("own"), world.read("barred")
    world.read("by_tenant", fixed={"tenant": {"$from": "tenant"}})
    world.rule("_all", allow=own)
    world.rule("_not_team", deny=[own, barred], groups=team)
    agent, capability = Agent.objects.get(name=world.name), Capability.objects.get(name=shared)

    shown = words(operator.get(f"acl/agent/{agent.pk}/reach/"))
    assert barred not in shown
    assert "by_tenant" not in shown
    assert (
        f"{world.name}_not_team denies for members of {team} "
        f"Through any of these groups: {world.name} Never"
    ) in shown
    shown = words(operator.get(f"acl/agent/reaching/{capability.pk}/"))
    assert f"Through {team}, for people who sign in as members of {world.name}" in shown


def replayed(world, period, change):
    _, today, draft = replay.load_draft(change)
    found = replay.replay(today, draft, period).differences
    return {(one.draft, one.rule): one.calls for one in found if one.agent == world.name}


def test_replay_uses_the_groups_that_each_call_had(world, team, period):
    name, members = world.read(), [world.member(team) for _ in range(3)]
    for person in [*members, *members, world.member()]:
        world.call(name, {"n": 1}, key=world.sign_in(person))
    Group.objects.get(name=team).user_set.clear()

    mine = [group for group in history.groups(period) if group.signature.agent == world.name]
    assert sorted(group.calls for group in mine) == [1, 6]
    assert replayed(world, period, lambda: world.rule(allow=name)) == {("allowed", world.name): 1}
    for keys in {"groups": team}, {"when": f"args.n == 1 && '{team}' in groups"}:
        deny = partial(world.rule, "_no", deny=name, **keys)
        assert replayed(world, period, deny) == {("denied", f"{world.name}_no"): 6}


def test_replay_shows_whom_a_change_of_sign_in_keeps_out(world, period):
    name, team = world.read(), f"{world.name}_team"
    world.call(name)
    assert replayed(world, period, world.open_to_people) == {("denied", "(agent has no keys)"): 1}
    world.open_to_people()
    for person in world.member(), world.member(), world.member(team):
        world.call(name, key=world.sign_in(person))

    narrower = partial(world.agent, sign_in={"groups": team})
    assert replayed(world, period, narrower) == {("denied", "(cannot sign in)"): 2}
    assert replayed(world, period, world.agent) == {
        ("denied", "(cannot sign in)"): 3,
        ("allowed", world.name): 1,
    }


def test_a_proposal_keeps_a_rules_groups_and_counts_only_their_members_calls(world, team, period):
    used, by_others = world.read("used"), world.read("by_others")
    world.rule("_all", allow=by_others)
    world.other_key()
    kim, lee = world.sign_in(world.member(team)), world.sign_in(world.member())
    world.call(used, key=kim)
    world.call(by_others, key=lee)

    now = snapshot.load()
    agents = [now.policy.agents[name] for name in (world.name, f"{world.name}_other")]
    found = unused_grants.review(now, period, agents)
    assert [(g.agent, g.used, g.groups) for g in found.grants if g.rule == world.name] == [
        (world.name, 1, [team])
    ]
    [rule] = (r for r in yamltext.loads(found.proposal)["acl"]["rules"] if world.name in r["name"])
    assert (rule["allow"], rule["groups"]) == ([used], [team])
    world.declare(Rule, **rule)
    assert [error(world.call(used, key=key)) for key in (kim, lee)] == [None, "DENIED"]


def test_the_call_log_shows_and_filters_by_client_and_group(world, operator, team, period):
    name, kim = world.read(), world.member(team)
    for person in kim, kim, world.member():
        world.call(name, key=world.sign_in(person))
    first, client = world.records()[0], kim.client_connections.earliest("created_at")
    for _ in "connected", "ended":
        shown = words(operator.get(page(first)))
        assert (
            f"Signed in Yes Connected client {client.id} Client’s name, not verified Test client "
            f"Groups at the time {world.name}, {team}"
        ) in shown
        end_connection(client, actor=TESTER)

    def listed(**filters):
        return words(operator.get("audit/callrecord/", **filters))

    assert listed(user=kim.username, client=client.id).count(f"{kim.username} signed in") == 1
    assert listed(group=team, since=period.since.isoformat()).count(name) == 2
    for too_wide in ({}, {"since": "2020-01-01"}):
        assert "a period of at most two days" in listed(group=team, **too_wide)
