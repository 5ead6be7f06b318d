"""The driver for MySQL and MariaDB.

The driver holds the whole result of a prepared statement, and streams only that of a plain one.
So values are bound to variables, and a plain EXECUTE passes them to the query.
"""

import asyncio
import logging
import math
import re
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from decimal import Decimal
from functools import partial
from typing import Any

from asyncmy import errors
from asyncmy.connection import Connection
from asyncmy.constants import CLIENT, FIELD_TYPE
from asyncmy.cursors import SSCursor

from connectors.base import NotSent
from connectors.dialling import dial, tls_context
from connectors.http.client import CONNECT_TIMEOUT_S, TLS_REFUSED
from connectors.servers import Server
from connectors.sql.session import BATCH_ROWS, DatabaseError, Query, Session
from connectors.sql.statements import Value
from runtime.background import spawn

_TRANSACTIONAL = frozenset({"select", "with", "insert", "update", "delete", "replace"})
_LOGIN_REFUSED = frozenset({1044, 1045, 1049, 1130, 1698, 3159})
_TIMED_OUT = frozenset({1969, 3024})
_CONTENDED = frozenset({1205, 1213})
# Shutdown and killed connections, then the client's own errors.
_LOST = frozenset({0, 1053, 1152, 1927, 4031, *range(2000, 3000)})
_PARTIAL_ROLLBACK = 1196
# The tables that cannot roll back, and the views, triggers and routines that may lead to one.
_UNSAFE_NAMES = """
    SELECT table_name FROM information_schema.tables
    WHERE table_schema NOT IN ('information_schema', 'performance_schema', 'mysql', 'sys')
        AND coalesce(engine, '') NOT IN (
            SELECT engine FROM information_schema.engines
            WHERE transactions = 'YES' AND savepoints = 'YES'
        )
    UNION SELECT event_object_table FROM information_schema.triggers WHERE trigger_schema <> 'sys'
    UNION SELECT routine_name FROM information_schema.routines WHERE routine_schema <> 'sys'
"""

# asyncmy logs the server's warnings, which quote callers' data.
logging.getLogger("asyncmy").setLevel(logging.ERROR)


def _timestamp(text: str) -> str:
    return text.replace(" ", "T")


# A type that JSON lacks stays as the server's own text, which is exact.
_CONVERSIONS = {
    **dict.fromkeys((FIELD_TYPE.TINY, FIELD_TYPE.SHORT, FIELD_TYPE.INT24, FIELD_TYPE.LONG), int),
    **dict.fromkeys((FIELD_TYPE.LONGLONG, FIELD_TYPE.YEAR), int),
    **dict.fromkeys((FIELD_TYPE.FLOAT, FIELD_TYPE.DOUBLE), float),
    **dict.fromkeys((FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP), _timestamp),
}


async def connect(server: Server, address: str) -> "_Session":
    connection = Connection(  # type: ignore[no-untyped-call]
        host=address,
        port=server.port,
        unix_socket=server.socket or None,
        user=server.user or "root",
        password=server.password.encode(),
        database=server.path or None,
        ssl=tls_context(server),
        charset="utf8mb4",
        conv=_CONVERSIONS,
        # Count the rows that match, as other databases do, even if their values stay the same.
        client_flag=CLIENT.FOUND_ROWS,
        # MySQL 8 needs this to log in without TLS.
        allow_public_key_retrieval=server.tls == "disable",
    )
    try:
        await connection.connect()
        return _Session(connection, server, await _identity(connection))
    except BaseException as error:
        connection.close()
        if not isinstance(error, errors.Error):
            raise
        if isinstance(error.__context__, ssl.SSLError):
            raise NotSent(TLS_REFUSED, transient=False) from None
        if error.args[0] in _LOGIN_REFUSED:
            raise NotSent("it refused the user, password or database", transient=False) from None
        raise ConnectionError from None


async def _identity(connection: Any) -> tuple[str, int] | None:
    """The server's UUID and the thread id. None for MariaDB, whose time limit covers writes."""
    if "MariaDB" in connection.get_server_info():
        return None
    cursor = connection.cursor()
    await cursor.execute("SELECT @@server_uuid, CONNECTION_ID()")
    uuid, thread = await cursor.fetchone()
    return uuid, int(thread)


async def _kill_thread(server: Server, uuid: str, thread: int) -> None:
    """Kill a write whose client has disconnected. MySQL's time limit applies only to SELECT."""
    with suppress(OSError, NotSent, DatabaseError):
        other = await dial(server, partial(connect, server))
        with closing(other):
            # A load balancer may have picked another server, where the id is another thread's.
            if other.identity and other.identity[0] == uuid:
                await asyncio.wait_for(other.command(f"KILL {thread}"), CONNECT_TIMEOUT_S)


class _Session(Session):
    def __init__(self, connection: Any, server: Server, identity: tuple[str, int] | None) -> None:
        self._connection, self._server, self.identity = connection, server, identity
        self._prepared = ""
        self._setter: Any = None
        self._in_transaction = self._writes = False

    @property
    def reusable(self) -> bool:
        return self._connection.connected and not self._in_transaction

    def close(self) -> None:
        self._connection.close()

    def may_commit_itself(self, query: Query) -> bool:
        return query.verb not in _TRANSACTIONAL

    async def may_outlast_rollback(self, query: Query) -> bool:
        """Check on a new connection, because this one may be lost. If that fails, assume yes."""
        try:
            other = await dial(self._server, partial(connect, self._server))
            with closing(other), _translate_errors():
                cursor = other._connection.cursor()
                await cursor.execute(_UNSAFE_NAMES)
                names = [name.lower() for (name,) in await cursor.fetchall()]
        except (OSError, NotSent, DatabaseError):
            return True
        text = query.text.lower()
        words = (rf"(?<!\w){re.escape(name)}(?!\w)" for name in names if name in text)
        return any(re.search(word, text) for word in words)

    async def begin(self, query: Query) -> None:
        # This is set for the session, because DDL or a procedure can end a read-only transaction
        # and then continue.
        await self.command(f"SET SESSION TRANSACTION READ {'WRITE' if query.is_write else 'ONLY'}")
        self._in_transaction, self._writes = True, query.is_write

    async def run(self, query: Query) -> None:
        variables = [f"@reach_{number}" for number in range(len(query.values))]
        with _translate_errors():
            await self._set(query, variables)
            if self._prepared != query.text:
                self._prepared = ""
                await self._connection.query("PREPARE reach FROM @reach_query")
                self._prepared = query.text
            using = f" USING {', '.join(variables)}" if variables else ""
            try:
                await self._fetch(f"EXECUTE reach{using}", query)
            except asyncio.CancelledError:
                if self.identity:
                    spawn(_kill_thread(self._server, *self.identity))
                raise

    async def commit(self) -> None:
        try:
            await self.command("COMMIT")
        except DatabaseError as refusal:
            # Only a cluster's conflict is known to have rolled back.
            raise (refusal if refusal.contended else ConnectionError()) from None
        self._in_transaction = False

    async def rollback(self) -> bool:
        await self.command("ROLLBACK")
        self._in_transaction = False
        with _translate_errors():
            warnings = await self._connection.show_warnings() if self._writes else ()
        return all(code != _PARTIAL_ROLLBACK for _, code, _ in warnings)

    async def command(self, command: str) -> None:
        with _translate_errors():
            await self._connection.query(command)

    async def _set(self, query: Query, variables: list[str]) -> None:
        ms = query.ms_left
        limit = {"max_execution_time": ms} if self.identity else {"max_statement_time": ms / 1000}
        settings: dict[str, Value] = {
            **limit,
            "innodb_lock_wait_timeout": math.ceil(ms / 1000),
            "sql_select_limit": query.rows.limit + 1,
            "@reach_query": query.text,
        }
        names = [*settings, *variables]
        if self._setter is None or self._setter.parameter_count != len(names):
            stale, self._setter = self._setter, None
            if stale is not None:
                await stale.close()
            assignments = ", ".join(f"{name} = ?" for name in names)
            self._setter = await self._connection.prepare(f"SET {assignments}")
        await self._setter.execute([*settings.values(), *map(_exact, query.values)])

    async def _fetch(self, command: str, query: Query) -> None:
        cursor, rows = self._connection.cursor(SSCursor), query.rows
        await cursor.execute(command)
        if cursor.description:
            rows.columns = [column[0] for column in cursor.description]
            while batch := await cursor.fetchmany(BATCH_ROWS):
                rows.add(batch)
                rows.affected += len(batch)
                if rows.truncated and not query.is_write and len(batch) == BATCH_ROWS:
                    self.close()  # the query's own LIMIT has overridden the session's
                    return
        else:
            rows.affected = cursor.rowcount
        while await cursor.nextset():  # a procedure's further results, or its error
            rows.truncated = rows.truncated or bool(cursor.description)


def _exact(value: Value) -> Value | Decimal:
    """Bind a float or a large integer as DECIMAL if it fits, because a DOUBLE would round."""
    wide = isinstance(value, float) or (isinstance(value, int) and value.bit_length() > 63)
    if not wide:
        return value
    number = Decimal(str(value))
    return number if -12 < number.adjusted() < 60 else str(value)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except errors.Error as error:
        code, *message = error.args
        if code in _LOST or not message:
            raise ConnectionError from None
        raise DatabaseError(
            message[0], timed_out=code in _TIMED_OUT, contended=code in _CONTENDED
        ) from None
