"""Running statements on one Postgres connection, through psycopg's interface to libpq.

A psycopg cursor takes three times the CPU for a statement, and every call makes two of them.
"""

import asyncio
import itertools
import select
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, Self

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, Format, TransactionStatus
from psycopg.pq.abc import PGresult

from runtime.timeouts import Timeout

TIMEOUT_S = 8
_CANCEL_TIMEOUT_S = 3


class Statements:
    """One task uses it at a time. A statement that takes too long raises `TimeoutError`."""

    def __init__(self, connection: psycopg.AsyncConnection[Any]) -> None:
        self._connection, self._libpq = connection, connection.pgconn
        self._adapters = Transformer(connection)
        # This maps a statement's text and its parameters' types to its prepared name.
        self._prepared: dict[object, bytes] | None = None
        # A name is never used twice, since the server may have prepared a cancelled statement.
        self._numbers = itertools.count()
        self._results: list[PGresult] = []
        self._loop, self._socket = asyncio.get_running_loop(), connection.fileno()
        self._answered: asyncio.Future[None] | None = None
        self._is_watched, self._had_idle_input = True, False
        self._input = select.poll()
        self._input.register(self._socket, select.POLLIN)
        # It reads between statements too, and so notices when the server closes the connection.
        self._loop.add_reader(self._socket, self._read)

    @classmethod
    async def connect(cls, url: str) -> Self:
        with Timeout(TIMEOUT_S):
            connection = await psycopg.AsyncConnection.connect(
                url, autocommit=True, connect_timeout=3, client_encoding="utf8"
            )
        self = cls(connection)
        try:
            # A pooler reports a false process id. Its sessions are shared, so we set nothing.
            if await self.rows("SELECT pg_backend_pid()") == [(connection.info.backend_pid,)]:
                # A plan made while a table is empty would otherwise go on scanning it as it grows.
                await self.run("SET enable_seqscan = off; SET jit = off")
                self._prepared = {}
        except BaseException:
            await self.aclose()
            raise
        return self

    @property
    def is_open(self) -> bool:
        """Input between statements, read or not, means that the server is closing it."""
        return self._is_watched and not (self._had_idle_input or self._input.poll(0))

    @property
    def is_idle(self) -> bool:
        """Whether no statement or transaction is in progress."""
        return self._libpq.transaction_status == TransactionStatus.IDLE

    async def rows(self, sql: str, *values: Any, binary: bool = False) -> list[tuple[Any, ...]]:
        """Run one statement, which has `%s` for each value. `binary` is quicker for large bytes."""
        libpq, adapters = self._libpq, self._adapters
        dumped = adapters.dump_sequence(values, [PyFormat.AUTO] * len(values))
        types, formats = adapters.types, adapters.formats
        wanted = Format.BINARY if binary else Format.TEXT
        if self._prepared is None:
            libpq.send_query_params(_numbered(sql, len(values)), dumped, types, formats, wanted)
        else:
            if (name := self._prepared.get((sql, types))) is None:
                name = b"s%d" % next(self._numbers)
                libpq.send_prepare(name, _numbered(sql, len(values)), types)
                await self._result()
                self._prepared[sql, types] = name
            libpq.send_query_prepared(name, dumped, formats, wanted)
        result = await self._result()
        if not (count := result.ntuples):
            return []
        adapters.set_pgresult(result)
        rows = adapters.load_rows(0, count, tuple)
        adapters.set_pgresult(None)
        return rows

    async def run(self, sql: str) -> None:
        """Run any number of statements that take no values."""
        self._libpq.send_query(sql.encode())
        await self._result()

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        """After an error the transaction stays open, until closing the connection rolls it back.

        Its statements share one timeout, so that a lease that it stores has not ended by then.
        """
        with Timeout(TIMEOUT_S):
            await self.run("BEGIN")
            yield
            await self.run("COMMIT")

    async def aclose(self) -> None:
        """The server would go on with a statement in progress, so that is cancelled first."""
        self._stop_watching()
        try:
            with suppress(psycopg.Error):
                if self._libpq.transaction_status == TransactionStatus.ACTIVE:
                    await self._connection.cancel_safe(timeout=_CANCEL_TIMEOUT_S)
        finally:
            await self._connection.close()

    async def _result(self) -> PGresult:
        """Wait for the answer to what was just sent."""
        self._answered = self._loop.create_future()
        if self._libpq.flush():
            self._loop.add_writer(self._socket, self._write)
        try:
            with Timeout(TIMEOUT_S):
                await self._answered
            for result in self._results:
                if result.status == ExecStatus.FATAL_ERROR:
                    raise error_from_result(result)
            return result
        finally:
            self._answered, self._results = None, []

    def _write(self) -> None:
        try:
            if not self._libpq.flush():
                self._loop.remove_writer(self._socket)
        except psycopg.OperationalError as error:
            self._fail(error)

    def _read(self) -> None:
        if self._answered is None:
            self._had_idle_input = True
        try:
            self._libpq.consume_input()
            self._take_results()
            # After a reset uvloop calls this only once, so it reads until it gets the error.
            while self._answered and not self._answered.done() and self._input.poll(0):
                self._libpq.consume_input()
                self._take_results()
        except psycopg.OperationalError as error:
            self._fail(error)

    def _take_results(self) -> None:
        while self._answered and not (self._answered.done() or self._libpq.is_busy()):
            if (result := self._libpq.get_result()) is None:
                self._answered.set_result(None)
            else:
                self._results.append(result)

    def _fail(self, error: Exception) -> None:
        self._stop_watching()
        if self._answered and not self._answered.done():
            self._answered.set_exception(error)

    def _stop_watching(self) -> None:
        if self._is_watched:
            self._is_watched = False
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)


def _numbered(sql: str, count: int) -> bytes:
    """The statement with Postgres's own placeholders."""
    return (sql % tuple(f"${number + 1}" for number in range(count))).encode()
