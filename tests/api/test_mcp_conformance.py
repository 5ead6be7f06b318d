"""`/mcp` against the official TypeScript client and conformance suite, which `.ci/run` installs."""

import json
import os
import subprocess
from base64 import b64encode
from pathlib import Path

import pytest

from registry.models import Capability
from tests.harness import Reply, Upstream
from tests.harness import mcp as scripted
from tests.harness.installation import ROOT
from tests.harness.mcp_endpoint import spelled
from tests.harness.requirements import require, require_program
from tests.harness.world import ANYTHING, schema

pytestmark = pytest.mark.slow

BYTES = b64encode(b"\x89 not really").decode()
TEXT = {"type": "text", "text": "Some words."}
IMAGE = {"type": "image", "data": BYTES, "mimeType": "image/png"}
RESOURCE = {"type": "resource", "resource": {"uri": "t://a", "mimeType": "text/plain", "text": "A"}}
# The tools that the suite expects, under the names that it expects.
RESULTS = {
    "test_simple_text": {"content": [TEXT]},
    "test_image_content": {"content": [IMAGE]},
    "test_audio_content": {"content": [{"type": "audio", "data": BYTES, "mimeType": "audio/wav"}]},
    "test_embedded_resource": {"content": [RESOURCE]},
    "test_multiple_content_types": {"content": [TEXT, IMAGE, RESOURCE]},
    "test_error_handling": {"content": [TEXT], "isError": True},
    "test_tool_with_progress": {"content": [TEXT]},
}
# The same for its resources and prompts.
CONTENTS = {
    "test://static-text": {"mimeType": "text/plain", "text": "Some words."},
    "test://static-binary": {"mimeType": "image/png", "blob": BYTES},
    "test://template/123/data": {"mimeType": "application/json", "text": '{"id": "123"}'},
}
PROMPTS = {
    "test_simple_prompt": TEXT,
    "test_prompt_with_arguments": {"type": "text", "text": "testValue1 and testValue2"},
    "test_prompt_with_embedded_resource": RESOURCE,
    "test_prompt_with_image": IMAGE,
}
CALLS = ["simple-text", "image", "audio", "embedded-resource", "mixed-content", "error"]
IN_EVERY_REVISION = [
    "tools-list",
    *(f"tools-call-{kind}" for kind in [*CALLS, "with-progress"]),
    *(f"resources-{kind}" for kind in ["list", "read-text", "read-binary", "templates-read"]),
    "prompts-list",
    *(f"prompts-get-{kind}" for kind in ["simple", "with-args", "embedded-resource", "with-image"]),
    "dns-rebinding-protection",
]
SCENARIOS = {
    "2025-11-25": ["server-initialize", "ping", *IN_EVERY_REVISION],
    "2026-07-28": [
        "server-stateless",
        "http-header-validation",
        "server-sse-multiple-streams",
        "sep-2164-resource-not-found",
        "caching",
        *IN_EVERY_REVISION,
    ],
}
# These checks want a tool that samples from its client, which the gateway never does.
NOT_OFFERED = {
    "sep-2575-server-rejects-undeclared-capability",
    "sep-2575-missing-capability-http-400",
}


@pytest.fixture
def suite():
    require_program("node")
    return Path(require_program("conformance"))


@pytest.fixture
def modules(suite):
    folder = suite.parents[1]
    require((folder / "@modelcontextprotocol/client").exists(), "@modelcontextprotocol/client")
    return folder


@pytest.fixture
def proxy(world):
    """The suite has no option for credentials, so this adds the key."""

    def forward(request):
        own = ("host", "content-length")
        headers = {
            name: value for name, value in request.headers.items() if name.lower() not in own
        }
        reply = world.request(request.method, "/mcp", headers=headers, content=request.body)
        kind = {"Content-Type": reply.headers["Content-Type"]}
        return Reply(reply.status_code, body=reply.content, headers=kind)

    with Upstream() as server:
        server.reply(forward)
        yield f"{server.url}/mcp"


def answer(request):
    params, token = request.json["params"], request.json["id"]
    if uri := params.get("uri"):
        return {"contents": [{"uri": uri, **CONTENTS[uri]}]}
    if (name := params["name"]) in PROMPTS:
        return {"messages": [{"role": "user", "content": PROMPTS[name]}]}
    steps = [0, 50, 100] if name == "test_tool_with_progress" else []
    told = [{"progressToken": token, "progress": step, "total": 100} for step in steps]
    return scripted.events(
        *({"jsonrpc": "2.0", "method": "notifications/progress", "params": one} for one in told),
        scripted.reply_to(request, result=RESULTS[name]),
    )


@pytest.mark.parametrize("revision", SCENARIOS)
def test_the_scenarios_for_what_is_offered_pass(world, suite, proxy, revision, tmp_path):
    server = scripted.ScriptedServer(world.upstream)
    server.on_call = answer
    scripted.connect(world, url=server.url)
    operations = {
        **{name: {"tool": name} for name in RESULTS},
        **{name: {"prompt": name} for name in PROMPTS},
        "test_text": {"uri": "test://static-text"},
        "test_binary": {"uri": "test://static-binary"},
        "test_template": {
            "uri_template": "test://template/{id}/data",
            "input_schema": schema(id="string"),
        },
    }
    for name, operation in operations.items():
        entry = {"connector": world.name, "input_schema": ANYTHING, "effect": "read"} | operation
        world.declare(Capability, name=name, description="For the suite.", **entry)
    world.rule(allow=list(operations))

    # It fails as a whole, since it also asks for completion, logging and sampling.
    command = [suite, "server", "--url", proxy, "--requirements", revision, "-o", tmp_path]
    run = subprocess.run(command, capture_output=True, text=True, timeout=120)

    for scenario in SCENARIOS[revision]:
        reports = list(tmp_path.glob(f"server-{scenario}-2*/checks.json"))
        assert reports, run.stderr
        checks = json.loads(reports[0].read_text())
        failed = [check for check in checks if check["status"] == "FAILURE"]
        assert [check for check in failed if check["id"] not in NOT_OFFERED] == []
        assert any(check["status"] == "SUCCESS" for check in checks), checks


@pytest.mark.parametrize(("mode", "revision"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
def test_the_typescript_client_lists_and_calls(world, modules, mode, revision):
    name = spelled(world.read(output_schema=schema("count", count="integer")))
    world.upstream.reply(Reply(json={"count": 7}))
    script = ROOT / "tests/harness/mcp_client.mjs"

    command = ["node", script, modules, f"{world.gateway.url}/mcp", mode, name]
    saw = json.loads(subprocess.check_output(command, env=os.environ | {"REACH_KEY": world.key}))

    assert (saw["revision"], saw["tools"][0]["name"]) == (revision, name)
    assert saw["result"]["structuredContent"] == {"count": 7}
    assert [request.query_string for request in world.sent] == ["sku=A-1"]
