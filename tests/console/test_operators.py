"""Registering and trying a tool, versions, switches, keys and secrets."""

import pytest
from django.contrib.auth.models import Group

from accounts.actors import PersonActor
from accounts.groups import set_rights
from accounts.team_rights import Right
from acl.callers import callback_secret
from acl.models import Agent
from approvals.actions import decide
from approvals.models import Ticket
from audit.models import Event
from console.forms.tools import NEW, addable_types
from gateway.models import Call
from registry.models import Capability, Connector, Secret
from runtime import keyring
from runtime.errors import ConfigError
from tests.harness import TESTER
from tests.harness.console import Form, Visitor, fresh, page
from tests.harness.world import error, schema

ADD = "registry/capability/add/"


@pytest.fixture
def operator(gateway):
    return Visitor(gateway).become("operators")


def tool(name):
    return Capability.objects.get(name=name)


def test_one_form_registers_a_tool_with_its_connector_and_secret(operator, world):
    fields = {"name": f"{world.name}.stock", "endpoint": "/stock", "connector": NEW}
    upstream = {"name": f"{world.name}_new", "base_url": world.upstream.url}
    upstream |= {"auth.type": "bearer", "secret_value": "token\r\n"}
    operator.submit(ADD, fields | {f"upstream.{key}": text for key, text in upstream.items()})
    assert world.call(fields["name"])["code"] == 0
    assert world.sent[0].headers["Authorization"] == "Bearer token"


def test_a_refused_tool_leaves_no_connector_behind(operator, world):
    fields = {"name": world.read(), "endpoint": "/x", "upstream.base_url": world.upstream.url}
    reply = operator.submit(ADD, fields | {"upstream.name": f"{world.name}_new"})
    assert list(Form(reply.text).errors) == ["name"]
    assert not Connector.objects.filter(name=f"{world.name}_new").exists()


def test_a_new_connector_overwrites_none(operator, world):
    fields = {"name": f"{world.name}.x", "endpoint": "/x", "upstream.base_url": world.upstream.url}
    assert list(Form(operator.submit(ADD, fields).text).errors) == ["upstream.name"]


@pytest.mark.parametrize(
    ("kind", "scheme", "keys"),
    [
        ("sql", "postgresql", {"query": "SELECT 1\r\nAS one", "upstream.secret_value": "x"}),
        ("queue", "amqp", {"queue": "orders"}),
        ("grpc", "grpc", {"method": "shop.v1.Stock/Count"}),
        ("mcp", "http", {"tool": "count"}),
    ],
)
def test_the_form_serves_each_type(operator, world, kind, scheme, keys):
    name, url = f"{world.name}_new.run", world.upstream.url.replace("http", scheme)
    url += "/shop" if kind == "sql" else ""
    reply = operator.submit(f"{ADD}?type={kind}", {"name": name, "upstream.url": url, **keys})
    assert Form(reply.text).errors == {}
    for obj in (tool(name), tool(name).connector):
        assert "Nothing changed." in operator.submit(page(obj)).text


def test_a_type_that_runs_code_is_not_offered(operator):
    assert "python" not in addable_types()
    assert operator.get("registry/connector/add/", type="python").status_code == 404


def test_the_preview_hides_fixed_arguments_and_saves_nothing(operator, world):
    own = tool(world.read(input_schema=schema(sku="string", channel="string")))
    seen = operator.submit(page(own), {"fixed": "channel: agent", "_preview": "1"}).text
    assert (f"{world.name}__read" in seen, "sku" in seen, "channel" in seen) == (True, True, False)
    assert fresh(own).version == 1


def test_the_preview_says_what_is_wrong_with_a_schema(operator, world):
    changes = {"input_schema": "properties: {sku: {type: strng}}", "_preview": "1"}
    assert "strng" in operator.submit(page(tool(world.read())), changes).text


def try_it(person, world, name, **arguments):
    fields = {f"arguments.{key}": text for key, text in arguments.items()}
    return person.submit(page(tool(name), "try"), {"agent": world.name, **fields})


def test_a_trial_sends_typed_arguments_and_is_audited_under_the_persons_name(operator, world):
    typed = schema(n="integer", text="string", flag="boolean", ids="array", size={"enum": [1, "1"]})
    name = world.write(input_schema=typed | {"properties": typed["properties"] | {"unset": {}}})
    try_it(operator, world, name, n="5", text=" 07 ", flag="false", ids="[1]", size='"1"')
    assert world.sent[0].json == {"n": 5, "text": " 07 ", "flag": False, "ids": [1], "size": "1"}
    [record] = world.records()
    assert (record.user_id, record.key_id) == (operator.name, f"console:{operator.name}")


def test_a_trial_obeys_the_agents_rules(operator, world):
    world.rule("_no", deny=[name := world.read()])
    assert "DENIED" in try_it(operator, world, name).text
    assert world.sent == []


def test_reloading_a_trial_repeats_no_write(operator, world):
    path = page(tool(world.write()), "try")
    values = Form(operator.get(path).text).values | {"agent": world.name}
    operator.post(path, values)
    again = operator.post(path, values)
    assert len(world.sent) == 1
    operator.post(path, Form(again.text).values)
    assert len(world.sent) == 2


def test_trying_needs_a_right_of_its_own(gateway, world):
    member, name = Visitor(gateway).become(world.name), world.read()
    team = Group.objects.get(name=world.name)
    set_rights(team, {Right.MANAGE: [world.name]}, actor=TESTER)
    assert try_it(member, world, name).status_code == 403
    set_rights(team, {Right.TRY: [world.name]}, actor=TESTER)
    try_it(member, world, name)
    assert len(world.sent) == 1


def held_trial(person, world):
    try_it(person, world, world.write(sensitive=True))
    return {"metadata": {"call_id": Ticket.objects.get(agent_name=world.name).pk}}


def test_a_trial_waits_for_someone_else_to_approve(gateway, world):
    person = Visitor(gateway).become("operators", "approvers")
    held = held_trial(person, world)
    with pytest.raises(ConfigError, match="on your behalf"):
        decide(held["metadata"]["call_id"], approve=True, actor=PersonActor(person.person))
    assert world.sent == []
    world.decide(held)
    assert world.follow(held)["code"] == 0


def test_a_trial_is_not_sent_once_its_person_has_lost_the_right(operator, world):
    held = held_trial(operator, world)
    operator.person.groups.clear()
    world.decide(held)
    assert error(world.follow(held)) == "DENIED"
    assert (world.sent, Call.objects.get(agent_name=world.name).pending) == ([], False)


def test_a_rollback_is_a_new_version_and_leaves_the_switch_alone(operator, world):
    world.read(description="The first text")
    own = tool(world.read(description="The second text"))
    operator.post(page(own, "switch"), {"to": "off"})
    assert "The first text" in operator.get(page(own, "versions")).text
    operator.post(page(own, "versions"), {"restore": 1, "current": 3})
    own = fresh(own)
    assert (own.version, own.settings["description"], own.enabled) == (4, "The first text", False)


def test_a_rollback_over_a_newer_version_is_refused(operator, world):
    own = [tool(world.read(cost=cost)) for cost in (1, 2, 3)][-1]
    reply = operator.post(page(own, "versions"), {"restore": 1, "current": 2})
    assert "Someone changed this" in reply.text


def test_a_stopped_agent_is_refused_at_once(operator, world):
    agent = Agent.objects.get(name=world.name)
    operator.post(page(agent, "switch"), {"to": "off"})
    assert world.get("/tools").status_code == 401
    operator.post(page(agent, "switch"), {"to": "on"})
    assert world.get("/tools").status_code == 200


def test_a_secret_may_have_several_lines(operator, world):
    fields = {"name": world.name, "value": "one\r\ntwo\r\n", "connectors": world.name}
    operator.submit("registry/secret/add/", fields)
    assert (
        keyring.current().decrypt(Secret.objects.get(name=world.name).encrypted_value)
        == b"one\ntwo\n"
    )


def test_the_callback_secret_is_shown_to_those_who_create_keys(gateway, operator, world):
    agent = world.agent(callback_url=world.upstream.url)
    path = f"acl/key/callback/{agent.pk}/"
    assert Visitor(gateway).become("auditors").post(path).status_code == 403
    assert callback_secret(agent.pk) in operator.post(path).text
    assert Event.objects.filter(actor=operator.name, subject=agent.name).exists()


def test_lists_filter_by_manifest_and_by_connector(operator, world):
    name = world.read()
    assert name in operator.get("registry/capability/", connector=world.name).text
    listed = operator.get("registry/capability/", q=name, owner="nobody")
    assert (listed.status_code, page(tool(name)) in listed.text) == (200, False)
