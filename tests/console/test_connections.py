"""The console's pages on people's clients, accounts and allowances, and on agents with sign-in."""

import pytest

from accounts.actors import PersonActor
from accounts.connected.actions import connect
from accounts.connected.models import Tokens
from acl.allowances import allow
from acl.models import Agent, Rule
from audit.models import Event
from console.navigation import url_of
from tests.harness.console import Form, Visitor, fresh, page

PERSONAL = {"type": "user_token"}


def connect_account(world, person):
    connector = world.connector(auth=PERSONAL)
    return connect(connector, Tokens(f"token-of-{person}"), actor=PersonActor(person))


def allow_program(world, person, tenant=None):
    agent, connector = Agent.objects.get(name=world.name), world.connector(auth=PERSONAL)
    return allow(connector, agent, tenant, actor=PersonActor(person))


def sign_in(world, person):
    world.open_to_people()
    world.sign_in(person)
    return person.client_connections.first()


@pytest.fixture
def operator(gateway):
    return Visitor(gateway).become("operators")


@pytest.fixture(params=[sign_in, connect_account, allow_program])
def row(request, world):
    return request.param(world, world.member())


def list_of(row):
    return url_of(type(row)).removeprefix("/admin/")


def exists(row):
    return type(row).objects.filter(pk=row.pk).exists()


def test_an_operator_finds_and_ends_anyones(operator, row):
    assert page(row) in operator.get(list_of(row), q=row.person.username).text
    assert "End now" in operator.get(page(row)).text
    assert "Ended" in operator.post(page(row)).text
    assert not exists(row)
    assert Event.objects.filter(actor=operator.name, subject=row.person.username).count() == 1


def test_an_operator_ends_several_from_the_list(operator, row):
    done = operator.post(list_of(row), {"action": "end_chosen", "_selected_action": row.pk})
    assert "Ended 1." in done.text
    assert not exists(row)


def test_others_neither_see_nor_end_them(gateway, row):
    auditor = Visitor(gateway).become("auditors", "approvers")
    chosen = {"action": "end_chosen", "_selected_action": row.pk}
    replies = auditor.get(list_of(row)), auditor.get(page(row)), auditor.post(page(row))
    assert {one.status_code for one in (*replies, auditor.post(list_of(row), chosen))} == {403}
    assert exists(row)


def test_djangos_own_pages_add_and_delete_nothing(gateway, row):
    root = Visitor(gateway).become(superuser=True)
    assert root.post(page(row, "delete"), {"post": "yes"}).status_code == 403
    assert root.get(f"{list_of(row)}add/").status_code == 403


def test_the_page_of_an_agent_with_sign_in_gives_its_url_and_its_people(operator, world):
    client = sign_in(world, world.member())
    text = operator.get(page(client.agent)).text
    assert f"{world.gateway.url}/mcp" in text
    assert client.person.username in text
    assert "Create a key" not in text
    assert "Its earlier keys do not work" in text
    assert page(client) in operator.get(list_of(client), agent__id__exact=client.agent_id).text


def test_the_key_pages_know_that_such_an_agent_has_no_keys(operator, world):
    assert f'value="{world.name}"' in operator.get("acl/key/add/").text
    world.open_to_people()
    assert f'value="{world.name}"' not in operator.get("acl/key/add/").text
    assert "inactive" in operator.get(page(world.key_record)).text


def test_ticking_groups_opens_an_agent_to_people_and_unticking_closes_it(operator, world):
    world.member()
    agent = Agent.objects.get(name=world.name)
    operator.submit(page(agent), {"sign_in.groups": [world.name]})
    assert fresh(agent).settings["sign_in"] == {"groups": [world.name]}
    operator.submit(page(agent), {"sign_in.groups": None})
    assert "sign_in" not in fresh(agent).settings


def test_a_rules_form_keeps_a_group_that_does_not_exist_yet(operator, world):
    world.rule(allow=["a.*"], groups=[future := f"{world.name}_future"])
    rule = Rule.objects.get(name=world.name)
    assert Form(operator.get(page(rule)).text).values["groups"] == [future]
    operator.submit(page(rule), {"groups": [future, "auditors"]})
    assert set(fresh(rule).settings["groups"]) == {future, "auditors"}


def test_the_console_links_to_a_persons_own_page(gateway):
    assert 'href="/me/"' in Visitor(gateway).become().get("").text
