"""Postgres from the event loop, for the statements on a call's path.

Django's async ORM costs a thread hop for each query, which is more than the rest of a call.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Sequence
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
from runtime.statements import Statements

_UNAVAILABLE = (psycopg.OperationalError, ReadOnlySqlTransaction, TimeoutError)
_LARGE_ROWS = "large rows"
log = logging.getLogger(__name__)


class AsyncConnection:
    """One connection, opened when first needed and again after it breaks.

    `async with` gives its `Statements` to one task at a time, and raises `BackendUnavailable`.
    """

    def __init__(self, purpose: str) -> None:
        self._statements: Statements | None = None
        self._lock = asyncio.Lock()
        self._was_unavailable = False

    async def rows(self, sql: str, *values: Any) -> list[tuple[Any, ...]]:
        """Run one statement and commit it."""
        async with self as statements:
            return await statements.rows(sql, *values)

    async def __aenter__(self) -> Statements:
        await self._lock.acquire()
        if self._statements and self._statements.is_open:
            return self._statements
        try:
            await self.aclose()
            self._statements = await Statements.connect(settings.DATABASE_URL)
        except BaseException as error:
            await self.__aexit__(None, error, None)
            raise
        return self._statements

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            if error is None:
                self._was_unavailable = False
            elif isinstance(error, _UNAVAILABLE):
                await self.aclose()  # After a failover, the next connection finds the new primary.
                if not self._was_unavailable:
                    log.warning("Postgres is unavailable: %s", str(error) or "timed out")
                self._was_unavailable = True
                raise BackendUnavailable("Postgres") from error
            elif self._statements and not self._statements.is_idle:
                await self.aclose()
        finally:
            self._lock.release()

    async def aclose(self) -> None:
        if statements := self._statements:
            self._statements = None
            await statements.aclose()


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
