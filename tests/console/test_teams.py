"""A team sees and changes what hangs on its own connectors, and nobody raises their own rights."""

import pytest
from django.contrib.auth.models import Group, Permission

from accounts.actors import PersonActor
from accounts.groups import rights_of, set_rights
from accounts.team_rights import Right
from approvals.models import Ticket
from audit.models import CallRecord, Event
from gateway.calls.actions import resolve
from gateway.models import Call
from registry.actions import remove_all, set_secret
from registry.models import Capability, Connector, Secret
from runtime.errors import ConfigError
from tests.harness import RESET, TESTER, Reply, Upstream
from tests.harness.console import Form, Visitor, fresh, page
from tests.harness.world import World, call_id


@pytest.fixture
def other(gateway, upstream):
    return World(gateway, upstream)


@pytest.fixture
def member(gateway, world):
    """A member of the team that holds these rights on the world's connector."""

    def holding(*rights):
        person = Visitor(gateway).become(world.name)
        held = {right: [world.name] for right in rights}
        set_rights(Group.objects.get(name=world.name), held, actor=TESTER)
        return person

    return holding


@pytest.fixture
def manager(member):
    return member(Right.MANAGE)


def tool(name):
    return Capability.objects.get(name=name)


def busy(world):
    """Give a world one of each thing that a team can see."""
    set_secret(world.name, "value", [world.connector()], actor=TESTER)
    world.upstream.reply(RESET)
    unknown = world.call(world.write())
    return unknown, world.call(world.write("held", sensitive=True))


def test_a_superuser_grants_a_right_and_it_is_audited(gateway, world):
    team, root = Group.objects.create(name=world.name), Visitor(gateway).become(superuser=True)
    root.submit(page(team), {Right.MANAGE: [world.name]})
    granted = Event.objects.get(action="group.grant", subject=world.name, actor=root.name)
    assert granted.details["after"]["connectors"]["manage"] == [world.name]
    assert rights_of(team)[Right.MANAGE] == [world.name]


def test_a_manager_grants_nothing(manager, world):
    team = Group.objects.get(name=world.name)
    for path in (page(team), page(manager.person), "acl/rule/add/", "registry/connector/add/"):
        assert manager.post(path, {Right.APPROVE: [world.name]}).status_code == 403


def test_no_list_or_form_names_another_team(manager, world, other):
    busy(world), busy(other)
    for path in (
        *("registry/connector/", "registry/capability/", "registry/secret/", "gateway/call/"),
        *("registry/capability/?q=held", "registry/capability/add/", "registry/secret/add/"),
        *("audit/callrecord/", "audit/callrecord/csv/", ""),
        "autocomplete/?app_label=registry&model_name=capability&field_name=connector",
    ):
        text = manager.get(path).text
        assert (world.name in text, other.name in text) == (True, False), path


def test_a_sessions_timeline_has_only_the_teams_own_calls(manager, world, other):
    ours, theirs = world.read(), other.read()
    world.rule("_theirs", allow=[theirs])
    world.rule("_labels", match=[ours, theirs], label="private")
    world.call(theirs), world.call(ours)
    text = manager.get("audit/callrecord/session/", key=world.records()[0].session_key).text
    assert (ours in text, other.name in text) == (True, False)


def test_another_teams_things_are_not_found(manager, other):
    unknown, _held = busy(other)
    theirs = tool(f"{other.name}.write")
    for path in (
        *(page(theirs), page(theirs, "versions"), page(theirs, "try"), page(theirs.connector)),
        *(page(Secret.objects.get(name=other.name)), page(Call(pk=call_id(unknown)))),
    ):
        assert manager.get(path).status_code == 404, path


def test_a_reader_changes_nothing(member, world):
    reader, own = member(Right.READ), tool(world.read())
    assert reader.get(page(own)).status_code == 200
    for view in ("change", "delete", "switch", "versions", "try"):
        assert reader.post(page(own, view), {"post": "yes"}).status_code == 403


@pytest.mark.parametrize("action", ["switch_off", "delete_selected"])
def test_a_bulk_action_stops_at_what_is_only_readable(manager, world, other, action):
    held = {Right.MANAGE: [world.name], Right.READ: [other.name]}
    set_rights(Group.objects.get(name=world.name), held, actor=TESTER)
    both = [tool(world.read()), tool(other.read())]
    chosen = {"action": action, "_selected_action": [one.pk for one in both], "post": "yes"}
    assert manager.post("registry/capability/", chosen).status_code == 403
    assert all(fresh(one).enabled for one in both)


def add(person, world, name):
    fields = {"name": name, "connector": world.name, "endpoint": "/things"}
    return Form(person.submit("registry/capability/add/", fields).text).errors


def test_a_manager_adds_a_capability_under_the_connectors_name(manager, world):
    assert add(manager, world, f"{world.name}.stock") == {}
    assert world.call(f"{world.name}.stock")["code"] == 0


def test_a_name_among_another_teams_is_refused(manager, world, other):
    assert "Start the name with" in add(manager, world, f"{other.name}.stock")["name"]


def test_a_name_under_another_teams_rule_is_refused(manager, world, other):
    other.rule(allow=[f"*.{other.name}_report"])
    assert "A rule" in add(manager, world, f"{world.name}.{other.name}_report")["name"]


def test_a_capability_moves_to_no_other_teams_connector(manager, world, other):
    own = tool(world.read())
    assert "connector" in Form(manager.submit(page(own), {"connector": other.name}).text).errors


def test_a_rollback_moves_it_to_no_other_teams_connector(manager, world, other):
    world.read(connector=other.name)
    own = tool(world.read())
    assert other.name not in manager.get(page(own, "versions")).text
    manager.post(page(own, "versions"), {"restore": 1, "current": 2})
    assert fresh(own).connector.name == world.name


def test_a_confirm_names_only_the_teams_own_read(manager, world, other):
    own = tool(world.write())

    def errors(read):
        fields = {"confirm.capability": read, "confirm.expect": "done"}
        return list(Form(manager.submit(page(own), fields).text).errors)

    assert errors(other.read()) == ["confirm.capability"]
    assert errors(world.read()) == []


def test_a_manager_does_not_become_an_approver(manager, world):
    own = tool(world.write(sensitive=True))
    reply = manager.submit(page(own), {"approval.groups": world.name})
    assert list(Form(reply.text).errors) == ["approval.groups"]


def test_a_manager_edits_a_connector_but_does_not_aim_it(manager, world):
    connector = Connector.objects.get(name=world.name)
    reply = manager.submit(page(connector), {"base_url": f"{world.upstream.url}/other"})
    assert "Only an operator" in Form(reply.text).errors["base_url"]
    manager.submit(page(connector), {"description": "Ours"})
    assert fresh(connector).settings["description"] == "Ours"


def test_another_teams_secret_is_neither_taken_nor_used(manager, world, other):
    secret = set_secret(other.name, "theirs", [other.connector()], actor=TESTER)
    manager.submit(
        "registry/secret/add/", {"name": other.name, "value": "x", "connectors": world.name}
    )
    manager.submit(page(world.connector()), {"auth.type": "bearer", "auth.secret": other.name})
    assert fresh(secret).connectors.get().name == other.name
    assert world.call(world.read())["code"] != 0
    assert world.sent == []


def test_a_shared_secret_is_not_one_teams_to_replace(manager, world, other):
    secret = set_secret(world.name, "both", [world.connector(), other.connector()], actor=TESTER)
    assert other.name not in manager.get(page(secret)).text + manager.get("registry/secret/").text
    assert manager.post(page(secret), {"value": "x", "connectors": world.name}).status_code == 403


def test_a_team_approves_only_its_own_tickets_that_name_no_group(member, world, other):
    person = member(Right.APPROVE).person
    own = world.call(world.write(sensitive=True))
    world.call(world.write("named", approval={"groups": ["finance"]}))
    other.call(other.write(sensitive=True))
    assert [
        str(ticket.pk) for ticket in PersonActor(person).restrict(Ticket.objects.all(), "decide")
    ] == [call_id(own)]
    assert world.decide(own, person=person).state == "approved"


def test_a_team_settles_only_its_own_calls(manager, world, other):
    own, theirs = call_id(busy(world)[0]), call_id(busy(other)[0])
    with pytest.raises(ConfigError, match="Only an operator"):
        resolve(theirs, succeeded=True, actor=PersonActor(manager.person))
    manager.post(page(Call(pk=own)), {"outcome": "succeeded"})
    assert Call.objects.get(pk=own).state == "succeeded"


def test_a_reader_sees_its_tickets_and_decides_none(member, world, other):
    reader = member(Right.READ)
    own, theirs = (
        Ticket(pk=call_id(one.call(one.write(sensitive=True)))) for one in (world, other)
    )
    assert [reader.get(page(one)).status_code for one in (own, theirs)] == [200, 404]
    reader.post(page(own), {"decision": "approve"})
    assert fresh(own).state == "open"


def test_only_those_who_may_decide_a_ticket_see_its_arguments_unmasked(gateway, member, world):
    approver, requester = (Visitor(gateway).become("approvers") for _ in range(2))
    arguments = {"password": "correct horse", "note": "Plain words"}
    name = world.write(approval={"quorum": 2})
    held = world.call(name, arguments, metadata={"user_hint": requester.name})
    world.decide(held, comment="I asked ann@example.com.")
    viewer = Visitor(gateway).become()
    viewer.person.user_permissions.add(Permission.objects.get(codename="view_ticket"))

    def seen_by(visitor):
        html = visitor.get(page(Ticket(pk=call_id(held)))).text
        return [text in html for text in ("Plain words", "correct horse", "ann@example.com")]

    assert seen_by(approver) == seen_by(member(Right.APPROVE)) == [True, True, True]
    for visitor in (member(Right.READ), member(Right.MANAGE), viewer, requester):
        assert seen_by(visitor) == [True, False, False]


def test_a_team_reads_no_history_of_a_deleted_connector_of_the_same_name(member, world):
    old = busy(world)
    remove_all(Capability, list(world.connector().capabilities.all()), actor=TESTER)
    remove_all(Connector, [world.connector()], actor=TESTER)
    world.connector()
    reader, new = member(Right.APPROVE), world.call(world.write("new", sensitive=True))

    pages = reader.get("approvals/ticket/", show="all").text + reader.get("gateway/call/").text
    assert [call_id(reply) in pages for reply in (*old, new)] == [False, False, True]
    records = PersonActor(reader.person).restrict(CallRecord.objects.all())
    assert {str(record.call_id) for record in records} == {call_id(new)}
    assert reader.get(page(Ticket(pk=call_id(old[1])))).status_code == 404


def test_an_import_takes_no_name_under_another_teams_rule(manager, world, other):
    operation = {"operationId": f"{other.name}_report", "responses": {}}
    described = {"openapi": "3.0.0", "paths": {"/report": {"get": operation}}}
    world.upstream.reply(Reply(json=described))
    other.rule(allow=[f"*.{other.name}_report"])
    source = {"source": f"{world.upstream.url}/openapi.json"}
    previewed = manager.submit(page(world.connector(), "reimport"), source)
    assert "A rule that is not" in manager.submit(str(previewed.url)).text
    assert not world.connector().capabilities.exists()


def test_an_import_fetches_only_from_the_teams_own_upstream(manager, world):
    with Upstream() as elsewhere:
        source = {"source": f"{elsewhere.url}/openapi.json"}
        reply = manager.submit(page(world.connector(), "reimport"), source)
        assert (list(Form(reply.text).errors), elsewhere.requests) == (["source"], [])


def also(person, *codenames):
    person.person.user_permissions.set(Permission.objects.filter(codename__in=codenames))
    return person


def test_seeing_the_rules_does_not_show_other_teams_calls(manager, world, other):
    also(manager, "view_agent", "view_rule", "change_rule", "view_capability")
    other.call(name := other.read())
    agent, rule = other.agent(), other.rule(allow=[name])
    assert manager.get(f"acl/agent/{agent.pk}/reach/").status_code == 200
    assert manager.get(f"acl/agent/{agent.pk}/unused/").status_code == 403
    assert manager.submit(page(rule), {"deny": name, "_replay": "7"}).status_code == 403


def test_an_import_adds_capabilities_only_where_the_form_would(manager, world, other):
    also(manager, "add_connector", "change_connector")
    assert manager.get(page(world.connector(), "reimport")).status_code == 200
    assert manager.get(page(other.connector(), "reimport")).status_code == 403
    assert manager.get("registry/connector/import/").status_code == 403
