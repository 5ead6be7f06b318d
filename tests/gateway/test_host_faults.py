"""A web process whose clock is wrong, whose storage fails or whose code raises tells the truth."""

import os

import pytest

from api import sse
from gateway.models import Call
from runtime.streams import Stream
from tests.harness import Installation, Reply
from tests.harness.event_loop import in_event_loop
from tests.harness.world import World, call_id, error

pytestmark = pytest.mark.slow

# Python imports this when the web process starts.
FAULTS = """
import time

from django.core.files.storage import FileSystemStorage


def fail(*_, **__):
    raise RuntimeError("The bucket is gone.")


true_time = time.time
time.time = lambda: true_time() - 15
FileSystemStorage.save = fail
"""


@pytest.fixture(scope="module")
def faulty(gateway):
    with Installation({"REACH_HOME": str(gateway.home)}) as node:
        (node.scratch / "sitecustomize.py").write_text(FAULTS)
        path = [str(node.scratch), *filter(None, [os.environ.get("PYTHONPATH")])]
        node.web.env["PYTHONPATH"] = os.pathsep.join(path)
        with node.web:
            yield node


@pytest.fixture
def world(faulty, upstream):
    return World(faulty, upstream)


def test_a_declined_write_fails_although_the_hosts_clock_is_behind(world):
    world.upstream.reply(Reply(402, delay=1.8))
    reply = world.call(world.write())
    assert error(reply) == "UPSTREAM_ERROR"
    assert [row.status for row in world.records()] == ["error"]


def test_a_deadline_is_counted_on_the_databases_clock(world):
    reply = world.call(world.write(), expects_response=False, ttl=10)
    assert world.follow(reply)["code"] == 0


def test_a_write_succeeds_although_its_long_result_cannot_be_stored(world):
    world.upstream.reply(Reply(json="long " * 5000))

    reply = world.call(world.write(), path="/execute")

    for seen in (reply, world.follow(reply)):
        assert (seen["code"], "result_ref" in seen["metadata"]) == (0, False)
        assert "The rest is not kept." in seen["data"]
    assert Call.objects.get(pk=call_id(reply)).state == "succeeded"


def test_an_upload_to_a_failing_storage_is_refused_as_unavailable(world):
    world.read()
    assert world.request("POST", "/files", content=b"text").json()["error"]["code"] == "UNAVAILABLE"


@in_event_loop
async def test_a_stream_ends_when_its_call_raises():
    async def broken():
        raise RuntimeError

    response = await sse.respond(Stream(), broken())

    [event] = [event async for event in response.streaming_content]
    assert event.startswith(b"event: result")
    assert b"OUTCOME_UNKNOWN" in event
