"""Finding the agents that can gather both labels and then send with no approval."""

import json
from datetime import timedelta

import pytest
from django.utils import timezone

from acl.actions import grant_role
from acl.models import Agent
from gateway import snapshot
from gateway.simulation import leak_notes, leaks
from registry.models import Capability, Connector
from registry.url_arguments import takes_url
from tests.harness import TESTER
from tests.harness.agents import providers
from tests.harness.world import schema

BOTH = "'untrusted' in session.labels && 'private' in session.labels"
NOTHING = {"untrusted": False, "private": False, "sends": "none"}

provider = pytest.fixture(providers, name="provider")


@pytest.fixture
def world(world):
    """Its `inbox` is untrusted and its `files` are private. Nothing holds `send`."""
    world.connector(data_flow=NOTHING | {"sends": "writes"})
    world.inbox, world.files, world.send = world.read("inbox"), world.read("files"), world.write()
    world.rule("_untrusted", match=world.inbox, label="untrusted")
    world.rule("_private", match=world.files, label="private")
    return world


def hold(world, **keys):
    world.rule("_hold", **{"match": world.send, "when": BOTH, "require_approval": True} | keys)


def path(world):
    found = leaks.check(snapshot.load()).leaks
    return next((leak.steps for leak in found if leak.agent == world.name), None)


def names(steps):
    return [step.call.tool.name for step in steps]


def notes(step):
    return " ".join(leak_notes.notes(step))


def test_the_example_path_leaks_until_a_rule_holds_it(world):
    def follow(steps):
        return [world.call(name, {"n": len(world.sent)})["status"] for name in names(steps)]

    steps = path(world)
    assert names(steps) == [world.inbox, world.files, world.send]
    assert follow(steps) == ["ok"] * 3
    hold(world)
    assert path(world) is None
    assert follow(steps) == ["ok", "ok", "awaiting_approval"]


@pytest.mark.parametrize(
    ("when", "is_open"),
    [
        ("'private' in session.labels", False),
        ("['private', 'untrusted'].all(one, one in session.labels)", False),
        (f"{BOTH} && capability.effect != 'read'", False),
        (f"({BOTH}) || args.big", False),
        (f"{BOTH} && !('admins' in groups)", False),
        (f"{BOTH} && args.to != 'me'", True),
        (f"{BOTH} && has(args.to)", True),
        (f"{BOTH} && !has(args.to)", True),
        (f"{BOTH} && user != 'kim'", True),
        (f"{BOTH} && now.getHours() < 25", True),
        (f"{BOTH} && !('scanned' in session.labels)", True),
        (f"{BOTH} && 'hr' in session.labels", True),
        (f"{BOTH} && agent.name == 'another'", True),
    ],
)
def test_a_hold_closes_the_path_only_if_it_is_sure_to_apply(world, when, is_open):
    hold(world, when=when)
    assert bool(path(world)) is is_open


def test_a_condition_that_may_let_the_send_through_is_named(world):
    world.rule("_deny", deny=world.send, when="args.to != 'me'")
    assert f"{world.name}_deny may let it through: args.to != 'me'" in notes(path(world)[2])


def test_a_hold_with_the_condition_of_the_only_allow_closes_the_path(world):
    world.rule(allow=[world.inbox, world.files])
    world.rule("_send", allow=world.send, when="args.big")
    assert path(world)
    hold(world, when="args.big")
    assert path(world) is None


def test_a_condition_on_the_name_tells_tools_apart(world):
    other = world.write("zebra")
    hold(world, match=f"{world.name}.*", when=f"{BOTH} && !capability.name.endsWith('zebra')")
    assert names(path(world))[2] == other


def test_a_deny_closes_the_path_only_at_the_send(world):
    """Two reads at the same moment are both checked before either adds its label."""
    world.rule("_a", deny=world.files, when="'untrusted' in session.labels")
    world.rule("_b", deny=world.inbox, when="'private' in session.labels")
    assert path(world)
    world.rule("_c", deny=world.send, when=BOTH)
    assert path(world) is None


def test_a_waiver_opens_a_sensitive_write(world):
    world.write(sensitive=True)
    assert path(world) is None
    world.rule("_free", match=world.send, when="args.free", waive_approval=True)
    assert f"{world.name}_free waives" in notes(path(world)[2])


def test_a_resource_hint_does_not_close_the_path(world):
    world.agent(resource_hint={"shop": ["a"]})
    world.write(input_schema=schema(shop="string"), resources={"shop": "shop"})
    assert path(world)


def test_a_person_outside_the_held_group_can_leak(world):
    world.open_to_people()
    world.rule(allow=[world.inbox, world.files])
    world.rule("_send", allow=world.send, groups=["sales", "support"])
    hold(world, groups=["sales"])
    assert path(world)[2].call.groups == (world.name, "support")
    hold(world, groups=["sales", "support"])
    assert path(world) is None


def test_a_temporary_role_counts_and_its_hold_does_not(world):
    role, agent = f"{world.name}_extra", Agent.objects.get(name=world.name)
    world.rule(allow=[world.inbox, world.send])
    world.rule("_files", role=role, allow=world.files)
    hold(world, role=role)
    assert path(world) is None
    end = timezone.now() + timedelta(hours=1)
    grant_role(agent, role, end, reason="test", session_id="one", actor=TESTER)
    assert [step.call.roles for step in path(world)] == [(), (role,), ()]


@pytest.mark.parametrize(
    ("rule", "is_open"),
    [
        ({}, False),
        ({"when": "args.repo != 'site'"}, False),
        ({"when": "result.user.restricted"}, False),
        ({"when": "user == 'kim'"}, True),
        ({"when": "capability.connector == 'another'"}, True),
        ({"role": "another"}, True),
        ({"match": "another.*"}, True),
    ],
)
def test_a_private_connector_needs_a_label_on_every_capability(world, rule, is_open):
    world.connector(data_flow=NOTHING | {"private": True, "sends": "writes"})
    world.rule("_private", **{"match": f"{world.name}.*", "label": "private"} | rule)
    hold(world)
    steps = path(world)
    assert bool(steps) is is_open
    assert not steps or "no rule is sure to label it 'private'" in notes(steps[1])


def test_a_read_that_takes_a_url_sends_whatever_the_connector_says(world):
    world.connector(data_flow=NOTHING)
    assert path(world) is None
    world.read("fetch", input_schema=schema(url="string"), fixed={"url": "https://example.com"})
    assert path(world) is None
    fetch = world.read("fetch", input_schema=schema(url="string"))
    assert names(path(world))[2] == fetch


@pytest.mark.parametrize(
    ("arguments", "template", "expected"),
    [
        ({"page": {"type": "string", "format": "uri"}}, "", True),
        ({"page": {"x-reach-kind": "url"}}, "", True),
        ({"options": schema(imageUrls="array")}, "", True),
        ({"callbackurl": "string"}, "", True),
        ({"include_url": "boolean", "security": "string", "uplink": "string"}, "", False),
        ({}, "https://{host}/x", True),
        ({}, "{+address}", True),
        ({}, "notes://{id}", False),
    ],
)
def test_what_counts_as_a_url(arguments, template, expected):
    assert takes_url(schema(**arguments), template) is expected


def test_an_mcp_resource_is_a_read(world):
    name, flow = f"{world.name}_wiki", NOTHING | {"private": True}
    world.declare(Connector, name=name, type="mcp", url="http://x", data_flow=flow)
    page = {"name": f"{world.name}.page", "connector": name, "uri": "wiki://home"}
    world.declare(Capability, **page)
    hold(world)
    assert names(path(world))[1] == page["name"]


def test_an_agent_gets_what_the_agents_that_it_calls_can_do(world, provider):
    reader, mailer = (provider(one, roles=[f"{world.name}_{one}"]) for one in "ab")
    reader.register()
    mailer.register()
    ask, mail = f"{reader.prefix}.do", f"{mailer.prefix}.do"
    world.rule(allow=[world.inbox, ask])
    world.rule("_a", role=reader.name, allow=[world.files, mail])
    world.rule("_b", role=mailer.name, allow=world.send)
    world.rule("_private", role="*", match=world.files, label="private")
    hold(world, role="*", match=[ask, mail])
    assert path(world) is None

    # The reader is called before it reads, so a hold on that call stops nothing.
    hold(world, role="*", match=ask)
    flow = {"type": "agent", "data_flow": NOTHING}
    for one in reader, mailer:
        connector = snapshot.load().catalogue.tools[f"{one.prefix}.do"].connector
        world.declare(Connector, name=connector.name, agent=one.name, **flow)
    _, private, send = path(world)
    assert (private.call.agent, send.call.tool.name) == (reader.name, world.send)
    assert [call.tool.name for call in send.through] == [ask, mail]


def test_the_command_fails_and_lists_what_a_manifest_would_leave_open(world, tmp_path):
    manifest = tmp_path / "new.yaml"
    manifest.write_text(f"connectors: [{{name: {world.name}_new, base_url: 'http://x'}}]")
    run = world.gateway.reach("check", "--json", manifest, check=False)
    report = json.loads(run.stdout)
    [leak] = (leak for leak in report["leaks"] if leak["agent"] == world.name)
    assert run.returncode == 1
    assert [step["capability"] for step in leak["path"]] == [world.inbox, world.files, world.send]
    assert f"{world.name}_new" in report["undescribed_connectors"]
    assert world.name not in report["undescribed_connectors"]
