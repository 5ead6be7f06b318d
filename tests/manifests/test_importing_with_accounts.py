"""Importing, testing and watching an upstream that answers only to a connected account."""

import sys
from html import unescape

import httpx
import pytest
from django.utils import timezone

from accounts.actors import PersonActor
from accounts.connected.actions import disconnect
from manifests.importing import flow
from manifests.importing.operator_accounts import AccountNeeded
from registry.importers.models import Offer
from registry.models import Capability, Connector
from runtime import yamltext
from tests.harness import TESTER, Upstream, eventually, mcp
from tests.harness.console import page
from tests.harness.installation import ROOT
from tests.harness.oauth_upstream import Connecting, OAuthUpstream, accounts, events
from tests.harness.servers import Listening, ready

pytestmark = pytest.mark.slow

OAUTH = {"type": "user_oauth"}


class Official(Listening):
    name = "mcp_oauth_server"

    def launch(self, lock):
        return self.run(sys.executable, "-P", ROOT / f"tests/harness/{self.name}.py", self.port)


@pytest.fixture
def official():
    return f"http://127.0.0.1:{ready(Official).port}/mcp"


@pytest.fixture
def operator(world):
    return Connecting(world, world.person("operators"))


@pytest.fixture
def server(world):
    server = OAuthUpstream(world.upstream)
    server.connector = mcp.connect(world, url=server.mcp.url, auth=OAUTH)
    return server


def press_test(operator, connector):
    return operator.post(page(connector, "test"))


def test_the_wizard_imports_the_official_server_and_each_person_calls_as_themselves(
    world, official, operator
):
    Connector.objects.get(name=world.name).delete()
    wizard, form = "registry/connector/import/?kind=mcp", {"name": world.name, "source": official}

    assert "asks for an OAuth login" in operator.post(wizard, form).text
    assert not Connector.objects.filter(name=world.name)
    connect_page = operator.post(wizard, form | {"account": "own"})
    source_page = operator.visit(operator.consent(str(connect_page.url)))
    preview = operator.post(str(source_page.url), {"no_approval": "on"})
    operator.post(str(preview.url), {"take": "0"})

    assert Connector.objects.get(name=world.name).settings["auth"] == OAUTH
    people = [Connecting(world, world.member()) for _ in range(2)]

    def whoami(person):
        key = world.token(user=person.person.username)
        return world.call(f"{world.name}.whoami", {}, key)

    for person in people:
        person.connect(whoami(person)["error"]["details"]["url"])
    users = [whoami(person)["data"]["user"] for person in people]
    assert users[0] != users[1]

    stale = people[0].account.tokens()
    accounts(world).update(expires_at=timezone.now())
    assert whoami(people[0])["data"]["user"] == users[0]
    latest = people[0].account.tokens()
    assert latest != stale

    disconnect(people[0].account, actor=PersonActor(people[0].person))
    bearer = {"Authorization": f"Bearer {latest.access_token}"}
    assert httpx.post(official, headers=bearer, trust_env=False).status_code == 401


def test_the_command_says_how_to_import_with_an_account(world, official, operator, tmp_path):
    Connector.objects.get(name=world.name).delete()
    command = "import", "mcp", "--connector", world.name

    first = world.gateway.reach(*command, official, check=False)
    (entry,) = yamltext.loads(first.stdout)["connectors"]
    assert (first.returncode, entry["auth"]) == (1, OAUTH)
    link = operator.link(agent=None, user=None)
    assert link in first.stderr
    assert f"--connector {world.name} --account YOUR_USERNAME" in first.stderr

    world.declare(Connector, **entry)
    operator.connect(link)
    second = world.gateway.reach(*command, "--account", operator.person.username)

    assert [one["tool"] for one in yamltext.loads(second.stdout)["capabilities"]] == ["whoami"]
    assert events(operator.person.username)[-1] == "account.import"


def test_an_import_never_uses_an_account_that_is_not_the_importers(world, server, operator):
    mcp.offer(world)
    kim = Connecting(world, world.member())
    kim.connect()
    as_kim = flow.ImportRequest(world.name, "mcp", account_of=kim.person.username)

    with pytest.raises(AccountNeeded):
        flow.prepare(flow.ImportRequest(world.name, "mcp"), actor=TESTER)
    with pytest.raises(AccountNeeded):
        flow.prepare(as_kim, actor=PersonActor(operator.person))
    with pytest.raises(flow.Forbidden, match="not a person who may import"):
        flow.prepare(as_kim, actor=TESTER)
    assert server.mcp.sessions == set()


def test_the_test_button_asks_to_connect_and_refreshes_a_rejected_token(world, server, operator):
    connect_page = press_test(operator, server.connector)
    back = operator.visit(operator.consent(str(connect_page.url)))
    assert f"Connected by {operator.person.username}" in back.text
    assert f"{world.gateway.url}/me/connect/{world.name}/callback/" in back.text

    server.access_tokens.clear()
    assert "The upstream answers" in press_test(operator, server.connector).text

    assert "Not connected" in operator.post(page(server.connector, "disconnect")).text
    assert not accounts(world)


def test_a_failed_test_keeps_a_pasted_token(world, operator):
    OAuthUpstream(world.upstream)
    connector = world.connector(auth={"type": "user_token"})
    operator.press(operator.link(agent=None), token="not-known-there")

    assert "status 401" in unescape(press_test(operator, connector).text)
    assert world.sent[0].headers["Authorization"] == "Bearer not-known-there"
    assert operator.account


def test_the_watcher_uses_a_shared_account_and_never_a_persons(world, server, operator):
    def import_all(name):
        preview = operator.post(page(Connector.objects.get(name=name), "reimport"))
        operator.post(str(preview.url), {"take": "0"})

    operator.connect(link := operator.link(agent=None))
    import_all(world.name)
    world.upstream.requests.clear()
    with Upstream() as elsewhere:
        name, url = f"{world.name}_shared", OAuthUpstream(elsewhere).mcp.url
        world.declare(Connector, name=name, type="mcp", url=url, auth=OAUTH | {"shared": True})
        operator.connect(link.replace(world.name, name))
        import_all(name)

        eventually(lambda: Offer.objects.filter(connector__name=name).exists())

    assert Capability.objects.filter(connector__name=world.name).exists()
    assert world.sent == []
