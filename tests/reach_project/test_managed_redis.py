"""The gateway on the kinds of Redis that are offered as a service: failover, Sentinel, Cluster."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
from django.conf import settings as shared

from bench.redis_failover import HOST, RedisNode, RedisPair
from runtime import pipes, redis
from tests.harness import Installation, eventually, free_port
from tests.harness.event_loop import in_event_loop
from tests.harness.servers import write_certificate
from tests.harness.world import World, error

pytestmark = pytest.mark.slow

GENEROUS = {"capacity": 10**6, "refill_per_second": 10**6}
SCARCE = {"capacity": 2, "refill_per_second": 0.001}


def node_on(redis_url):
    """Processes of the shared installation's database, with a Redis of their own."""
    env = {"DATABASE_URL": shared.DATABASE_URL, "REACH_SECRET_KEY": str(shared.SECRET_KEY)}
    return Installation(env | {"REDIS_URL": redis_url, "REACH_SEARCH_MODEL": "none"})


@contextmanager
def running_on(redis_url):
    with node_on(redis_url) as node, ExitStack() as parts:
        for part in node.web, node.worker:
            parts.callback(part.kill)
            part.begin()
        for part in node.web, node.worker:
            part.wait_until_ready()
        yield node


def uses(server, command):
    return server.client.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)


def celery_consumers(client):
    return [one for one in client.client_list() if one["cmd"] == "brpop"]


def assert_all_parts_use(server, world):
    """The rate limits, the subscription, and Celery's producer and consumer."""
    name = world.read("scarce", rate_limit=SCARCE)
    assert [error(world.call(name)) for _ in range(3)] == [None, None, "RATE_LIMITED"]
    assert server.client.exists(f"reach:{{limit}}:capability:{name}")
    eventually(lambda: server.client.pubsub_numsub("reach:calls") == [("reach:calls", 1)])
    eventually(lambda: celery_consumers(server.client), 20)
    pushed = uses(server, "lpush")
    assert world.follow(world.call(world.write(), expects_response=False))["code"] == 0
    eventually(lambda: uses(server, "lpush") > pushed)
    eventually(lambda: server.client.llen("reach:{celery}:reach") == 0)
    assert world.gateway.worker.pid
    assert world.gateway.http.get("/readyz").json()["status"] == "ok"


def test_celery_reaches_the_embedded_redis_through_its_socket(gateway):
    eventually(lambda: celery_consumers(redis.blocking_client()), 20)


def test_no_call_fails_in_a_failover_whose_old_primary_stays_up(gateway, upstream, tmp_path):
    with RedisPair(tmp_path, free_port) as pair, running_on(pair.url) as node:
        assert_all_parts_use(pair.primary, world := World(node, upstream))
        name, done = world.read(rate_limit=GENEROUS), threading.Event()

        def keep_calling():
            return {world.call(name)["code"] for _ in iter(done.is_set, True)}

        with ThreadPoolExecutor() as pool:
            callers = [pool.submit(keep_calling) for _ in range(2)]
            try:
                eventually(lambda: len(world.sent) > 10)
                pair.fail_over()
                eventually(lambda: uses(pair.primary, "evalsha") > 10)
            finally:
                done.set()
        assert [caller.result() for caller in callers] == [{0}, {0}]
        assert_all_parts_use(pair.primary, World(node, upstream))


@in_event_loop
async def test_a_pipe_stays_open_in_a_failover(gateway, settings, tmp_path):
    async def echo(pipe):
        while True:
            await pipe.send(await pipe.receive())

    with RedisPair(tmp_path, free_port) as pair:
        settings.REDIS_URL = pair.url
        pipes.listen("echo", echo)
        with await pipes.connect(pipes.this_process(), "echo", 5) as pipe:
            for message in "before", "after":
                await pipe.send(message)
                assert await pipe.receive() == message
                pair.fail_over()


def test_a_redis_that_refuses_writes_makes_the_gateway_unready(gateway, upstream, tmp_path):
    with (
        RedisNode(tmp_path, free_port()) as server,
        node_on(f"redis://{HOST}:{server.port}") as node,
        node.web,
    ):
        world = World(node, upstream)
        name = world.read(rate_limit=GENEROUS)
        server.client.replicaof(HOST, free_port())
        assert error(world.call(name)) == "UNAVAILABLE"
        eventually(lambda: not node.is_ready())
        assert node.http.get("/readyz").json()["redis"] is False

        server.client.replicaof("NO", "ONE")
        eventually(node.is_ready)
        assert world.call(name)["code"] == 0


def test_sentinel_names_the_primary_before_and_after_a_failover(gateway, upstream, tmp_path):
    with RedisPair(tmp_path, free_port) as pair:
        config = f"sentinel monitor main {HOST} {pair.primary.port} 1"
        sentinel = RedisNode(tmp_path, free_port(), config, is_sentinel=True)
        # The first sentinel in the URL is down.
        url = f"redis+sentinel://{HOST}:{free_port()},{HOST}:{sentinel.port}/main"
        with sentinel, running_on(url) as node:
            assert_all_parts_use(pair.primary, World(node, upstream))

            sentinel.client.execute_command("SENTINEL", "FAILOVER", "main")
            eventually(lambda: sentinel.client.sentinel_master("main")["port"] == pair.replica.port)
            pair.primary.follow(pair.replica)  # The sentinel would do it several seconds later.

            assert_all_parts_use(pair.replica, World(node, upstream))


def test_sentinel_works_with_tls_and_passwords(gateway, upstream, tmp_path):
    crt, key = write_certificate(tmp_path)
    tls = f"tls-cert-file {crt}", f"tls-key-file {key}", f"tls-ca-cert-file {crt}"
    tls += "tls-auth-clients no", "tls-replication yes"
    ports = free_port(), free_port()
    user = "user reach on >p@ss ~* &* +@all"
    primary = RedisNode(tmp_path, free_port(), f"tls-port {ports[0]}", user, *tls)
    monitor = "sentinel resolve-hostnames yes", "sentinel announce-hostnames yes"
    monitor += f"sentinel monitor main localhost {ports[0]} 1", "requirepass other"
    sentinel = RedisNode(
        tmp_path, free_port(), f"tls-port {ports[1]}", *monitor, *tls, is_sentinel=True
    )
    url = f"rediss+sentinel://reach:p%40ss@localhost:{ports[1]}/main/0"
    with primary, sentinel, running_on(f"{url}?sentinel_password=other&ssl_ca_certs={crt}") as node:
        assert_all_parts_use(primary, World(node, upstream))
        assert [one["user"] for one in celery_consumers(primary.client)] == ["reach"]


@contextmanager
def cluster(folder, shards):
    with ExitStack() as running:
        nodes, size = [], 16384 // shards
        for number in range(shards):
            bus = free_port()
            config = "cluster-enabled yes", f"cluster-port {bus}"
            nodes.append(running.enter_context(RedisNode(folder, free_port(), *config)))
            slots = range(number * size, (number + 1) * size)
            nodes[-1].client.execute_command("CLUSTER", "ADDSLOTS", *slots)
            if number:
                nodes[0].client.execute_command("CLUSTER", "MEET", HOST, nodes[-1].port, bus)
        eventually(lambda: nodes[0].client.cluster("INFO")["cluster_state"] == "ok")
        yield nodes[0]


def test_a_cluster_works_if_one_address_serves_every_slot(gateway, upstream, tmp_path):
    with cluster(tmp_path, 1) as server, running_on(f"redis://{HOST}:{server.port}") as node:
        world = World(node, upstream)
        world.agent(rate_limit=GENEROUS, session_rate_limit=GENEROUS)
        assert_all_parts_use(server, world)
        assert "errorstat_CROSSSLOT" not in server.client.info("errorstats")


def test_a_cluster_that_redirects_is_refused_at_the_start(gateway, tmp_path):
    with cluster(tmp_path, 2) as server, node_on(f"redis://{HOST}:{server.port}") as node:
        for command in ["worker"], ["web", "--port", node.port], ["serve", "--port", node.port]:
            refusal = node.reach(*command, check=False)
            assert refusal.returncode == 1
            assert refusal.stderr.startswith("REDIS_URL names a Redis Cluster that redirects")
