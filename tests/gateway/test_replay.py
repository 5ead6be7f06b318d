"""Replaying past calls against a draft, and finding the grants that they never used."""

import json
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest
from django.forms import model_to_dict

from acl.actions import end_grant, grant_role
from acl.models import Rule
from audit.masking import CUT, MASK
from audit.models import CallRecord
from gateway import snapshot
from gateway.invocation import TRIAL
from gateway.simulation import history, masked_conditions, unused_grants
from gateway.simulation import replay as simulation
from gateway.simulation.history import Period
from runtime import yamltext
from tests.harness import TESTER
from tests.harness.console import Visitor
from tests.harness.world import call_id, error, schema


def copy_of(record):
    return model_to_dict(record, exclude=["id"]) | {"call_id": uuid4()}


@pytest.fixture
def began():
    return datetime.now(UTC)


@pytest.fixture
def replay(world, began):
    """How many calls a change moves from one verdict to another."""

    def run(change):
        _, today, draft = simulation.load_draft(change)
        found = simulation.replay(today, draft, Period(began, datetime.now(UTC))).differences
        return {(one.today, one.draft): one.calls for one in found if one.agent == world.name}

    return run


@pytest.fixture
def review(world, began):
    def run():
        now = snapshot.load()
        period = Period(began, datetime.now(UTC))
        found = unused_grants.review(now, period, [now.policy.agents[world.name]])
        rules = yamltext.loads(found.proposal)["acl"]["rules"] if found.proposal else []
        return found.grants, {rule["name"]: rule for rule in rules}

    return run


def test_a_dry_run_lists_what_would_change_and_changes_nothing(world, gateway, began):
    name = world.read()
    _, large = (world.call(name, {"n": n}) for n in (1, 9))
    rule = {"name": f"{world.name}_big", "role": world.name, "deny": name, "when": "args.n > 5"}
    manifest = json.dumps({"acl": {"rules": [rule]}})
    done = gateway.reach("apply", "-", "--dry-run", "--replay", began.isoformat(), input=manifest)
    *_, total, _, row = done.stdout.splitlines()
    assert total == "Replay of 2 calls: 1 denied, 1 unchanged."
    assert row.split() == ["1", world.name, name, "allowed", "denied", rule["name"], call_id(large)]
    assert not Rule.objects.filter(name=rule["name"]).exists()
    assert len(world.sent) == 2


def test_replay_without_a_dry_run_is_refused(gateway):
    assert "--dry-run" in gateway.reach("apply", "-", "--replay", "7d", check=False).stderr


def test_the_console_previews_a_rule_without_saving_it(world, gateway):
    name = world.read()
    reply, rule = world.call(name), Rule.objects.get(name=world.name)
    operator = Visitor(gateway).become("operators")
    page = operator.submit(f"acl/rule/{rule.pk}/change/", {"deny": name, "_replay": "7"})
    assert call_id(reply) in page.text
    assert error(world.call(name)) is None


def test_a_call_counts_once_however_many_rows_it_left(world, replay):
    name = world.write()
    world.follow(world.call(name, expects_response=False, message_id="m"))
    world.call(name, expects_response=False, message_id="m")
    assert len(world.records()) == 3
    assert replay(lambda: world.write(sensitive=True)) == {("allowed", "needs approval"): 1}


def test_a_call_keeps_its_narrowing(world, replay):
    name = world.read()
    world.agent(roles=[world.name, "other"])
    world.call(name)
    world.call(name, metadata={"role": world.name})
    assert replay(lambda: world.rule(role="other", allow=name)) == {("allowed", "denied"): 1}


@pytest.mark.parametrize("session", ["", "s-1"])
def test_a_call_keeps_the_temporary_roles_that_held_then(world, replay, session):
    name, role, until = world.read(), f"{world.name}_x", datetime.now(UTC) + timedelta(hours=1)
    world.call(name, metadata={"session_id": "s-1"})
    grant = grant_role(world.agent(), role, until, reason="why", session_id=session, actor=TESTER)
    world.call(name, metadata={"session_id": "s-1"})
    world.call(name, metadata={"session_id": "s-2"})
    end_grant(grant, actor=TESTER)
    world.call(name, metadata={"session_id": "s-1"})
    found = replay(lambda: world.rule("_x", role=role, deny=name))
    assert found == {("allowed", "denied"): 1 if session else 2}


def test_now_is_the_time_of_the_call(world, replay):
    name = world.read()
    world.call(name)
    later = f"now > timestamp('{datetime.now(UTC).isoformat()}')"
    world.call(name)
    assert replay(lambda: world.rule("_x", deny=name, when=later)) == {("allowed", "denied"): 1}


@pytest.mark.parametrize(
    ("when", "verdict"),
    [
        ("args.email == 'ann@example.com'", "cannot tell"),
        ("args.n > 5", "denied"),
        ("args.email == 'x' || args.n > 5", "denied"),
        ("args.email == 'x' && args.n < 5", None),
    ],
)
def test_a_masked_argument_leaves_open_only_what_depends_on_it(world, replay, when, verdict):
    name = world.read()
    world.call(name, {"email": "ann@example.com", "n": 9})
    found = replay(lambda: world.rule("_x", deny=name, when=when))
    assert found == ({("allowed", verdict): 1} if verdict else {})


def test_with_field_names_alone_approval_and_hints_are_open(world, replay):
    keys = {"audit": "fields", "input_schema": schema(n="integer")}
    world.agent(resource_hint={"site": [9]})
    world.call(world.read(**keys), {"n": 9})
    for more in {"approval": {"when": "args.n > 5"}}, {"resources": {"site": "n"}}:
        assert replay(lambda m=more: world.read(**keys, **m)) == {("allowed", "cannot tell"): 1}


def test_an_open_condition_that_the_draft_leaves_alone_is_no_difference(world, replay):
    name = world.read()
    world.rule(allow=name, when="args.email != ''")
    world.call(name, {"email": "ann@example.com"})
    assert replay(lambda: world.rule("_x", deny="elsewhere.*")) == {}


def test_arguments_that_were_refused_unread_are_prepared_first(world, replay):
    name = world.read(input_schema=schema(n="integer", unit={"type": "string", "default": "kg"}))
    world.rule(allow="elsewhere.*")
    world.call(name, {"n": "9"})
    world.call(name, {"n": "many"})
    found = replay(lambda: world.rule(allow=name, when="args.n > 5 && args.unit == 'kg'"))
    assert found == {("denied", "allowed"): 1, ("denied", "invalid arguments"): 1}


def test_arguments_that_a_condition_refused_are_not_taken_for_unread(world, replay):
    name = world.read(fixed={"channel": "agent"})
    world.rule(allow=name, when="args.n < 5")
    world.call(name, {"n": 9})
    found = replay(lambda: world.rule(allow=name, when="args.channel == 'agent'"))
    assert found == {("denied", "allowed"): 1}


STORED = {"a": 1, "m": MASK, "rows": [{"n": 1, "m": MASK}], "long": [1, CUT], "o": {"a": 1, CUT: 2}}


@pytest.mark.parametrize(
    "condition",
    [
        "args.a == 1 && args['a'] == 1 && args.o.a == 1 && args.absent == 1",
        "has(args.m) && size(args.rows) == args.rows.size()",
        "args.rows.all(row, row.n > 0) && args.rows[0].n == 1",
        r"""'args.m' == "\"args.m" + r'\' + 'args.m' // args.m""",
    ],
)
def test_a_condition_that_reads_nothing_masked_is_left_alone(condition):
    assert masked_conditions.fail_on_masked_values(condition, STORED) == condition


@pytest.mark.parametrize(
    "condition",
    [
        "args.m.startsWith('x')",
        "size(args.m) > 1",
        "args['m'] == 1",
        "args['' + 'm'] == 1",
        "has(args.m.inner)",
        "has(args.o.b)",
        "args.long.all(n, true)",
        "args.rows.exists(row, row.m == 1)",
        "args.rows.map(row, row.m) == []",
        "args.exists(key, args[key] == 1)",
        r"r'\' == args . m",
    ],
)
def test_a_condition_that_may_read_something_masked_is_blinded(condition):
    assert masked_conditions.fail_on_masked_values(condition, STORED) != condition


def test_a_proposal_keeps_what_any_agent_that_shares_the_rule_used(world, review):
    mine, theirs, refused = (world.read(name) for name in ("mine", "theirs", "refused"))
    world.rule(allow=[f"{world.name}.*", "gone.*"], when="args.ok")
    world.call(mine, {"ok": True})
    world.call(theirs, {"ok": True}, key=world.other_key())
    world.call(refused, {"ok": False})
    grants, rules = review()
    assert [(g.pattern, g.used, g.covered) for g in grants if g.rule == world.name] == [
        (f"{world.name}.*", 1, 3),
        ("gone.*", 0, 0),
    ]
    assert (rules[world.name]["allow"], rules[world.name]["when"]) == ([mine, theirs], "args.ok")


def test_a_proposal_never_drops_a_deny(world, review):
    world.rule("_x", allow=world.read(), effect="read", deny="*.delete")
    rule = review()[1][f"{world.name}_x"]
    assert rule == {"name": f"{world.name}_x", "role": [world.name], "deny": ["*.delete"]}


def test_what_the_command_prints_applies_and_leaves_nothing_unused(world, gateway, review):
    used, spare = world.read("used"), world.read("spare")
    world.call(used)
    gateway.reach("apply", "-", "--yes", input=gateway.reach("unused", world.name).stdout)
    assert (error(world.call(used)), error(world.call(spare))) == (None, "DENIED")
    assert world.name not in review()[1]


def test_the_agents_page_shows_the_proposal(world, gateway):
    world.read()
    page = Visitor(gateway).become("operators").get(f"acl/agent/{world.agent().pk}/unused/")
    assert "0 of 1" in page.text
    assert "enabled: false" in page.text


def test_a_persons_trial_is_not_the_agents_use(world, replay, review):
    world.call(world.read())
    CallRecord.objects.create(
        **copy_of(world.records()[0]) | {"door": TRIAL, "tool_name": world.read("tried")}
    )
    assert replay(lambda: world.rule(deny=["*"])) == {("allowed", "denied"): 1}
    assert review()[1][world.name]["allow"] == [f"{world.name}.read"]


def test_nested_calls_keep_their_chains_hint_and_form_one_group(world, replay, began):
    world.agent(resource_hint={"site": ["A", "B"]})
    keys = {"input_schema": schema(site="string")}
    world.call(world.read(**keys), {"site": "B"})
    for _ in range(2):
        chain = {"hops": 4, "calls": [str(uuid4())], "resource_hint": {"site": ["A"]}}
        CallRecord.objects.create(**copy_of(world.records()[0]) | {"narrowing": {"chain": chain}})
    assert replay(lambda: world.read(resources={"site": "site"}, **keys)) == {
        ("allowed", "denied"): 2
    }
    found = history.groups(Period(began, datetime.now(UTC)))
    assert sorted(group.calls for group in found if group.signature.agent == world.name) == [1, 2]


@pytest.mark.parametrize("when", ["args.p.startsWith('/private/')", "within(args.p, '/private')"])
def test_replay_judges_a_path_as_enforcing_does(world, replay, when):
    name = world.read()
    for path in ("/public/a", "/public/../private/a", "/public/ann@example.com"):
        world.call(name, {"p": path})
    found = replay(lambda: world.rule("_x", deny=name, when=when))
    assert found == {("allowed", "denied"): 1, ("allowed", "cannot tell"): 1}
