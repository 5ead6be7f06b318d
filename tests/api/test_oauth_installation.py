"""The OAuth server where it needs an installation of its own: metadata documents, which need a
trusted certificate and an egress list, two web processes, and an outage."""

import json
import secrets
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest
from aiohttp import web

from tests.harness import Installation, Reply, Upstream, eventually, free_port
from tests.harness.console import Form
from tests.harness.installation import ROOT, Command
from tests.harness.oauth import (
    CALLBACK,
    ManualClient,
    Person,
    PythonClient,
    TypeScriptClient,
)
from tests.harness.servers import write_certificate

pytestmark = pytest.mark.slow

MANIFEST = """
connectors: [{{name: shop, base_url: "http://localhost:{port}"}}]
capabilities: [{{name: shop.read, connector: shop, endpoint: /things}}]
agents: [{{name: assistant, roles: [staff], sign_in: {{groups: [staff]}}}}]
acl: {{rules: [{{name: staff, role: staff, allow: "shop.*"}}]}}
"""
LOG_IN = """
import django
from reach_project.database import use_settings
use_settings(), django.setup()
from django.contrib.auth.models import Group, User
from tests.harness.console import session_of
kim = User.objects.create(username="kim", is_staff=True)
kim.groups.add(Group.objects.get_or_create(name="staff")[0])
print(session_of(kim))
"""


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return write_certificate(tmp_path_factory.mktemp("certificate"))


@pytest.fixture(scope="module")
def site(certificate):
    env = {"REACH_EGRESS_ALLOW": "*, localhost", "SSL_CERT_FILE": str(certificate[0])}
    with Installation(env | {"REACH_SEARCH_MODEL": "none"}) as own, Upstream() as shop:
        own.start_parts()
        (manifest := own.scratch / "manifest.yaml").write_text(MANIFEST.format(port=shop.port))
        own.reach("apply", manifest, "--yes")
        yield own


@pytest.fixture(scope="module")
def person(site):
    printed = subprocess.check_output([sys.executable, "-c", LOG_IN], env=site.env, cwd=ROOT)
    return Person(session=printed.decode().strip())


class Publisher(Upstream):
    """An HTTPS server for one client's metadata document."""

    def __init__(self, certificate):
        super().__init__()
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(*certificate)
        self.document_url = f"https://localhost:{self.port}/{secrets.token_hex(4)}.json"
        self.publish()

    def publish(self, status=200, headers=None, **changes):
        document = {"client_id": self.document_url, "client_name": "Published client"}
        document |= {"redirect_uris": [CALLBACK]} | changes
        self.reply(Reply(status, json=document, headers=headers or {}))

    async def _serve(self):
        server = web.Server(self._answer)
        with closing(await self._loop.create_server(server, sock=self._socket, ssl=self._tls)):
            await self._stopping.wait()
            await server.shutdown(0.01)


@pytest.fixture
def publisher(certificate):
    with Publisher(certificate) as server:
        yield server


@pytest.fixture
def client(site, publisher):
    return ManualClient(site, publisher.document_url)


@pytest.mark.parametrize("official", [PythonClient, TypeScriptClient])
def test_an_official_client_connects_with_a_metadata_document(site, person, publisher, official):
    client = official(f"{site.url}/mcp", person.allow, publisher.document_url)
    assert json.loads(client.call("shop__read")["content"][0]["text"]) == {"ok": True}
    client.spoil_access_token()
    assert not client.call("shop__read").get("isError")

    sql = "SELECT client_name, refresh_number FROM sign_in_clientconnection WHERE client_id = %s"
    assert site.rows(sql, publisher.document_url) == [("Published client", 1)]
    assert len(publisher.requests) == 1


def test_nothing_is_fetched_for_someone_who_has_not_logged_in(site, publisher, client):
    assert site.http.get(client.authorization_url()).status_code == 302
    assert client.exchange("code").json()["error"] == "invalid_client"
    assert publisher.requests == []


def test_a_document_that_may_not_be_cached_is_fetched_each_time(person, publisher, client):
    publisher.publish(headers={"Cache-Control": "no-store"})
    tokens = client.connect(person)
    publisher.publish(headers={"Cache-Control": "max-age=0"}, redirect_uris=["https://a.example/"])
    assert person.open(client.authorization_url()).status_code == 400
    publisher.publish(500)
    assert (
        person.open(client.authorization_url(redirect_uri="https://a.example/")).status_code == 400
    )
    # A connection does not depend on the document's server.
    assert client.refresh(tokens).status_code == 200


def test_a_code_goes_only_to_the_address_that_the_page_showed(person, publisher, client):
    publisher.publish(headers={"Cache-Control": "no-store"})
    url = client.authorization_url(redirect_uri=None)
    form = Form(person.open(url).text).values | {"decision": "allow"}
    publisher.publish(redirect_uris=["https://other.example/"])

    reply = person.http.post(url, data=form)

    assert (reply.status_code, "changed its address" in reply.text) == (400, True)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"client_id": "https://other.example/client.json"}, "not the URL"),
        ({"client_name": None}, "client_name"),
        ({"redirect_uris": ["https://other.example/"]}, "Redirect URI is not supported"),
        ({"redirect_uris": [CALLBACK, "javascript:alert(1)"]}, "must use https"),
        ({"client_secret": "shared"}, "must be public"),
        ({"token_endpoint_auth_method": "private_key_jwt"}, "must be public"),
        ({"padding": "x" * 20_000}, "larger than"),
        ({"status": 404}, "status 404"),
        ({"status": 302, "headers": {"Location": "/moved.json"}}, "status 302"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_document_is_refused(person, publisher, client, changes, reason):
    publisher.publish(**changes)
    page = person.open(client.authorization_url())
    assert (page.status_code, reason in page.text, len(publisher.requests)) == (400, True, 1)


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        ("http://localhost:{}/client.json", "needs https"),
        ("https://localhost:{}/", "needs https and a path"),
        ("https://localhost:{}/a/../client.json", "needs https and a path"),
        ("https://localhost:{}/client.json#a", "no fragment"),
        ("https://kim@localhost:{}/client.json", "needs https"),
        ("https://127.0.0.1:{}/client.json", "its address is private"),
    ],
)
def test_a_bad_url_is_not_fetched(site, person, publisher, url, reason):
    page = person.open(ManualClient(site, url.format(publisher.port)).authorization_url())
    assert (page.status_code, reason in page.text, publisher.requests) == (400, True, [])


def test_by_default_no_document_is_fetched_from_loopback(world, publisher):
    world.open_to_people()
    client = ManualClient(world.gateway, publisher.document_url)
    page = Person(world.member()).open(client.authorization_url())
    assert ("its address is private" in page.text, publisher.requests) == (True, [])


@pytest.fixture(scope="module")
def second_url(site):
    """Another web process of the same installation, which has documents switched off."""
    url = f"http://127.0.0.1:{(port := free_port())}"

    def is_ready():
        try:
            return site.http.get(f"{url}/readyz").status_code == 200
        except httpx.TransportError:
            return False

    second = Command(site, "web", "--port", port, ready=is_ready)
    second.name, second.env = "second", {"REACH_CLIENT_DOCUMENTS": "false"}
    with second:
        yield url


def test_documents_can_be_switched_off(site, second_url, person, publisher, client):
    metadata = site.http.get(f"{second_url}/.well-known/oauth-authorization-server").json()
    assert metadata["client_id_metadata_document_supported"] is False
    page = person.open(client.authorization_url().replace(site.url, second_url, 1))
    assert (page.status_code, publisher.requests) == (400, [])


def test_two_processes_give_one_refresh_token_the_same_successor(site, second_url, person):
    client = ManualClient(site)
    tokens = client.connect(person)
    with ThreadPoolExecutor(6) as threads:
        for _ in range(10):
            sent = [
                threads.submit(client.refresh, tokens, url=u) for u in [site.url, second_url] * 3
            ]
            replies = [one.result().raise_for_status().json() for one in sent]
            [successor] = {reply["refresh_token"] for reply in replies}
            assert successor != tokens["refresh_token"]
            tokens = replies[0]


def test_a_database_outage_is_a_503_and_spoils_no_code_or_token(site, person):
    client = ManualClient(site)
    tokens, code = client.connect(person), client.code(person)
    site.postgres.stop()
    try:
        revocation = client.post("revoke", token=tokens["refresh_token"])
        replies = [client.refresh(tokens), client.exchange(code), revocation]
    finally:
        site.postgres.start()
    assert [reply.status_code for reply in replies] == [503] * 3
    eventually(site.is_ready)
    assert (client.refresh(tokens).status_code, client.exchange(code).status_code) == (200, 200)


def test_losing_the_database_during_a_refresh_is_a_503(site, person):
    client = ManualClient(site)
    tokens = client.connect(person)
    waiting = """
        SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE wait_event_type = 'Lock' AND query LIKE %s
    """
    with site.connect() as database, ThreadPoolExecutor() as thread, database.transaction():
        database.execute("SELECT FROM sign_in_clientconnection FOR UPDATE")
        refreshing = thread.submit(client.refresh, tokens)
        eventually(lambda: site.rows(waiting, "%sign_in_clientconnection%"))
        assert refreshing.result().status_code == 503
    assert client.refresh(tokens).status_code == 200
