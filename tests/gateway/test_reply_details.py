"""What a reply holds besides its data, and what its status proves when its body is unusable."""

import json
import socket
import threading
from base64 import b64encode
from contextlib import suppress

import pytest
from agent_reach import ReachClient

from registry.actions import set_secret
from runtime.errors import ConfigError
from tests.harness import TESTER, Reply, mcp_endpoint
from tests.harness.mcp import ScriptedServer, connect, offer, reply_to, text
from tests.harness.verdicts import verdict
from tests.registry.test_openapi import imported, only

NEXT = '</parcels?cursor=c9x7k2>; rel="next"'
NOTE = {"name": "boiler.txt", "bytes": 35}
BLOCKS = [
    {"type": "text", "text": "The boiler is serviced on Thursday."},
    {"type": "resource", "resource": {"uri": "file:///plan", "text": "Bring a ladder."}},
    {"type": "resource_link", "uri": "file:///manual", "name": "manual"},
]


@pytest.fixture
def server(world):
    server = ScriptedServer(world.upstream)
    connect(world, url=server.url)
    server.on_call = lambda _: {"content": BLOCKS, "structuredContent": NOTE}
    return server


@pytest.fixture
def cut_short(world):
    """Aim the connector at a server that sends this status, and hangs up inside the body."""

    def serve(status):
        with suppress(OSError), listener.accept()[0] as line:
            line.recv(65536)
            head = "Content-Type: application/json\r\nContent-Length: 99\r\nLocation: /things/7"
            line.sendall(f"HTTP/1.1 {status} X\r\n{head}\r\n\r\n{{".encode("latin-1"))
            line.shutdown(socket.SHUT_WR)
            while line.recv(65536):
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        world.connector(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}")
        yield lambda status: threading.Thread(target=serve, args=[status], daemon=True).start()


def test_content_beside_structured_data_reaches_every_caller(world, server):
    name = offer(world)
    first = world.call(name, message_id="m-1")
    for reply in first, world.follow(first), world.call(name, message_id="m-1"):
        assert (reply["data"], reply["content"]) == (NOTE, BLOCKS)
    assert "Thursday" not in world.records()[0].output_summary

    relayed = mcp_endpoint.call(world, name, {"n": 1})
    assert (relayed["structuredContent"], relayed["content"]) == (NOTE, BLOCKS)

    with ReachClient(endpoint=world.gateway.url, key=world.key) as client:
        assert client.invoke(name, {"n": 2}).content == BLOCKS
        assert client.execute(name, {"n": 3})["content"] == BLOCKS


@pytest.mark.parametrize(
    ("structured", "texts"),
    [
        (NOTE, [json.dumps(NOTE, indent=2)]),
        ({"result": "42"}, ["42"]),
        ({"result": [NOTE, "b"]}, [json.dumps(NOTE), "b"]),
    ],
)
def test_text_that_only_repeats_the_data_is_left_out(world, server, structured, texts):
    blocks = [{"type": "text", "text": words} for words in texts]
    server.on_call = lambda _: {"content": blocks, "structuredContent": structured}
    reply = world.call(offer(world))
    assert (reply["data"], "content" in reply) == (structured, False)


def test_structured_data_that_repeats_a_file_keeps_its_other_fields(world, server):
    picture = b64encode(b"not much of a picture").decode()
    block = {"type": "image", "data": picture, "mimeType": "image/png"}
    server.on_call = lambda _: {"content": [block], "structuredContent": {"png": picture, "w": 8}}
    [kept] = world.call(offer(world))["content"]
    assert json.loads(kept["text"]) == {"png": "[file]", "w": 8}


def test_an_error_keeps_its_structured_data_beside_its_words(world, server):
    server.on_call = lambda _: text("Half done.") | {"isError": True, "structuredContent": NOTE}
    body = world.call(offer(world))["error"]["details"]["body"]
    assert ("Half done." in body, "boiler.txt" in body) == (True, True)


def test_a_secret_is_struck_from_content(world, server):
    connector = connect(world, url=server.url, auth={"type": "bearer", "secret": world.name})
    set_secret(world.name, "s3cr3t-token", [connector], actor=TESTER)
    server.on_call = lambda sent: text(sent.headers["Authorization"]) | {"structuredContent": NOTE}
    assert world.call(offer(world))["content"] == text("Bearer [secret]")["content"]


def test_a_result_path_hides_the_content(world, server):
    reply = world.call(offer(world, result="bytes"))
    assert (reply["data"], "content" in reply) == (35, False)


def test_the_next_page_reaches_every_caller(world):
    headers = {"Link": NEXT, "Set-Cookie": "sid=1", "X-Internal": "node-4"}
    world.upstream.reply(Reply(json=[1, 2], headers=headers))
    name = world.read()
    for reply in world.call(name), world.follow(world.call(name, expects_response=False)):
        assert (reply["data"], reply["headers"]) == ([1, 2], {"link": NEXT})
    assert "cursor=c9x7k2" in mcp_endpoint.words(mcp_endpoint.call(world, name))
    with ReachClient(endpoint=world.gateway.url, key=world.key) as client:
        assert client.invoke(name).headers == client.execute(name, {})["headers"] == {"link": NEXT}


def test_a_reply_with_nothing_more_has_no_more_fields(world):
    assert world.call(world.read()).keys() == {"code", "status", "data", "metadata"}


def test_a_retry_keeps_no_header_of_the_attempt_before(world):
    world.upstream.reply(Reply(500, headers={"Link": NEXT}), Reply())
    assert "headers" not in world.call(world.read())


def test_a_credential_is_struck_from_a_link(world):
    connector = world.connector(auth={"type": "api_key", "query": "app", "secret": world.name})
    set_secret(world.name, "abc123", [connector], actor=TESTER)
    world.upstream.reply(lambda sent: Reply(201, headers={"Location": f"/7?{sent.query_string}"}))
    assert world.call(world.write())["headers"] == {"location": "/7?app=[secret]"}


def test_a_header_that_is_not_utf_8_does_not_fail_the_call(world, cut_short):
    cut_short("201 X\r\nLink: café\r\nX-A:")
    assert world.call(world.write())["headers"]["link"] == "café"


def test_a_result_path_hides_the_headers_that_the_capability_does_not_name(world):
    world.upstream.reply(Reply(json={"n": 1}, headers={"Link": NEXT, "ETag": "v1"}))
    assert "headers" not in world.call(world.read(result="n"))
    assert world.call(world.read(result="n", reply_headers=["ETag"]))["headers"] == {"etag": "v1"}


@pytest.mark.parametrize("name", ["Set-Cookie", "Authorization", "X-Auth-Token", "X-API-Key"])
def test_a_credential_header_cannot_be_asked_for(world, name):
    with pytest.raises(ConfigError, match="credential"):
        world.read(reply_headers=[name])


def test_the_headers_that_a_description_declares_are_passed_on(world):
    declared = ["Link", "X-Next-Page-Token", "Set-Cookie", "X-Auth-Token", "Content-Type", "a b"]
    responses = {
        "200": {"headers": {name: {} for name in declared}},
        "404": {"headers": {"X-Reason": {}}},
        "201": {"$ref": "other.yaml"},
    }
    found = imported({"/a": {"get": {"responses": responses}}}, base_url=world.upstream.url)
    assert only(found)["reply_headers"] == ["X-Next-Page-Token"]
    world.upstream.reply(Reply(headers={"X-Next-Page-Token": "p2", "X-Auth-Token": "t"}))
    entry = {key: only(found)[key] for key in ("endpoint", "reply_headers")}
    assert world.call(world.read(**entry))["headers"] == {"x-next-page-token": "p2"}


LARGE_HEADERS = [
    {"Content-Security-Policy": "a" * 9_000},
    {"Content-Security-Policy": "a" * 100_000},
    {f"X-{number}": "a" for number in range(400)},
]


@pytest.mark.parametrize("headers", LARGE_HEADERS, ids=["9 kB", "100 kB", "many"])
def test_large_headers_change_no_verdict(world, headers):
    world.upstream.reply(Reply(headers=headers), Reply(409, headers=headers))
    name = world.write()
    assert [verdict(world.call(name, {"n": n})) for n in (1, 2)] == [None, "unchanged"]


def test_a_large_header_from_an_mcp_server_changes_no_verdict(world, server):
    headers = LARGE_HEADERS[0]
    server.on_call = lambda sent: Reply(json=reply_to(sent, result=text("paid")), headers=headers)
    assert world.call(offer(world))["data"] == "paid"


@pytest.mark.parametrize(
    ("status", "keys", "expected"),
    [
        (409, {}, "unchanged"),
        (200, {}, "OUTCOME_UNKNOWN"),
        (201, {"error_when": "errcode"}, "OUTCOME_UNKNOWN"),
        (201, {"evidence": "id"}, "OUTCOME_UNKNOWN"),
    ],
)
def test_a_body_that_is_cut_short_leaves_what_the_status_proves(
    world, cut_short, status, keys, expected
):
    cut_short(status)
    assert verdict(world.call(world.write(**keys))) == expected


def test_created_is_a_success_even_if_its_body_is_lost(world, cut_short):
    cut_short(201)
    reply = world.call(world.write())
    assert (reply["code"], reply["data"], reply["headers"]) == (0, None, {"location": "/things/7"})
    assert "could not be read" in reply["message"]
