"""Two gateways behind the shipped nginx configuration, and two workers, on one Postgres and Redis.

The second gateway and worker reach Postgres through PgBouncer. The first worker is the shared one.
"""

import itertools
import os
import secrets
import signal
import socket
import ssl
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import psycopg
import pytest

from accounts.people import create_person
from acl.actions import revoke_key
from audit.models import Event
from tests.harness import HANG, TESTER, Installation, Reply, eventually
from tests.harness.fronts import Nginx, PgBouncer
from tests.harness.installation import ROOT
from tests.harness.servers import certificate
from tests.harness.world import World, call_id, error

pytestmark = pytest.mark.slow

CLIENT = "127.0.0.2"
MANAGE = ROOT / "manage.py"


@pytest.fixture(scope="module")
def cluster(gateway):
    with ExitStack() as stack:
        nodes = [stack.enter_context(Installation()) for _ in range(2)]
        pooler = stack.enter_context(PgBouncer(gateway, nodes[1].scratch))
        nginx = Nginx(nodes[0].scratch)
        nginx.gateway_ports, url = [node.port for node in nodes], f"https://localhost:{nginx.port}"
        for node in nodes:
            node.env |= {"REACH_HOME": str(gateway.home), "REACH_PUBLIC_URL": url}
            node.env["REACH_TRUSTED_PROXIES"] = "127.0.0.1"
        nodes[1].env["DATABASE_URL"] = pooler.url
        nodes[1].web.args += ("--workers", 2)
        parts = [nodes[0].web, nodes[1].web, nodes[1].worker, nginx]
        for part in parts:
            stack.callback(part.kill)
            part.begin()
        for part in parts:
            part.wait_until_ready()
        trust = ssl.create_default_context(cadata=certificate()[0])
        transport = httpx.HTTPTransport(verify=trust, local_address=CLIENT)
        http = stack.enter_context(httpx.Client(base_url=url, transport=transport, timeout=30))
        yield SimpleNamespace(http=http, nodes=nodes, pooler=pooler, url=url, nginx=nginx)


@pytest.fixture
def world(cluster, upstream):
    return World(cluster, upstream)


def at_once(action, times):
    with ThreadPoolExecutor(times) as pool:
        return list(pool.map(lambda _: action(), range(times)))


def on_each(world, cluster, name):
    """The status of a call made at each gateway directly, over plain loopback."""
    options = {"json": {"reach_name": name}, "headers": {"Authorization": f"Bearer {world.key}"}}
    return [node.http.post("/reach", **options).status_code for node in cluster.nodes]


def test_a_revoked_key_fails_at_once_on_every_gateway(world, cluster):
    name = world.read()
    assert on_each(world, cluster, name) == [200, 200]
    revoke_key(world.key_record, actor=TESTER)
    assert on_each(world, cluster, name) == [401, 401]


def test_gateways_share_a_rate_limit(world):
    name = world.read(rate_limit={"capacity": 5, "refill_per_second": 0.001})
    assert Counter(at_once(lambda: error(world.call(name)), 16)) == {None: 5, "RATE_LIMITED": 11}


def test_gateways_share_a_budget(world):
    world.agent(cost_budget={"per_day": 5})
    name = world.read(cost=1)
    assert Counter(at_once(lambda: error(world.call(name)), 16)) == {None: 5, "BUDGET_EXCEEDED": 11}


def test_one_message_at_both_gateways_is_sent_once(world):
    name = world.write()
    replies = at_once(lambda: world.call(name, message_id="m-1"), 16)
    assert len(set(map(call_id, replies))) == len(world.sent) == 1


def test_two_workers_run_each_approved_call_once(world):
    name, person = world.write(sensitive=True), world.person("approvers")
    tickets = [world.call(name, {"n": n}) for n in range(8)]
    for ticket in tickets:
        world.decide(ticket, person=person)
    assert [world.follow(ticket)["code"] for ticket in tickets] == [0] * 8
    assert sorted(request.json["n"] for request in world.sent) == list(range(8))


def test_a_chunk_arrives_while_the_upstream_still_streams(world):
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        world.connector(base_url=f"http://127.0.0.1:{server.getsockname()[1]}")

        def begin():
            connection, _ = server.accept()
            connection.recv(65536)
            connection.sendall(
                b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: 1\n\n"
            )
            return connection

        begun, body = pool.submit(begin), {"reach_name": world.read()}
        headers = {"Authorization": f"Bearer {world.key}", "Accept": "text/event-stream"}
        with (
            world.gateway.http.stream("POST", "/reach", json=body, headers=headers) as response,
            begun.result(),
        ):
            assert next(response.iter_lines()) == "event: chunk"


def test_a_rolling_restart_under_load_fails_no_call(world, cluster, gateway):
    read, write, numbers, done = world.read(), world.write(), itertools.count(), threading.Event()
    world.upstream.reply(Reply(delay=0.2))

    def keep_calling(name, **fields):
        codes = []
        while not done.is_set():
            reply = world.call(name, {"n": next(numbers)}, **fields)
            while reply["code"] == 202:
                reply = world.follow(reply)
            codes.append(reply["code"])
        return codes

    def restart_workers():
        cluster.nodes[1].worker.start()
        pid_file = gateway.home / "pids" / "worker"
        os.kill(int(old := pid_file.read_text()), signal.SIGTERM)
        eventually(lambda: pid_file.read_text() not in ("", old), timeout=45)

    with ThreadPoolExecutor(13) as pool:
        callers = [pool.submit(keep_calling, name) for name in (read, write) * 4]
        callers += [pool.submit(keep_calling, write, expects_response=False) for _ in range(4)]
        try:
            workers = pool.submit(restart_workers)
            for node in cluster.nodes:
                node.web.start()
            workers.result()
        finally:
            done.set()
    codes = [code for caller in callers for code in caller.result()]
    assert set(codes) == {0}
    assert len(world.sent) == len(codes) > 24


def fail_to_log_in(http, person, **headers):
    http.get("/admin/login/")
    token = http.cookies["csrftoken"]
    form = {"username": person.username, "password": "wrong", "csrfmiddlewaretoken": token}
    headers |= {"X-Forwarded-For": "192.0.2.1", "Origin": str(http.base_url).rstrip("/")}
    http.post("/admin/login/", data=form, headers=headers)
    http.cookies.clear()
    return Event.objects.get(action="login.fail", subject=person.username).details["address"]


def test_a_trusted_proxy_gives_the_real_address(world, cluster):
    assert fail_to_log_in(cluster.http, world.person()) == CLIENT


def test_a_lockout_holds_at_both_gateways_and_only_for_that_clients_address(cluster):
    password = secrets.token_hex(12)
    name = create_person(f"p{secrets.token_hex(5)}", password, actor=TESTER).username

    def log_in(address, typed, claimed):
        trust = ssl.create_default_context(cadata=certificate()[0])
        transport = httpx.HTTPTransport(verify=trust, local_address=address)
        with httpx.Client(base_url=cluster.url, transport=transport, timeout=30) as http:
            token = http.get("/admin/login/").cookies["csrftoken"]
            form = {"username": name, "password": typed, "csrfmiddlewaretoken": token}
            headers = {"X-Forwarded-For": claimed, "Origin": cluster.url}
            return http.post("/admin/login/", data=form, headers=headers).status_code

    guesses = [log_in("127.0.0.3", "wrong", claimed=f"192.0.2.{n}") for n in range(5)]
    assert guesses == [200, 200, 200, 200, 429]
    assert log_in("127.0.0.3", password, claimed="127.0.0.4") == 429
    assert log_in("127.0.0.4", password, claimed="127.0.0.3") == 302


def test_no_proxy_is_trusted_unasked(world, gateway):
    with httpx.Client(base_url=gateway.url, trust_env=False) as http:
        assert fail_to_log_in(http, world.person()) == "127.0.0.1"


def test_the_console_keeps_to_https(cluster):
    secure, plain = cluster.http.get("/admin/login/"), cluster.nodes[0].http.get("/admin/login/")
    assert "max-age=31536000" in secure.headers["Strict-Transport-Security"]
    assert "Secure" in secure.headers["Set-Cookie"]
    assert plain.headers["Location"] == f"{cluster.url}/admin/login/"


def test_the_deployment_check_is_clean(cluster):
    command = [sys.executable, MANAGE, "check", "--deploy", "--fail-level", "WARNING"]
    assert subprocess.run(command, env=cluster.nodes[0].env).returncode == 0


def test_a_trusted_proxy_must_be_an_address(gateway):
    result = gateway.reach("web", env={"REACH_TRUSTED_PROXIES": "nginx"}, check=False)
    assert result.stderr.startswith("REACH_TRUSTED_PROXIES takes addresses")


def test_nothing_is_left_in_a_poolers_sessions(cluster):
    cluster.nodes[1].reach("migrate")
    left = """
        SELECT current_setting('enable_seqscan'), (SELECT count(*) FROM pg_prepared_statements),
            (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())
    """
    with psycopg.connect(cluster.pooler.url, autocommit=True, prepare_threshold=None) as pooled:
        assert {pooled.execute(left).fetchone() for _ in range(12)} == {("on", 0, 0)}


def test_nginx_does_not_resend_a_write_whose_gateway_crashed(world, cluster):
    """Last, since it leaves a gateway down."""
    world.upstream.reply(HANG, Reply())
    body, (victim, other) = {"reach_name": world.write()}, cluster.nodes
    cluster.nginx.start()  # afresh, so that it begins with the first gateway
    with ThreadPoolExecutor() as pool:
        response = pool.submit(world.request, "POST", "/reach", json=body)
        eventually(lambda: world.sent)
        victim.web.kill()
        assert response.result().status_code == 502
    assert len(world.sent) == 1
    assert other.is_ready()
