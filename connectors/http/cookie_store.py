"""Keeping each session's cookies in Redis, encrypted, so that every process can return them.

A call goes on without its cookies when Redis is slow or unavailable.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from time import monotonic, time
from typing import Any

from yarl import URL

from connectors.base import Outbound
from connectors.http.cookies import Cookies
from runtime import background, keyring, redis, resources
from runtime.batching import batched
from runtime.errors import BackendUnavailable

IDLE_S = 24 * 3600
# For each owner and connector. The sessions whose cookies changed longest ago lose them first.
MAX_SESSIONS = 1000
_MAX_WAIT_S = 1
# The ids of the connectors whose upstreams set cookies, and the channel that announces a new one.
_SETTERS = "reach:cookies:connectors"

Command = tuple[Any, ...]


class _Setters:
    """This process's copy of `_SETTERS`. It saves all other connectors a round trip."""

    def __init__(self) -> None:
        self.ids: set[int] = set()
        self.was_read = asyncio.Event()
        listening = background.retry_until_available(self._listen)
        self._task = asyncio.create_task(listening, context=Context())

    async def _listen(self) -> None:
        try:
            async for message in redis.subscribe(_SETTERS):
                if message:
                    self.ids.add(int(message))
                else:
                    with redis.translate_errors():
                        self.ids.update(map(int, await redis.client().smembers(_SETTERS)))
                    self.was_read.set()
        finally:
            self.was_read.set()

    async def aclose(self) -> None:
        while self._task.cancel():  # The Redis client can miss a cancellation while it sends.
            await asyncio.wait([self._task], timeout=0.1)


class StoredCookies(Cookies):
    """The cookies of one owner's session, at one origin of a connector, for one account."""

    def __init__(self, origin: URL, outbound: Outbound, credentials: Sequence[str]) -> None:
        """`credentials` are the connector's. A cookie from an earlier login is not returned."""
        super().__init__(origin)
        self._outbound, self._credentials = outbound, credentials
        self._fields: set[str] = set()

    async def fetch(self, deadline: float) -> None:
        setters, connector = resources.get(_Setters), self._outbound.connector
        if setters.was_read.is_set() and connector not in setters.ids:
            return
        async with _best_effort(deadline):
            await setters.was_read.wait()
            if connector in setters.ids:
                key = self._keys()[1]
                stored, _ = await _run([("HGETALL", key), ("EXPIRE", key, IDLE_S)])
                self._fields, decrypt = set(map(bytes.decode, stored)), keyring.current().decrypt
                self.load(decrypt(value.decode()).decode() for value in stored.values())

    async def save(self, deadline: float) -> None:
        """Each cookie is a field of its own, so concurrent calls keep each other's changes."""
        changed, deleted = self.changes()
        if not (changed or deleted):
            return
        (index, key), connector = self._keys(), self._outbound.connector
        encrypt = keyring.current().encrypt
        expired = self._fields.difference(map(_digest, self._loaded))
        commands = [
            ("SADD", _SETTERS, connector),
            ("ZADD", index, time(), key),
            ("ZRANGE", index, 0, -MAX_SESSIONS - 1),
            *(("HDEL", key, field) for field in (*expired, *map(_digest, deleted))),
            *(("HSET", key, _digest(name), encrypt(changed[name].encode())) for name in changed),
            ("EXPIRE", key, IDLE_S),
            ("EXPIRE", index, IDLE_S),
        ]
        known = resources.get(_Setters).ids
        async with _best_effort(deadline):
            is_new, _, evicted, *_ = await _run(commands)
            more: list[Command] = [
                command for old in evicted for command in (("DEL", old), ("ZREM", index, old))
            ]
            if is_new or connector not in known:
                known.add(connector)
                more.append(("PUBLISH", _SETTERS, connector))
            if more:
                await _run(more)

    def _keys(self) -> tuple[str, str]:
        """The keys of the owner's list of sessions, and of this session's cookies."""
        outbound = self._outbound
        account = outbound.token and outbound.token.account
        index = f"reach:cookies:{_digest(outbound.connector, *outbound.caller)}"
        own = _digest(outbound.session, account, str(self._origin), self._credentials)
        return index, f"{index}:{own}"


def _digest(*values: object) -> str:
    return keyring.current().digest(b"cookies", repr(values).encode()).hex()[:32]


@asynccontextmanager
async def _best_effort(deadline: float) -> AsyncIterator[None]:
    """Most of the call's time is left to the upstream."""
    with suppress(BackendUnavailable, TimeoutError):
        async with asyncio.timeout(min(_MAX_WAIT_S, (deadline - monotonic()) / 4)):
            yield


@batched
async def _run(batch: list[list[Command]]) -> list[list[Any]]:
    pipeline = redis.client().pipeline(transaction=False)
    for commands in batch:
        for command in commands:
            pipeline.execute_command(*command)
    with redis.translate_errors():
        results = iter(await pipeline.execute())
    return [[next(results) for _ in commands] for commands in batch]
