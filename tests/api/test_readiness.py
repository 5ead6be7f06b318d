"""`/readyz` is public, so asking often costs the services no more than asking once."""

import asyncio
from types import SimpleNamespace

from api.rest import readiness
from gateway.results import quota
from runtime import redis
from tests.harness.event_loop import in_event_loop


@in_event_loop
async def test_everyone_who_asks_within_a_second_shares_one_check(gateway, monkeypatch):
    probes, probe = [], redis.probe
    monkeypatch.setattr(readiness, "FRESH_S", 60)
    monkeypatch.setattr(redis, "probe", lambda server: probes.append(server) or probe(server))

    answers = await asyncio.gather(*(readiness.current() for _ in range(50)))

    assert {answer.status for answer in (*answers, await readiness.current())} == {"ok"}
    assert len(probes) == 1


@in_event_loop
async def test_a_full_disk_makes_the_gateway_unready(gateway, monkeypatch):
    monkeypatch.setattr(quota.shutil, "disk_usage", lambda _: SimpleNamespace(free=4096))
    assert await readiness.current() == readiness.Readiness("unavailable", True, True, disk=False)
