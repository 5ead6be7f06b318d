"""Several credentials at once, and operations with a server or credentials of their own."""

import json
from base64 import b64encode

import pytest

from manifests.importing.flow import ImportRequest, accept, prepare
from registry.actions import set_secret
from registry.importers import openapi
from registry.models import Capability, Connector
from runtime.errors import ConfigError
from tests.harness import TESTER, Reply, Upstream
from tests.harness.accounts import give_account
from tests.harness.console import Visitor, fresh, page
from tests.harness.mcp import ScriptedServer, connect, offer
from tests.harness.world import error

SCHEMES = {
    "account": {"type": "apiKey", "in": "header", "name": "X-Account-Key"},
    "application": {"type": "apiKey", "in": "header", "name": "X-Application-Key"},
    "admin": {"type": "http", "scheme": "bearer"},
}
BOTH = [{"account": [], "application": []}]


def enter_secrets(connector, *left_out):
    """Each secret's value is its name with 'value-' before it."""
    for name in {one.secret for one in connector.spec().credentials()} - set(left_out):
        set_secret(name, f"value-{name}", [connector], actor=TESTER)


def description(servers=(), security=BOTH, **operations):
    paths = {f"/{name}": {"get": {"operationId": name} | keys} for name, keys in operations.items()}
    root = {"openapi": "3.0.3", "info": {"title": "Meters"}, "security": security, "paths": paths}
    root |= {
        "servers": [{"url": url} for url in servers],
        "components": {"securitySchemes": SCHEMES},
    }
    return json.dumps(root).encode()


def served_from(*urls):
    return {"servers": [{"url": url} for url in urls]}


def test_all_credentials_are_sent_and_redacted(world):
    a, b, c, d = (f"{world.name}_{letter}" for letter in "abcd")
    extra = [
        {"type": "basic", "username": "kim", "secret": b},
        {"type": "api_key", "query": "app", "secret": c},
        {"type": "api_key", "cookie": "site", "secret": d},
    ]
    enter_secrets(world.connector(auth={"type": "api_key", "secret": a}, extra_auth=extra))
    world.upstream.reply(lambda request: Reply(json=[dict(request.headers), dict(request.query)]))

    headers, query = world.call(world.read(), {"app": "mine"})["data"]

    [request] = world.sent
    assert (request.headers["X-API-Key"], request.query_string) == (f"value-{a}", f"app=value-{c}")
    pair = b64encode(f"kim:value-{b}".encode()).decode()
    assert request.headers["Authorization"] == f"Basic {pair}"
    assert request.headers["Cookie"] == f"site=value-{d}"
    echoed = [headers["X-API-Key"], headers["Authorization"], headers["Cookie"], query["app"]]
    assert echoed == ["[secret]", "Basic [secret]", "site=[secret]", "[secret]"]


def test_an_extra_credential_goes_beside_a_connected_account(world):
    extra = [{"type": "api_key", "secret": world.name}]
    enter_secrets(world.connector(auth={"type": "user_token", "shared": True}, extra_auth=extra))
    token = give_account(world, None)
    world.call(world.read())
    headers = world.sent[0].headers
    assert headers["Authorization"] == f"Bearer {token}"
    assert headers["X-API-Key"] == f"value-{world.name}"


def test_a_profiles_401_leaves_the_account_connected(world):
    profiles = {"p": {"anonymous": True}}
    world.connector(auth={"type": "user_token", "shared": True}, profiles=profiles)
    give_account(world, None)
    world.upstream.reply(Reply(401), Reply())
    assert error(world.call(world.read("open", profile="p"))) == "UPSTREAM_ERROR"
    assert (world.call(world.read())["code"], "Authorization" in world.sent[0].headers) == (
        0,
        False,
    )


def test_an_mcp_server_gets_all_credentials(world):
    server = ScriptedServer(world.upstream)
    extra = [{"type": "api_key", "header": name, "secret": world.name} for name in ("X-A", "X-B")]
    enter_secrets(connect(world, url=server.url, extra_auth=extra))
    assert world.call(offer(world))["code"] == 0
    assert all(r.headers["X-A"] == r.headers["X-B"] == f"value-{world.name}" for r in world.sent)


def test_an_a2a_agent_gets_all_credentials(world):
    extra = [{"type": "api_key", "header": name, "secret": world.name} for name in ("X-A", "X-B")]
    entry = {"name": f"{world.name}_a2a", "type": "a2a", "url": world.upstream.url}
    enter_secrets(world.declare(Connector, **entry, extra_auth=extra))
    world.declare(Capability, name=f"{world.name}.ask", connector=entry["name"], effect="read")
    world.call(f"{world.name}.ask")
    assert world.sent[0].headers["X-A"] == world.sent[0].headers["X-B"] == f"value-{world.name}"


def test_no_secret_follows_a_new_server(world):
    extra = [{"type": "api_key", "secret": world.name}]
    enter_secrets(world.connector(extra_auth=extra))
    with Upstream() as other:
        world.connector(extra_auth=extra, profiles={"p": {"base_url": other.url}})
        assert (error(world.call(world.read(profile="p"))), other.requests) == ("UNAVAILABLE", [])


def test_the_console_takes_extra_credentials_but_none_from_the_environment(world):
    connector, operator = world.connector(), Visitor(world.gateway).become("operators")
    operator.submit(page(connector), {"extra_auth": "[{type: bearer, key_env: HOME}]"})
    operator.submit(page(connector), {"profiles": "p: {auth: {type: bearer, key_env: HOME}}"})
    assert fresh(connector).spec().credentials() == []
    operator.submit(page(connector), {"extra_auth": "[{type: api_key, secret: app_key}]"})
    assert [one.secret for one in fresh(connector).spec().credentials()] == ["app_key"]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"extra_auth": [{"type": "basic", "secret": "b"}]}, "already sent in the header auth"),
        ({"extra_auth": [{"type": "hmac", "secret": "b"}]}, "under 'auth'"),
        ({"profiles": {"p": {"extra_auth": [{"type": "basic", "secret": "b"}]}}}, "already sent"),
        ({"profiles": {"p": {"auth": {"type": "user_token"}}}}, "connector's own 'auth'"),
    ],
)
def test_credentials_that_cannot_go_together_are_refused(keys, said):
    entry = {"name": "c", "base_url": "http://a.test", "auth": {"type": "bearer", "secret": "a"}}
    with pytest.raises(ConfigError, match=said):
        Connector.parse(entry | keys)


def test_each_imported_operation_goes_to_its_server_with_its_credentials(world):
    name = f"{world.name}_m"
    world.rule(allow=[f"{name}.*"])
    with Upstream() as files:
        document = description(
            meters={},
            sites={},
            audit={"security": [{"admin": []}]},
            status={"security": []},
            report=served_from(f"{files.url}/v2"),
        )
        asked = ImportRequest(name, "http", "m.json", document, world.upstream.url)
        proposal = prepare(asked, actor=TESTER)
        connector = accept(proposal, proposal.items, None, actor=TESTER)
        enter_secrets(connector, f"{name}_admin")
        assert f"{name}_admin has not been entered" in world.call(f"{name}.audit")["message"]
        world.call(f"{name}.meters")
        enter_secrets(connector)
        for operation in ("audit", "status", "report"):
            assert world.call(f"{name}.{operation}")["code"] == 0

    def credentials(request):
        return {key: value for key, value in request.headers.items() if "value-" in value}

    usual = {
        "X-Account-Key": f"value-{name}_credential",
        "X-Application-Key": f"value-{name}_application",
    }
    admin = {"Authorization": f"Bearer value-{name}_admin"}
    assert list(map(credentials, world.sent)) == [usual, admin, {}]
    assert [(one.path, credentials(one)) for one in files.requests] == [("/v2/report", usual)]
    assert {item.verb for item in prepare(asked, actor=TESTER).items} == {"same"}


@pytest.mark.parametrize(
    ("base_url", "own", "expected"),
    [
        (None, ["https://up.test"], "https://up.test"),
        (None, ["/v2"], "https://api.test/v2"),
        ("https://trial.test/v1", ["https://up.test", "https://up2.test"], "https://up2.test"),
        ("https://mine.test/x/v1", ["https://api.test/v2"], "https://mine.test/x/v2"),
        ("https://mine.test/v1", ["https://up.test"], None),
    ],
)
def test_which_server_an_operation_gets(base_url, own, expected):
    servers = ["https://api.test/v1", "https://trial.test/v1"]
    document = description(servers, meters={}, upload=served_from(*own))
    found = openapi.discover(document, source="m.json", base_url=base_url)
    profile = found.capabilities["GET /upload"].get("profile")
    assert (profile and found.connector["profiles"][profile]["base_url"]) == expected


def test_a_later_import_adds_no_server_to_a_stored_connector():
    document = description(["https://api.test"], a={}, upload=served_from("https://up.test"))
    known = {"name": "m", "base_url": "https://api.test"}
    found = openapi.discover(document, source="m.json", base_url=None, known=known)
    assert "give the connector a profile 'up_test'" in found.skipped["GET /upload"]


def test_one_operations_second_key_is_not_asked_of_the_others():
    key = {"name": "X-Api-Key", "in": "header", "required": True}
    document = description(
        security=[{"account": []}], a={}, b={}, c={"security": BOTH}, d={"parameters": [key]}
    )
    found = openapi.discover(document, source="m.json", base_url="https://api.test")
    profiles = found.connector["profiles"].values()
    extra = [[auth["header"] for auth in profile["extra_auth"]] for profile in profiles]
    assert (extra, "extra_auth" in found.connector) == (
        [["X-Application-Key"], ["X-Api-Key"]],
        False,
    )
