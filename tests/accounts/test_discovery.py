"""Finding an MCP server's authorization server, and registering there."""

from concurrent.futures import ThreadPoolExecutor
from html import unescape

import pytest
from yarl import URL

from accounts.actors import PersonActor
from accounts.connected import code_flow
from accounts.connected.actions import note_missing_scope
from accounts.connected.refresh import refresh
from connectors.base import NotSent
from connectors.http.challenges import bearer_challenge
from tests.harness import Reply, Upstream, mcp
from tests.harness.oauth_upstream import (
    RESOURCE_METADATA,
    Connecting,
    OAuthUpstream,
)
from tests.harness.world import error

OAUTH = {"type": "user_oauth"}


@pytest.fixture
def server(world):
    server = OAuthUpstream(world.upstream)
    mcp.connect(world, url=server.mcp.url, auth=OAUTH)
    mcp.offer(world)
    return server


@pytest.fixture
def kim(world):
    return Connecting(world, world.member())


def renew(account):
    return refresh(account.pk, account.tokens().access_token)


@pytest.mark.parametrize(
    ("header", "found"),
    [
        ('Bearer realm="a, b", scope="x y"', {"realm": "a, b", "scope": "x y"}),
        ('Basic realm="r", bearer Scope = x, DPoP scope="y"', {"scope": "x"}),
        ('Negotiate, Bearer error="say \\"scope=z\\""', {"error": 'say "scope=z"'}),
        ("Bearer", {}),
    ],
)
def test_only_the_bearer_challenge_is_read(header, found):
    assert bearer_challenge(header) == found


def test_people_who_connect_at_once_share_one_registration(world, server):
    people = [Connecting(world, world.member()) for _ in range(4)]

    with ThreadPoolExecutor(4) as threads:
        for person, callback in zip(people, threads.map(Connecting.consent, people), strict=True):
            person.visit(callback)

    assert len({person.account.tokens() for person in people}) == 4
    assert len(server.forms("/register")) == 1
    assert {form["resource"] for form in server.forms("/token")} == {server.mcp.url}
    assert server.clients[people[0].account.client.client_id] not in str(
        vars(people[0].account.client)
    )


def test_tokens_stay_with_the_server_that_issued_them(world, server, kim):
    account = kim.connect()
    with Upstream() as elsewhere:
        other = OAuthUpstream(elsewhere)
        server.resource["authorization_servers"] = [other.url]
        Connecting(world, world.member()).connect()

        assert renew(account).tokens().access_token in server.access_tokens
        assert [form["grant_type"] for form in other.forms("/token")] == ["authorization_code"]


def test_a_configured_client_id_is_not_used_at_another_server(world, server, kim):
    mcp.connect(world, url=server.mcp.url, auth=OAUTH | {"client_id": "reach"})
    server.clients["reach"] = None
    kim.connect()
    with Upstream() as elsewhere:
        server.resource["authorization_servers"] = [OAuthUpstream(elsewhere).url]

        assert f"belongs to {server.url}" in kim.press().text
    assert server.forms("/register") == []


def test_a_registration_that_the_server_lost_is_made_again(world, server, kim):
    account = kim.connect()
    server.clients.clear()

    assert renew(account) is None
    assert kim.connect().client.client_id in server.clients


def test_connecting_again_adds_the_scopes_that_the_server_demanded(world, server, kim):
    server.challenge = 'Bearer scope="read"'
    account = kim.connect()

    assert not note_missing_scope(account.pk, "read")
    assert note_missing_scope(account.pk, "write")
    assert kim.connect().scope == "read write"
    assert not note_missing_scope(account.pk, "write")

    mcp.connect(world, url=server.mcp.url, auth=OAUTH | {"scope": "read"})
    assert not note_missing_scope(account.pk, "admin")
    assert kim.connect().scope == "read"


@pytest.mark.parametrize("at_handshake", [False, True])
def test_a_call_that_needs_more_scopes_asks_once_to_connect_again(world, server, kim, at_handshake):
    server.challenge = 'Bearer scope="read"'
    kim.connect()
    key, tool = world.token(user=kim.person.username), f"{world.name}.ping"

    def demand(scope):
        challenge = f'Bearer error="insufficient_scope", scope="{scope}"'
        refusal = Reply(403, headers={"WWW-Authenticate": challenge})
        server.mcp.on_call = lambda request: refusal
        server.instead.update({"/mcp": refusal} if at_handshake else {})
        try:
            return world.call(tool, {}, key)
        finally:
            server.instead.clear()

    asked = demand("write")
    assert error(asked) == "CONNECT_REQUIRED"
    assert kim.link() in asked["message"]
    assert kim.connect().scope == "read write"
    assert error(demand("write")) == "UPSTREAM_ERROR"


FAULTS = {
    "does not offer PKCE": lambda s: s.metadata.pop("code_challenge_methods_supported"),
    "names another issuer": lambda s: s.metadata.update(issuer=f"{s.url}/other"),
    "describes another resource": lambda s: s.resource.update(resource=f"{s.url}/m"),
    "cannot be used": lambda s: s.metadata.update(authorization_endpoint="javascript:alert(1)"),
    "has no OAuth metadata": lambda s: s.metadata.update(token_endpoint=7),
    "registers no clients": lambda s: s.metadata.pop("registration_endpoint"),
    "status 400 not_today": lambda s: s.instead.update(
        {"/register": Reply(400, {"error": "not_today"})}
    ),
    "status 503": lambda s: s.instead.update({RESOURCE_METADATA: Reply(503)}),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_server_that_cannot_be_used_safely_is_refused_with_the_reason(server, kim, words):
    FAULTS[words](server)

    reply = kim.press()

    assert reply.status_code == 502
    assert words in unescape(reply.text).partition("The upstream cannot be used: ")[2]


def test_on_https_the_gateway_is_named_by_its_metadata_document(world, server, kim, settings):
    server.metadata["client_id_metadata_document_supported"] = True
    path = f"/me/connect/{world.name}/client.json"
    document = world.gateway.http.get(path).json()
    assert document["client_id"] == world.gateway.url + path
    assert document["redirect_uris"] == [str(kim.consent().with_query(None))]

    settings.REACH_PUBLIC_URL = "https://reach.example.com"
    connector = mcp.connect(world, url=server.mcp.url, auth=OAUTH)
    url = URL(code_flow.begin(connector, "session", {}, actor=PersonActor(kim.person)))

    assert url.query["client_id"] == f"https://reach.example.com{path}"
    assert len(server.forms("/register")) == 1


def test_discovery_passes_the_egress_check(world, server, kim, settings):
    connector = mcp.connect(world, url=server.mcp.url, auth=OAUTH)
    world.upstream.requests.clear()
    settings.REACH_EGRESS_ALLOW = ["allowed.example.com"]

    with pytest.raises(NotSent, match="REACH_EGRESS_ALLOW"):
        code_flow.begin(connector, "session", {}, actor=PersonActor(kim.person))
    assert world.sent == []
