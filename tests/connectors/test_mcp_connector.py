"""Calling MCP servers: scripted ones, one on the official package, and the reference servers."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

import pytest

from connectors.base import Outbound
from connectors.files import Files
from connectors.http import client
from connectors.mcp.operations import McpOperation
from manifests.importing import flow, offers
from registry.actions import save_entry, set_secret
from registry.importers import sources
from registry.importers.models import Offer
from registry.models import Capability, Connector
from runtime.errors import ConfigError
from tests.harness import HANG, RESET, TESTER, Reply, eventually, free_port
from tests.harness.installation import ROOT
from tests.harness.mcp import EVENTS, ScriptedServer, connect, events, offer, reply_to, text
from tests.harness.operator_api import console_superuser
from tests.harness.requirements import require_program
from tests.harness.verdicts import verdict
from tests.harness.world import error

HARNESS = ROOT / "tests/harness"
CHILD = [sys.executable, "-PS", str(HARNESS / "mcp_child.py")]
OFFICIAL = [sys.executable, "-P", str(HARNESS / "mcp_server.py")]


@pytest.fixture
def server(world):
    server = ScriptedServer(world.upstream)
    connect(world, url=server.url)
    return server


@pytest.fixture(scope="module")
def official():
    port = free_port()

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([*OFFICIAL, str(port)]) as process:
        try:
            eventually(listens, 30)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


class Kept(Files):
    async def keep(self, name, content_type, chunks):
        return {name: b"".join([chunk async for chunk in chunks])}


def directly(work, **keys):
    """Use a connector in this process, on a loop of its own."""

    async def run():
        sender = sources.unsaved_sender({"name": "direct", "type": "mcp"} | keys)
        try:
            return await work(sender)
        finally:
            await sender.close()
            await client.close()

    with ThreadPoolExecutor() as thread:
        return thread.submit(asyncio.run, run()).result()


def send(sender, tool, arguments=None, emit=None):
    outbound = Outbound("call", arguments or {}, False, 30, Kept(), emit)
    return sender.send(McpOperation(tool=tool), outbound)


def imported(world, **keys):
    entry = connect(world, **keys).entry()
    proposal = flow.compare_with_catalogue(
        entry, directly(sources.discover_and_close, **keys), sensitive=False
    )
    for item in proposal.items:
        world.declare(Capability, **item.after)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "state=", "-p", str(pid)], capture_output=True).stdout
    return state.strip() not in (b"", b"Z")


@pytest.mark.parametrize("revision", ["2025-11-25", "2025-06-18", "2025-03-26"])
def test_a_server_is_spoken_to_in_the_revision_that_it_chose(world, server, revision):
    server.revision = revision
    assert world.call(offer(world), {"x": 2**70})["data"] == "pong"
    assert server.calls[0].headers["MCP-Protocol-Version"] == revision
    assert server.calls[0].json["params"] == {"name": "ping", "arguments": {"x": 2**70}}


def test_an_unknown_revision_sends_no_call(world, server):
    server.revision = "1999-01-01"
    assert error(world.call(offer(world))) == "UPSTREAM_ERROR"
    assert not server.calls


def test_the_connectors_credential_is_sent_and_never_comes_back(world, server):
    connector = connect(world, url=server.url, auth={"type": "bearer", "secret": world.name})
    set_secret(world.name, "s3cr3t-token", [connector], actor=TESTER)
    server.on_call = lambda request: text(request.headers["Authorization"])
    assert world.call(offer(world))["data"] == "Bearer [secret]"


def test_structured_content_is_preferred(world, server):
    server.on_call = lambda request: text("three") | {"structuredContent": {"n": 3}}
    assert world.call(offer(world))["data"] == {"n": 3}


def test_is_error_is_a_failure_that_the_model_can_read(world, server):
    server.on_call = lambda request: text("No such order.") | {"isError": True}
    reply = world.call(offer(world))
    assert (verdict(reply), len(server.calls)) == ("may have applied", 1)
    assert "No such order." in reply["message"]
    assert world.records()[0].status == "error"


def test_a_write_that_may_have_applied_holds_back_a_models_identical_one(world, server):
    server.on_call = lambda request: text("Paid, but the receipt failed.") | {"isError": True}
    name = offer(world)
    _, again = (world.call(name, path="/execute") for _ in range(2))
    first = again["error"]["details"]["first_call"]
    assert (first["error"]["details"]["may_have_applied"], len(server.calls)) == (True, 1)


def test_is_error_in_a_read_says_nothing_of_an_effect(world, server):
    server.on_call = lambda request: text("No such order.") | {"isError": True}
    reply = world.call(offer(world, effect="read"))
    assert ("may_have_applied" in reply["error"]["details"], len(server.calls)) == (False, 1)
    assert "correct it and call again" in reply["message"]


def test_is_error_after_a_lost_attempt_stays_unknown(world, server):
    answers = iter([RESET, text("Already done.") | {"isError": True}])
    server.on_call = lambda request: next(answers)
    assert verdict(world.call(offer(world, effect="idempotent_write"))) == "OUTCOME_UNKNOWN"


def test_a_tool_that_keeps_failing_does_not_open_the_breaker(world, server):
    connect(world, url=server.url, breaker={"failures": 1})
    server.on_call = lambda request: text("No.") | {"isError": True}
    name = offer(world)
    assert {verdict(world.call(name, {"n": n})) for n in range(3)} == {"may have applied"}


@pytest.mark.parametrize(
    ("status", "code", "keys", "expected"),
    [
        (200, -32602, {}, "may have applied"),
        (200, -32601, {}, "may have applied"),
        (200, -32042, {}, "may have applied"),
        (400, -32602, {}, "may have applied"),
        (200, -32603, {}, "OUTCOME_UNKNOWN"),
        (200, -32700, {"id": None}, "unchanged"),
        (400, -32600, {"id": None}, "unchanged"),
        (400, -32020, {}, "unchanged"),
        (400, -32000, {}, "unchanged"),
    ],
)
def test_an_error_proves_no_change_only_if_no_tool_can_raise_it(
    world, server, status, code, keys, expected
):
    server.on_call = lambda request: Reply(status, reply_to(request, error={"code": code}, **keys))
    assert verdict(world.call(offer(world))) == expected


@pytest.mark.parametrize("code", [-32602, -32601])
def test_a_tools_own_error_sent_as_http_4xx_proves_nothing(world, official, code):
    connect(world, url=official)
    reply = world.call(offer(world, "pay_and_raise"), {"code": code})
    assert (verdict(reply), "No receipt." in reply["message"]) == ("may have applied", True)


@pytest.mark.parametrize(
    "answer",
    [RESET, Reply(500), Reply(body="<html>"), Reply(json=[1]), events(), {"content": 1}],
)
def test_a_write_with_no_usable_answer_is_unknown_and_sent_once(world, server, answer):
    server.on_call = lambda request: answer
    assert (error(world.call(offer(world))), len(server.calls)) == ("OUTCOME_UNKNOWN", 1)


def test_an_expired_session_is_reopened_even_for_a_write(world, server):
    world.call(name := offer(world), {"n": 1})
    server.sessions.clear()
    assert world.call(name, {"n": 2})["data"] == "pong"
    assert len(server.calls) == 2


def test_a_400_ends_the_session_but_resends_no_write(world, server):
    server.unknown_session = 400
    world.call(name := offer(world), {"n": 1})
    server.sessions.clear()
    assert error(world.call(name, {"n": 2})) == "UPSTREAM_ERROR"
    assert world.call(name, {"n": 3})["data"] == "pong"
    server.sessions.clear()
    assert world.call(offer(world, "look", effect="read"))["data"] == "pong"


def test_callers_do_not_share_a_session(world, server):
    name, other = offer(world, effect="read"), world.other_key()
    for key in (None, other, None):
        world.call(name, key=key)
    first, second, third = (call.headers["Mcp-Session-Id"] for call in server.calls)
    assert first == third != second


def test_calls_that_arrive_together_open_one_session(world, server):
    name = offer(world, effect="read")
    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(lambda _: world.call(name)["data"], range(8))) == {"pong"}
    assert len(server.sessions) == 1


def test_past_the_bound_an_idle_session_is_closed(world, server):
    connect(world, url=server.url, max_sessions=1)
    world.call(name := offer(world))
    assert world.call(name, key=world.other_key())["data"] == "pong"
    eventually(lambda: server.sessions == {server.calls[1].headers["Mcp-Session-Id"]})


def test_a_busy_session_is_never_taken_from_its_call(world, server):
    connect(world, url=server.url, max_sessions=1)
    slow, quick, other = offer(world), offer(world, "quick", timeout_ms=200), world.other_key()
    server.on_call = lambda request: Reply(json=reply_to(request, result=text("late")), delay=0.6)
    with ThreadPoolExecutor() as thread:
        first = thread.submit(world.call, slow)
        eventually(lambda: server.calls)
        assert "sessions are busy" in world.call(quick, key=other)["message"]
        assert first.result()["data"] == "late"


def test_a_server_that_hangs_holds_up_no_other_and_leaves_no_doubt(world, official):
    world.upstream.reply(HANG)
    connect(world, url=world.upstream.url)
    assert error(world.call(offer(world, timeout_ms=200))) == "UPSTREAM_ERROR"
    world.declare(Connector, name=f"{world.name}_b", type="mcp", url=official)
    name = offer(world, "add", connector=f"{world.name}_b")
    assert world.call(name, {"a": 1, "b": 2})["data"] == {"sum": 3}
    assert len(world.get("/tools", builtins=False).json()["tools"]) == 2


def test_a_call_that_times_out_is_cancelled(world, server):
    server.on_call = lambda request: HANG
    assert error(world.call(offer(world, timeout_ms=300))) == "OUTCOME_UNKNOWN"
    eventually(lambda: world.sent[-1].json["method"] == "notifications/cancelled")
    assert world.sent[-1].json["params"] == {"requestId": server.calls[0].json["id"]}


def test_a_long_call_whose_stream_is_closed_is_resumed_not_resent(world, server):
    server.on_call = lambda request: Reply(body="id: e1\nretry: 10\ndata:\n\n", headers=EVENTS)
    server.on_get = lambda request: events(
        reply_to(server.calls[0], result=text(request.headers["Last-Event-ID"]))
    )
    assert (world.call(offer(world))["data"], len(server.calls)) == ("e1", 1)


def test_a_404_while_resuming_resends_nothing(world, server):
    server.on_call = lambda request: Reply(body="id: e1\nretry: 10\ndata:\n\n", headers=EVENTS)
    server.on_get = lambda request: Reply(404)
    assert (error(world.call(offer(world))), len(server.calls)) == ("OUTCOME_UNKNOWN", 1)


def test_a_servers_own_request_is_declined(world, server):
    asks = {"jsonrpc": "2.0", "id": "s1", "method": "sampling/createMessage"}
    server.on_call = lambda request: events(asks, reply_to(request, result=text("pong")))
    assert world.call(offer(world))["data"] == "pong"
    assert world.sent[-1].json["error"]["code"] == -32601


def test_the_handshake_follows_a_redirect_so_that_a_write_need_not(world, server):
    moved = Reply(307, headers={"Location": "/mcp/"})
    world.upstream.reply(lambda sent: server.answer(sent) if sent.path == "/mcp/" else moved)
    assert world.call(offer(world))["data"] == "pong"


def test_a_blob_becomes_a_file(world, server):
    pdf = {"uri": "file:///a", "mimeType": "application/pdf", "blob": b64encode(b"%PDF").decode()}
    blocks = [{"type": "text", "text": "Here"}, {"type": "resource", "resource": pdf}]
    server.on_call = lambda _: {"content": blocks, "structuredContent": {"content": blocks}}
    words, file = world.call(offer(world))["data"]
    assert (words, file["content_type"], file["size"]) == ("Here", "application/pdf", 4)


def test_a_command_gets_only_what_is_declared(world):
    secret_env = {"TOKEN": {"secret": world.name}}
    connector = connect(world, command=CHILD, env={"MODE": "test"}, secret_env=secret_env)
    set_secret(world.name, "s3cr3t-token", [connector], actor=TESTER)
    env = world.call(offer(world))["data"]["env"]
    assert (env["MODE"], env["TOKEN"]) == ("test", "[secret]")
    assert not [name for name in env if name.startswith(("REACH_", "DATABASE", "DJANGO"))]


@pytest.mark.parametrize("mishap", ["die", "garble"])
def test_a_child_that_breaks_is_started_again(world, mishap):
    connect(world, command=CHILD)
    first = world.call(name := offer(world, effect="read"))["data"]["pid"]
    assert error(world.call(offer(world, mishap))) == "OUTCOME_UNKNOWN"
    assert world.call(name)["data"]["pid"] != first


@pytest.mark.parametrize(("share", "children"), [(False, 2), (True, 1)])
def test_each_caller_has_a_child_unless_the_operator_shares_one(world, share, children):
    connect(world, command=CHILD, share_session=share)
    name, keys = offer(world, effect="read"), [None, world.other_key(), None]
    assert len({world.call(name, key=key)["data"]["pid"] for key in keys}) == children


def test_a_slow_start_leaves_no_write_in_doubt_and_is_paid_once(world):
    connect(world, command=CHILD, env={"SLOW_START": "0.5"})
    name = offer(world, timeout_ms=200)
    assert error(world.call(name)) == "UPSTREAM_ERROR"
    eventually(lambda: world.call(name)["code"] == 0)


def test_a_changed_connector_ends_its_children(world):
    connect(world, command=CHILD)
    pid = world.call(name := offer(world, effect="read"))["data"]["pid"]
    connect(world, command=CHILD, env={"A": "b"})
    world.call(name)
    eventually(lambda: not is_running(pid))


def test_no_child_outlives_a_killed_gateway():
    gateway = f"""
import asyncio, json, os
from connectors.base import Outbound
from connectors.mcp import McpConnector as Mcp
async def main():
    sender = Mcp(Mcp.config_type(command={CHILD!r}), str)
    facts = await sender.send(Mcp.operation_type(tool="dig_in"), Outbound("", {{}}, True, 9, None))
    print(json.dumps([facts["pid"], facts["helper"]]), flush=True)
    os.kill(os.getpid(), 9)
asyncio.run(main())
"""
    pids = json.loads(subprocess.run([sys.executable, "-c", gateway], stdout=-1).stdout)
    eventually(lambda: not any(map(is_running, pids)))


def test_the_console_cannot_add_a_command(world):
    entry = {"name": f"{world.name}_b", "type": "mcp", "command": CHILD}
    with pytest.raises(ConfigError, match="only by a manifest"):
        save_entry(Connector, entry, actor=console_superuser(), manifest=None)


def test_the_official_server_is_called_statelessly_with_its_routing_headers(world, official):
    imported(world, url=official)
    assert world.call(f"{world.name}.locate", {"region": "华东"})["data"] == {"result": "华东"}
    assert "There is no such order." in world.call(f"{world.name}.refuse")["message"]

    async def revision(sender):
        async with aclosing(await sender._opener.open_session("")) as session:
            return session.transport.revision

    assert directly(revision, url=official) == "2026-07-28"


def test_list_changed_makes_the_worker_look_at_once(world, official):
    imported(world, url=official)
    ours = Connector.objects.filter(name=world.name)
    eventually(Offer.objects.filter(connector__name=world.name).exists)
    world.call(f"{world.name}.grow")
    [[new]] = eventually(lambda: offers.pending_changes(ours)).values()
    assert new.startswith("grown")
    assert error(world.call(f"{world.name}.{new}")) == "NOT_FOUND"


@pytest.mark.parametrize("transport", ["url", "command"])
def test_progress_is_streamed(official, transport):
    seen = []

    async def emit(chunk):
        seen.append(chunk["progress"])

    where = {transport: official if transport == "url" else OFFICIAL}
    assert directly(lambda s: send(s, "count", emit=emit), **where) == {"result": "done"}
    assert seen == [1, 2]


def test_the_everything_server():
    async def use(sender):
        found = await sender.discover()
        return found, await send(sender, "get-tiny-image")

    found, image = directly(use, command=[require_program("mcp-server-everything"), "stdio"])
    assert "echo" in found.capabilities
    assert "simulate-research-query" in found.skipped
    assert image[1]["result.png"].startswith(b"\x89PNG")


def test_the_everything_server_over_http(world, tmp_path):
    port, shim = free_port(), tmp_path / "loopback.cjs"
    # It has no setting for where it listens.
    shim.write_text(
        "const server = require('net').Server.prototype, listen = server.listen;"
        "server.listen = function (port, up) { return listen.call(this, port, '127.0.0.1', up) }"
    )
    command = [require_program("mcp-server-everything"), "streamableHttp"]
    env = os.environ | {"PORT": str(port), "NODE_OPTIONS": f"--require {shim}"}
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=-1) as process:
        try:
            next(line for line in process.stderr if b"listening" in line)
            connect(world, url=f"http://127.0.0.1:{port}/mcp")
            assert world.call(offer(world, "echo"), {"message": "库存"})["data"] == "Echo: 库存"
        finally:
            process.kill()


def test_the_filesystem_server(world, tmp_path):
    imported(world, command=[require_program("mcp-server-filesystem"), str(tmp_path)])
    note = {"path": str(tmp_path / "note.txt")}
    assert world.call(f"{world.name}.write_file", note | {"content": "hello"})["code"] == 0
    assert world.call(f"{world.name}.read_text_file", note)["data"] == {"content": "hello"}
    connect(world, command=CHILD, enabled=False)


def test_the_time_server():
    asked = {"timezone": "Asia/Shanghai"}
    command = [require_program("mcp-server-time")]
    now = directly(lambda sender: send(sender, "get_current_time", asked), command=command)
    assert now["datetime"].endswith("+08:00")


def test_the_git_server(tmp_path):
    command, asked = [require_program("mcp-server-git")], {"repo_path": str(tmp_path)}
    subprocess.run([require_program("git"), "init", "-q", "-b", "trunk", tmp_path], check=True)
    assert "trunk" in str(directly(lambda s: send(s, "git_status", asked), command=command))
