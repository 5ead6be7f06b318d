"""The console refuses what a manifest refuses, gives its warnings, and says what is true."""

import json
from html import unescape

import pytest
from axes.models import AccessAttempt
from django.contrib.auth.models import Group, User
from django.test import Client

from accounts import logins
from accounts.groups import set_rights
from accounts.team_rights import Right
from acl.models import Rule
from audit.models import Event
from audit.writer import record_event
from gateway import actions
from registry.actions import set_secret, switch
from registry.models import Capability
from runtime.errors import ConfigError
from tests.harness import TESTER
from tests.harness.console import Form, Visitor, fresh, page
from tests.harness.world import World

LIST = "registry/capability/"


@pytest.fixture
def root(gateway):
    return Visitor(gateway).become(superuser=True)


def tool(name):
    return Capability.objects.get(name=name)


def text(response):
    return unescape(response.text)


def confirmed(world):
    """A read, and a write that it confirms."""
    read = world.read()
    return tool(read), tool(world.write(confirm={"capability": read, "expect": "done"}))


@pytest.mark.parametrize(
    ("key", "rest"), [("confirm", {"confirm.expect": "done"}), ("context", {})]
)
def test_a_named_read_must_exist_and_be_a_read(root, world, key, rest):
    read, write, field = world.read(), tool(world.write()), f"{key}.capability"
    for name, error in (read + "s", f"Did you mean '{read}'?"), (write.name, "is not a read"):
        assert error in Form(root.submit(page(write), {field: name} | rest).text).errors[field]
    assert fresh(write).version == write.version
    assert f'<option value="{read}">' in root.get(page(write)).text
    root.submit(page(write), {field: read} | rest)
    assert fresh(write).settings[key]["capability"] == read


def test_a_read_that_confirms_a_write_stays_a_read_and_is_not_deleted(root, world):
    read, write = confirmed(world)
    assert "must therefore stay a read" in root.submit(page(read), {"effect": "write"}).text
    refused = root.post(page(read, "delete"), {"post": "yes"})
    assert f"'{write}' is confirmed by '{read}'" in text(refused)
    with pytest.raises(ConfigError, match="is confirmed by"):
        actions.remove([read], actor=TESTER)
    assert fresh(read).effect == "read"
    assert "which is switched off" in root.post(page(read, "switch"), {"to": "off"}).text
    actions.remove([read, write], actor=TESTER)
    assert not Capability.objects.filter(connector__name=world.name).exists()


def test_a_rollback_cannot_bring_back_a_read_that_is_gone(world):
    read, write = confirmed(world)
    world.write()
    actions.remove([read], actor=TESTER)
    with pytest.raises(ConfigError, match="There is no capability"):
        actions.roll_back(write, 1, actor=TESTER, version=None)
    assert "confirm" not in fresh(write).settings


def test_a_team_is_offered_and_told_no_name_of_another_team(gateway, world, upstream):
    other, manager = World(gateway, upstream), Visitor(gateway).become(world.name)
    set_rights(Group.objects.get(name=world.name), {Right.MANAGE: [world.name]}, actor=TESTER)
    read = world.read()
    other.read(), other.write(confirm={"capability": read, "expect": "done"})
    pages = manager.get(page(tool(read))).text + text(manager.get(page(tool(read), "delete")))
    assert "Another team's capability is confirmed by" in pages
    assert other.name not in pages


def test_a_team_edits_a_write_that_an_operator_confirmed_with_a_hidden_read(
    gateway, world, upstream
):
    other, manager = World(gateway, upstream), Visitor(gateway).become(world.name)
    set_rights(Group.objects.get(name=world.name), {Right.MANAGE: [world.name]}, actor=TESTER)
    write = tool(world.write(confirm={"capability": other.read(), "expect": "done"}))
    manager.submit(page(write), {"description": "Ours."})
    assert fresh(write).settings["description"] == "Ours."


def test_a_mistyped_role_pattern_or_group_gets_a_warning(root, world):
    name, typo = world.name, world.name + "s"
    world.read(), world.person(name)
    rule = page(Rule.objects.get(name=name))
    channel = {"name": name, "groups": typo, "url": world.upstream.url, "enabled": None}
    grant = {"agent": name, "role": typo, "reason": "A test"}
    for path, changes, warning in [
        ("acl/grant/add/", grant | {"role": name + "x"}, f"no rule names the role '{name}x'."),
        (page(world.agent()), {"roles": f"{name}\n{name}y"}, f"no rule names the role '{name}y'."),
        (rule, {"role": f"{name}\n{typo}"}, f"no agent holds the role '{typo}'."),
        ("notices/channel/add/?type=slack", channel, f"there is no group '{typo}'."),
    ]:
        assert f"{warning} Did you mean '{name}" in text(root.submit(path, changes))
    warned = text(root.submit(rule, {"allow": f"{typo}.*"}))
    assert f"'{typo}.*' matches no capability. Did you mean '{name}.*'?" in warned


def test_a_capability_on_a_switched_off_connector_shows_as_off(root, world):
    read = tool(world.read())
    switch(read.connector, on=False, actor=TESTER)
    assert "No agent can call this" in root.get(page(read)).text
    assert "Its connector is off" in root.get(LIST, q=world.name, state="off").text
    assert page(read) not in root.get(LIST, q=world.name, state="on").text


def test_an_old_page_can_stop_an_agent_and_cannot_start_it(root, world):
    agent = world.agent(description="Changed")
    old = {"version": agent.version - 1}
    root.post(page(agent, "switch"), old | {"to": "off"})
    assert "Someone changed this" in root.post(page(agent, "switch"), old | {"to": "on"}).text
    assert not fresh(agent).enabled


def test_a_preview_says_that_a_rule_is_off_and_refuses_a_taken_name(root, world):
    world.call(world.read())
    rule = world.rule("_deny", deny=[f"{world.name}.*"], enabled=False)
    previewed = root.submit(page(rule), {"_replay": "1"}).text
    assert "This rule is switched off" in previewed
    assert f"{world.name}.read" in previewed.partition('id="replay"')[2]
    assert not fresh(rule).enabled
    taken = {"name": world.name, "role": world.name, "deny": "*", "_replay": "1"}
    assert "already exists" in Form(root.submit("acl/rule/add/", taken).text).errors["name"]


def bulk_form(root, names):
    chosen = {"action": "bulk_edit", "_selected_action": [tool(name).pk for name in names]}
    return Form(root.post(LIST, chosen | {"index": 0}).text).values | chosen


def test_approval_and_effect_change_for_many_capabilities_at_once(root, world):
    names = [world.write("a"), world.write("b", approval={"when": "args.n > 1", "quorum": 2})]
    stale = bulk_form(root, names)
    changes = {"approval": "always", "effect": "idempotent_write"}
    assert "Capabilities changed: 2." in root.post(LIST, bulk_form(root, names) | changes).text
    assert [tool(name).effect for name in names] == ["idempotent_write"] * 2
    assert tool(names[1]).settings["approval"] == {"quorum": 2}
    assert world.call(names[0])["status"] == "awaiting_approval"
    assert "Someone changed this" in root.post(LIST, stale | {"approval": "never"}).text
    root.post(LIST, bulk_form(root, names) | {"approval": "never"})
    assert [tool(name).asks_approval for name in names] == [False, False]


def test_a_bulk_change_is_checked_like_any_other(root, world):
    read, write = confirmed(world)
    form = bulk_form(root, [read.name, world.read("other")]) | {"effect": "write"}
    assert f"'{write}' is confirmed by" in text(root.post(LIST, form))
    assert tool(f"{world.name}.other").effect == "read"


def test_the_delete_page_names_what_will_break(root, world):
    name, member = world.name, world.person(world.name)
    connector = world.connector(auth={"type": "bearer", "secret": name})
    secret = set_secret(name, "token", [connector], actor=TESTER)
    held = world.write(approval={"groups": [name]})
    world.call(held)
    for target, *sentences in [
        (member.groups.get(), f"it gives: {member}", f"no members: capability {held}"),
        (secret, f"connectors will fail: {name}"),
        (tool(held), f"will match nothing: {name}", f"will not be sent: {held}"),
        (world.agent(), f"will stop working: {world.key_record.pk}"),
        (Rule.objects.get(name=name), f"only this allows: {name}"),
        (connector, f"remove them first: {held}"),
    ]:
        shown = root.get(page(target, "delete")).text
        assert [one for one in sentences if one not in shown] == []
        assert "object (" not in shown


def test_a_lockout_is_lifted_from_the_persons_page(root, world):
    person = world.person()
    assert "Lift the lockout" not in root.get(page(person)).text
    AccessAttempt.objects.create(
        username=person.username, ip_address="192.0.2.1", failures_since_start=5
    )
    assert "failed logins from: 192.0.2.1" in root.get(page(person)).text
    assert "Lift the lockout" not in root.post(page(person), {"unlock": ""}).text
    assert Event.objects.get(action="person.unlock", subject=person.username).actor == root.name


def test_lifting_a_lockout_forgives_wrong_second_factors(root, world):
    name = (person := world.person()).username
    for _ in range(logins.MAX_SECOND_FACTOR_FAILURES):
        record_event(name, "login.fail", name, method=logins.SECOND_FACTOR)
    assert "from: every address" in root.get(page(person)).text
    root.post(page(person), {"unlock": ""})
    assert not logins.has_guessed_too_often(person)


@pytest.mark.filterwarnings("ignore:No directory at")
def test_the_login_page_says_how_to_create_the_first_user(root, gateway, monkeypatch):
    assert "reach user create" not in Visitor(gateway).get("login/").text
    monkeypatch.setattr(User.objects, "exists", lambda: False)
    assert "reach user create" in Client(SERVER_NAME="localhost").get("/admin/login/").text


def test_a_second_import_tells_declined_operations_from_new_ones(root, world):
    def preview(*names):
        paths = {f"/{n}": {"get": {"operationId": n, "responses": {}}} for n in names}
        document = json.dumps({"openapi": "3.0.0", "paths": paths})
        path = page(world.connector(), "reimport")
        token = {"csrfmiddlewaretoken": Form(root.get(path).text).values["csrfmiddlewaretoken"]}
        return root.http.post(path, data=token, files={"file": document})

    root.submit(f"{preview('taken', 'declined').url}?only=taken")
    rows = preview("taken", "declined", "added").text.split('class="operation"')[1:]
    assert [("added" in row, "Left out last time" in row) for row in rows] == [
        (True, False),
        (False, True),
    ]
