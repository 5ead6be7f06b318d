"""Postgres from the event loop, for the statements on a call's path.

Django's async ORM costs a thread hop for each query, which is more than the rest of a call.
"""

import asyncio
import logging
import select
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import psycopg
from django.conf import settings
from django.db import models
from psycopg.errors import ReadOnlySqlTransaction

from runtime import jsontext, resources
from runtime.batching import Batcher, Item, Result
from runtime.byte_budget import SMALL_BYTES
from runtime.errors import BackendUnavailable

Cursor = psycopg.AsyncCursor[tuple[Any, ...]]

TIMEOUT_S = 8
_LARGE_ROWS = "large rows"
log = logging.getLogger(__name__)


class AsyncConnection:
    """One connection, opened when first needed and again after it breaks."""

    def __init__(self, purpose: str) -> None:
        self._cursor: Cursor | None = None
        self._lock = asyncio.Lock()
        self._was_unavailable = False

    async def rows(self, sql: str, *values: Any) -> list[tuple[Any, ...]]:
        """Run one statement and commit it."""
        async with self.cursor() as cursor:
            return await fetch(cursor, sql, *values)

    @asynccontextmanager
    async def cursor(self) -> AsyncIterator[Cursor]:
        async with self._lock:
            try:
                async with asyncio.timeout(TIMEOUT_S):
                    if self._cursor is None or _is_closed(self._cursor):
                        await self.aclose()
                        self._cursor = await _connect()
                    yield self._cursor
            except (psycopg.OperationalError, ReadOnlySqlTransaction, TimeoutError) as error:
                await self.aclose()  # after a failover, the next one finds the new primary
                if not self._was_unavailable:
                    log.warning("Postgres is unavailable: %s", str(error) or "timed out")
                self._was_unavailable = True
                raise BackendUnavailable("Postgres") from error
            self._was_unavailable = False

    async def aclose(self) -> None:
        if self._cursor:
            await self._cursor.connection.close()
            self._cursor = None


def connection(purpose: str) -> AsyncConnection:
    """Each kind of batched statement has its own, so a process holds only about ten."""
    return resources.get(AsyncConnection, purpose)


def for_large_rows() -> AsyncConnection:
    """Small statements never use this connection, so they never wait behind a large one."""
    return connection(_LARGE_ROWS)


def batched_by_size(
    purpose: str, size: Callable[[Any], int]
) -> Callable[
    [Callable[[AsyncConnection, list[Item]], Awaitable[Sequence[Result]]]],
    Callable[[Item], asyncio.Future[Result]],
]:
    """Like `batched`, but large items have batches of their own, on the connection for them."""

    def decorate(handle: Any) -> Callable[[Item], asyncio.Future[Result]]:
        def batcher(is_large: bool) -> Batcher[Any, Any]:
            return Batcher(partial(handle, connection(_LARGE_ROWS if is_large else purpose)), size)

        return lambda item: resources.get(batcher, size(item) > SMALL_BYTES)(item)

    return decorate


async def rows(sql: str, *values: Any) -> list[tuple[Any, ...]]:
    """Run and commit a statement that is too rare to need a connection of its own."""
    return await connection("shared").rows(sql, *values)


async def fetch(cursor: Cursor, sql: str, *values: Any) -> list[tuple[Any, ...]]:
    await cursor.execute(sql, values, prepare=True)
    return [] if cursor.rownumber is None else await cursor.fetchall()


def json_batch(rows: Collection[Any]) -> str:
    """Many rows as one JSON parameter: far cheaper than a parameter for each column of each."""
    return jsontext.dumps(rows).decode()


def columns(model: type[models.Model], of: str = "") -> str:
    """The columns that an insert supplies, qualified if `of` names a table."""
    supplied = (f for f in model._meta.concrete_fields if not isinstance(f, models.AutoField))
    return ", ".join(f'{of}{of and "."}"{field.column}"' for field in supplied)


def insert_sql(model: type[models.Model], deadlines: Collection[str] = ()) -> str:
    """A statement that inserts a `batch` of this model's rows, which it calls `new`.

    With `deadlines`, the row's `created_at` becomes the database's time, and those columns keep
    their distance from it. So this host's clock does not affect when they come due.
    """
    table, names = model._meta.db_table, columns(model)
    shifted = ("created_at", *deadlines) if deadlines else ()
    values = ", ".join(
        f"now() + ({name} - created_at)" if name.strip('"') in shifted else name
        for name in names.split(", ")
    )
    return (
        f"INSERT INTO {table} ({names}) "
        f"SELECT {values} FROM json_populate_recordset(NULL::{table}, %s) AS new"
    )


async def _connect() -> Cursor:
    connection = await psycopg.AsyncConnection.connect(
        settings.DATABASE_URL, autocommit=True, connect_timeout=3, client_encoding="utf8"
    )
    cursor = connection.cursor()
    await cursor.execute("SELECT pg_backend_pid()")
    if await cursor.fetchone() == (connection.info.backend_pid,):
        # A plan made while a table is still empty would otherwise go on scanning it as it grows.
        await cursor.execute("SET enable_seqscan = off; SET jit = off")
    else:
        # A pooler greeted us with a made-up pid. Its sessions are shared, so leave nothing in them.
        connection.prepare_threshold = None
    return cursor


def _is_closed(cursor: Cursor) -> bool:
    """An idle connection has something to read only when the server has closed it."""
    if cursor.connection.closed:
        return True
    poll = select.poll()
    poll.register(cursor.connection.fileno(), select.POLLIN)
    return bool(poll.poll(0))
