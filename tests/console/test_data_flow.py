"""Describing a connector in the console, and the rules that this writes."""

import pytest

from acl.models import Rule
from connectors.mcp import tools
from gateway import snapshot
from manifests.data_flow.proposals import propose
from manifests.importing import flow
from registry.models import Capability, Connector
from tests.harness import TESTER
from tests.harness.console import Form, Visitor, page
from tests.harness.world import schema

LEAKS = "registry/connector/leaks/"
YES = {"untrusted": "yes", "private": "yes", "sends": "writes"}
NO = {"untrusted": "no", "private": "no", "sends": "none"}


@pytest.fixture
def operator(gateway):
    return Visitor(gateway).become("operators")


@pytest.fixture
def form(world):
    return page(Connector.objects.get(name=world.name), "describe")


def rules(world):
    found = Rule.objects.filter(name__startswith=f"{world.name}.")
    return {rule.name.partition(".")[2]: rule for rule in found}


def status(world, name, **arguments):
    return world.call(name, {"n": len(world.sent), **arguments})["status"]


def test_the_answers_close_the_path_also_for_later_capabilities(operator, world, form):
    world.read()
    assert "not described yet" in operator.get(form.replace("describe", "change")).text
    assert f"The agent {world.name} " not in operator.submit(form, YES).text
    read, write = world.read("later"), world.write("later_write")
    fetch = world.read("fetch", input_schema=schema(url="string"))
    assert [status(world, name) for name in (write, read, read)] == ["ok"] * 3
    assert {status(world, write), status(world, fetch)} == {"awaiting_approval"}


def test_a_condition_leaves_public_work_free(operator, world, form):
    read, write = world.read(), world.write()
    operator.submit(form, YES | {"private_when": "args.repo != 'site'"})
    assert {status(world, name, repo="site") for name in (read, write, read, write)} == {"ok"}
    status(world, read, repo="plans")
    assert status(world, write, repo="site") == "awaiting_approval"
    assert Form(operator.get(form).text).values["private_when"] == "args.repo != 'site'"


def test_a_bad_condition_saves_nothing(operator, world, form):
    reply = operator.submit(form, YES | {"private_when": "args.repo !="})
    assert (list(Form(reply.text).errors), rules(world)) == (["private_when"], {})


def test_a_preview_replays_past_calls_and_saves_nothing(operator, world, form):
    read, write = world.read(), world.write()
    world.call(read)
    held = world.call(write)["metadata"]["call_id"]
    assert held in operator.submit(form, YES | {"_replay": "1"}).text
    assert rules(world) == {}
    assert "data_flow" not in Connector.objects.get(name=world.name).settings


def test_saving_twice_changes_nothing_and_a_stale_form_is_refused(operator, world, form):
    opened = Form(operator.get(form).text).values
    operator.post(form, opened | YES)
    assert "Nothing changed." in operator.submit(form, YES).text
    assert "Someone changed this" in operator.post(form, opened | NO).text
    assert [rule.version for rule in rules(world).values()] == [1, 1, 1]


def test_new_answers_change_only_the_rules_that_nobody_edited(operator, world, form):
    operator.submit(form, YES)
    world.declare(Rule, **rules(world)["private"].entry() | {"role": [world.name]})
    operator.submit(form, NO)
    left = rules(world)
    assert left.keys() == {"private", "no_leaks"}
    assert left["private"].settings["role"] == [world.name]
    assert left["no_leaks"].settings["when"].endswith("labels && capability.takes_url")


def test_capabilities_under_other_names_are_covered(operator, world, form):
    stray = f"{world.name}x"
    world.declare(Capability, name=f"{stray}.a", connector=world.name, endpoint="/")
    operator.submit(form, YES)
    assert rules(world)["private"].settings["match"] == [f"{world.name}.*", f"{stray}.*"]


def test_describing_ends_no_waiting_call_and_survives_the_connectors_form(operator, world, form):
    waiting = world.call(world.write(sensitive=True))
    operator.submit(form, YES)
    operator.submit(form.replace("describe", "change"), {"description": "Changed"})
    world.decide(waiting)
    assert world.follow(waiting)["status"] == "ok"
    assert Connector.objects.get(name=world.name).spec().data_flow.private


def test_the_pages_need_the_right_to_see_every_rule(gateway, world, form):
    auditor = Visitor(gateway).become("auditors")
    assert {auditor.get(LEAKS).status_code, auditor.post(form, YES).status_code} == {403}


@pytest.mark.parametrize(
    ("trusted", "open_world", "untrusted", "sends"),
    [(False, False, True, "writes"), (True, False, False, "none"), (True, True, True, "all")],
)
def test_a_hint_proposes_no_only_for_a_trusted_server(world, trusted, open_world, untrusted, sends):
    name = f"{world.name}_mcp"
    row = world.declare(Connector, name=name, type="mcp", url="http://x", trust_hints=trusted)
    hints = {"readOnlyHint": True, "openWorldHint": open_world}
    listed = [{"name": "find", "inputSchema": schema(q="string"), "annotations": hints}]
    found = tools.convert(listed, row.spec())
    proposal = flow.compare_with_catalogue(row.entry(), found, sensitive=True)
    flow.accept(proposal, proposal.items, row, actor=TESTER)
    proposed = propose(row.spec(), [snapshot.load().catalogue.tools[f"{name}.find"]])
    assert (proposed["untrusted"].value, proposed["sends"].value) == (untrusted, sends)
