"""The SQLite driver. Each connection has a thread of its own."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from time import monotonic
from typing import Any

from connectors.base import NotSent
from connectors.servers import Server
from connectors.sql.parameters import Parameter
from connectors.sql.session import BATCH_ROWS, DatabaseError, Query, Session
from connectors.values import BadValue

_STEPS_PER_DEADLINE_CHECK = 10_000


async def connect(server: Server, path: str) -> Session:
    try:
        # `rw` never creates the file, so a mistyped path is an error, not an empty database.
        uri = f"{Path(path).as_uri()}?mode=rw"
        connection = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
    except sqlite3.Error:
        raise NotSent("its file cannot be opened", transient=False) from None
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    connection.execute("PRAGMA foreign_keys = ON")
    return _Session(connection)


class _Session(Session):
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._thread = ThreadPoolExecutor(1, "sqlite")
        self._closed = False

    @property
    def reusable(self) -> bool:
        return not self._closed and not self._connection.in_transaction

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._thread.submit(self._connection.close)
            self._thread.shutdown(wait=False)

    async def begin(self, query: Query) -> None:
        """`run` begins the transaction. That saves a thread switch, and a file needs no ping."""

    async def run(self, query: Query) -> None:
        await self._in_thread(self._run, query)

    async def commit(self) -> None:
        await self._end(self._connection.commit)

    async def rollback(self) -> bool:
        if self._connection.in_transaction:
            await self._end(self._connection.rollback)
        return True

    async def _end(self, ending: Callable[[], None]) -> None:
        self._connection.set_progress_handler(None, 0)
        await self._in_thread(ending)

    async def _in_thread(self, step: Callable[..., None], *arguments: Any) -> None:
        try:
            await asyncio.get_running_loop().run_in_executor(self._thread, step, *arguments)
        except (sqlite3.Error, OverflowError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code == sqlite3.SQLITE_IOERR:
                raise OSError from None
            timed_out = code in (sqlite3.SQLITE_INTERRUPT, sqlite3.SQLITE_BUSY)
            raise DatabaseError(str(error), timed_out=timed_out) from None

    def _run(self, query: Query) -> None:
        connection, rows = self._connection, query.rows
        connection.set_progress_handler(
            lambda: self._closed or monotonic() > query.deadline, _STEPS_PER_DEADLINE_CHECK
        )
        connection.executescript(
            f"PRAGMA query_only = {not query.is_write}; PRAGMA busy_timeout = {query.ms_left};"
            + ("BEGIN IMMEDIATE" if query.is_write else "")
        )
        changes = connection.total_changes
        with closing(connection.execute(query.text, list(map(_value, query.parameters)))) as cursor:
            rows.columns = [column[0] for column in cursor.description or ()]
            while batch := cursor.fetchmany(BATCH_ROWS):
                rows.add(batch)
                if rows.truncated and not query.is_write:
                    break
        # `rowcount` misses a statement that starts with WITH, and `changes()` alone may be stale.
        if connection.total_changes != changes:
            [rows.affected] = connection.execute("SELECT changes()").fetchone()


def _value(parameter: Parameter) -> str | bytes | int | float | None:
    value = parameter.scalar()
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise BadValue(parameter.name, "does not fit the 64 bits of SQLite's integers")
    return value
