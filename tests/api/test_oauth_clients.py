"""The OAuth server against the official MCP clients and the conformance suite."""

import json

import pytest

from tests.harness import Reply, free_port
from tests.harness.mcp_endpoint import spelled
from tests.harness.oauth import (
    ManualClient,
    Person,
    PythonClient,
    TypeScriptClient,
    reset_registration_limit,
    running,
)
from tests.harness.requirements import require_program

pytestmark = pytest.mark.slow


@pytest.fixture
def kim(world):
    reset_registration_limit()
    world.open_to_people()
    return world.member()


@pytest.mark.parametrize("official", [PythonClient, TypeScriptClient])
@pytest.mark.parametrize(
    ("path", "metadata"),
    [
        ("/mcp", {}),
        ("/mcp/", {"token_endpoint_auth_method": "client_secret_post"}),
        ("/mcp?mode=search", {"token_endpoint_auth_method": "none"}),
    ],
)
def test_an_official_client_connects_with_only_the_url(world, kim, official, path, metadata):
    name, opened = spelled(world.read()), []
    world.upstream.reply(Reply(json={"count": 7}))

    def browse(url):
        opened.append(url)
        return Person(kim).allow(url)

    client = official(world.gateway.url + path, browse, **metadata)
    assert json.loads(client.call(name)["content"][0]["text"]) == {"count": 7}

    client.spoil_access_token()
    assert not client.call(name).get("isError")
    assert (len(opened), kim.client_connections.get().refresh_number) == (1, 1)

    kim.client_connections.all().delete()
    assert not client.call(name).get("isError")
    assert len(opened) == 2
    assert [record.user_id for record in world.records()] == [kim.username] * 3


def test_the_authorization_server_scenarios_pass(world, kim, tmp_path):
    require_program("node")
    url, client = world.gateway.url, ManualClient(world.gateway)
    options = ["--url", url, "--resource", f"{url}/mcp", "--client-id", client.id]
    command = [require_program("conformance"), "authorization", *options]

    with running(*command, "--port", free_port(), "-o", tmp_path) as suite:
        for line in suite.stdout:
            if line.startswith(f"{url}/oauth/authorize"):
                person = Person(kim)
                person.open(person.allow(line.strip()))
        assert suite.wait() == 0

    checks = [c for report in tmp_path.rglob("checks.json") for c in json.loads(report.read_text())]
    assert {check["status"] for check in checks} == {"SUCCESS"}, checks
    assert {"authorization-server-metadata", "authorization-code-grant"} <= {
        c["id"] for c in checks
    }
