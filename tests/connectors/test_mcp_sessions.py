"""An owner's calls reach one upstream session from any process, with questions and cancellation."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from mcp.shared.exceptions import MCPError
from mcp_types import ElicitResult

from audit.models import Event
from registry.actions import set_secret
from runtime import redis
from tests.harness import HANG, RESET, TESTER, Reply, eventually, free_port
from tests.harness.mcp import ScriptedServer, connect, offer, text
from tests.harness.mcp_endpoint import call, post, spelled, words
from tests.harness.mcp_sessions import (
    STATEFUL,
    through,
    with_client,
)
from tests.harness.requirements import require_program
from tests.harness.world import World, error

pytestmark = pytest.mark.slow

FORMS = {"elicitation": {"form": {}}}
MODES = ["2026-07-28", "legacy"]


@pytest.fixture
def server(world):
    server = ScriptedServer(world.upstream)
    connect(world, url=server.url)
    return server


@pytest.fixture(scope="module")
def over_stdio(gateway):
    """One world for all the tests, since its server takes a second to start."""
    world = World(gateway, type("NoUpstream", (), {"url": "http://127.0.0.1:1"}))
    connect(world, command=STATEFUL)
    return world


@pytest.fixture(params=["stdio", "stateless"])
def asking(request, world):
    if request.param == "stdio":
        return request.getfixturevalue("over_stdio")
    connect(world, url=request.getfixturevalue("stateless_url"))
    return world


def sessions_used(server):
    return {request.headers["Mcp-Session-Id"] for request in server.calls}


def approved(world, name, arguments=None):
    waiting = world.call(name, arguments)
    world.decide(waiting)
    return world.follow(waiting, wait=30)


def test_direct_approved_and_queued_calls_reach_one_process(over_stdio, second_web):
    world = over_stdio
    held = offer(world, "held", tool="note", sensitive=True)
    queued, direct = offer(world, "queued", tool="note", mode="async"), offer(world, "note")
    replies = [
        approved(world, held, {"text": "a"}),
        world.call(direct, {"text": "b"}),
        through(second_web, world).call(direct, {"text": "c"}),
        world.follow(world.call(queued, {"text": "d"})),
    ]
    assert len({reply["data"]["pid"] for reply in replies}) == 1
    assert replies[-1]["data"]["notes"] == ["a", "b", "c", "d"]


def test_processes_that_start_together_open_one_session_for_each_owner(world, server, second_web):
    name, webs = offer(world), [world, through(second_web, world)]
    keys = [world.key, world.token(user="kim"), world.token(tenant="acme")]
    with ThreadPoolExecutor(12) as threads:
        calls = [threads.submit(web.call, name, key=key) for web in webs * 2 for key in keys]
    assert [one.result()["data"] for one in calls] == ["pong"] * 12
    assert len(sessions_used(server)) == len(server.sessions) == 3


@pytest.mark.parametrize(
    ("answer", "code", "ending"),
    [
        (text("Sold out.") | {"isError": True}, "UPSTREAM_ERROR", "nothing was done."),
        (Reply(403), "UPSTREAM_ERROR", "Nothing was changed: tell the user so."),
        (RESET, "OUTCOME_UNKNOWN", ""),
    ],
)
def test_a_forwarded_error_means_what_a_local_one_does(
    world,
    server,
    second_web,
    answer,
    code,
    ending,
):
    world.call(name := offer(world))
    server.on_call = lambda request: answer
    local, forwarded = (
        web.call(name, {"n": n}) for n, web in enumerate([world, through(second_web, world)])
    )
    assert (error(forwarded), len(server.calls)) == (code, 3)
    assert forwarded["message"].endswith(ending)
    assert forwarded["error"]["details"].keys() == local["error"]["details"].keys()


def test_a_large_result_is_forwarded_in_encrypted_pieces(world, server, second_web):
    world.call(name := offer(world))
    server.on_call = lambda request: text("private " * 1_000_000)
    with redis.blocking_client().monitor() as monitor, ThreadPoolExecutor() as thread:
        calling = thread.submit(through(second_web, world).call, name)
        while len(command := monitor.next_command()["command"]) < 100_000:
            pass
    assert calling.result()["data"] == "private " * 1_000_000
    assert "private" not in command
    assert len(command) < 1_000_000


def test_a_forwarded_call_that_times_out_is_cancelled(world, server, second_web):
    world.call(name := offer(world, effect="read", timeout_ms=700))
    server.on_call = lambda request: HANG
    assert error(through(second_web, world).call(name)) == "TIMEOUT"
    eventually(lambda: any(b"notifications/cancelled" in one.body for one in world.sent))


def test_when_the_holder_dies_a_write_is_unknown_and_the_next_call_opens_a_session(world, server):
    name = offer(world, timeout_ms=25_000)
    with world.gateway.another_web(free_port()) as holder, ThreadPoolExecutor() as thread:
        through(holder, world).call(name)
        server.on_call = lambda request: HANG
        in_flight = thread.submit(world.call, name)
        eventually(lambda: len(server.calls) == 2)
        holder.web.kill()
        server.on_call = lambda request: text("pong")
        assert world.call(name)["data"] == "pong"
        assert error(in_flight.result()) == "OUTCOME_UNKNOWN"
    assert (len(server.calls), len(sessions_used(server))) == (3, 2)


def test_a_session_is_still_reached_after_the_same_secret_is_set_again(world, server, second_web):
    connector = connect(world, url=server.url, auth={"type": "bearer", "secret": world.name})
    name = offer(world, effect="read", timeout_ms=3000)
    for _ in range(2):
        set_secret(world.name, "the-same-token", [connector], actor=TESTER)
        assert world.call(name)["data"] == "pong"
    eventually(lambda: len(server.sessions) == 1)  # The old connector has closed its session.
    assert through(second_web, world).call(name)["data"] == "pong"
    assert len(sessions_used(server)) == 2


def test_an_approved_navigation_shows_in_playwrights_next_snapshot(world, tmp_path):
    world.upstream.reply(Reply(body="<h1>Stock report</h1>", headers={"Content-Type": "text/html"}))
    options = ["--headless", "--isolated", "--no-sandbox", "--output-dir", str(tmp_path)]
    browser = ["--executable-path", require_program("chromium")]
    connect(world, command=[require_program("playwright-mcp"), *options, *browser])
    navigate = offer(world, "browser_navigate", sensitive=True, timeout_ms=60_000)
    assert approved(world, navigate, {"url": world.upstream.url})["status"] == "ok"
    snapshot = world.call(offer(world, "browser_snapshot", effect="read"))
    connect(world, command=["true"], enabled=False)
    assert "Stock report" in json.dumps(snapshot["data"])


@pytest.mark.parametrize("mode", MODES)
def test_the_official_client_answers_questions_at_any_process(asking, second_web, mode):
    name, asked = offer(asking, "greet", repeatable=True), []

    async def answer(context, params):
        asked.append(params.message)
        accepted = ElicitResult(action="accept", content={"name": "Kim"})
        return accepted if len(asked) == 1 else ElicitResult(action="decline")

    result = with_client(
        asking,
        lambda client: client.call_tool(spelled(name), {}),
        also_at=second_web,
        mode=mode,
        elicitation_callback=answer,
    )
    assert (result.content[0].text, asked) == ("Kim decline", ["Name 1?", "Name 2?"])
    call_id = result.meta["agent-reach/call"]["call_id"]
    events = Event.objects.filter(action="call.answer", subject=call_id).order_by("id")
    assert [(e.details["answer"], e.details["fields"]) for e in events] == [
        ("accept", ["name"]),
        ("decline", []),
    ]


def test_a_repeated_call_can_ask_too(over_stdio):
    name = offer(over_stdio, "greet_again", tool="greet")

    async def answer(context, params):
        return ElicitResult(action="accept", content={"name": "Kim"})

    async def twice(client):
        first = await client.call_tool(spelled(name), {})
        call_id = first.meta["agent-reach/call"]["call_id"]
        return await client.call_tool("reach-repeat", {"call_id": call_id})

    result = with_client(over_stdio, twice, elicitation_callback=answer)
    assert [block.text for block in result.content] == ["Kim Kim"]


def test_a_caller_that_cannot_answer_is_told_so(asking):
    name = offer(asking, "greet", repeatable=True)
    held = offer(asking, "held_greet", tool="greet", sensitive=True)
    said = (
        words(call(asking, name)),
        asking.call(name)["message"],
        approved(asking, held)["message"],
    )
    assert all("a question that this caller cannot show" in one for one in said), said


def test_only_the_owner_answers_and_only_once(world, stateless_url):
    connect(world, url=stateless_url)
    asked = call(world, name := offer(world, "greet"), client=FORMS)

    def answer(state, **options):
        responses = {"question": {"action": "accept", "content": {"name": "Kim"}}}
        params = {"name": spelled(name), "inputResponses": responses, "requestState": state}
        return post(world, "tools/call", params, client=FORMS, **options).json()

    first = asked["requestState"]
    assert "no longer waiting" in answer(first, key=world.token(user="lee"))["error"]["message"]
    assert "no longer waiting" in answer("question:made up")["error"]["message"]
    second = answer(first)["result"]["requestState"]
    assert "no longer waiting" in answer(first)["error"]["message"]
    assert words(answer(second)["result"]) == "Kim Kim"
    assert len({record.call_id for record in world.records() if record.tool_name}) == 1


def test_a_question_that_nobody_answers_ends_its_write_as_failed(world, stateless_url):
    connect(world, url=stateless_url)
    call(world, offer(world, "greet", timeout_ms=600), client=FORMS)
    eventually(lambda: world.records()[-1].error_code == "UPSTREAM_ERROR")


def stop_waiting(world, name, file, mode, web, **options):
    async def work(client):
        arguments = {"file": str(file), "seconds": 1.5 if options else 20}
        calling = asyncio.create_task(client.call_tool(spelled(name), arguments, **options))
        await asyncio.to_thread(eventually, file.exists)
        if not options:
            calling.cancel()
        with suppress(asyncio.CancelledError, MCPError):
            await calling
        await asyncio.to_thread(eventually, lambda: file.read_text() in ("cancelled", "finished"))
        await asyncio.sleep(0.3)  # The client fails if a late reply arrives while it closes.

    with_client(world, work, also_at=web, mode=mode)
    return file.read_text()


@pytest.mark.parametrize("mode", MODES)
def test_a_cancelled_read_stops_at_the_server(asking, second_web, tmp_path, mode):
    name = offer(asking, "wait", effect="read")
    assert stop_waiting(asking, name, tmp_path / "state", mode, second_web) == "cancelled"
    eventually(lambda: asking.records()[-1].error_code == "CANCELLED")


def test_a_cancelled_write_stops_and_is_unknown(over_stdio, second_web, tmp_path):
    name = offer(over_stdio, "wait")
    assert stop_waiting(over_stdio, name, tmp_path / "state", "legacy", second_web) == "cancelled"
    eventually(lambda: over_stdio.records()[-1].status == "unknown")


@pytest.mark.parametrize("mode", MODES)
def test_a_write_outlives_its_clients_timeout(over_stdio, tmp_path, mode):
    name, file = offer(over_stdio, "wait"), tmp_path / "state"
    assert stop_waiting(over_stdio, name, file, mode, None, read_timeout_seconds=0.5) == "finished"
    eventually(lambda: over_stdio.records()[-1].status == "ok")
