"""The built-in tools at `/tools` and `/execute`, in the SDK's tool loop, and search mode."""

import json
import re
import time

import pytest
from agent_reach import ReachClient

from registry.tool_formats import FORMATS
from tests.harness import Reply, Upstream, mcp_endpoint
from tests.harness.world import call_id, error, schema

ALWAYS = ["reach-wait", "reach-read-result", "reach-repeat"]
SEARCH = ["reach-find-tools", "reach-call-tool", *ALWAYS]


def listed(world, **query):
    tools = world.get("/tools", **query).json()["tools"]
    return [tool.get("function", tool)["name"] for tool in tools]


def listed_over_mcp(world, path="/mcp"):
    return [tool["name"] for tool in mcp_endpoint.ask(world, "tools/list", path=path)["tools"]]


def execute(world, name, arguments, **fields):
    return world.call(name, json.dumps(arguments), path="/execute", **fields)


def test_every_format_ends_with_the_built_in_tools(world):
    name = mcp_endpoint.spelled(world.read())
    for vendor in FORMATS:
        assert listed(world, format=vendor) == [name, *ALWAYS]
        assert listed(world, format=vendor, mode="search") == SEARCH


def test_a_program_can_list_only_capabilities(world):
    assert listed(world) == []
    name = mcp_endpoint.spelled(world.read())
    assert listed(world, builtins=False) == listed(world, limit=1) == [name]
    assert listed(world, limit=1, builtins=True) == [name, *ALWAYS]


def test_an_agent_in_search_mode_needs_no_special_url(world):
    name = mcp_endpoint.spelled(world.read(description="Stock on hand."))
    world.agent(tool_mode="search")

    assert listed(world) == listed_over_mcp(world) == SEARCH
    assert listed(world, mode="all") == listed_over_mcp(world, "/mcp?mode=all") == [name, *ALWAYS]
    assert listed(world, q="stock") == [name, *ALWAYS]


def test_a_tool_is_found_and_called_at_execute(world):
    world.read("stock", description="Stock on hand.", input_schema=schema("sku", sku="string"))

    [found] = execute(world, "reach-find-tools", {"query": "stock", "limit": None})["data"]["tools"]
    # Gemini is asked for a free-form object as a string.
    called = execute(world, "reach-call-tool", {"name": found["name"], "arguments": '{"sku": "A"}'})

    assert (called["code"], world.sent[0].query["sku"]) == (0, "A")
    assert error(execute(world, "reach-call-tool", {"name": "other__tool"})) == "DENIED"
    assert error(execute(world, "reach-call-tool", {"name": "x" * 999})) == "BAD_REQUEST"
    assert error(execute(world, "reach-find-tools", {})) == "VALIDATION_ERROR"


def test_the_default_wait_is_short_and_is_not_an_error(world):
    waiting = execute(world, world.write(sensitive=True), {})
    started = time.monotonic()

    result = mcp_endpoint.call(world, "reach-wait", {"call_id": call_id(waiting)})

    assert time.monotonic() - started < 5
    assert (result["isError"], "reach-wait" in mcp_endpoint.words(result)) == (False, True)


def test_only_its_owner_waits_for_a_call(world):
    asked = {"call_id": call_id(execute(world, world.write(sensitive=True), {})), "seconds": 0}
    assert execute(world, "reach-wait", asked)["status"] == "awaiting_approval"
    assert error(execute(world, "reach-wait", asked, key=world.other_key())) == "NOT_FOUND"


@pytest.mark.parametrize("wait", [0, 0.1])
def test_a_model_in_the_sdks_loop_can_follow_the_notes(world, wait):
    world.upstream.reply(Reply(json={"rows": list(range(9000))}))
    name = world.write(sensitive=True)

    def follow(client, told, **more):
        tool, argument, value = re.search(r'call (\S+) with (\w+) "(.+)"', told["message"]).groups()
        assert tool in [listed.name for listed in client.list_available_tools()]
        use = {"type": "tool_use", "id": "1", "name": tool, "input": {argument: value, **more}}
        [message] = client.run_tool_calls([use])
        return json.loads(message["content"][0]["content"])

    with ReachClient(world.gateway.url, world.key) as client:
        waiting = client.execute(name, {}, wait=wait)
        world.decide({"metadata": waiting})
        summary = follow(client, waiting, seconds=30)
        assert follow(client, summary, path="rows[-1]")["data"] == "8999"


def test_the_sdk_names_its_session_whenever_it_handles_stored_data():
    reply = {"status": "ok", "data": {"file": "f"}, "metadata": {"call_id": "c"}}
    with Upstream() as gateway, ReachClient(gateway.url, "key") as client:
        gateway.reply(
            lambda r: Reply(json=reply | {"status": "queued"} if r.path == "/reach" else reply)
        )
        client.wait(client.invoke("a.b", metadata={"session_id": "s"}))
        client.read_result("r", session_id="s")
        client.download(client.upload(b"x", session_id="s"), session_id="s")

    assert [sent.headers.get("reach-session-id") for sent in gateway.requests[1:]] == ["s"] * 4
