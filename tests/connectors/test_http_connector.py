"""What an HTTP upstream is sent, and what becomes of its answer."""

import gzip
import socket
import threading
from base64 import b64encode

import pytest

from registry.actions import set_secret
from tests.harness import HANG, RESET, TESTER, Reply, free_port
from tests.harness.world import call_id, error, schema

JSON = {"Content-Type": "application/json"}
GZIPPED = JSON | {"Content-Encoding": "gzip"}
QUICK = {"backoff_base_ms": 1}
SECRET = "s3cr3t/t0ken+x"


def with_secret(world, **auth):
    connector = world.connector(auth={"secret": world.name, **auth})
    set_secret(world.name, SECRET, [connector], actor=TESTER)


@pytest.mark.parametrize(
    ("value", "path"),
    [
        ("a/b", "a%2Fb"),
        ("a?b#c", "a%3Fb%23c"),
        ("50%", "50%25"),
        ("库 存", "%E5%BA%93%20%E5%AD%98"),
    ],
)
def test_a_path_argument_stays_one_segment(world, value, path):
    world.connector(base_url=f"{world.upstream.url}/api/")
    world.call(world.read(endpoint="/a/{x}/b", input_schema=schema(x="string")), {"x": value})
    assert (world.sent[0].path, world.sent[0].query_string) == (f"/api/a/{path}/b", "")


@pytest.mark.parametrize("value", ["..", ".", "", "../admin", "%2e%2e"])
def test_a_path_argument_cannot_climb(world, value):
    name = world.read(endpoint="/a/{x}", input_schema=schema(x="string"))
    assert error(world.call(name, {"x": value})) == "UNSAFE_ARGUMENT"
    assert not world.sent


def test_a_query_spells_values_as_json_does(world):
    arguments = {"on": True, "big": 2**70, "tags": ["a", "b&c"], "at": {"x": 1}, "none": None}
    world.call(world.read(endpoint="/things?v=2"), arguments)
    assert world.sent[0].query_string == (
        f"v=2&on=true&big={2**70}&tags=a&tags=b%26c&at=%7B%22x%22%3A1%7D"
    )


def test_an_argument_cannot_override_the_endpoints_own_query(world):
    assert world.call(world.read(endpoint="/things?scope=public"), {"scope": "all"})["code"] != 0
    assert not world.sent


def test_a_write_sends_the_rest_as_json_under_its_call_id(world):
    name = world.write(endpoint="/orders/{id}", input_schema=schema(id="integer", n="integer"))

    reply = world.call(name, {"id": 7, "n": 2**70})

    [sent] = world.sent
    assert (sent.method, sent.path, sent.json) == ("POST", "/orders/7", {"n": 2**70})
    assert sent.headers["Idempotency-Key"] == call_id(reply)


def test_the_callers_credential_and_cookies_never_reach_the_upstream(world):
    body = {"reach_name": world.read()}
    world.request("POST", "/reach", headers={"Cookie": "who=caller"}, json=body)
    assert not {"Authorization", "Cookie"} & set(world.sent[0].headers)


@pytest.mark.parametrize(
    ("auth", "header", "value"),
    [
        ({"type": "bearer"}, "Authorization", f"Bearer {SECRET}"),
        (
            {"type": "basic", "username": "me"},
            "Authorization",
            f"Basic {b64encode(f'me:{SECRET}'.encode()).decode()}",
        ),
        ({"type": "api_key"}, "X-API-Key", SECRET),
        ({"type": "api_key", "header": "X-Token"}, "X-Token", SECRET),
    ],
)
def test_the_connectors_credential_is_sent(world, auth, header, value):
    with_secret(world, **auth)
    world.call(world.read())
    assert world.sent[0].headers[header] == value


def test_an_api_key_may_go_in_the_query(world):
    with_secret(world, type="api_key", query="key")
    world.call(world.read(), {"q": "x"})
    assert dict(world.sent[0].query) == {"q": "x", "key": SECRET}


@pytest.mark.parametrize("auth", [{"secret": "absent"}, {"key_env": "NOT_SET_ANYWHERE"}])
def test_nothing_is_sent_without_the_credential(world, auth):
    world.connector(auth={"type": "bearer", **auth})
    assert error(world.call(world.read())) == "UNAVAILABLE"
    assert not world.sent


@pytest.mark.parametrize(
    ("answer", "data"),
    [
        (Reply(status=204, body=b""), None),
        (Reply(json=None), None),
        (Reply(json=[1, 2**70]), [1, 2**70]),
        (Reply(json={"a": "nul\0"}), {"a": "nul\0"}),
        (Reply(body="plain"), "plain"),
        (Reply(body=b'\xef\xbb\xbf{"a": 1}', headers=JSON), {"a": 1}),
        (
            Reply(body="库存".encode("gbk"), headers={"Content-Type": "text/plain;charset=GBK"}),
            "库存",
        ),
        (Reply(body=gzip.compress(b"[1]"), headers=GZIPPED), [1]),
    ],
)
def test_any_result_comes_back_whole(world, answer, data):
    world.upstream.reply(answer)
    replies = [world.call(name) for name in (world.read(), world.write())]
    assert [(reply["code"], reply["data"]) for reply in replies] == [(0, data), (0, data)]


GARBAGE = {
    "broken JSON": Reply(body=b'{"a": ', headers=JSON),
    "a lone surrogate": Reply(body=rb'"\ud800"', headers=JSON),
    "too deep": Reply(body=b"[" * 100_000, headers=JSON),
    "binary": Reply(body=b"\xff\xfe\x00\x01", headers={"Content-Type": "text/plain"}),
    "no such charset": Reply(body=b"a", headers={"Content-Type": "text/plain; charset=zip"}),
    "not gzip": Reply(body=b"plain", headers=GZIPPED),
    "too large": Reply(body=gzip.compress(bytes(40 << 20)), headers=GZIPPED),
}


@pytest.mark.parametrize("kind", GARBAGE)
def test_garbage_fails_a_read_and_leaves_a_write_unknown(world, kind):
    world.upstream.reply(GARBAGE[kind])
    assert error(world.call(world.read(retry=QUICK))) == "UPSTREAM_ERROR"
    assert error(world.call(world.write())) == "OUTCOME_UNKNOWN"


def test_an_upstream_that_does_not_speak_http_is_an_error(world):
    def babble():
        with server.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(b"\x00\x01 not http\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=babble, daemon=True).start()
        world.connector(base_url=f"http://127.0.0.1:{server.getsockname()[1]}")
        reply = world.call(world.read(retry={"max_attempts": 1}))

    assert (error(reply), "not valid HTTP" in reply["message"]) == ("UPSTREAM_ERROR", True)


def test_the_upstreams_error_reaches_the_model(world):
    world.upstream.reply(Reply(400, {"error": "日期必须是 ISO"}))

    reply = world.call(world.read())

    assert reply["error"]["details"] == {
        "upstream_status": 400,
        "body": '{"error":"日期必须是 ISO"}',
    }
    assert "日期必须是 ISO" in reply["message"]
    assert len(world.sent) == 1


def test_a_result_that_misses_its_schema_is_noted_and_kept(world):
    reply = world.call(world.read(output_schema=schema(ok="string")))
    assert (reply["data"], "/ok" in reply["metadata"]["output_mismatch"]) == ({"ok": True}, True)


@pytest.mark.parametrize("trouble", [Reply(500), Reply(429), RESET])
@pytest.mark.parametrize("keys", [{}, {"method": "PUT", "effect": "idempotent_write"}])
def test_what_is_safe_to_repeat_is_retried_twice(world, trouble, keys):
    world.upstream.reply(trouble, trouble, Reply())
    assert world.call(world.read(retry=QUICK, **keys))["code"] == 0
    assert world.records()[0].attempts == len(world.sent) == 3


def test_retries_are_about_200_and_400_ms_apart_and_then_stop(world):
    world.upstream.reply(Reply(502))
    reply = world.call(world.read())
    assert (error(reply), len(world.sent)) == ("UPSTREAM_ERROR", 3)
    assert reply["metadata"]["duration_ms"] >= 500


@pytest.mark.parametrize("trouble", [Reply(500), Reply(503), Reply(303), RESET, HANG])
@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
def test_a_write_that_may_have_left_is_never_sent_again(world, trouble, method):
    name = world.write(method=method, timeout_ms=300, retry=QUICK)
    world.upstream.reply(Reply(), trouble, Reply())
    world.call(name, {"opens": "the connection"})

    reply = world.call(name)

    assert (reply["code"], reply["status"], reply["error"]["retryable"]) == (424, "unknown", False)
    assert len(world.sent) == 2


@pytest.mark.parametrize("status", [400, 429])
def test_a_write_that_is_refused_has_failed(world, status):
    world.upstream.reply(Reply(status))
    assert (error(world.call(world.write(retry=QUICK))), len(world.sent)) == ("UPSTREAM_ERROR", 1)


def test_a_refusal_after_a_doubtful_attempt_settles_nothing(world):
    world.upstream.reply(RESET, Reply(404))
    name = world.write(method="DELETE", effect="idempotent_write", retry=QUICK)
    assert error(world.call(name)) == "OUTCOME_UNKNOWN"


def test_a_write_that_never_left_is_retried_and_then_fails(world):
    world.connector(base_url=f"http://127.0.0.1:{free_port()}")
    reply = world.call(world.write(retry=QUICK))
    assert (error(reply), reply["error"]["retryable"]) == ("UPSTREAM_ERROR", True)
    assert world.records()[0].attempts == 3


def test_a_slow_read_times_out_and_the_model_is_told_to_invent_nothing(world):
    world.upstream.reply(HANG)
    reply = world.call(world.read(timeout_ms=100))
    assert (error(reply), "do not invent" in reply["message"]) == ("TIMEOUT", True)


def test_a_read_follows_a_redirect_within_its_origin(world):
    world.upstream.reply(Reply(302, headers={"Location": "/moved"}), Reply(json="here"))
    assert (world.call(world.read())["data"], world.sent[1].path) == ("here", "/moved")


def test_a_write_follows_no_redirect(world):
    world.upstream.reply(Reply(307, headers={"Location": "/moved"}), Reply())
    assert (error(world.call(world.write())), len(world.sent)) == ("OUTCOME_UNKNOWN", 1)


def test_a_whole_float_goes_out_as_an_integer(world):
    integers = schema(id="integer", lines="integer")
    name = world.read(endpoint="/orders/{id}", input_schema=integers)
    world.call(name, {"id": 42.0, "lines": 10.0})
    world.call(world.write(input_schema=integers), {"id": 42.0})
    read, write = world.sent
    assert (read.path, read.query_string, write.body) == ("/orders/42", "lines=10", b'{"id":42}')
