"""What a client's connection may send and hold: headers, bodies, stalls and unread replies."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from acl.actions import revoke_key
from bench.installation import free_port
from bench.processes import resident_mb
from console.request_limits import LOGIN_DELAY_S
from tests.harness import TESTER, Reply
from tests.harness.polling import eventually
from tests.harness.world import error

pytestmark = pytest.mark.slow

KIB = 1024
IDLE_S = 1


@pytest.fixture(scope="module")
def strict(gateway):
    """Another web process of the shared installation, with a short timeout and a small budget."""
    limits = {"REACH_IDLE_TIMEOUT_S": str(IDLE_S), "REACH_MAX_BYTES_IN_FLIGHT": "5000000"}
    with gateway.another_web(free_port(), limits) as other:
        yield other


@pytest.fixture
def connect(strict):
    with ExitStack() as sockets:

        def connect(*data):
            client = sockets.enter_context(socket.create_connection(("127.0.0.1", strict.port), 10))
            client.sendall(b"".join(data))
            return client

        yield connect


def head(path, size, key="", *more):
    lines = [f"POST {path} HTTP/1.1", "Host: 127.0.0.1", *more]
    lines += [f"Content-Length: {size}" if size else "Transfer-Encoding: chunked"]
    lines += [f"Authorization: Bearer {key}"] if key else []
    return "\r\n".join([*lines, "", ""]).encode()


def call(world, name, padding=0, *more):
    body = json.dumps({"reach_name": name, "payload": {"text": "x" * padding}}).encode()
    return head("/reach", len(body), world.key, *more), body


def status(client):
    return int(client.recv(64 * KIB).split()[1])


def read_to_end(client):
    size = 0
    with suppress(ConnectionResetError):
        while piece := client.recv(1024 * KIB):
            size += len(piece)
    return size


@pytest.mark.parametrize("path", ["/healthz", "/admin/login/"])
@pytest.mark.parametrize(("size", "expected"), [(63 * KIB, 200), (65 * KIB, 431), (5_000_000, 431)])
def test_headers_past_the_limit_are_refused(gateway, path, size, expected):
    assert gateway.http.get(path, headers={"X-Padding": "x" * size}).status_code == expected


def test_trailers_count_as_headers(connect):
    client = connect(head("/oauth/token", 0), b"1\r\nx\r\n0\r\nX-Padding: ", b"x" * 140 * KIB)
    client.settimeout(IDLE_S / 2)
    assert read_to_end(client) == 0


def test_a_long_pipeline_of_requests_is_cut(connect):
    assert read_to_end(connect(b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n" * 1000)) == 0


@pytest.mark.parametrize(
    ("path", "key", "expected"),
    [
        ("/reach", "", 401),
        ("/mcp", "wrong", 401),
        ("/files", "", 401),
        ("/oauth/token", "", 413),
        ("/nothing", "", 413),
        ("/admin/login/", "", 413),
        ("/api/v1/apply/", "wrong", 401),
    ],
)
def test_a_stranger_is_refused_before_a_large_body_is_read(connect, path, key, expected):
    assert status(connect(head(path, 600_000_000, key))) == expected
    chunk = b"%x\r\n%s\r\n" % (65 * KIB, b"x" * 65 * KIB)
    assert status(connect(head(path, 0, key), chunk)) == expected


def test_a_client_that_sends_its_whole_body_first_still_reads_the_refusal(gateway):
    assert gateway.http.post("/nothing", content=b"x" * 20_000_000).status_code == 413


def test_a_key_that_is_revoked_while_its_body_arrives_is_refused(world, connect):
    start, body = call(world, world.write(), 100 * KIB, "Expect: 100-continue")
    client = connect(start)
    assert status(client) == 100
    revoke_key(world.key_record, actor=TESTER)
    client.sendall(body)
    assert (status(client), world.sent) == (401, [])


def test_a_client_that_stops_sending_is_disconnected(world, connect):
    world.read()
    starts = [b"", b"GET /healthz HT", head("/reach", 10), head("/files", 10, world.key)]
    starts += [head("/reach", 500 * KIB, world.key), head("/admin/login/", 10)]
    for client in [connect(start) for start in starts]:
        assert read_to_end(client) == 0


def test_a_slow_upstream_or_a_pause_between_requests_is_no_stall(world, connect):
    world.upstream.reply(Reply(json={}, delay=1.5 * IDLE_S))
    waiting, resting = connect(*call(world, world.read())), connect(head("/reach", 500 * KIB))
    assert status(resting) == 401
    resting.sendall(b"x" * 500 * KIB)
    assert status(waiting) == 200
    resting.sendall(b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n")
    assert any(b" 200 OK" in resting.recv(KIB) for _ in range(2))


def test_failed_logins_from_one_address_are_slowed_whatever_their_names(world, gateway):
    person, address = world.person(), {"X-Forwarded-For": "192.0.2.77"}
    person.set_password("correct horse")
    person.save()
    limits = {"REACH_LOGIN_FAILURES_PER_ADDRESS": "2", "REACH_TRUSTED_PROXIES": "127.0.0.1"}

    def log_in(name, password):
        token = web.http.get("/admin/login/").cookies["csrftoken"]
        form = {"username": name, "password": password, "csrfmiddlewaretoken": token}
        return web.http.post("/admin/login/", data=form, headers=address)

    with gateway.another_web(free_port(), limits) as web:
        assert [log_in(f"nobody{n}", "wrong").status_code for n in range(2)] == [200, 200]
        slowed = log_in(person.username, "correct horse")
    assert slowed.status_code == 302
    assert slowed.elapsed.total_seconds() > LOGIN_DELAY_S


def test_strangers_share_a_few_database_connections(gateway, connect):
    page = b"GET /admin/login/ HTTP/1.1\r\nHost: 127.0.0.1\r\nCookie: sessionid=12345678\r\n\r\n"
    backends = "SELECT count(*) FROM pg_stat_activity"
    before = gateway.rows(backends)[0][0]
    with gateway.connect() as database, database.transaction():
        database.execute("LOCK providers_identityprovider")
        clients = [connect(page) for _ in range(30)]
        eventually(lambda: gateway.rows(f"{backends} WHERE wait_event = 'relation'")[0][0] >= 4)
        time.sleep(0.3)
        assert gateway.rows(backends)[0][0] < before + 15
    assert [status(client) for client in clients] == [200] * 30


@pytest.mark.parametrize("accept", ["application/json", "text/event-stream"])
def test_unread_replies_hold_no_memory_and_are_dropped(world, strict, connect, accept):
    world.upstream.reply(Reply(json="x" * 20_000_000))
    name, before, clients = world.read(), resident_mb(strict.web.pid), []
    for _ in range(8):
        clients.append(client := connect(*call(world, name, 0, f"Accept: {accept}")))
        assert status(client) == 200
    eventually(lambda: resident_mb(strict.web.pid) < before + 80, IDLE_S)
    time.sleep(2 * IDLE_S)
    assert all(read_to_end(client) < 20_000_000 for client in clients)


def test_large_requests_take_turns_and_leave_room_for_others(world, strict, connect, hold):
    name, other = world.write(), world.other_key()
    first = connect(*call(world, name, 400 * KIB))
    eventually(lambda: world.sent)
    world.upstream.reply(Reply(json={}))
    world.gateway = strict
    assert error(world.call(name, {"text": "y" * 400 * KIB}, key=other)) is None
    assert error(world.call(name, {"text": "small"})) is None
    assert error(world.call(name, {"text": "y" * 400 * KIB})) == "BUSY"
    hold.set()
    assert status(first) == 200


def test_a_request_of_unknown_length_keeps_only_the_room_that_it_needs(world, hold):
    name = world.write()

    def pieces(number):
        yield call(world, name, 100 * KIB + number)[1]
        time.sleep(0.1)  # So the gateway asks for room before it knows the length.

    with ThreadPoolExecutor() as threads:
        sent = threads.map(lambda n: world.request("POST", "/reach", content=pieces(n)), range(3))
        eventually(lambda: len(world.sent) == 3, 3)
        hold.set()
    assert [one.status_code for one in sent] == [200] * 3


@pytest.mark.parametrize("background", [False, True])
def test_one_agent_leaves_some_of_a_connectors_slots(world, hold, background):
    world.connector(max_concurrency=16)
    name, other = world.read(), world.other_key()
    options = {"expects_response": not background}
    with ThreadPoolExecutor(20) as threads:
        calls = [threads.submit(world.call, name, {"n": n}, **options) for n in range(20)]
        eventually(lambda: len(world.sent) == 14 and sum(one.done() for one in calls) >= 6)
        world.upstream.reply(Reply(json={}))
        reply = world.call(name, key=other, **options)
        assert (world.follow(reply, key=other) if background else reply)["code"] == 0
        assert len(world.sent) == 15
        hold.set()
