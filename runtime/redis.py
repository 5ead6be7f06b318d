"""Redis, which holds only what may be lost.

A command or script that names several keys must have them in one hash slot, for Redis Cluster.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from functools import cache
from hashlib import sha1
from typing import Any, cast

import hiredis
import redis.asyncio
import redis.retry
from django.conf import settings
from redis.asyncio import Connection, Redis, SentinelManagedConnection, SSLConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import MovedError, NoScriptError, ReadOnlyError, RedisError

from runtime import resources
from runtime.errors import BackendUnavailable, ConfigError
from runtime.redis_url import TIMEOUTS, RedisUrl
from runtime.timeouts import Timeout

# A command is sent once more, on a new connection, after each of these. A restarted server has
# dropped the old connection, and a primary that was demoted refuses or redirects writes.
_RECONNECT_AFTER = (redis.ConnectionError, redis.TimeoutError, ReadOnlyError, MovedError)
# With redis-py's default of 100, one caller's burst would make other callers' commands fail.
_MAX_CONNECTIONS = 10_000
_PROBE_KEY = "reach:probe"
_PROBE_EVERY_S = 1
_QUIET_S = 5


class _SentinelConnection(SentinelManagedConnection):
    async def send_packed_command(self, command: Any, check_health: bool = True) -> None:
        # For a retry, redis-py would reconnect to the same server without asking the sentinels.
        if not self.is_connected:
            await self.connect()  # type: ignore[no-untyped-call]
        await super().send_packed_command(command, check_health)


class _SentinelTlsConnection(_SentinelConnection, SSLConnection):
    pass


def client() -> Redis:
    return resources.get(_connect)


def _connect(retries: int = 1) -> Redis:
    retry = Retry(NoBackoff(), retries, _RECONNECT_AFTER)
    return cast(Redis, _open(redis.asyncio, retry, _SentinelConnection, _SentinelTlsConnection))


@cache
def blocking_client() -> redis.Redis:
    retry = redis.retry.Retry(NoBackoff(), 1, _RECONNECT_AFTER)
    classes = redis.SentinelManagedConnection, redis.SentinelManagedSSLConnection
    return cast(redis.Redis, _open(redis, retry, *classes))


def _open(library: Any, retry: object, sentinel_class: type, sentinel_tls_class: type) -> Any:
    """`library` is `redis` or `redis.asyncio`, which have the same names."""
    url = RedisUrl.parse(settings.REDIS_URL)
    options = {"retry": retry, "max_connections": _MAX_CONNECTIONS, **TIMEOUTS}
    if not url.sentinels:
        return library.Redis.from_url(url.server_url(), **options)
    options |= library.connection.parse_url(url.server_url())
    options["connection_class"] = sentinel_tls_class if url.uses_tls else sentinel_class
    sentinel = library.Sentinel(url.sentinels, sentinel_kwargs=url.sentinel_options())
    return sentinel.master_for(url.service, **options)


class Script:
    """A Lua script for the path of every call. One task runs it at a time.

    It keeps a connection, since the client's own way to send takes twice the CPU.
    """

    def __init__(self, source: str) -> None:
        self._source, self._digest = source, sha1(source.encode()).hexdigest()
        self._pool = client().connection_pool
        self._timeout_s = self._pool.connection_kwargs["socket_timeout"]
        self._connection: Connection | None = None

    async def run(self, keys: list[str], argument: bytes) -> Any:
        """Raises `BackendUnavailable`."""
        arguments = len(keys), *keys, argument
        try:
            return await self._send("EVALSHA", self._digest, *arguments)
        except (RedisError, OSError) as error:
            with translate_errors():
                if not isinstance(error, (NoScriptError, OSError, *_RECONNECT_AFTER)):
                    raise
                await self.aclose()
                return await self._send("EVAL", self._source, *arguments)

    async def aclose(self) -> None:
        if connection := self._connection:
            self._connection = None
            connection.socket_timeout = self._timeout_s
            await connection.disconnect(nowait=True)
            await self._pool.release(connection)

    async def _send(self, *command: Any) -> Any:
        if self._connection is None or self._connection.should_reconnect():  # type: ignore[no-untyped-call]
            await self.aclose()
            self._connection = await self._pool.get_connection()  # type: ignore[no-untyped-call]
            # With a timeout of its own, the connection would start a task for each write.
            self._connection.socket_timeout = None
        with Timeout(self._timeout_s):
            await self._connection.send_packed_command(hiredis.pack_command(command), False)
            return await self._connection.read_response()


@contextmanager
def translate_errors() -> Iterator[None]:
    try:
        yield
    except (RedisError, OSError) as error:
        raise BackendUnavailable("Redis") from error


def check() -> None:
    """Raises `ConfigError` if this Redis can never work, and `BackendUnavailable` if it is down."""
    with translate_errors():
        try:
            # These keys are spread over the hash slots, so some belong to each shard of a cluster.
            reads = blocking_client().pipeline(transaction=False)
            for number in range(64):
                reads.get(f"{_PROBE_KEY}:{number}")
            reads.execute()
        except MovedError:
            raise ConfigError(
                "REDIS_URL names a Redis Cluster that redirects clients to other nodes, and Celery "
                "cannot follow a redirect. Use a Redis with cluster mode off, Sentinel, or one "
                "address that serves every hash slot, such as the primary of a single shard."
            ) from None
        except (ValueError, TypeError) as error:
            raise ConfigError(f"REDIS_URL has an option that is not valid: {error}") from None


async def probe(server: Redis) -> None:
    """Make a small write, since a replica and a full Redis still answer a PING."""
    with translate_errors():
        await server.set(_PROBE_KEY, "", ex=60)


async def keep_following_primary() -> None:
    """Replace every connection after a failover.

    A connection that only reads, publishes or subscribes gets no error from a demoted primary.
    So one more connection, which never retries, writes each second to notice the change.
    """
    has_failed = False
    async with _connect(retries=0) as watcher:
        while True:
            try:
                await probe(watcher)
                if has_failed:
                    await _replace_connections()
                has_failed = False
            except BackendUnavailable:
                has_failed = True
            await asyncio.sleep(_PROBE_EVERY_S)


async def _replace_connections() -> None:
    with translate_errors():
        pool = client().connection_pool
        await pool.update_active_connections_for_reconnect()  # type: ignore[no-untyped-call]
        await pool.disconnect(inuse_connections=False)
        blocking_client().connection_pool.disconnect(inuse_connections=False)


async def subscribe(channel: str) -> AsyncIterator[bytes | None]:
    """Give each message, and None after subscribing and whenever the channel has been quiet."""
    with translate_errors():
        while True:
            async with client().pubsub() as subscription:
                await subscription.subscribe(channel)
                while subscription.connection and not subscription.connection.should_reconnect():
                    message = await subscription.get_message(timeout=_QUIET_S)
                    yield message["data"] if message and message["type"] == "message" else None
