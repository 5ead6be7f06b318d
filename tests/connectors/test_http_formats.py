"""The HTTP connector's bodies, parameter styles, replies, streams and files."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from email import message_from_bytes

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from connectors.base import NotSent, Outbound, SendError
from connectors.files import File, Files
from connectors.http import HttpConnector, client
from connectors.http.operations import HttpOperation
from connectors.http.specs import HttpConfig
from runtime.errors import ConfigError
from tests.harness import Reply, free_port
from tests.harness.world import error, schema

LIST, OBJECT = ["a b", "c,d"], {"r": 1, "g": True}
PHOTO = bytes(range(256)) * 1000


class OnePhoto(Files):
    def named(self, argument):
        async def chunks():
            yield PHOTO[:9]
            yield PHOTO[9:]

        return File('a"b.png', "image/png", len(PHOTO), chunks) if argument == "photo" else None

    async def keep(self, name, content_type, chunks):
        return [name, content_type, b"".join([chunk async for chunk in chunks])]


def run(work):
    async def then_close():
        try:
            return await work
        finally:
            await client.close()

    # In a thread of its own, since the browser tests leave a loop running in this one.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, then_close()).result()


def connector(url):
    return HttpConnector(HttpConfig(base_url=url), str)


def sending(url, arguments=None, emit=None, **keys):
    outbound = Outbound("id", arguments or {}, False, 5, OnePhoto(), emit)
    return connector(url).send(HttpOperation(**{"endpoint": "/"} | keys), outbound)


def sent(upstream, arguments, **keys):
    run(sending(upstream.url, arguments, **keys))
    return upstream.requests[-1]


@pytest.mark.parametrize(
    ("keys", "value", "query"),
    [
        ({"explode": False}, LIST, "v=a%20b,c%2Cd"),
        ({"style": "form"}, OBJECT, "r=1&g=true"),
        ({"explode": False}, OBJECT, "v=r,1,g,true"),
        ({"style": "pipeDelimited", "name": "w"}, [1, 2], "w=1%7C2"),
        ({"style": "spaceDelimited"}, [1, 2], "v=1%202"),
        ({"style": "deepObject"}, {"a": [{"b": 1}]}, "v%5Ba%5D%5B0%5D%5Bb%5D=1"),
        ({"style": "json"}, [1], "v=%5B1%5D"),
    ],
)
def test_a_query_follows_its_style(upstream, keys, value, query):
    assert sent(upstream, {"v": value}, send={"v": {"to": "query"} | keys}).query_string == query


@pytest.mark.parametrize(
    ("keys", "value", "path"),
    [
        ({}, LIST, "/a%20b,c%2Cd"),
        ({"explode": True}, OBJECT, "/r=1,g=true"),
        ({"style": "label", "explode": True}, [1, 2], "/.1.2"),
        ({"style": "matrix"}, [1, 2], "/;v=1,2"),
        ({"style": "matrix", "explode": True}, [1, 2], "/;v=1;v=2"),
        ({"style": "matrix", "explode": True}, OBJECT, "/;r=1;g=true"),
    ],
)
def test_a_path_follows_its_style(upstream, keys, value, path):
    assert (
        sent(upstream, {"v": value}, endpoint="/{v}", send={"v": {"to": "path"} | keys}).path
        == path
    )


def test_headers_come_from_the_connector_the_capability_and_arguments(world):
    world.connector(headers={"X-A": "1", "X-B": "1"})
    send = {"lang": {"to": "header", "name": "X-C"}, "sid": {"to": "cookie"}}
    name = world.read(
        headers={"x-b": "2"}, send=send, input_schema=schema(lang="array", sid="string")
    )
    world.call(name, {"lang": ["en", "zh"], "sid": "a; admin=1"})
    found = [world.sent[0].headers.getall(name) for name in ("X-A", "X-B", "X-C", "Cookie")]
    assert found == [["1"], ["2"], ["en,zh"], ["sid=a%3B%20admin%3D1"]]


@pytest.mark.parametrize(
    ("arguments", "keys"),
    [
        ({"v": "a\r\nX-Admin: 1"}, {"send": {"v": {"to": "header"}}}),
        ({"v": {"team": 2}, "team": 1}, {"send": {"v": {"to": "query", "style": "form"}}}),
        ({"v": 2, "id": 1}, {"method": "POST", "send": {"v": {"to": "body", "name": "id"}}}),
        ({"a><b": 1}, {"method": "POST", "body": "xml"}),
        ({"a": "\0"}, {"method": "POST", "body": "xml"}),
    ],
)
def test_an_argument_cannot_break_out_of_its_place(upstream, arguments, keys):
    with pytest.raises(NotSent):
        sent(upstream, arguments, **keys)
    assert not upstream.requests


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"send": {"v": {"to": "header", "name": "Host"}}}, "sets 'Host' itself"),
        ({"send": {"v": {"to": "query", "style": "matrix"}}}, "use one of"),
        ({"send": {"w": {"to": "header"}}}, "no argument 'w'"),
        ({"body": "raw"}, "body_from"),
    ],
)
def test_a_mistaken_capability_is_refused(world, keys, cause):
    with pytest.raises(ConfigError, match=cause):
        world.write(input_schema=schema(v="string"), **keys)


@pytest.mark.parametrize(
    ("body", "kind", "ending"),
    [
        ("form", "application/x-www-form-urlencoded", b"a=%3C%26&on=true&n=1&n=2"),
        ("xml", "application/xml", b"<xml><a>&lt;&amp;</a><on>true</on><n>1</n><n>2</n></xml>"),
    ],
)
def test_a_body_is_written_in_its_format(world, body, kind, ending):
    world.call(world.write(body=body), {"a": "<&", "on": True, "n": [1, 2]})
    assert world.sent[0].headers["Content-Type"].startswith(kind)
    assert world.sent[0].body.endswith(ending)


def test_a_file_goes_out_as_a_multipart_part(upstream):
    request = sent(upstream, {"file": "photo", "note": "é"}, method="POST", body="multipart")
    head = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
    parts = message_from_bytes(head + request.body).get_payload()
    assert [
        (p.get_filename(), p.get_content_type(), p.get_payload(decode=True)) for p in parts
    ] == [
        ("a%22b.png", "image/png", PHOTO),
        (None, "text/plain", "é".encode()),
    ]


def test_a_file_goes_out_as_a_raw_body_of_known_length(upstream):
    request = sent(upstream, {"f": "photo", "n": 1}, method="PUT", body="raw", body_from="f")
    assert (request.body, request.query_string) == (PHOTO, "n=1")
    assert (request.headers["Content-Type"], "Transfer-Encoding" in request.headers) == (
        "image/png",
        False,
    )


@pytest.mark.parametrize(
    ("kind", "disposition", "name"),
    [
        ("image/png", "inline", "reply.png"),
        ("text/csv", 'attachment; filename="../a.csv"', "a.csv"),
    ],
)
def test_a_binary_reply_or_an_attachment_is_kept_as_a_file(upstream, kind, disposition, name):
    upstream.reply(
        Reply(body=PHOTO, headers={"Content-Type": kind, "Content-Disposition": disposition})
    )
    assert run(sending(upstream.url)) == [name, kind, PHOTO]


@pytest.mark.parametrize(
    ("kind", "body", "data"),
    [
        (
            "text/xml",
            '<?xml version="1.0" encoding="GBK"?><a n="1">库</a>'.encode("gbk"),
            {"a": {"@n": "1", "#text": "库"}},
        ),
        ("text/plain; charset=latin-1", b"caf\xe9", "café"),
        ("application/x-ndjson", b'{"a": 1}\n\n2', [{"a": 1}, 2]),
        (
            "text/event-stream",
            b": hi\r\rdata: a\ndata: b\n\nevent: end\r\ndata: 1\r\n\r\ndata: cut",
            ["a\nb", {"event": "end", "data": 1}],
        ),
    ],
)
def test_a_reply_becomes_data(world, kind, body, data):
    world.upstream.reply(Reply(body=body, headers={"Content-Type": kind}))
    assert world.call(world.read())["data"] == data


@pytest.mark.parametrize(
    "body", ["<a>", '<!DOCTYPE a [<!ENTITY e "x">]><a>&e;</a>', "<a>" * 99 + "</a>" * 99]
)
def test_xml_that_is_broken_too_deep_or_defines_entities_is_refused(world, body):
    world.upstream.reply(Reply(body=body.encode(), headers={"Content-Type": "application/xml"}))
    assert "cannot be read" in world.call(world.read())["message"]


def test_each_event_is_passed_on_before_the_next_is_sent():
    seen, passed_on = [], asyncio.Event()

    async def emit(chunk):
        seen.append(chunk)
        passed_on.set()

    async def answer(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b"data: 1\n\ndata: \xe5\xba")
        await asyncio.wait_for(passed_on.wait(), 5)
        await response.write(b"\x93\n\n")
        return response

    async def stream():
        async with RawTestServer(answer) as server:
            return await sending(str(server.make_url("")), emit=emit)

    assert (run(stream()), seen) == (None, [1, "库"])


def test_an_error_sent_as_200_fails_a_write_for_certain(world):
    world.connector(error_when="errcode")
    world.upstream.reply(
        Reply(json={"errcode": 7, "errmsg": "no such user"}), Reply(json={"errcode": 0})
    )
    name = world.write()
    reply = world.call(name)
    assert (error(reply), "no such user" in reply["message"]) == ("UPSTREAM_ERROR", True)
    assert world.call(name)["code"] == 0


def test_a_capability_may_recognise_errors_its_own_way(world):
    world.connector(error_when="errcode")
    world.upstream.reply(Reply(body='{"ok": false}'))
    assert error(world.call(world.read(error_when="ok == `false`"))) == "UPSTREAM_ERROR"


def test_the_result_is_picked_after_the_evidence_is_seen(world):
    world.upstream.reply(Reply(json={"id": "r1", "lines": [{"n": 2}, {"n": 3}]}))
    assert world.call(world.write(evidence="id", result="sum(lines[].n)"))["data"] == 5


def test_a_probe_changes_nothing_and_accepts_a_404(upstream):
    upstream.reply(Reply(404))
    run(connector(upstream.url).probe())
    assert [request.method for request in upstream.requests] == ["HEAD"]


def test_a_probe_fails_on_a_refused_credential_or_a_closed_port(upstream):
    upstream.reply(Reply(401))
    for url in (upstream.url, f"http://127.0.0.1:{free_port()}"):
        with pytest.raises(SendError):
            run(connector(url).probe())


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize(("charset", "body"), [("UTF7", b"+2AA-"), ("unicode_escape", rb"\ud800")])
def test_a_charset_that_can_spell_half_a_character_is_not_read(world, charset, body, status):
    kind = {"Content-Type": f"text/plain; charset={charset}"}
    world.upstream.reply(Reply(status, body=body, headers=kind))
    assert error(world.call(world.read())) == "UPSTREAM_ERROR"


@pytest.mark.parametrize(
    ("kind", "body", "data"),
    [("application/json", b" \r\n", None), ("text/plain; charset=gb2312", b"\xe9F", "镕")],
)
def test_a_careless_reply_is_read_as_it_was_meant(world, kind, body, data):
    world.upstream.reply(Reply(body=body, headers={"Content-Type": kind}))
    reply = world.call(world.write())
    assert (reply["code"], reply["data"]) == (0, data)


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        ({"body": "none"}, [0] * 20_001),
        ({"body": "none"}, "x" * 70_000),
        ({"endpoint": "/?q={a}"}, "x" * 70_000),
        ({"send": {"a": {"to": "query", "style": "deepObject"}}}, {"k" * 1000: [0] * 100}),
        ({"body": "form"}, [0] * 20_001),
        ({"body": "xml", "body_from": "a"}, {"b": [[]] * 20_001}),
    ],
    ids=["query list", "query text", "endpoint", "repeated name", "form", "xml"],
)
def test_arguments_too_large_to_spell_out_are_refused_unsent(world, keys, value):
    reply = world.call(world.write(input_schema=schema("a", a={}), **keys), {"a": value})
    assert (error(reply), world.sent) == ("TOO_LARGE", [])
    assert "past the limit" in reply["message"]


def test_an_error_in_an_unknown_charset_is_still_shown(world):
    kind = {"Content-Type": "text/plain; charset=utf8mb4"}
    world.upstream.reply(Reply(400, body=b"No such order.", headers=kind))
    assert "No such order." in world.call(world.read())["message"]
