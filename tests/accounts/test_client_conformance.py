"""The official conformance suite's authorization scenarios, with the gateway as the client."""

import json
import shlex
import subprocess
import sys
from asyncio import to_thread

import httpx
import pytest
from django.db import connection
from yarl import URL

from registry.actions import set_secret
from tests.harness import TESTER, Reply, Upstream, mcp
from tests.harness.oauth_upstream import RESOURCE_METADATA, SERVER_METADATA, Connecting
from tests.harness.requirements import require_program
from tests.harness.world import World, error

pytestmark = pytest.mark.slow

OAUTH = {"type": "user_oauth"}
# The options of each run, and the number of authorization scenarios in it.
RUNS = {
    "--suite auth --spec-version 2025-11-25": 14,
    "--suite auth --spec-version 2026-07-28": 14,
    "--suite draft": 11,
    "--scenario auth/2025-03-26-oauth-metadata-backcompat": 1,
    "--scenario auth/client-credentials-basic": 1,
}
# This check wants the suite's own https address as the client's id. Ours is under our public URL.
EXPECTED_WARNING = "cimd-client-id-used", "WARNING"
# The suite starts this for each scenario. It hands the scenario to the test, and waits.
RELAY = """
import json, os, socket, sys
body = json.dumps([sys.argv[2], os.environ["MCP_CONFORMANCE_SCENARIO"],
                   json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))])
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as line:
    line.sendall(f"POST / HTTP/1.0\\r\\nContent-Length: {len(body)}\\r\\n\\r\\n{body}".encode())
    sys.exit(b" 200 " not in line.recv(100))
"""


def play(gateway, upstream, url, scenario, context):
    """Act as an agent and its person: call a tool, and connect whenever the reply asks for it."""
    world, auth = World(gateway, upstream), OAUTH
    if "client_secret" in context:
        issuer = httpx.get(str(URL(url).with_path(RESOURCE_METADATA)), trust_env=False).json()
        found = httpx.get(
            issuer["authorization_servers"][0] + SERVER_METADATA, trust_env=False
        ).json()
        for_people = OAUTH | {"authorize_url": found["authorization_endpoint"]}
        auth = ({"type": "oauth2"} if "client-credentials" in scenario else for_people) | {
            "token_url": found["token_endpoint"],
            "client_id": context["client_id"],
            "secret": world.name,
        }
    connector = mcp.connect(world, url=url, auth=auth)
    if "client_secret" in context:
        set_secret(world.name, context["client_secret"], [connector], actor=TESTER)
    tool, person = mcp.offer(world, "test-tool", effect="read"), Connecting(world, world.member())
    key = world.token(user=person.person.username)
    for _ in range(3):
        if error(world.call(tool, {}, key)) == "CONNECT_REQUIRED":
            pressed = person.press()
            if not pressed.is_redirect or person.visit(pressed.headers["Location"]).is_error:
                return


@pytest.mark.parametrize("selection", RUNS)
def test_the_authorization_scenarios_pass(gateway, upstream, tmp_path, selection):
    require_program("node")
    (tmp_path / "relay.py").write_text(RELAY)

    def run(url, scenario, context):
        try:
            if scenario.startswith("auth/"):
                play(gateway, upstream, url, scenario, context)
        finally:
            connection.close()

    async def answer(request):
        await to_thread(run, *request.json)
        return Reply()

    with Upstream() as driver:
        driver.reply(answer)
        relay = shlex.join([sys.executable, "-IS", str(tmp_path / "relay.py"), str(driver.port)])
        options = ["--command", relay, *selection.split(), "--timeout", "120000", "-o", tmp_path]
        done = subprocess.run(
            [require_program("conformance"), "client", *options], capture_output=True, text=True
        )

    reports = [json.loads(path.read_text()) for path in tmp_path.glob("auth/*/checks.json")]
    assert len(reports) == RUNS[selection], done.stdout + done.stderr
    for checks in reports:
        results = {(check["id"], check["status"]) for check in checks} - {EXPECTED_WARNING}
        assert {one for one in results if one[1] in ("FAILURE", "WARNING")} == set()
        assert any(check["status"] == "SUCCESS" for check in checks)
