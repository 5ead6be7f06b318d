"""The audit log, shipped to a file and to a collector."""

import json
from datetime import timedelta

import pytest
from django.conf import settings
from django.utils import timezone

from audit.models import CallRecord, Cursor
from tests.harness import Installation, Reply, Upstream, eventually

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def collector():
    with Upstream() as server:
        yield server


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("shipped") / "audit.jsonl"


@pytest.fixture(scope="module")
def worker(gateway, collector, file):
    """A second worker of the shared installation, which alone ships."""
    env = {
        "DATABASE_URL": settings.DATABASE_URL,
        "REDIS_URL": settings.REDIS_URL,
        "REACH_SECRET_KEY": str(settings.SECRET_KEY),
        "REACH_AUDIT_FILE": str(file),
        "REACH_AUDIT_URL": collector.url,
        "REACH_AUDIT_AUTHORIZATION": "Bearer collector-token",
    }
    file.write_bytes(b'{"half a line')
    with Installation(env) as other, other.worker:
        yield other.worker


def ids(*bodies):
    lines = [json.loads(line) for body in bodies for line in body.splitlines()]
    return [line["id"] for line in lines if line.get("log") == "calls"]


def every_id():
    return list(CallRecord.objects.order_by("pk").values_list("pk", flat=True))


def test_the_file_gets_every_row_and_seals_that_verify(world, worker, file):
    world.call(world.read(), {"note": "库存\n\u2028"})
    eventually(lambda: ids(file.read_bytes().partition(b"\n")[2]) == every_id())
    assert "intact" in world.gateway.reach("audit", "verify", "--seals", file).stderr


def test_the_collector_misses_nothing_after_an_outage_and_a_restart(world, worker, collector):
    name = world.read()
    world.call(name)
    eventually(lambda: ids(*(sent.body for sent in collector.requests)) == every_id())
    accepted = [sent.body for sent in collector.requests]
    collector.reply(Reply(503, body="no room for collector-token"))
    world.call(name)
    eventually(lambda: "status 503: no room for [secret]" in worker.log())
    worker.stop()
    world.call(name)

    collector.reply(lambda sent: accepted.append(sent.body) or Reply())
    worker.start()

    eventually(lambda: ids(*accepted) == every_id(), timeout=30)
    assert collector.requests[-1].headers["Authorization"] == "Bearer collector-token"


@pytest.mark.parametrize(
    ("refusal", "seconds"),
    [(Reply(429, headers={"Retry-After": "600"}), 600), (Reply(410), 3600)],
    ids=["retry-after", "gone"],
)
def test_a_collector_that_asks_for_a_pause_is_left_alone(
    world, worker, collector, refusal, seconds
):
    cursor = Cursor.objects.filter(consumer="shipping.collector")
    collector.reply(refusal)
    world.call(world.read())

    soon = timezone.now() + timedelta(seconds=seconds - 1)
    paused = eventually(lambda: cursor.filter(log="calls", leased_until__gt=soon).first())
    assert paused.leased_until < soon + timedelta(seconds=20)
    assert paused.last_id < world.records()[0].pk

    collector.reply(Reply())
    eventually(
        lambda: (
            cursor.update(leased_until=None)
            and not cursor.filter(pk=paused.pk, last_id=paused.last_id)
        )
    )
