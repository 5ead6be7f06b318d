"""The Connect page and its OAuth callback."""

from datetime import timedelta
from html import unescape

import pytest
from django.utils import timezone
from yarl import URL

from accounts.actors import PersonActor
from accounts.connected.actions import disconnect
from accounts.connected.models import PendingAuthorization
from acl.allowances import allow, end_allowance
from acl.models import Agent, Allowance
from audit.models import Event
from registry.models import Connector
from runtime.actors import Forbidden
from runtime.models import Installation
from tests.harness import TESTER
from tests.harness.console import Form
from tests.harness.oauth_upstream import Connecting, OAuthUpstream, accounts, events


@pytest.fixture
def kim(world):
    world.read()
    return Connecting(world, world.member())


@pytest.fixture
def pasted(world):
    return world.connector(auth={"type": "user_token"})


@pytest.fixture
def server(world):
    server = OAuthUpstream(world.upstream)
    server.clients["reach"] = None
    world.connector(auth=server.auth | {"scope": "read write"})
    return server


def allowances(world):
    given = Allowance.objects.filter(connector__name=world.name)
    return set(given.values_list("person__username", "agent__name", "tenant"))


def test_the_link_asks_for_a_login(world, pasted, kim):
    kim.http.cookies.clear()
    assert "login" in kim.visit(kim.link()).url.path
    assert not accounts(world)


def test_the_page_names_what_is_at_stake_and_opening_it_grants_nothing(world, pasted, kim):
    text = kim.visit(kim.link(tenant="<acme>")).text

    for shown in f"127.0.0.1:{world.upstream.port}", "&lt;acme&gt;", "will act as you":
        assert shown in text
    assert f"The program “{world.name}”" in text
    assert (list(accounts(world)), allowances(world)) == ([], set())


def test_another_persons_link_is_refused_and_audited(world, pasted, kim):
    lee = Connecting(world, world.member(is_superuser=True))

    for reply in lee.visit(kim.link()), lee.press(kim.link(), token="t0ken"):
        assert (reply.status_code, "for another person" in reply.text) == (403, True)
    assert (list(accounts(world)), allowances(world)) == ([], set())
    assert events(lee.person.username) == ["account.refuse"] * 2


def test_a_link_does_not_tell_which_connectors_and_agents_exist(world, pasted, kim):
    world.agent(name=f"{world.name}_idle", roles=["none"])
    world.agent(name=f"{world.name}_closed", sign_in={"groups": ["others"]})
    links = [
        kim.link().replace(f"/{world.name}/", "/absent/"),
        kim.link().replace(f"/{world.name}/", "/a%00b/"),
        kim.link(agent="absent"),
        kim.link(agent=f"{world.name}_idle"),
        kim.link(agent=f"{world.name}_closed"),
        kim.link(agent=None),
        kim.link(user=None),
        kim.link(tenant="\0"),
    ]
    for link in links:
        for reply in kim.visit(link), kim.press(link, token="t0ken"):
            assert (reply.status_code, "names nothing" in reply.text) == (404, True), link
    assert not accounts(world)


def test_a_connector_that_only_a_confirm_check_reads_can_be_connected(world, pasted):
    writer = world.declare(Connector, name=f"{world.name}_2", base_url=world.upstream.url)
    check = {"capability": world.read(), "expect": "result.ok"}
    world.rule(allow=[world.write(connector=writer.name, confirm=check)])
    kim = Connecting(world, world.member())

    assert kim.visit(kim.link()).status_code == 200


def test_a_pasted_token_is_trimmed_and_encrypted(world, pasted, kim):
    world.open_to_people()
    generation = Installation.objects.get().generation

    assert kim.press(token=" \tpasted-t0ken\r\n").headers["Location"] == "/me/"

    assert kim.account.tokens().access_token == "pasted-t0ken"
    assert "pasted-t0ken" not in str([accounts(world).values()[0], *Event.objects.values()])
    assert allowances(world) == set()
    assert events(kim.person.username) == ["account.connect"]
    assert Installation.objects.get().generation == generation


@pytest.mark.parametrize(
    "token", ["", "  ", "a\r\nX-Admin: 1", "a\0b", "密钥", "t" * 20_000], ids=range(6)
)
def test_a_token_that_no_header_can_carry_is_refused(world, pasted, kim, token):
    reply = kim.press(token=token)

    assert (reply.status_code, "one line of ASCII" in reply.text) == (400, True)
    assert (list(accounts(world)), allowances(world)) == ([], set())


def test_a_token_is_not_stored_for_another_host_than_the_page_showed(world, pasted, kim):
    form = Form(kim.visit(kim.link()).text).values
    world.connector(base_url="http://127.0.0.1:9", auth={"type": "user_token"})

    assert "has changed" in kim.press(terms=form["terms"], token="t0ken").text
    assert not accounts(world)


def test_a_second_program_or_tenant_needs_only_the_allowance(world, pasted, kim):
    kim.press(token="t0ken")
    before, link = kim.account.encrypted_tokens, kim.link(tenant="acme")

    assert "token" not in Form(kim.visit(link).text).values
    kim.press(link)

    name = kim.person.username
    assert allowances(world) == {(name, world.name, ""), (name, world.name, "acme")}
    assert kim.account.encrypted_tokens == before
    assert events(name) == ["account.connect", "allowance.create", "allowance.create"]


@pytest.mark.parametrize("onward", ["//example.com/", "https://example.com/", "/\\example.com"])
def test_the_page_returns_only_to_the_gateway(world, pasted, kim, onward):
    assert kim.press(kim.link(next=onward), token="t0ken").headers["Location"] == "/me/"


def test_only_someone_who_may_change_the_connector_connects_the_shared_account(world, kim):
    world.connector(auth={"type": "user_token", "shared": True})
    operator = Connecting(world, world.person("operators"))

    refusal = kim.press(token="kims")
    assert (refusal.status_code, "Ask an operator" in refusal.text) == (403, True)
    operator.press(kim.link(), token="shared")

    (account,) = accounts(world)
    assert (account.person, account.tokens().access_token) == (None, "shared")
    assert allowances(world) == set()
    with pytest.raises(Forbidden):
        disconnect(account, actor=PersonActor(kim.person))


def test_a_person_ends_their_own_and_an_administrator_anyones(world, pasted, kim):
    kim.press(token="t0ken")
    own, other = PersonActor(kim.person), PersonActor(world.member())
    admin = PersonActor(world.person(is_superuser=True))
    agent, allowance = Agent.objects.get(name=world.name), kim.person.allowances.get()

    for action, target in (disconnect, kim.account), (end_allowance, allowance):
        with pytest.raises(Forbidden):
            action(target, actor=other)
    with pytest.raises(Forbidden):
        allow(pasted, agent, None, actor=TESTER)
    end_allowance(allowance, actor=own)
    end_allowance(allow(pasted, agent, "a", actor=own), actor=admin)
    allow(pasted, agent, "b", actor=own)
    disconnect(kim.account, actor=admin)

    assert (kim.account, allowances(world)) == (None, set())
    assert events(kim.person.username).count("allowance.end") == 2
    assert events(kim.person.username)[-1] == "account.disconnect"


def test_the_code_flow_stores_the_account_and_then_the_allowance(world, server, kim):
    generation = Installation.objects.get().generation
    callback = kim.consent()
    (asked,) = server.codes.values()
    assert allowances(world) == set()

    done = kim.visit(callback)

    assert asked["redirect_uri"] == f"{world.gateway.url}/me/connect/{world.name}/callback/"
    assert (asked["scope"], asked["code_challenge_method"]) == ("read write", "S256")
    assert (done.url.path, "is connected" in done.text) == ("/me/", True)
    assert {kim.account.tokens().access_token} == server.access_tokens
    assert timedelta(minutes=59) < kim.account.expires_at - timezone.now() < timedelta(hours=1)
    assert allowances(world) == {(kim.person.username, world.name, "")}
    assert Installation.objects.get().generation == generation


def test_a_state_works_once(world, server, kim):
    kim.visit(callback := kim.consent())
    disconnect(kim.account, actor=TESTER)

    again = kim.visit(callback)

    assert (again.status_code, "used already" in again.text) == (400, True)
    assert (kim.account, len(server.forms("/token"))) == (None, 1)


def test_a_state_works_only_for_its_person_browser_and_connector(world, server, kim):
    other = world.declare(Connector, name=f"{world.name}_2", base_url=server.url, auth=server.auth)
    callback = kim.consent()

    refusals = [
        Connecting(world, world.member()).visit(callback),
        Connecting(world, kim.person).visit(callback),
        kim.visit(str(callback).replace(world.name, other.name)),
        kim.visit(callback.update_query(state="guessed")),
        kim.visit(callback.without_query_params("state")),
    ]

    assert [reply.status_code for reply in refusals] == [400] * 5
    assert server.forms("/token") == []
    assert events(kim.person.username) == ["account.refuse"] * 4
    assert kim.visit(callback).status_code == 200


def test_a_state_expires(world, server, kim):
    callback = kim.consent()
    PendingAuthorization.objects.filter(person=kim.person).update(expires_at=timezone.now())

    assert "has expired" in kim.visit(callback).text
    assert server.forms("/token") == []


@pytest.mark.parametrize("change", ["origin", "client", "shared"])
def test_a_code_is_not_used_once_the_connector_has_changed(world, server, change):
    world.read()
    operator = Connecting(world, world.person("operators"))
    callback = operator.consent(operator.link(agent=None))
    changes = {
        "origin": {"token_url": f"{server.url}/other"},
        "client": {"client_id": "other"},
        "shared": {"shared": True},
    }
    world.connector(auth=server.auth | changes[change])

    assert "has changed" in operator.visit(callback).text
    assert (list(accounts(world)), server.forms("/token"), server.forms("/other")) == ([], [], [])


@pytest.mark.parametrize("has_metadata", [True, False])
def test_an_answer_that_names_another_issuer_is_refused(world, server, kim, has_metadata):
    if not has_metadata:
        server.documents.clear()

    wrong = kim.visit(kim.consent() % {"iss": f"{server.url}0", "error": "access_denied"})

    assert "not from the server" in wrong.text
    assert "access_denied" not in wrong.text.partition("<main")[2]
    assert server.forms("/token") == []
    assert kim.visit(kim.consent() % {"iss": server.url}).status_code == 200


def test_a_denial_or_a_wrong_code_grants_nothing(world, server, kim):
    denied = kim.visit(kim.consent().without_query_params("code") % {"error": "access_denied"})
    wrong = kim.visit(kim.consent().update_query(code="wrong"))

    assert "answered access_denied" in denied.text
    assert "answered invalid_grant" in wrong.text
    assert (kim.account, allowances(world)) == (None, set())
    assert events(kim.person.username) == ["account.refuse"] * 2


def test_a_missing_client_secret_is_reported_before_the_consent(world, server, kim):
    world.connector(auth=server.auth | {"secret": world.name})

    assert "has not been entered" in unescape(kim.press().text)


def test_the_configured_address_keeps_its_own_query(world, server, kim):
    world.connector(auth=server.auth | {"authorize_url": f"{server.url}/authorize?audience=api"})

    assert URL(kim.press().headers["Location"]).query["audience"] == "api"
