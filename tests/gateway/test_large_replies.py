"""A reply that is too large for the event loop is treated exactly as a small one is."""

import asyncio
import gzip
import json
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.utils import timezone

from connectors import large_replies
from connectors.base import Outbound
from connectors.mcp.operations import McpOperation
from gateway.calls.actions import resolve
from gateway.calls.jobs import delete_old_calls
from gateway.models import Blob, Call, OutcomeFrame, SessionLabel
from registry.actions import set_secret
from runtime import byte_budget, resources
from tests.connectors.test_mcp_connector import Kept, directly
from tests.connectors.test_mcp_transports import NOISY, printing
from tests.gateway.test_hooks import ALLOW, add_hook, says, service  # noqa: F401
from tests.harness import TESTER, Reply, Upstream, eventually, mcp_endpoint
from tests.harness import mcp as scripted
from tests.harness.event_loop import in_event_loop
from tests.harness.world import call_id, error

# The first is worked on in a thread, and the second in a child process.
either_size = pytest.mark.parametrize("count", [2_000, 12_000])


def rows(count, **more):
    return {"rows": [{"id": n, "note": "é" + "x" * 90} for n in range(count)], **more}


def copies(world):
    return Blob.objects.filter(capability__startswith=world.name).count()


@either_size
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_large_result_is_kept_outside_its_calls_row(world, count, mode):
    world.upstream.reply(Reply(json=(data := rows(count))))
    name = world.write(mode=mode)
    first = world.call(name, message_id="m")
    assert world.follow(first)["data"] == world.call(name, message_id="m")["data"] == data
    assert len(Call.objects.get(pk=call_id(first)).encrypted_outcome) < 20_000
    frames = OutcomeFrame.objects.filter(call=call_id(first))
    assert frames
    assert not any(b"xxxxxxxx" in bytes(one.encrypted_data) for one in frames)
    ended = next(row for row in world.records() if row.status == "ok")
    assert ended.output_summary.startswith('{"rows":[{"id":0,"note":"éxx')


def test_an_upstream_cannot_name_another_calls_stored_part(world):
    world.upstream.reply(Reply(json=rows(2000)))
    first = world.call(name := world.write())
    forged = {"reach-stored-part": OutcomeFrame.objects.filter(call=call_id(first))[0].part}
    world.upstream.reply(Reply(json=forged))
    key = world.other_key()
    assert world.follow(world.call(name, key=key), key=key)["data"] == forged


@either_size
def test_secrets_and_rules_redact_a_large_result(world, count):
    connector = world.connector(auth={"type": "bearer", "secret": world.name})
    set_secret(world.name, secret := "tok-8f3a61c0d9e24b77", [connector], actor=TESTER)
    world.rule("_hide", match=f"{world.name}.*", redact=["email"])
    world.rule("_label", match=f"{world.name}.*", label="big", when="size(result.rows) > 5")
    world.rule("_never", match=f"{world.name}.*", label="empty", when="size(result.rows) == 0")
    world.upstream.reply(Reply(json=rows(count, last=f"ann@example.com {secret}")))
    reply = world.call(world.write(), metadata={"session_id": world.name})
    assert reply["data"] == world.follow(reply)["data"] == rows(count, last="[redacted] [secret]")
    assert [one.label for one in SessionLabel.objects.filter(session_id=world.name)] == ["big"]


@either_size
def test_a_large_result_is_held_to_its_schema_and_paths(world, count):
    world.upstream.reply(Reply(json=(data := rows(count))))
    items = {"type": "array", "items": {"properties": {"id": {"type": "string"}}}}
    missed = world.call(world.read(output_schema={"properties": {"rows": items}}))
    assert missed["metadata"]["output_mismatch"] == "/rows/0/id does not fit the output schema"
    assert missed["data"] == data
    assert world.call(world.read(result="rows[-1].id"))["data"] == count - 1
    reported = world.call(world.read(error_when="rows[0].note"))
    assert reported["error"]["details"]["body"].startswith('{"rows":[{"id":0')


def test_a_large_result_without_evidence_survives_being_settled(world):
    world.upstream.reply(Reply(json=(data := rows(2000))))
    unknown = world.call(world.write(evidence="receipt"))
    assert world.follow(unknown)["error"]["details"]["result"] == data
    resolve(call_id(unknown), succeeded=True, actor=TESTER)
    assert world.follow(unknown)["data"] == data


def test_a_confirm_check_reads_large_replies(world):
    world.upstream.reply(Reply(json=rows(2000, id=7)), Reply(json=rows(2000, done=True)))
    check = {"capability": world.read(), "arguments": {"id": "result.id"}, "expect": "done"}
    assert world.call(world.write(confirm=check))["metadata"]["confirmed_by"]
    assert world.sent[1].query["id"] == "7"


@either_size
def test_a_hook_sees_and_replaces_a_large_result(world, service, add_hook, count):  # noqa: F811
    add_hook("result", timeout_ms=10_000)
    world.upstream.reply(Reply(json=rows(count)))
    service.reply(says("allow", result=rows(count + 1)))
    assert world.call(world.write())["data"] == rows(count + 1)
    assert service.requests[0].json["result"] == rows(count)


@pytest.mark.parametrize(
    ("kind", "body", "data"),
    [
        ("text/plain; charset=gbk", ("库" * 100_000).encode("gbk"), "库" * 100_000),
        ("application/xml", "<a>" + "<b>1</b>" * 40_000 + "</a>", {"a": {"b": ["1"] * 40_000}}),
        ("application/x-ndjson", '{"n":1}\r\n' * 20_000 + "2", [{"n": 1}] * 20_000 + [2]),
        ("text/event-stream", f"data: {'x' * 2**21}\ndata:y\n\n", ["x" * 2**21 + "\ny"]),
    ],
    ids=["text", "xml", "lines", "events"],
)
def test_each_format_is_read_when_it_is_large(world, kind, body, data):
    world.upstream.reply(Reply(body=body, headers={"Content-Type": kind}))
    assert world.call(world.read())["data"] == data


@pytest.mark.parametrize(
    ("kind", "form"), [("application/x-ndjson", "%s\n"), ("text/event-stream", "data: %s\n\n")]
)
def test_a_stream_is_read_in_a_child_process(world, kind, form):
    chunks = rows(12_000)["rows"]
    body = "".join(form % json.dumps(chunk) for chunk in chunks)
    world.upstream.reply(Reply(body=body, headers={"Content-Type": kind}))
    assert world.call(world.write())["data"] == chunks


def test_a_call_that_holds_a_large_reply_can_use_the_same_server_again(monkeypatch):
    """A write does so for its `confirm` check. The server's one reader must not wait for it."""
    monkeypatch.setattr(byte_budget, "_replies", lambda: byte_budget.ByteBudget(400_000))
    reply = '{"jsonrpc":"2.0","id":ID,"result":{"structuredContent":"%s"}}\n'

    async def ask(sender, size):
        async with asyncio.timeout(5) as timeout:
            large_replies.begin_attempt(1, timeout)
            outbound = Outbound("call", {"prints": [reply % ("x" * size)]}, True, 5, Kept())
            return await sender.send(McpOperation(tool="ping"), outbound)

    async def write_and_confirm(sender):
        await ask(sender, 200_000)
        other = asyncio.create_task(ask(sender, 200_000))
        await asyncio.sleep(0.3)
        assert not other.done()
        assert await ask(sender, 1) == "x"
        assert len((await ask(sender, 200_000)).text) == len((await other).text) == 200_002

    directly(lambda sender: asyncio.wait_for(write_and_confirm(sender), 8), command=NOISY)


def test_large_chunks_are_streamed_whole_and_in_order(world):
    chunks = [str(number) * size for number, size in enumerate([2**21, 1, 200_000, 2**21], 1)]
    body = "".join(f'data: "{chunk}"\n\n' for chunk in chunks)
    world.upstream.reply(Reply(body=body, headers=scripted.EVENTS))
    asked, accept = {"reach_name": world.read()}, {"Accept": "text/event-stream"}
    lines = world.request("POST", "/reach", json=asked, headers=accept).text.splitlines()
    *got, result = (json.loads(line[6:]) for line in lines if line.startswith("data: "))
    assert (got, result["status"]) == (chunks, "ok")


def test_a_large_reply_that_is_not_valid_is_refused(world):
    headers = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
    for body, said in ((b"[" * 100 + b"]" * 100, "nested"), (b"[1,", "cut short")):
        world.upstream.reply(Reply(body=gzip.compress(b" " * 2**21 + body), headers=headers))
        assert said in world.call(world.read())["message"]


@pytest.mark.parametrize("count", [300, 2000])
@pytest.mark.parametrize("asking", [{"path": "/execute"}, {"max_result_chars": 2000}])
def test_polls_repeats_and_cancel_share_one_stored_copy(world, count, asking):
    world.upstream.reply(Reply(json=(data := rows(count))))
    name = world.write()
    first = world.call(name, message_id="m", **asking)
    later = [world.follow(first), world.cancel(first), world.call(name, message_id="m", **asking)]
    assert [one["data"] for one in later] == [first["data"]] * 3
    assert copies(world) == 1
    assert world.get(f"/results/{first['metadata']['result_ref']}").json()["data"] == data


def test_first_polls_that_arrive_together_store_one_copy(world):
    world.upstream.reply(Reply(json=rows(2000)))
    queued = world.call(world.write(mode="async"), path="/execute")
    with ThreadPoolExecutor(5) as pool:
        polls = list(pool.map(world.follow, [queued] * 5))
    assert (len({one["metadata"]["result_ref"] for one in polls}), copies(world)) == (1, 1)


def test_a_new_rule_applies_to_a_summarised_result_that_is_polled_again(world):
    world.upstream.reply(Reply(json=rows(2000, last="ann@example.com")))
    first = world.call(world.write(), path="/execute")
    world.rule("_hide", match=f"{world.name}.*", redact=["email"])
    reference = world.follow(first)["metadata"]["result_ref"]
    assert world.get(f"/results/{reference}", path="last").json()["data"] == "[redacted]"


@either_size
@pytest.mark.parametrize("evidence", ["rows", "receipt"])
def test_a_callback_and_a_repeat_are_redacted_as_a_poll_is(world, count, evidence):
    world.rule("_hide", match=f"{world.name}.*", redact=["email"])
    world.upstream.reply(Reply(json=rows(count, last="ann@example.com")))
    name, asking = world.write(evidence=evidence, mode="async"), {"metadata": {"session_id": "s"}}
    with Upstream() as agent_side:
        world.agent(callback_url=agent_side.url)
        polled = world.follow(world.call(name, **asking))
        eventually(lambda: agent_side.requests)
    for reply in (polled, agent_side.requests[0].json, world.call(name, **asking)):
        details = reply.get("error", {}).get("details", {})
        data = details.get("result") or details.get("first_call", reply)["data"]
        assert data == rows(count, last="[redacted]")


def test_a_large_result_is_deleted_with_its_call(world):
    world.upstream.reply(Reply(json=rows(2000)))
    made, long_ago = call_id(world.call(world.write())), timezone.now() - timedelta(days=4000)
    Call.objects.filter(pk=made).update(created_at=long_ago, finished_at=long_ago)
    delete_old_calls()
    assert not OutcomeFrame.objects.filter(call=made)


def test_a_duplicate_shows_the_first_calls_large_result(world):
    world.upstream.reply(Reply(json=(data := rows(2000))))
    name, session = world.write(), {"session_id": "s"}
    _, again = world.call(name, metadata=session), world.call(name, metadata=session)
    assert (error(again), again["error"]["details"]["first_call"]["data"]) == ("DUPLICATE", data)


@either_size
@pytest.mark.parametrize("as_events", [False, True])
def test_a_large_mcp_result_keeps_its_data_and_files(world, count, as_events):
    server, data = scripted.ScriptedServer(world.upstream), rows(count)
    result = scripted.text(json.dumps(data)) | {"structuredContent": data}
    send = scripted.events if as_events else lambda message: Reply(json=message)
    server.on_call = lambda request: send(scripted.reply_to(request, result=result))
    scripted.connect(world, url=server.url)
    name = scripted.offer(world, max_result_chars=10**8, repeatable=True)
    assert world.call(name)["data"] == mcp_endpoint.call(world, name)["structuredContent"] == data

    picture = bytes(range(256)) * count
    block = {"type": "image", "mimeType": "image/png", "data": b64encode(picture).decode()}
    result = {"content": [block]}
    assert world.get(f"/results/{world.call(name)['data']['file']}").content == picture

    result = scripted.text("Out of stock. " + "x" * 100 * count) | {"isError": True}
    assert "Out of stock" in world.call(name)["message"]


def test_a_result_with_too_many_values_for_the_event_loop_still_reaches_an_mcp_client(world):
    world.upstream.reply(Reply(json=(data := rows(12_000))))
    schema = {"type": "object", "properties": {"rows": {"type": "array"}}}
    result = mcp_endpoint.call(world, world.read(max_result_chars=10**8, output_schema=schema))
    assert mcp_endpoint.data(result) == result["structuredContent"] == data


@pytest.mark.parametrize("ending", ["\n", ""])
@pytest.mark.parametrize("line_break", ["", "\n"])
def test_a_large_message_from_a_process_is_found_after_large_noise(ending, line_break):
    numbers = f",{line_break} ".join(["1234567"] * 40_000)
    reply = '{"jsonrpc":"2.0","id":ID,"result":{"structuredContent":[%s]}}' % numbers  # noqa: UP031
    data = printing("log " * 60_000 + "\n", reply + ending)
    assert json.loads(data.text) == [1234567] * 40_000


def test_a_message_from_a_process_is_read_in_a_child_process():
    reply = '{"jsonrpc":"2.0","id":ID,"result":{"structuredContent":"%s"}}\n'
    assert json.loads(printing(reply % ("x" * 2**21)).text) == "x" * 2**21


@in_event_loop
async def test_waiting_for_the_budget_does_not_use_up_a_calls_time(settings):
    size, done = settings.REACH_MAX_BYTES_IN_FLIGHT, asyncio.Event()

    async def occupy():
        await byte_budget.replies().hold(size, "other")
        await asyncio.sleep(0.3)
        done.set()

    async with resources.scope():
        occupying = asyncio.create_task(occupy())
        await asyncio.sleep(0)
        async with asyncio.timeout(0.15) as timeout:
            large_replies.begin_attempt(1, timeout)
            small, large = large_replies.Spool(), large_replies.Spool()
            small.write(b"x"), large.write(b"y" * 2**20)
            assert (await small.read(), done.is_set()) == (b"x", False)
            assert (await large.read(), done.is_set()) == (b"y" * 2**20, True)
            assert timeout.when() is not None
        await occupying


def test_a_reply_stays_in_memory_if_the_disk_cannot_take_it(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    spool = large_replies.Spool()
    spool.write(b"x" * 2**20), spool.write(b"y")
    assert spool.content() == b"x" * 2**20 + b"y"


def test_a_queued_call_with_a_slow_hook_leaves_its_slot_to_others(world, service, add_hook):  # noqa: F811
    add_hook(when="args.slow", timeout_ms=20_000)
    world.connector(max_concurrency=1)
    name, finish = world.write(mode="async"), threading.Event()
    service.reply(ALLOW, lambda _: finish.wait(20) and ALLOW)
    slow = world.call(name, {"slow": True})
    eventually(lambda: len(service.requests) == 2)
    other = world.follow(world.call(name, {"slow": False}), wait=5)
    finish.set()
    assert (other["status"], world.follow(slow)["status"]) == ("ok", "ok")
    assert len(service.requests) == 2


@either_size
def test_a_secret_is_removed_from_a_large_result_that_nothing_else_reads(world, count):
    connector = world.connector(auth={"type": "bearer", "secret": world.name})
    set_secret(world.name, secret := "tok-8f3a61c0d9e24b77", [connector], actor=TESTER)
    name = world.read()
    for last, expected in [("nothing", "nothing"), (f"by {secret}", "by [secret]")]:
        world.upstream.reply(Reply(json=rows(count, last=last)))
        assert world.call(name)["data"] == rows(count, last=expected)
