"""Finding out whether this process can take calls. Anyone may ask, so the answer is shared."""

import asyncio
import tempfile
from contextlib import suppress
from contextvars import Context
from pathlib import Path
from time import monotonic
from typing import Literal

import msgspec
from redis.exceptions import ResponseError

from gateway import snapshot
from gateway.results import quota
from runtime import background, postgres, redis, resources
from runtime.errors import BackendUnavailable

# How long an answer is given again, to everyone who asks.
FRESH_S = 1
MIN_FREE_BYTES = 1024 * 1024
_TIMEOUT_S = 3
# These statements run as one transaction, and change nothing. A read-only database refuses the
# DELETE. The series does not fit in `work_mem`, so Postgres writes about 100 kB to a temporary
# file, which fails if its disk is full.
_POSTGRES_PROBE = """
    DELETE FROM gateway_blob WHERE false;
    SET LOCAL work_mem = '64kB';
    SELECT count(*) FROM generate_series(1, 5000)
"""


class Readiness(msgspec.Struct):
    status: Literal["ok", "degraded", "unavailable"]
    # Whether each takes writes.
    postgres: bool
    redis: bool
    disk: bool


class _LatestCheck:
    task: asyncio.Task[Readiness] | None = None
    started = 0.0


async def current() -> Readiness:
    latest = resources.get(_LatestCheck)
    if latest.task is None or (latest.task.done() and monotonic() - latest.started > FRESH_S):
        latest.task, latest.started = asyncio.create_task(_check(), context=Context()), monotonic()
    found = await asyncio.shield(latest.task)
    if background.stopping.is_set():
        return msgspec.structs.replace(found, status="unavailable")
    return found


async def _check() -> Readiness:
    has_postgres, redis_state, has_disk = await asyncio.gather(
        _postgres_takes_writes(), _redis_state(), asyncio.to_thread(_disks_have_room)
    )
    found = has_postgres, redis_state == "up", has_disk
    if not (has_postgres and has_disk) or redis_state == "refusing":
        return Readiness("unavailable", *found)
    return Readiness("ok" if all(found) else "degraded", *found)


async def _postgres_takes_writes() -> bool:
    with suppress(BackendUnavailable, TimeoutError):
        async with asyncio.timeout(_TIMEOUT_S):
            await snapshot.current()
            async with postgres.connection("readiness") as statements:
                await statements.run(_POSTGRES_PROBE)
            return True
    return False


async def _redis_state() -> Literal["up", "refusing", "down"]:
    try:
        await asyncio.wait_for(redis.probe(redis.client()), _TIMEOUT_S)
    except (BackendUnavailable, TimeoutError) as error:
        return "refusing" if isinstance(error.__cause__, ResponseError) else "down"
    return "up"


def _disks_have_room() -> bool:
    folders = quota.local_folder(), Path(tempfile.gettempdir())
    return min(map(quota.free_bytes, folders)) >= MIN_FREE_BYTES
