"""Calling the gateway with the SDK."""

import asyncio
import inspect
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from agent_reach import AsyncReachClient, ReachClient, errors, verify_callback

from acl.callers import callback_secret
from tests.harness import RESET, Reply, Upstream, eventually, free_port
from tests.harness.world import schema

EVENTS = Reply(
    body='data: "a\u2028b"\n\ndata: 2\n\n', headers={"Content-Type": "text/event-stream"}
)


@pytest.fixture
def client(world):
    with ReachClient(world.gateway.url, world.key) as client:
        yield client


@pytest.fixture
def proxy():
    with Upstream() as server:
        yield server


def forwarding(world, *, lose=False):
    async def forward(request):
        async with httpx.AsyncClient(trust_env=False, verify=False) as http:
            headers = {"Authorization": request.headers["Authorization"]}
            url = world.gateway.url + request.path
            answer = await http.request(request.method, url, content=request.body, headers=headers)
        return RESET if lose else Reply(answer.status_code, answer.json())

    return forward


def test_the_sdk_needs_nothing_of_the_gateways():
    check = "import agent_reach, sys; sys.exit('django' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_both_clients_have_the_same_methods():
    def methods(kind):
        public = (name for name in dir(kind) if not name.startswith("_"))
        return {name: inspect.signature(getattr(kind, name)).parameters for name in public}

    assert methods(ReachClient) == methods(AsyncReachClient)


def test_a_tool_has_each_vendors_form_and_a_change_shows_at_once(world, client):
    world.read(input_schema=schema("sku", sku="string"))
    for _ in range(2):  # the second time, from the ETag
        tools = client.list_available_tools()
        for vendor in ("openai", "anthropic", "gemini"):
            listed = world.get("/tools", format=vendor).json()["tools"]
            assert [getattr(tool, f"to_{vendor}_schema")() for tool in tools] == listed
    world.write()
    assert len(client.list_available_tools()) == len(client.tool_schemas("openai")) == 5
    assert len(client.list_available_tools(builtins=False)) == 2


def test_search_puts_the_best_match_first(world, client):
    world.read("one", description="Current weather in a city.")
    wanted = world.read("two", description="Refund an order.")
    assert client.search("refund an order", limit=1)[0].name == wanted


def test_routing_gives_the_candidates_that_fit_the_payload(world, client):
    world.read("by_name", description="Stock on hand.", input_schema=schema("name", name="string"))
    fits = world.read("by_sku", description="Stock on hand.", input_schema=schema(sku="string"))
    routing = client.route("stock on hand", {"sku": "A-1"}, metadata={"trace_id": "t-1"})
    assert [(one.name, one.lessons) for one in routing.candidates] == [(fits, [])]
    assert routing.trace_id == "t-1"


def test_errors_are_typed_and_carry_their_details(world, client):
    with pytest.raises(errors.InvalidArguments) as caught:
        client.invoke(world.read(input_schema=schema("sku", sku="string")))
    assert caught.value.details["problems"]
    with pytest.raises(errors.Denied):
        client.invoke("not.mine")


def test_a_write_whose_answer_is_lost_is_resent_under_one_id_and_runs_once(world, proxy):
    proxy.reply(forwarding(world, lose=True), Reply(502, body="proxy"), forwarding(world))
    result = ReachClient(proxy.url, world.key).invoke(world.write())
    assert (result.data, result.metadata["replayed"], len(world.sent)) == ({"ok": True}, True, 1)
    assert len({request.json["message_id"] for request in proxy.requests}) == 1


def test_an_unknown_outcome_is_never_retried(world, proxy):
    world.upstream.reply(RESET)
    proxy.reply(forwarding(world))
    with pytest.raises(errors.OutcomeUnknown):
        ReachClient(proxy.url, world.key).invoke(world.write())
    assert len(proxy.requests) == 1


def test_a_lost_answer_is_told_apart_from_a_gateway_that_was_never_reached(proxy):
    away = {"code": "UNAVAILABLE", "retryable": True, "details": {}}
    proxy.reply(RESET, Reply(503, {"error": away, "message": "Nothing changed.", "metadata": {}}))
    with pytest.raises(errors.ConnectionLost) as caught:
        ReachClient(proxy.url, "key", retries=1).invoke("a.write")
    assert caught.value.message_id == proxy.requests[0].json["message_id"]
    with pytest.raises(errors.Unavailable):
        ReachClient(f"http://127.0.0.1:{free_port()}", "key", retries=0).invoke("a.write")


def test_a_proxys_refusal_of_a_resend_does_not_say_that_the_write_failed(world, proxy):
    proxy.reply(forwarding(world, lose=True), Reply(429, body="Slow down."))
    told = ReachClient(proxy.url, world.key, retries=1).execute(world.write(), {})
    assert (told["status"], len(world.sent)) == ("unknown", 1)


def test_waiting_through_an_outage_does_not_say_that_nothing_was_done(world, client):
    waiting = client.invoke(world.write(sensitive=True))
    cut_off = ReachClient(f"http://127.0.0.1:{free_port()}", world.key, retries=0)
    assert cut_off.wait(waiting, timeout=0.1) == waiting
    with pytest.raises(errors.ConnectionLost):
        cut_off.wait(waiting.call_id)


def test_arguments_that_cannot_be_sent_are_told_to_the_model(client):
    assert client.execute("any", {"text": "\ud800"})["error"]["code"] == "BAD_REQUEST"


def test_a_call_that_needs_approval_is_pending_until_decided(world, client):
    name = world.write(sensitive=True)
    waiting, refused, dropped = (client.invoke(name, {"n": n}, wait=0.01) for n in range(3))
    assert (waiting.pending, waiting.status) == (True, "awaiting_approval")

    threading.Timer(0.1, world.decide, [vars(waiting)]).start()
    assert client.wait(waiting, timeout=10).data == {"ok": True}
    world.decide(vars(refused), approve=False)
    with pytest.raises(errors.Rejected):
        client.wait(refused)
    assert (client.cancel(dropped), client.cancel(waiting)) == (True, False)


def test_a_stream_gives_its_chunks_and_then_its_result(world, client):
    world.upstream.reply(EVENTS)
    *chunks, result = client.stream(world.read())
    assert (chunks, result.ok) == (["a\u2028b", 2], True)
    with pytest.raises(errors.Denied):
        list(client.stream("not.mine"))


def test_the_async_client_calls_and_streams(world):
    world.upstream.reply(Reply(json=1), Reply(json=1), EVENTS)
    name = world.read()

    async def use():
        async with AsyncReachClient(world.gateway.url, world.key) as client:
            results = await asyncio.gather(client.invoke(name), client.invoke(name))
            return [r.data for r in results] + [item async for item in client.stream(name)][:-1]

    with ThreadPoolExecutor() as apart:
        assert apart.submit(asyncio.run, use()).result() == [1, 1, "a\u2028b", 2]


def test_files_go_up_and_come_back(world, client, tmp_path):
    world.read()
    (path := tmp_path / "报告.pdf").write_bytes(b"\x00\xff")
    assert client.download(client.upload(path)) == b"\x00\xff"


def test_a_stored_result_can_be_read_by_path(world, client):
    world.upstream.reply(Reply(json={"rows": list(range(2000))}))
    ref = client.invoke(world.read(), max_result_chars=2000).metadata["result_ref"]
    assert client.read_result(ref, path="rows[-1]").data == 1999


def test_a_token_is_narrowed_as_asked(world, client):
    read, write = world.read(), world.write()
    narrow = ReachClient(world.gateway.url, client.token(world.name, scope=[read], user="u-7"))
    narrow.invoke(read)
    with pytest.raises(errors.Denied):
        narrow.invoke(write)
    assert world.records()[0].user_id == "u-7"
    with pytest.raises(errors.Unauthenticated):
        client.token("someone_else")


def test_a_callback_verifies_and_an_altered_one_does_not(world, client, proxy):
    secret = callback_secret(world.agent(callback_url=proxy.url).pk)
    queued = client.invoke(world.write(), expects_response=False)
    [sent] = eventually(lambda: proxy.requests)
    assert verify_callback(sent.body, sent.headers, secret)["metadata"]["call_id"] == queued.call_id
    with pytest.raises(ValueError, match="not the gateway's"):
        verify_callback(sent.body + b" ", sent.headers, secret)


def test_openai_tool_calls_become_tool_messages_failures_included(world, client):
    name = world.read().replace(".", "__")
    calls = [
        {"id": "c1", "type": "function", "function": {"name": name, "arguments": "{}"}},
        {"id": "c2", "type": "function", "function": {"name": name, "arguments": "{broken"}},
    ]
    good, bad = client.run_tool_calls({"choices": [{"message": {"tool_calls": calls}}]})
    assert (good["role"], good["tool_call_id"], bad["tool_call_id"]) == ("tool", "c1", "c2")
    assert json.loads(good["content"]) == {"status": "ok", "data": {"ok": True}}
    assert json.loads(bad["content"])["error"]["code"] == "VALIDATION_ERROR"
    assert client.run_tool_calls({"role": "assistant", "content": "Hello."}) == []


def test_a_responses_function_call_becomes_its_output(world, client):
    call = {"type": "function_call", "call_id": "c1", "name": world.read(), "arguments": "{}"}
    [item] = client.run_tool_calls({"output": [{"type": "reasoning"}, call]})
    assert (item["type"], item["call_id"]) == ("function_call_output", "c1")


def test_anthropic_tool_uses_become_one_message(world, client):
    uses = [
        {"type": "tool_use", "id": use_id, "name": name, "input": {}}
        for use_id, name in (("t1", world.read()), ("t2", "not__mine"))
    ]
    [message] = client.run_tool_calls({"content": [{"type": "text", "text": "On it."}, *uses]})
    results = [(block["tool_use_id"], block["is_error"]) for block in message["content"]]
    assert (message["role"], results) == ("user", [("t1", False), ("t2", True)])


def test_gemini_function_calls_become_one_message(world, client):
    call = {"id": "g1", "name": world.read()}
    said = {"candidates": [{"content": {"parts": [{"functionCall": call | {"args": {"n": 1}}}]}}]}
    response = call | {"response": {"status": "ok", "data": {"ok": True}}}
    assert client.run_tool_calls(said) == [
        {"role": "user", "parts": [{"functionResponse": response}]}
    ]
    assert world.sent[0].query["n"] == "1"
