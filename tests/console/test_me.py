"""`/me/`, and what the pages for any person share."""

import re
from datetime import timedelta
from html import unescape
from uuid import uuid4

import pytest
from django.http import HttpResponse
from django.utils import timezone

from audit.models import CallRecord, Event
from console.me import calls
from console.site import CSP_DIRECTIVES, CSP_HEADER, allow_form_redirect
from tests.console.test_connections import PERSONAL, allow_program, connect_account
from tests.harness.console import Visitor
from tests.harness.polling import eventually
from tests.harness.world import World, error

ME = "../me/"


@pytest.fixture
def visitor(gateway):
    return Visitor(gateway)


@pytest.mark.parametrize(
    ("url", "form_action"),
    [
        ("https://login.example.com/authorize", []),
        ("HTTP://[::1]:5000/callback", []),
        ("com.example.app:/callback", ["form-action 'self' com.example.app:"]),
        ("cursor://a; script-src *\r\nX: y", ["form-action 'self' cursor:"]),
        ("a; script-src *:b", ["form-action 'self'"]),
        ("/me/", ["form-action 'self'"]),
    ],
)
def test_allowing_a_forms_redirect_changes_only_that_directive(url, form_action):
    policy = allow_form_redirect(HttpResponse(), url)[CSP_HEADER].split("; ")
    others = [one for one in CSP_DIRECTIVES if not one.startswith("form-action")]
    assert sorted(policy) == sorted(others + form_action)


@pytest.mark.parametrize(("group", "has_link"), [("auditors", True), ("staff", False)])
def test_only_people_with_a_right_get_a_link_to_the_console(visitor, group, has_link):
    text = visitor.become(group).get(ME).text
    assert visitor.name in text
    assert ('href="/admin/"' in text) == has_link


@pytest.fixture
def kim(visitor, world):
    """A person who may sign in as the world's agent, and has no right in the console."""
    world.open_to_people()
    return visitor.become(world.name)


def section(visitor, name, path=ME):
    found = re.search(
        rf'<section class="card" id="{name}">.*?</section>', visitor.get(path).text, re.S
    )
    return found[0] if found else ""


def listed_calls(visitor, path=ME):
    return re.findall(r'<code><bdi class="exact">([^<]+)', section(visitor, "calls", path))


def test_a_stranger_is_asked_to_log_in(visitor):
    assert "login" in visitor.get(ME).url.path


def test_a_member_gets_the_lines_to_paste(kim, gateway):
    assert f"claude mcp add --transport http reach {gateway.url}/mcp" in section(kim, "add")


def test_a_person_with_no_agent_is_told_so(visitor):
    text = section(visitor.become(), "add")
    assert "No agent is open to your groups" in text
    assert "/mcp" not in text


def test_disconnecting_a_client_stops_its_next_call_and_may_be_clicked_twice(kim, world):
    name, token = world.read(), world.sign_in(kim.person)
    client = kim.person.client_connections.get()
    client.client_name = "<b>Mine</b>\u202e"
    client.save()
    assert "&lt;b&gt;Mine&lt;/b&gt;<mark" in section(kim, "clients")
    assert error(world.call(name, key=token)) is None

    for _click in range(2):
        assert "That client is disconnected." in kim.post(ME, {"client": client.pk}).text

    assert world.call(name, key=token)["code"] == 401
    assert Event.objects.filter(action="client.revoke", subject=kim.name).count() == 1


@pytest.mark.parametrize("kind", ["account", "allowance"])
def test_a_person_ends_their_own_account_or_allowance(visitor, world, kind):
    kim = visitor.become()
    row = (connect_account if kind == "account" else allow_program)(world, kim.person)
    assert world.name in section(kim, f"{kind}s")
    assert [kim.post(ME, {kind: row.pk}).status_code for _click in range(2)] == [200, 200]
    assert not type(row).objects.filter(pk=row.pk).exists()


def test_even_a_superuser_neither_sees_nor_ends_what_is_anothers(kim, world):
    world.sign_in(kim.person)
    rows = {
        "client": kim.person.client_connections.get(),
        "account": connect_account(world, kim.person),
        "allowance": allow_program(world, kim.person),
    }
    root = Visitor(world.gateway).become(superuser=True)
    page = root.post(ME, {kind: row.pk for kind, row in rows.items()})
    assert world.name not in page.text
    assert all(type(row).objects.filter(pk=row.pk).exists() for row in rows.values())


def test_bad_input_is_no_server_error(kim):
    assert kim.post(ME, {"client": "\0", "account": "x", "allowance": "9" * 30}).status_code == 200
    assert {kim.get(ME, until=text).status_code for text in ("x", "\0")} == {400}
    assert kim.get(ME, until="0001-01-01T00:00:00+14:00").status_code in (200, 400)


def test_only_connectors_that_the_person_reaches_and_could_connect_are_offered(kim, world):
    elsewhere = World(world.gateway, world.upstream)
    for one in world, elsewhere:
        one.connector(auth=PERSONAL)
        one.read()
    assert re.findall(r'href="/me/connect/(\w+)/"', section(kim, "accounts")) == [world.name]
    assert kim.get(f"{ME}connect/{world.name}/").status_code == 200

    world.connector(auth=PERSONAL | {"shared": True})
    assert section(kim, "accounts") == ""


def test_an_account_whose_connector_has_moved_can_be_connected_again(kim, world):
    connect_account(world, kim.person)
    world.read()
    assert "/me/connect/" not in section(kim, "accounts")
    world.connector(auth=PERSONAL, base_url="http://127.0.0.1:9")
    assert "no longer used" in (text := section(kim, "accounts"))
    assert "/me/connect/" in text


def test_a_person_sees_the_calls_of_their_own_clients_alone(kim, world):
    world.call(mine := world.read("mine"), key=world.sign_in(kim.person))
    world.call(world.read("theirs"), key=world.sign_in(world.member()))
    program = World(world.gateway, world.upstream)
    program.call(program.read("hinted"), metadata={"user_hint": kim.name})
    program.call(program.read("bound"), key=program.token(user=kim.name))
    assert CallRecord.objects.filter(user_id=kim.name).count() == 3
    assert listed_calls(kim) == [mine]


def test_a_call_that_waited_is_listed_once_as_it_ended(kim, world):
    name = world.write(sensitive=True)
    reply = world.call(name, key=world.sign_in(kim.person))
    assert "awaiting approval" in section(kim, "calls")
    world.decide(reply)
    eventually(lambda: "awaiting approval" not in section(kim, "calls"))
    assert listed_calls(kim) == [name]


def test_a_programs_calls_are_listed_for_the_time_that_it_was_allowed(visitor, world):
    kim = visitor.become()
    connect_account(world, kim.person)
    token = world.token(user=kim.name, tenant="north")
    world.call(world.read("before"), key=token)
    allowance = allow_program(world, kim.person, "north")
    world.call(during := world.read("during"), key=token)
    world.call(world.read("other_tenant"), key=world.token(user=kim.name, tenant="south"))
    world.call(
        world.read("hinted"), key=world.token(tenant="north"), metadata={"user_hint": kim.name}
    )
    assert listed_calls(kim) == [during]

    kim.post(ME, {"allowance": allowance.pk})
    world.call(world.read("after"), key=token)
    assert listed_calls(kim) == [during]


def test_older_pages_list_every_call_once_however_many_others_name_the_person(kim, world):
    world.call(world.read(), key=world.sign_in(kim.person))
    [real] = CallRecord.objects.filter(user_id=kim.name).values()
    own = [f"own.{number}" for number in range(calls.SHOWN + 5)]
    names, now = [*own[:2], *[""] * calls.MAX_READ, *own[2:]], timezone.now()
    CallRecord.objects.bulk_create(
        CallRecord(
            **real
            | {"id": None, "call_id": uuid4(), "tool_name": name}
            | {"timestamp": now + timedelta(microseconds=len(names) - age)}
            | ({} if name else {"narrowing": None})
        )
        for age, name in enumerate(names)
    )
    seen, path = [], ME
    while path:
        seen += listed_calls(kim, path)
        older = re.search(r'href="(\?until=[^"#]+)', section(kim, "calls", path))
        path = older and ME + unescape(older[1])
    assert seen == [*own, real["tool_name"]]


def test_the_page_is_in_chinese(kim, world):
    world.call(world.read(), key=world.sign_in(kim.person))
    connect_account(world, kim.person)
    kim.http.headers["Accept-Language"] = "zh-CN"
    texts = re.findall(r"<(?:h1|h2|button)[^>]*>([^<]+)", kim.get(ME).text)
    assert [text for text in texts if text.strip() and text.isascii()] == ["English"]
