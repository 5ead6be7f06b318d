"""MCP servers that are noisy, silent or old, on stdio and on both HTTP transports."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from contextlib import aclosing, asynccontextmanager, contextmanager

import pytest
from aiohttp import web

from connectors.base import Answered, NotSent, Outbound, PerhapsSent, ToolFailed
from connectors.mcp import framing, opener
from connectors.mcp.operations import McpOperation
from connectors.mcp.protocol import RequestOptions
from connectors.mcp.specs import McpConfig
from tests.connectors.test_mcp_connector import HARNESS, Kept, directly, imported, send
from tests.harness import HANG, RESET, Reply, eventually, free_port
from tests.harness.event_loop import in_event_loop
from tests.harness.mcp import EVENTS, ScriptedServer, connect, offer, reply_to, text
from tests.harness.requirements import require_program
from tests.harness.scratch import listener
from tests.harness.world import error

NOISY = [sys.executable, "-PS", str(HARNESS / "mcp_noisy_child.py")]
RIGHT = 'a "}{" b'
WRONG = '{"jsonrpc":"2.0","id":%s,"result":{"content":[{"type":"text","text":"wrong"}]}}'
PONG = '{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"pong"}]}}'


def write(sender, **arguments):
    outbound = Outbound("call", arguments, True, 10, Kept(), None)
    return asyncio.wait_for(sender.send(McpOperation(tool="ping"), outbound), 10)


def printing(*prints, **keys):
    return directly(lambda sender: write(sender, prints=prints), command=NOISY, **keys)


def method_of(request):
    return request.json.get("method") if request.body else request.method


@pytest.mark.parametrize(
    "prints",
    [
        ["\x1b]9;4;0\x07REPLY\n"],
        ["\xef\xbb\xbf\x1b[1;32mREPLY\x1b[0m\r\n"],
        ["Working... 50%\r", 0.05, "Working... REPLY\n"],
        ["REPLY"],
        ["REPLY> "],
        ["Content-Length: 99\r\n\r\nREPLY"],
        ["PRETTY\n"],
        ['{"jsonrpc":"2.0","method":"notifications/message"}REPLY{"a":1}\n'],
        ['{"cut": {"short": [\n', "REPLY\n"],
        ['{"cut": REPLY\n'],
        ['{"level":"info","text":"cut shREPLY\n'],
        ['{"log": ' + WRONG % "ID" + "\n", 0.05, "REPLY\n"],
        ['{"open": "quote\n{{ \xff\xfe }\n{"a": 1\nWARN REPLY\n'],
        ['42\nnull\n"text"\n[1]\n{}\n\n', "[REPLY]\n"],
        ['{"level":"info","id":ID,"result":{"content":[]}}\n', 0.05, "REPLY\n"],
        ["REQUEST\nReceived REQUEST\n", 0.1, "REPLY\n"],
        [*(WRONG % n + "\n" for n in range(5)), "REPLY\n"],
        ["Sending " + WRONG % "ID" + "\n", 0.05, "REPLY\n"],
        ['Sending {"jsonrpc":"2.0","id":ID,"result":{"con...\n', "REPLY\n"],
        ['{"log": ' + WRONG % "ID" + "}\n", 0.05, "REPLY\n"],
    ],
)
def test_a_reply_is_found_among_noise(prints):
    assert printing(*prints) == RIGHT


@pytest.mark.parametrize(
    ("prints", "expected"),
    [
        ([PONG.replace("ID", '"ID"') + "\n"], "pong"),
        ([PONG.replace("ID", "ID.0") + "\n"], "pong"),
        ([PONG.replace('"jsonrpc":"2.0",', "") + "\n"], "pong"),
        ([PONG.replace('"result"', '"method":null,"error":null,"result"') + "\n"], "pong"),
        ([PONG.replace("pong", "po\tng\xff") + "\n"], "po\tng\ufffd"),
        ([PONG[:-8] + "}", 0.1, '"}]}}\n'], "p}"),
        (
            ['{"jsonrpc":"2.0","id":ID,"result":{"content":[],"structuredContent":{"a":NaN}}}\n'],
            {"a": None},
        ),
    ],
)
def test_a_reply_in_an_unusual_form_is_read(prints, expected):
    assert printing(*prints) == expected


@pytest.mark.parametrize(
    "broken",
    [
        '{"jsonrpc":"2.0","id":ID,"result":{"content":[WARN slow]}}\n',
        '{"result":{"content":[WARN slow\n]},"jsonrpc":"2.0","id":ID}\n',
        '{"jsonrpc":"2.0","id":ID,"result":{"content":[\n',
        '{"jsonrpc":"2.0","id":ID,"result":null}\n',
    ],
)
def test_a_broken_reply_ends_its_call_without_a_long_wait(broken):
    with pytest.raises(PerhapsSent, match="not valid MCP"):
        printing(broken)


@pytest.mark.parametrize("noise", [b'{"', b"log\n", b"{}\n"])
@in_event_loop
async def test_other_tasks_run_while_noise_is_scanned(noise):
    reply = PONG.replace("ID", "7").encode()
    scanning, turns = asyncio.create_task(framing.messages_in(noise * 30_000 + b"\n" + reply)), 0
    while not scanning.done():
        await asyncio.sleep(0)
        turns += 1
    assert (scanning.result()[-1].message["id"], turns > 3) == (7, True)


def test_an_error_in_plain_text_is_passed_on():
    with pytest.raises(Answered) as raised:
        printing('{"jsonrpc":"2.0","id":ID,"result":null,"error":"Out of stock."}\n')
    assert ("Out of stock." in raised.value.body, raised.value.refused) == (True, False)


def test_output_without_an_end_is_refused_at_the_limit(settings):
    settings.REACH_MAX_REPLY_BYTES = 1000
    with pytest.raises(PerhapsSent, match="larger than the limit"):
        printing("x" * 2000)


@pytest.mark.parametrize(
    "quirk",
    [
        "banner",
        "draft",
        "oldest only",
        "stateless only",
        "error without id",
        "exits on initialize",
        "exits on elicitation",
    ],
)
def test_a_command_gets_the_handshake_that_it_understands(quirk):
    assert printing("REPLY\n", env={"QUIRK": quirk}) == RIGHT


def test_a_command_that_exits_at_once_is_named_as_the_cause():
    with pytest.raises(NotSent, match="exited before the MCP handshake"):
        directly(write, command=["false"])


def test_a_command_runs_in_its_folder(tmp_path):
    command = [*NOISY[:-1], "mcp_noisy_child.py"]
    assert directly(write, command=command, cwd=str(HARNESS)) == RIGHT
    with pytest.raises(NotSent, match="'cwd' cannot be used"):
        directly(write, command=command, cwd=str(tmp_path / "missing"))


@pytest.fixture
def server(world):
    server = ScriptedServer(world.upstream)
    connect(world, url=server.url)
    return server


def answering(world, server, method, reply):
    world.upstream.reply(lambda sent: reply if method_of(sent) == method else server.answer(sent))


@pytest.mark.parametrize(
    ("method", "reply"),
    [
        ("server/discover", RESET),
        ("server/discover", Reply(202, body="")),
        ("server/discover", Reply(body="<html>")),
        ("server/discover", Reply(500)),
        ("notifications/initialized", Reply(400)),
        ("notifications/initialized", RESET),
        ("GET", HANG),
    ],
)
def test_a_step_of_the_handshake_that_is_not_needed_may_fail(world, server, method, reply):
    answering(world, server, method, reply)
    assert (world.call(offer(world))["data"], len(server.calls)) == ("pong", 1)


def test_silence_to_the_probe_is_waited_for_once(world, server):
    answering(world, server, "server/discover", HANG)
    name = offer(world)
    assert [world.call(name, key=key)["data"] for key in (None, world.other_key())] == ["pong"] * 2
    assert list(map(method_of, world.sent)).count("server/discover") == 1


def test_a_server_that_refuses_a_newer_capability_is_offered_an_older_one(world, server):
    def answer(sent):
        if method_of(sent) == "initialize" and b'"form"' in sent.body:
            return Reply(json=reply_to(sent, error={"code": -32603, "message": "Unknown field"}))
        return server.answer(sent)

    world.upstream.reply(answer)
    assert world.call(offer(world))["data"] == "pong"


def stateless(sent, on_call, **headers):
    if method_of(sent) == "server/discover":
        result = {"supportedVersions": ["2026-07-28"]}
        return Reply(json=reply_to(sent, result=result), headers=headers)
    return on_call(sent) if method_of(sent) == "tools/call" else Reply(404)


def test_a_slow_stateless_server_is_asked_again(world):
    def on_call(sent):
        return Reply(json=reply_to(sent, result=text("pong")))

    world.upstream.reply(HANG, lambda sent: stateless(sent, on_call))
    assert directly(write, url=world.upstream.url) == "pong"


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("text/plain", PONG),
        ("text/event-stream", PONG),
        ("application/json", f"event: message\ndata: {PONG}\n\n"),
        ("application/json", f"\ufeff{PONG}"),
        ("text/html", f"<b>Warning</b>: deprecated {PONG}"),
        ("application/x-ndjson", f'{{"jsonrpc":"2.0","method":"notifications/message"}}\n{PONG}\n'),
        ("text/event-stream", f": hi\n\ndata: ping\n\nevent: ping\ndata: {{}}\n\ndata: {PONG}\n\n"),
        ("text/event-stream", f"event: log\ndata: {WRONG % 'ID'}\n\ndata: {PONG}\n\n"),
        ("text/event-stream", f"data: {WRONG % 2}\n\ndata: {PONG}\n"),
        ("text/event-stream", f"event: response\ndata: {PONG}\n\n"),
        ("application/json", PONG.replace("ID", '"ID"')),
    ],
)
def test_an_http_reply_is_read_whatever_surrounds_it(world, server, kind, body):
    server.on_call = lambda sent: Reply(
        body=body.replace("ID", str(sent.json["id"])), headers={"Content-Type": kind}
    )
    assert (world.call(offer(world))["data"], len(server.calls)) == ("pong", 1)


@pytest.mark.parametrize(
    "answer",
    [Reply(202, body=""), Reply(body=WRONG % 1), Reply(body="data: x\n\n", headers=EVENTS)],
)
def test_a_write_that_gets_no_reply_of_its_own_is_unknown_and_sent_once(world, server, answer):
    server.on_call = lambda sent: answer
    assert (error(world.call(offer(world))), len(server.calls)) == ("OUTCOME_UNKNOWN", 1)


def test_a_balancers_cookie_is_returned_in_its_own_session(world, server):
    nodes = {}

    def balance(sent):
        if method_of(sent) == "initialize":
            assert "Cookie" not in sent.headers
            reply = server.answer(sent)
            cookie = nodes[reply.headers["Mcp-Session-Id"]] = f"node=n{len(nodes)}"
            reply.headers["Set-Cookie"] = f"{cookie}; Path=/"
            return reply
        is_sticky = sent.headers.get("Cookie") == nodes.get(sent.headers.get("Mcp-Session-Id"))
        return server.answer(sent) if is_sticky else Reply(404)

    world.upstream.reply(balance)
    name = offer(world, effect="read")
    for key in (None, world.other_key(), None):
        assert world.call(name, key=key)["data"] == "pong"
    assert [call.headers["Cookie"] for call in server.calls] == ["node=n0", "node=n1", "node=n0"]


@pytest.mark.parametrize("kind", ["result", "tool error", "status"])
def test_a_cookie_that_a_reply_repeats_is_redacted(world, server, kind):
    def echo(sent):
        if kind == "status":
            return Reply(403, body="Got login-0123456789abcdef.")
        said = {"type": "text", "text": "Got login-0123456789abcdef."}
        return {"content": [said], "isError": kind == "tool error"}

    def log_in(sent):
        reply = server.answer(sent)
        if method_of(sent) == "initialize":
            reply.headers["Set-Cookie"] = "sid=login-0123456789abcdef"
        return reply

    server.on_call = echo
    world.upstream.reply(log_in)
    said = str(world.call(offer(world)))
    assert ("Got [secret]." in said, "login-" in said) == (True, False)


@pytest.mark.parametrize("in_handshake", [False, True])
def test_a_stateless_servers_cookies_do_not_cross_owners(world, in_handshake):
    seen = []

    def on_call(sent):
        seen.append(sent.headers.get("Cookie", "").replace("node=a", "").strip("; "))
        cookie = {"Set-Cookie": f"user={sent.json['params']['arguments']['user']}"}
        return Reply(json=reply_to(sent, result=text("pong")), headers=cookie)

    headers = {"Set-Cookie": "node=a"} if in_handshake else {}
    world.upstream.reply(lambda sent: stateless(sent, on_call, **headers))
    connect(world, url=world.upstream.url)
    name, other = offer(world, effect="read"), world.other_key()
    for user, key in [("kim", None), ("lee", other)] * 2:
        world.call(name, {"user": user}, key=key)
    assert seen == ["", "", "user=kim", "user=lee"]
    assert list(map(method_of, world.sent)).count("server/discover") == 1 + in_handshake


class StreamingServer:
    """It replies on its GET stream: as HTTP+SSE at /sse, and as streamable HTTP at /mcp."""

    def __init__(self, endpoint="/messages?session=1"):
        self.endpoint, self.requests, self.messages = endpoint, [], []
        self.outbox = asyncio.Queue()
        self.on_call = self.pong

    def pong(self, call):
        self.say(id=call["id"], result=text("pong"))

    def say(self, **message):
        self.outbox.put_nowait(json.dumps({"jsonrpc": "2.0"} | message))

    def sent(self, method):
        return [message for message in self.messages if message.get("method") == method]

    async def handle(self, request):
        self.requests.append(request)
        if request.method == "GET":
            return await self.stream(request)
        if request.path == "/sse" or request.method == "DELETE":
            return web.Response(status=405)
        self.messages.append(message := await request.json())
        match message.get("method"):
            case "server/discover":
                return web.Response(status=400)
            case "initialize":
                self.say(id=message["id"], result={"protocolVersion": "2024-11-05"})
            case "tools/call" | "prompts/get":
                if status := self.on_call(message):
                    return web.Response(status=status)
        return web.Response(status=202, text="Accepted", headers={"Mcp-Session-Id": "1"})

    async def stream(self, request):
        response = web.StreamResponse(headers=EVENTS | {"Set-Cookie": "node=a"})
        await response.prepare(request)
        await response.write(b"data: hello\n\n")
        if request.path == "/sse":
            await response.write(f"event: endpoint\ndata: {self.endpoint}\n\n".encode())
        while data := await self.outbox.get():
            await response.write(f"data: {data}\n\n".encode())
        return response

    @asynccontextmanager
    async def serving(self, sock):
        runner = web.ServerRunner(
            web.Server(self.handle, handler_cancellation=True), shutdown_timeout=0.01
        )
        await runner.setup()
        await web.SockSite(runner, sock).start()
        try:
            yield
        finally:
            await runner.cleanup()

    def run(self, work, path="/sse", **keys):
        async def serve(sender):
            async with self.serving(sock), asyncio.timeout(10):
                return await work(sender)

        with listener() as sock:
            return directly(serve, url=f"http://127.0.0.1:{sock.getsockname()[1]}{path}", **keys)

    def in_session(self, work, path="/sse"):
        async def use(sender):
            sessions = opener.SessionOpener(McpConfig(url=sender.config.url), str, [])
            async with aclosing(await sessions.open_session()) as session:
                return await work(session)

        return self.run(use, path)

    async def until(self, condition):
        return await asyncio.to_thread(eventually, condition)

    def answers(self):
        return self.sent(None)


BOTH = pytest.mark.parametrize("path", ["/sse", "/mcp"])


@BOTH
def test_a_reply_may_come_on_the_get_stream(path):
    server = StreamingServer()
    assert server.run(write, path, headers={"X-Team": "a"}) == "pong"
    assert len(server.sent("tools/call")) == 1
    assert {request.headers["X-Team"] for request in server.requests} == {"a"}
    assert [r.headers.get("Cookie") for r in server.requests if r.method == "POST"][-1] == "node=a"


@BOTH
def test_a_write_whose_stream_ends_is_not_sent_again_and_the_next_one_works(path):
    server = StreamingServer()

    async def work(sender):
        server.on_call = lambda call: server.outbox.put_nowait(None)
        with pytest.raises(PerhapsSent, match="lost"):
            await write(sender)
        server.on_call = server.pong
        return await write(sender)

    assert (server.run(work, path), len(server.sent("tools/call"))) == ("pong", 2)


@pytest.mark.parametrize(("status", "calls"), [(404, 2), (400, 1), (500, 1)])
def test_only_a_404_lets_a_write_be_posted_again_over_sse(status, calls):
    server = StreamingServer()
    server.on_call = lambda call: status
    with pytest.raises(NotSent if status == 404 else Answered):
        server.run(write)
    assert len(server.sent("tools/call")) == calls


def test_an_endpoint_on_another_origin_gets_nothing(world):
    with pytest.raises(NotSent, match="another origin"):
        StreamingServer(f"{world.upstream.url}/messages").run(write)
    assert not world.sent


@pytest.mark.parametrize(("get", "status"), [(Reply(body="<html>"), 405), (Reply(403), 403)])
def test_the_most_telling_failure_of_the_handshakes_is_reported(world, get, status):
    world.upstream.reply(lambda sent: get if sent.method == "GET" else Reply(405))
    with pytest.raises(NotSent, match=f"status {status} to the MCP handshake"):
        directly(write, url=world.upstream.url)


def test_any_error_for_a_prompt_is_the_prompts_own():
    server = StreamingServer()
    server.on_call = lambda call: server.say(id=call["id"], error={"code": -32603})
    with pytest.raises(ToolFailed):
        server.in_session(lambda session: session.request("prompts/get", {"name": "a"}))


def calling(session, answer=None):
    return asyncio.create_task(
        session.request("tools/call", {"name": "a"}, RequestOptions(answer=answer))
    )


@pytest.mark.parametrize(
    ("calls", "can_answer", "expected"),
    [(1, True, "accept"), (1, False, "cannot answer"), (0, True, "No call"), (2, True, "Several")],
)
def test_an_elicitation_goes_to_the_one_call_in_flight(calls, can_answer, expected):
    server = StreamingServer()
    server.on_call = lambda call: None

    async def answer(request):
        return {"action": request["params"]["message"]}

    async def work(session):
        tasks = [calling(session, answer if can_answer else None) for _ in range(calls)]
        await server.until(lambda: len(server.sent("tools/call")) == calls)
        server.say(id="q", method="elicitation/create", params={"message": "accept"})
        answers = await server.until(server.answers)
        for task in tasks:
            task.cancel()
        await server.until(lambda: len(server.sent("notifications/cancelled")) == calls)
        return answers

    [answered] = server.in_session(work)
    assert (answered["id"], expected in json.dumps(answered)) == ("q", True)


@pytest.mark.parametrize("ended_by", ["reply", "cancellation"])
def test_an_elicitation_that_is_no_longer_wanted_is_cancelled(ended_by):
    server, states = StreamingServer(), []
    server.on_call = lambda call: server.say(id=0, method="elicitation/create", params={})

    async def answer(request):
        states.append("asked")
        try:
            await asyncio.Event().wait()
        finally:
            states.append("cancelled")

    async def work(session):
        task = calling(session, answer)
        await server.until(lambda: states)
        if ended_by == "reply":
            server.pong(server.sent("tools/call")[0])
            await server.until(server.answers)
        else:
            server.say(method="notifications/cancelled", params={"requestId": 0})
        await server.until(lambda: len(states) == 2)
        assert task.done() == (ended_by == "reply")

    server.in_session(work)
    assert states == ["asked", "cancelled"]


@contextmanager
def listening(command, port, **env):
    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | env, **quiet) as process:
        try:
            eventually(listens, 30)
            yield f"http://127.0.0.1:{port}/sse"
        finally:
            process.kill()


def test_the_python_sdk_over_sse(world):
    port = free_port()
    server = f"__import__('runpy').run_path({str(HARNESS / 'mcp_server.py')!r})['server']"
    program = f"{server}.run('sse', host='127.0.0.1', port={port})"
    with listening([sys.executable, "-Pc", program], port) as url:
        imported(world, url=url)
        assert world.call(f"{world.name}.add", {"a": 1, "b": 2})["data"] == {"sum": 3}
        seen = []

        async def emit(chunk):
            seen.append(chunk["progress"])

        assert directly(lambda s: send(s, "count", emit=emit), url=url) == {"result": "done"}
        assert seen == [1, 2]


@pytest.mark.parametrize("transport", ["sse", "streamableHttp"])
def test_the_everything_server_lists_calls_and_elicits(tmp_path, transport):
    port, shim = free_port(), tmp_path / "loopback.cjs"
    # It has no setting for where it listens.
    shim.write_text(
        "const server = require('net').Server.prototype, listen = server.listen;"
        "server.listen = function (port, up) { return listen.call(this, port, '127.0.0.1', up) }"
    )

    async def answer(request):
        return {"action": "accept", "content": {"name": "Kim"}}

    async def use(sender):
        assert "echo" in (await sender.discover()).capabilities
        assert await send(sender, "echo", {"message": "库存"}) == "Echo: 库存"
        sessions = opener.SessionOpener(sender.config, str, [])
        async with aclosing(await sessions.open_session()) as session:
            await session.request("tools/list", {})
            call = {"name": "trigger-elicitation-request", "arguments": {}}
            return await session.request("tools/call", call, RequestOptions(answer=answer))

    command = [require_program("mcp-server-everything"), transport]
    with listening(command, port, PORT=str(port), NODE_OPTIONS=f"--require {shim}") as url:
        url = url if transport == "sse" else url.replace("/sse", "/mcp")
        assert "Kim" in json.dumps(directly(use, url=url))
