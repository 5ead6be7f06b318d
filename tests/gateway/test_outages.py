"""What callers see while a part is unavailable, and afterwards, on an installation of their own."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import redis

from reach_project import home
from tests.harness import HANG, Installation, Reply, Upstream, eventually, free_port
from tests.harness.installation import Command
from tests.harness.world import call_id, error, shaped

pytestmark = pytest.mark.slow

LIMIT = {"capacity": 1000, "refill_per_second": 1000}
CONFIRM = {"capability": "limited", "arguments": {"n": "args.n"}, "expect": "done"}


class Site:
    def __init__(self, installation, upstream):
        self.parts, self.upstream = installation, upstream
        anything = {
            "connector": "up",
            "endpoint": "/",
            "input_schema": {"additionalProperties": {}},
        }
        anything["input_schema"]["type"] = "object"
        manifest = {
            "connectors": [{"name": "up", "base_url": upstream.url}],
            "capabilities": [
                {"name": "read", **anything},
                {"name": "limited", "rate_limit": LIMIT, **anything},
                {"name": "scarce", "rate_limit": {"capacity": 6, "refill_per_second": 0.01}}
                | anything,
                {"name": "write", "method": "POST", **anything},
                {"name": "checked", "method": "POST", "confirm": CONFIRM, **anything},
                {"name": "sensitive", "method": "POST", "sensitive": True, **anything},
            ],
            "agents": [{"name": "bot", "roles": ["bot"]}],
            "acl": {"rules": [{"name": "all", "role": "bot", "allow": "*"}]},
        }
        commands = ("apply", "-"), ("key", "create", "bot")
        _, key = installation.reach_each(*commands, stdin=json.dumps(manifest))
        installation.http.headers["Authorization"] = f"Bearer {key.strip()}"

    def apply(self, **manifest):
        self.parts.reach("apply", "-", input=json.dumps(manifest))

    def call(self, name, payload=None, url="", **fields):
        body = {"reach_name": name, "payload": payload, **fields}
        return shaped(self.parts.http.post(f"{url}/reach", json=body))

    def follow(self, reply, wait=20):
        return shaped(self.parts.http.get(f"/calls/{call_id(reply)}", params={"wait": wait}))

    def expire_leases(self):
        self.parts.execute("UPDATE gateway_call SET due_at = now() WHERE state = 'running'")


@pytest.fixture(scope="module")
def running_site():
    settings = {"REACH_MAX_OPEN_TICKETS": "3", "REACH_SEARCH_MODEL": "none"}
    with Installation(settings) as parts, Upstream() as upstream:
        yield Site(parts.start_parts(), upstream)


@pytest.fixture
def site(running_site):
    running_site.upstream.reply(Reply())
    running_site.upstream.requests.clear()
    return running_site


@pytest.fixture
def caller():
    with ThreadPoolExecutor() as threads:
        yield threads


def test_without_redis_only_limited_calls_are_refused(site):
    site.parts.redis.kill()
    try:
        assert error(site.call("limited")) == "UNAVAILABLE"
        assert [site.call(name)["code"] for name in ("read", "write")] == [0, 0]
        assert site.parts.http.get("/tools", params={"q": "read"}).status_code == 200
        assert site.follow(site.call("write", expects_response=False))["code"] == 0
        eventually(lambda: site.parts.http.get("/readyz").json()["status"] == "degraded")
    finally:
        site.parts.redis.start()
    assert site.call("limited")["code"] == 0


def test_a_queued_write_waits_while_its_confirm_check_cannot_run(site):
    site.upstream.reply(Reply(json={"done": False}), Reply(), Reply(json={"done": True}))
    site.parts.redis.kill()
    try:
        queued = site.call("checked", {"n": 1}, expects_response=False)
        assert site.follow(queued, wait=2)["code"] == 202
    finally:
        site.parts.redis.start()
    assert site.follow(queued)["code"] == 0
    assert [request.method for request in site.upstream.requests] == ["GET", "POST", "GET"]


def test_without_postgres_nothing_is_sent_and_no_data_leaves_unaudited(site, caller):
    site.upstream.reply(Reply(delay=1))
    read = caller.submit(site.call, "read")
    write = caller.submit(site.call, "write", message_id="in-flight")
    eventually(lambda: len(site.upstream.requests) == 2)
    site.parts.postgres.kill()
    try:
        assert [error(site.call(name)) for name in ("read", "write")] == ["UNAVAILABLE"] * 2
        assert (error(read.result()), read.result()["data"]) == ("UNAVAILABLE", None)
        assert error(write.result()) == "OUTCOME_UNKNOWN"
        assert_unready(site, "postgres")
        assert site.parts.http.get("/healthz").status_code == 200
    finally:
        site.parts.postgres.start()
    assert site.follow(write.result())["code"] == 0
    assert len(site.upstream.requests) == 2


def assert_unready(site, part):
    eventually(lambda: not site.parts.is_ready())
    report = site.parts.http.get("/readyz").json()
    assert [name for name, value in report.items() if value is False] == [part]


def test_a_database_that_cannot_write_to_its_disk_makes_the_gateway_unready(site):
    """A test cannot fill the disk, but this setting makes Postgres fail at the same step."""
    site.parts.execute("ALTER SYSTEM SET temp_file_limit = 0")
    site.parts.execute("SELECT pg_reload_conf()")
    try:
        assert_unready(site, "postgres")
    finally:
        site.parts.execute("ALTER SYSTEM RESET temp_file_limit")
        site.parts.execute("SELECT pg_reload_conf()")
    eventually(site.parts.is_ready)


def test_a_database_that_takes_no_writes_is_unavailable_until_it_does(site):
    others = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid()"
    site.parts.execute("ALTER ROLE reach SET default_transaction_read_only = on")
    site.parts.execute(f"{others} AND datname = 'reach'")
    try:
        assert [error(site.call(name)) for name in ("read", "write")] == ["UNAVAILABLE"] * 2
        time.sleep(1.5)  # for each of the worker's jobs to reconnect
        assert_unready(site, "postgres")
    finally:
        site.parts.execute(
            "BEGIN READ WRITE; ALTER ROLE reach RESET default_transaction_read_only; COMMIT"
        )
    assert eventually(lambda: site.call("write")["code"] == site.call("read")["code"] == 0)
    assert error(site.follow(site.call("sensitive", {"n": "sweep"}, ttl=0.1))) == "EXPIRED"


def test_a_write_survives_its_web_process_as_unknown_and_is_not_sent_again(site, caller):
    site.upstream.reply(HANG)
    cut_off = caller.submit(site.call, "write", {"n": "crash"}, message_id="crash")
    eventually(lambda: site.upstream.requests)
    site.parts.web.kill()
    assert isinstance(cut_off.exception(), httpx.TransportError)
    site.parts.web.start()
    site.expire_leases()

    retried = site.call("write", {"n": "crash"}, message_id="crash")

    assert (site.follow(retried)["status"], len(site.upstream.requests)) == ("unknown", 1)


def test_after_a_dead_worker_and_a_flushed_redis_only_a_read_runs_again(site):
    site.upstream.reply(HANG, HANG, Reply())
    read, write = (site.call(n, {"n": 1}, expects_response=False) for n in ("read", "write"))
    eventually(lambda: len(site.upstream.requests) == 2)
    site.parts.worker.kill()
    unstarted = site.call("write", {"n": 2}, expects_response=False)
    redis.Redis(unix_socket_path=str(home.redis_socket(site.parts.home))).flushall()
    site.expire_leases()

    site.parts.worker.start()

    assert [site.follow(reply)["code"] for reply in (read, write, unstarted)] == [0, 424, 0]
    assert sorted(r.method for r in site.upstream.requests) == ["GET", "GET", "POST", "POST"]


def test_a_graceful_stop_lets_calls_finish_and_ends_long_polls(site, caller):
    site.upstream.reply(Reply(delay=1.5))
    ticket = site.call("sensitive", {"n": "poll"}, ttl=30)
    poll = caller.submit(site.follow, ticket, 60)
    queued = site.call("write", {"n": "queued"}, expects_response=False)
    direct = caller.submit(site.call, "write", {"n": "direct"})
    eventually(lambda: len(site.upstream.requests) == 2)

    for stopped in [caller.submit(part.stop) for part in (site.parts.web, site.parts.worker)]:
        stopped.result()
    for started in [caller.submit(part.start) for part in (site.parts.web, site.parts.worker)]:
        started.result()

    assert (direct.result()["code"], poll.result()["status"]) == (0, "awaiting_approval")
    assert site.follow(queued, wait=0)["code"] == 0
    site.parts.http.post(f"/calls/{call_id(ticket)}/cancel")


def test_an_agent_may_have_only_so_many_open_tickets(site, caller):
    replies = list(caller.map(lambda n: site.call("sensitive", {"n": n}), range(6)))
    assert sorted(reply["code"] for reply in replies) == [202] * 3 + [413] * 3


def test_two_web_processes_agree_on_limits_messages_and_changes(site, caller):
    port = free_port()
    urls = [site.parts.url, f"http://127.0.0.1:{port}"] * 6
    with Command(site.parts, "web", "--port", port):
        eventually(lambda: answers(urls[1]), timeout=30)

        limited = caller.map(lambda url: site.call("scarce", url=url)["code"], urls)
        assert sorted(limited) == [0] * 6 + [429] * 6
        for fields in ({"message_id": "both"}, {"metadata": {"session_id": "both"}}):
            list(caller.map(lambda url, f=fields: site.call("write", {"n": 7}, url, **f), urls))
        assert [request.method for request in site.upstream.requests].count("POST") == 2

        site.apply(acl={"rules": [{"name": "no", "role": "bot", "deny": "scarce"}]})
        assert {error(site.call("scarce", url=url)) for url in urls} == {"DENIED"}


def answers(url):
    try:
        return httpx.get(f"{url}/readyz", trust_env=False).is_success
    except httpx.TransportError:
        return False
