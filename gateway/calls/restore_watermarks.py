"""Copies of the database's watermark that a restore of the database does not roll back.

They are in this process's memory, the state folder and Redis. Any of them may be lost or behind.
"""

import asyncio
import os
import struct
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from redis.exceptions import RedisError

from runtime import keyring, redis

FILE_PREFIX = "watermark-"
# A Redis that does not answer delays each claim by this much.
REDIS_TIMEOUT_S = 1
_FORMAT = struct.Struct("<qd")


class Copy(NamedTuple):
    counter: int = 0
    # A Unix time, no earlier than `created_at` of any call that was stored at that count.
    time: float = 0


class Copies(NamedTuple):
    highest: Copy
    # The copy in Redis, which all workers write. It is None if Redis did not answer.
    shared: Copy | None


_remembered = Copy()


async def read() -> Copies:
    with suppress(RedisError, OSError):
        async with asyncio.timeout(REDIS_TIMEOUT_S):
            return _with_local(await redis.client().zmscore(_name(), list(Copy._fields)))
    return _with_local(None)


def read_blocking() -> Copies:
    """The same as `read`, for code outside the event loop."""
    with suppress(RedisError, OSError):
        return _with_local(redis.blocking_client().zmscore(_name(), list(Copy._fields)))
    return _with_local(None)


async def save(mark: Copy, *, share: bool) -> None:
    global _remembered
    _remembered = max(_remembered, mark)
    if path := _path():
        with suppress(OSError):  # The state folder may be read-only.
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Overwritten in place, so that another worker never reads an empty file.
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(_FORMAT.pack(*_remembered))
    if share:
        with suppress(RedisError, OSError):
            async with asyncio.timeout(REDIS_TIMEOUT_S):
                await redis.client().zadd(_name(), mark._asdict(), gt=True)


def _with_local(scores: list[float | None] | None) -> Copies:
    shared = None if scores is None else Copy(int(scores[0] or 0), scores[1] or 0)
    on_disk = Copy()
    if path := _path():
        with suppress(OSError, struct.error):
            on_disk = Copy(*_FORMAT.unpack(path.read_bytes()))
    return Copies(max(_remembered, on_disk, shared or Copy()), shared)


@cache
def _name() -> str:
    """It is unique to the installation, since a new database may reuse a Redis or state folder."""
    return FILE_PREFIX + keyring.current().digest(b"watermark", b"").hex()[:16]


@cache
def _path() -> Path | None:
    return Path(folder, _name()) if (folder := os.environ.get("REACH_HOME")) else None
