"""A script keeps working when Redis forgets it or closes its connection."""

import pytest

from runtime import redis, resources
from runtime.errors import BackendUnavailable
from tests.harness.event_loop import in_event_loop

pytestmark = pytest.mark.usefixtures("gateway")


@in_event_loop
async def test_it_runs_once_each_time_whatever_redis_has_lost():
    script = resources.get(redis.Script, "return redis.call('INCRBY', KEYS[1], ARGV[1])")
    key = "test:script"
    assert [await script.run([key], b"1"), await script.run([key], b"1")] == [1, 2]
    await redis.client().script_flush()
    assert await script.run([key], b"1") == 3
    [own] = [one for one in await redis.client().client_list() if one["cmd"] == "eval"][-1:]
    await redis.client().client_kill_filter(own["id"])
    assert await script.run([key], b"1") == 4


@in_event_loop
async def test_an_error_in_a_script_is_reported():
    with pytest.raises(BackendUnavailable):
        await resources.get(redis.Script, "return redis.error_reply('no')").run([], b"")
