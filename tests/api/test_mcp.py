"""`/mcp`: the same catalogue, pipeline and audit, for any MCP client."""

import asyncio
import json
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import httpx
import httpx2
import pytest
from django.utils import timezone
from mcp import Client
from mcp.client.oauth import ClientCredentialsAuth
from mcp.client.streamable_http import streamable_http_client

from acl.actions import grant_role
from audit.models import Event
from gateway.models import Call
from tests.harness import RESET, TESTER, Reply, eventually
from tests.harness import mcp as scripted
from tests.harness.mcp_endpoint import TASKS, about, ask, call, data, listed, post, spelled, words
from tests.harness.world import call_id, schema

STOCK = schema("count", count="integer")


def officially(world, use, mode="auto", path="/mcp", auth=None):
    """What `use` gives when it is handed the official Python client."""

    async def run():
        headers = {} if auth else {"Authorization": f"Bearer {world.key}"}
        async with httpx2.AsyncClient(headers=headers, auth=auth, trust_env=False) as http:
            transport = streamable_http_client(world.gateway.url + path, http_client=http)
            async with Client(transport, mode=mode) as client:
                return await use(client)

    with ThreadPoolExecutor() as thread:  # Playwright may have a loop running in this one
        return thread.submit(asyncio.run, run()).result()


@pytest.mark.parametrize(("mode", "revision"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
def test_the_official_client_lists_and_calls(world, mode, revision):
    name = spelled(world.read(output_schema=STOCK))
    world.upstream.reply(Reply(json={"count": 7}))

    async def use(client):
        tools = (await client.list_tools()).tools
        return client.protocol_version, tools, await client.call_tool(name, {"sku": "A"})

    spoken, tools, result = officially(world, use, mode)

    assert (spoken, [t.name for t in tools]) == (
        revision,
        [name, "reach-wait", "reach-read-result", "reach-repeat"],
    )
    assert tools[0].annotations.read_only_hint
    assert (result.is_error, result.structured_content) == (False, {"count": 7})
    assert [(r.door, r.status) for r in world.records()] == [("mcp", "ok")]


@pytest.mark.parametrize("revision", ["2025-11-25", "2025-06-18", "2025-03-26"])
def test_an_older_revision_is_agreed_and_needs_no_session_id(world, revision):
    hello = post(world, "initialize", {"protocolVersion": revision}, revision=revision)

    assert hello.json()["result"]["protocolVersion"] == revision
    assert data(call(world, world.read(), revision=revision)) == {"ok": True}


def test_a_batch_gets_a_reply_for_each_request(world):
    params = {"name": world.read()}
    batch = [
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        {"jsonrpc": "2.0", "id": "a", "method": "tools/call", "params": params},
        {"jsonrpc": "2.0", "id": 2, "method": "completion/complete"},
    ]
    first, second = world.request("POST", "/mcp", json=batch).json()

    assert (first["id"], data(first["result"])) == ("a", {"ok": True})
    assert (second["id"], second["error"]["code"]) == (2, -32601)


def test_an_unknown_revision_is_told_the_known_ones(world):
    error = post(world, "tools/list", revision="2099-01-01").json()["error"]
    assert (error["code"], "2026-07-28" in error["data"]["supported"]) == (-32022, True)


def test_a_client_with_no_credential_is_led_to_the_metadata(world):
    refused = post(world, "tools/list", key="wrong")
    url = httpx.URL(refused.headers["WWW-Authenticate"].split('"')[1])

    assert refused.status_code == 401
    assert world.get(url.path).json()["resource"].endswith("/mcp")


def test_the_official_client_gets_its_own_narrowed_token(world):
    name, url = world.read(), world.gateway.url
    world.write()
    client = {"client_id": world.name, "client_secret": world.key}
    auth = ClientCredentialsAuth(f"{url}/mcp", issuer=url, scopes=[name], **client)

    tools = officially(world, lambda client: client.list_tools(), auth=auth).tools

    assert [tool.name for tool in tools[:-3]] == [spelled(name)]


@pytest.mark.parametrize("origin", ["https://elsewhere.example", "null", "http://[", ""])
def test_a_page_of_another_origin_is_refused(world, origin):
    params = {"name": world.write()}
    assert post(world, "tools/call", params, headers={"Origin": origin}).status_code == 403
    assert (world.sent, [r.error_code for r in world.records()]) == ([], ["DENIED"])
    assert post(world, "tools/list", headers={"Origin": world.gateway.url}).status_code == 200


def test_headers_that_differ_from_the_body_run_nothing(world):
    params = {"name": world.write()}
    refused = post(world, "tools/call", params, headers={"Mcp-Name": world.read()})

    assert (refused.status_code, refused.json()["error"]["code"]) == (400, -32020)
    assert (world.sent, len(world.records())) == ([], 1)


def test_every_malformed_call_is_refused_and_audited(world):
    start = '{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": '
    named = f'{start}{{"name": "{world.write()}", '
    endings = [
        '"arguments": [1]',
        '"arguments": {"a": "\\u0000"}',
        '"arguments": {"a": 0.12345678901234567890123}',
        '"arguments": ' + "[" * 100 + "]" * 100,
        '"arguments": ' + "[" * 9000 + "]" * 9000,
        '"_meta": {"agent-reach/session_id": {}}',
        '"_meta": {"agent-reach/session_id": "\\u0000"}',
        f'"arguments": {{"a": "{"x" * 5_000_000}"}}',
    ]
    bodies = [f"{named}{ending}}}}}" for ending in endings]
    bodies += ["", "7", "[]", start + "[]}", start + "{}}", start + '{"name": 5}}']
    bodies += [f'{named}"a": 1}}}}'.replace('"id": 1, ', ""), b'{"method": "\xff"}']
    for body in bodies:
        response = world.request("POST", "/mcp", content=body)
        assert response.status_code < 500
        assert "error" in response.json() or response.json()["result"]["isError"]

    assert (world.sent, [r.status for r in world.records()]) == ([], ["error"] * len(bodies))


def test_refusals_are_results_that_say_what_to_do(world):
    name = world.read("query_stock", input_schema=schema("sku", sku="string"))
    for result, advice in [
        (call(world, name[:-1]), f"Did you mean {spelled(name)}?"),
        (call(world, "payroll.read"), "not allowed"),
        (call(world, name, {}), "sku"),
    ]:
        assert (result["isError"], advice in words(result)) == (True, True)


def test_an_unknown_outcome_says_not_to_send_again(world):
    world.upstream.reply(RESET)
    result = call(world, world.write())
    assert (result["isError"], "Do not send it again" in words(result)) == (True, True)


def test_a_dropped_argument_is_said_in_the_text(world):
    for mode in ("sync", "async"):
        name = world.read(mode, input_schema=schema(sku="string"), mode=mode)
        assert "no argument 'colour'" in words(call(world, name, {"colour": "red"}))


def test_a_result_that_does_not_fit_its_schema_still_reaches_the_model(world):
    name = spelled(world.read(output_schema=STOCK))
    world.upstream.reply(Reply(json={"count": "many"}))

    result = officially(world, lambda client: client.call_tool(name))

    assert json.loads(result.content[0].text) == {"count": "many"}
    assert "The call succeeded" in result.content[1].text


def test_a_long_result_is_summarised_and_read_back_in_pieces(world):
    whole = {"rows": [{"id": number} for number in range(2000)]}
    world.upstream.reply(Reply(json=whole))
    summary = call(world, world.read())
    asked = {"result_ref": about(summary)["metadata"]["result_ref"]}

    first = call(world, "reach-read-result", asked)
    rest = call(world, "reach-read-result", asked | {"offset": 16000})

    assert "only a summary" in words(summary)
    assert "reach-read-result" in words(summary)
    assert "offset 16000" in words(first)
    assert json.loads(first["content"][0]["text"] + words(rest)) == whole
    assert data(call(world, "reach-read-result", asked | {"path": "rows[-1].id"})) == 1999
    assert call(world, "reach-read-result", asked, key=world.other_key())["isError"]


@pytest.mark.parametrize(
    ("kind", "size", "shown_as"),
    [
        ("image/png", 100, "image"),
        ("audio/wav", 100, "audio"),
        ("image/png", 1_100_000, "resource_link"),
        ("application/pdf", 100, "resource_link"),
    ],
)
def test_a_file_is_inline_or_linked(world, kind, size, shown_as):
    world.upstream.reply(Reply(body=b"\xff" * size, headers={"Content-Type": kind}))

    block = call(world, world.read())["content"][1]

    assert (block["type"], block["mimeType"]) == (shown_as, kind)
    link = block.get("uri")
    content = world.get(httpx.URL(link).path).content if link else b64decode(block["data"])
    assert content == b"\xff" * size


def test_optional_fields_come_from_meta_or_headers(world):
    name, trace = world.read(), "ab" * 16
    meta = {"agent-reach/session_id": "s-1", "agent-reach/user_hint": "u-1"}
    call(world, name, meta=meta | {"traceparent": f"00-{trace}-{'1' * 16}-01"})
    headers = {"Reach-Session-Id": "s-2", "Reach-User-Hint": "u-2", "Reach-Trace-Id": "t-2"}
    call(world, name, headers=headers)

    assert [(r.session_id, r.user_id, r.trace_id) for r in world.records()] == [
        ("s-1", "u-1", trace),
        ("s-2", "u-2", "t-2"),
    ]


def test_a_write_runs_once_for_a_message_id(world):
    name, meta = world.write(), {"agent-reach/message_id": "m-1"}
    assert [data(call(world, name, meta=meta)) for _ in range(2)] == [{"ok": True}] * 2
    assert len(world.sent) == 1


def test_a_call_that_needs_approval_survives_a_time_out_and_resends_and_runs_once(world):
    name = world.write(sensitive=True, output_schema=STOCK)
    world.upstream.reply(Reply(json={"count": 1}))
    with pytest.raises(httpx.ReadTimeout):
        call(world, name, {"amount": 640}, timeout=0.3)

    waiting = call(world, name, {"amount": 640})
    assert (waiting["isError"], "reach-wait" in words(waiting), world.sent) == (False, True, [])
    world.decide(about(waiting))
    done = call(world, "reach-wait", {"call_id": call_id(about(waiting))})
    again = call(world, name, {"amount": 640}, meta={"agent-reach/repeat": True})

    assert (done["isError"], data(done)) == (False, {"count": 1})
    assert (again["isError"], '"data":{"count":1}' in words(again)) == (True, True)
    assert len(world.sent) == 1
    assert Event.objects.filter(action="mcp.tool", subject=call_id(about(waiting))).exists()


def test_nobody_else_can_wait_for_a_call(world):
    asked = {"call_id": call_id(world.call(world.write()))}
    assert "no such call" in words(call(world, "reach-wait", asked, key=world.other_key()))


def test_a_client_that_declared_tasks_gets_one(world):
    task = call(world, world.write(sensitive=True), client=TASKS)
    assert (task["resultType"], task["status"]) == ("task", "working")

    world.decide({"metadata": {"call_id": task["taskId"]}})
    eventually(lambda: not Call.objects.get(pk=task["taskId"]).pending)
    done = ask(world, "tasks/get", {"taskId": task["taskId"]}, client=TASKS)

    assert (done["status"], data(done["result"])) == ("completed", {"ok": True})


def test_only_its_owner_cancels_a_task(world):
    task = {"taskId": call_id(world.call(world.write(sensitive=True)))}
    refused = post(world, "tasks/cancel", task, client=TASKS, key=world.other_key())
    assert refused.json()["error"]["code"] == -32602
    assert ask(world, "tasks/get", task, client=TASKS)["status"] == "working"

    ask(world, "tasks/cancel", task, client=TASKS)

    assert ask(world, "tasks/get", task, client=TASKS)["status"] == "cancelled"


def test_search_mode_finds_and_calls_only_what_the_caller_may_use(world):
    name = spelled(world.read("stock", description="Stock on hand in a warehouse."))
    hidden = world.read("secret_stock", description="Stock on hand in the vault.")
    world.rule("_no", deny=[hidden])

    async def use(client):
        tools = (await client.list_tools()).tools
        found = await client.call_tool("reach-find-tools", {"query": "stock on hand"})
        called = await client.call_tool("reach-call-tool", {"name": name, "arguments": {"a": "1"}})
        return tools, json.loads(found.content[0].text)["tools"], called

    tools, found, called = officially(world, use, path="/mcp?mode=search")

    assert [tool.name for tool in tools[:-3]] == ["reach-find-tools", "reach-call-tool"]
    assert [(tool["name"], tool["health"]["status"]) for tool in found] == [(name, "ok")]
    assert (called.is_error, [request.query_string for request in world.sent]) == (False, ["a=1"])
    assert "not allowed" in words(call(world, "reach-call-tool", {"name": hidden}))


def test_an_upstreams_progress_is_passed_on(world):
    server = scripted.ScriptedServer(world.upstream)
    scripted.connect(world, url=server.url)
    name, heard = spelled(scripted.offer(world)), []
    step = {"jsonrpc": "2.0", "method": "notifications/progress"}

    def on_call(request):
        params = {"progressToken": request.json["id"], "progress": 1, "total": 2}
        done = scripted.reply_to(request, result=scripted.text("pong"))
        return scripted.events(step | {"params": params}, done)

    async def hear(progress, total, message):
        heard.append((progress, total))

    server.on_call = on_call
    result = officially(world, lambda client: client.call_tool(name, progress_callback=hear))

    assert (heard, result.content[0].text) == ([(1, 2)], "pong")


def test_asking_for_progress_loses_nothing_of_a_streamed_result(world):
    world.upstream.reply(scripted.events({"n": 1}, {"n": 2}))
    accept = {"Accept": "application/json, text/event-stream"}
    result = call(world, world.read(), meta={"progressToken": 1}, headers=accept)
    assert data(result) == [{"n": 1}, {"n": 2}]


def test_a_list_follows_each_token_and_each_change(world):
    read, mine = world.read(), world.read("mine", fixed={"owner": {"$from": "user"}})
    assert listed(world) == [read]
    assert listed(world, key=world.token(user="ann")) == [mine, read]
    assert listed(world, key=world.token(user="ann", scope=mine)) == [mine]

    world.rule("_no", deny=[read])

    assert listed(world) == []


def test_a_temporary_role_is_listed_in_its_session_until_it_lapses(world):
    name, extra = world.read(), f"{world.name}_extra"
    world.rule(role=[extra], allow=[name])
    until = timezone.now() + timedelta(seconds=1)
    grant_role(world.agent(), extra, until, session_id="s-1", reason="A test.", actor=TESTER)
    session = {"Reach-Session-Id": "s-1"}

    assert (listed(world, headers=session), listed(world)) == ([name], [])
    eventually(lambda: listed(world, headers=session) == [])
