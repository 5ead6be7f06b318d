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
from datetime import UTC, datetime, timedelta, timezone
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
from connectors.sql.parameters import Instant, as_instant, has_zone
from connectors.sql.session import BATCH_ROWS, DatabaseError, Query, Rows, Session, parse_json
from runtime.background import spawn

_TRANSACTIONAL = frozenset({"select", "with", "insert", "update", "delete", "replace"})
_LOGIN_REFUSED = frozenset({1044, 1045, 1049, 1130, 1698, 3159})
_TIMED_OUT = frozenset({1969, 3024})
_CONTENDED = frozenset({1205, 1213})
# Shutdown and killed connections, then the client's own errors.
_LOST = frozenset({0, 1053, 1152, 1927, 4031, *range(2000, 3000)})
_PARTIAL_ROLLBACK = 1196
# CONVERT_TZ converts nothing outside these times.
_FIRST_ZONED, _LAST_ZONED = datetime(1970, 1, 2, tzinfo=UTC), datetime(2038, 1, 18, tzinfo=UTC)
_OFFSET = "SELECT TIMESTAMPDIFF(SECOND, '{0}', CONVERT_TZ('{0}', '+00:00', @@session.time_zone))"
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
    FIELD_TYPE.BIT: int.from_bytes,
    FIELD_TYPE.JSON: parse_json,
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
        """Only its format, or a complaint by the server, shows that a string is a timestamp."""
        timestamps = {p.name for p in query.parameters if p.format == "date-time"}
        while misread := await self._try(query, timestamps):
            if query.is_write:
                raise DatabaseError(
                    f"The database cannot read the Z or offset of '{min(misread)}'. Give its own "
                    "local time, or ask an operator to declare it with 'format: date-time'"
                )
            timestamps |= misread
            query.rows = Rows(query.rows.limit)

    async def _try(self, query: Query, timestamps: set[str]) -> set[str]:
        """Return the other arguments that the server took for timestamps, and could not read."""
        values, zoned = [], {}
        for parameter in query.parameters:
            name, value = parameter.name, parameter.scalar()
            if name in timestamps and (instant := as_instant(name, value)):
                value = await self._local_time(instant)
            elif name not in timestamps and has_zone(value):
                zoned[str(value)] = name
            values.append(_exact(value))
        try:
            await self._execute(query, values, keep_open=bool(zoned))
        except DatabaseError as refusal:
            if misread := _complained_about(zoned, [str(refusal)]):
                return misread
            raise
        with _translate_errors():
            warnings = await self._connection.show_warnings() if zoned else ()
        return _complained_about(zoned, [message for _, _, message in warnings])

    async def _local_time(self, instant: Instant) -> str:
        nearest = min(max(instant.moment, _FIRST_ZONED), _LAST_ZONED).astimezone(UTC)
        with _translate_errors():
            cursor = self._connection.cursor()
            await cursor.execute(_OFFSET.format(f"{nearest:%Y-%m-%d %H:%M:%S}"))
            [seconds] = await cursor.fetchone()
        return instant.local_time(timezone(timedelta(seconds=seconds)))

    async def _execute(self, query: Query, values: list[Any], *, keep_open: bool) -> None:
        variables = [f"@reach_{number}" for number in range(len(values))]
        with _translate_errors():
            await self._set(query, dict(zip(variables, values, strict=True)))
            if self._prepared != query.text:
                self._prepared = ""
                await self._connection.query("PREPARE reach FROM @reach_query")
                self._prepared = query.text
            using = f" USING {', '.join(variables)}" if variables else ""
            try:
                await self._fetch(f"EXECUTE reach{using}", query, keep_open)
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

    async def _set(self, query: Query, variables: dict[str, Any]) -> None:
        ms = query.ms_left
        limit = {"max_execution_time": ms} if self.identity else {"max_statement_time": ms / 1000}
        settings: dict[str, Any] = {
            **limit,
            "innodb_lock_wait_timeout": math.ceil(ms / 1000),
            "sql_select_limit": query.rows.limit + 1,
            "@reach_query": query.text,
            **variables,
        }
        if self._setter is None or self._setter.parameter_count != len(settings):
            stale, self._setter = self._setter, None
            if stale is not None:
                await stale.close()
            assignments = ", ".join(f"{name} = ?" for name in settings)
            self._setter = await self._connection.prepare(f"SET {assignments}")
        await self._setter.execute(list(settings.values()))

    async def _fetch(self, command: str, query: Query, keep_open: bool) -> None:
        cursor, rows = self._connection.cursor(SSCursor), query.rows
        await cursor.execute(command)
        if cursor.description:
            rows.columns = [column[0] for column in cursor.description]
            while batch := await cursor.fetchmany(BATCH_ROWS):
                rows.add(batch)
                rows.affected += len(batch)
                await asyncio.sleep(0)  # Rows that have already arrived are read without waiting.
                if (
                    rows.truncated
                    and not (query.is_write or keep_open)
                    and len(batch) == BATCH_ROWS
                ):
                    self.close()  # the query's own LIMIT has overridden the session's
                    return
        else:
            rows.affected = cursor.rowcount
        while await cursor.nextset():  # a procedure's further results, or its error
            rows.truncated = rows.truncated or bool(cursor.description)


def _complained_about(zoned: dict[str, str], messages: list[str]) -> set[str]:
    """The name of each value in `zoned` that a message calls an incorrect date or time."""
    quoted = (re.search(r"(?:date|time|timestamp) value: '(.*?)'", text, re.I) for text in messages)
    return {zoned[found[1]] for found in quoted if found and found[1] in zoned}


def _exact(value: Any) -> Any:
    """Bind a float or a large integer as DECIMAL if it fits, because a DOUBLE would round."""
    wide = isinstance(value, float) or (isinstance(value, int) and value.bit_length() > 63)
    if not wide:
        return value
    number = Decimal(str(value))
    if -12 < number.adjusted() < 60:
        return number
    return value if isinstance(value, float) else str(value)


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
