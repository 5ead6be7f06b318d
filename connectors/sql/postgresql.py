"""The PostgreSQL driver, which uses psycopg's libpq layer and not its cursors.

The cursors either hold a whole result or lose the affected-row count, and when cancelled they wait
for a server that may be gone.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from tempfile import NamedTemporaryFile
from typing import Any

import psycopg
from psycopg import generators, postgres, pq, waiting
from psycopg.abc import Buffer, PQGen
from psycopg.adapt import AdaptersMap, Loader, Transformer
from psycopg.types import array

from connectors.base import NotSent
from connectors.dialling import trusted_pem
from connectors.http.client import TLS_REFUSED
from connectors.servers import Server
from connectors.sql.session import BATCH_ROWS, DatabaseError, Query, Rows, Session
from connectors.sql.statements import Value

_QUERIES = frozenset({"select", "with", "values", "table"})
_SETTINGS = (
    b"SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = iso_8601; "
    b"SET LOCAL standard_conforming_strings = on"
)
_NO_FILE = f"{os.devnull}/none"
# Otherwise libpq would offer the credentials of the gateway's own account to any configured server.
_NO_HOST_CREDENTIALS = {
    "passfile": _NO_FILE,
    "sslcertmode": "disable",
    "gssencmode": "disable",
    "require_auth": "!gss,!sspi",
    "options": "",
}
_LOGIN_REFUSED = re.compile(r"authentication|password|pg_hba|does not exist|permission denied")
_BOOL, _INT4, _INT8, _NUMERIC = (postgres.types[n].oid for n in ("bool", "int4", "int8", "numeric"))


class _Timestamp(Loader):
    def load(self, data: Buffer) -> str:
        text = str(data, "ascii").replace(" ", "T", 1)
        return f"{text}:00" if text[-3] in "+-" else text


class _Json(Loader):
    def load(self, data: Buffer) -> Any:
        return json.loads(bytes(data), parse_float=_exact)


def _exact(text: str) -> float | str:
    return float(text) if Decimal(repr(float(text))) == Decimal(text) else text


def _loaders() -> AdaptersMap:
    """A type that JSON lacks stays as the server's own text, which is exact."""
    loaders = AdaptersMap(types=postgres.types)
    kept = ("bool", "int2", "int4", "int8", "oid", "float4", "float8", "bytea")
    for oid in (0, *(postgres.types[name].oid for name in kept)):
        if loader := postgres.adapters.get_loader(oid, pq.Format.TEXT):
            loaders.register_loader(oid, loader)
    for name in "timestamp", "timestamptz":
        loaders.register_loader(name, _Timestamp)
    for name in "json", "jsonb":
        loaders.register_loader(name, _Json)
    array.register_all_arrays(loaders)
    return loaders


_LOADERS = _loaders()


async def connect(server: Server, address: str) -> Session:
    try:
        with _ca_file(server) as certificates:
            connection = await psycopg.AsyncConnection.connect(
                "",
                host=server.host or address,
                hostaddr="" if server.socket else address,
                port=server.port,
                user=server.user or "postgres",
                password=server.password,
                dbname=server.path,
                sslmode=server.tls,
                sslrootcert=certificates,
                client_encoding="utf8",
                application_name="agent-reach",
                **_NO_HOST_CREDENTIALS,  # type: ignore[arg-type]
            )
    except psycopg.Error as error:
        if _LOGIN_REFUSED.search(str(error)):
            raise NotSent("it refused the user, password or database", transient=False) from None
        if re.search("SSL|certificate", str(error)):
            raise NotSent(TLS_REFUSED, transient=False) from None
        raise ConnectionError from None
    return _Session(connection)


@contextmanager
def _ca_file(server: Server) -> Iterator[str]:
    """libpq takes certificates only from a file."""
    if server.tls != "verify-full":
        yield _NO_FILE
        return
    with NamedTemporaryFile(buffering=0) as file:
        file.write(trusted_pem(server))
        yield file.name


class _Session(Session):
    def __init__(self, connection: psycopg.AsyncConnection[Any]) -> None:
        self._connection = connection  # which closes `pgconn` when it is collected
        self._pq = connection.pgconn
        self._loader = Transformer(_LOADERS)

    @property
    def reusable(self) -> bool:
        return self._pq.transaction_status == pq.TransactionStatus.IDLE

    def close(self) -> None:
        self._pq.finish()

    async def begin(self, query: Query) -> None:
        begin = b"BEGIN" if query.is_write else b"BEGIN READ ONLY"
        limit = b"SET LOCAL statement_timeout = %d" % query.ms_left
        await self._wait(self._command(b"; ".join((begin, limit, _SETTINGS))))

    async def run(self, query: Query) -> None:
        await self._wait(self._query(query))

    async def commit(self) -> None:
        await self._wait(self._command(b"COMMIT"))

    async def rollback(self) -> bool:
        await self._wait(self._command(b"ROLLBACK"))
        return True

    async def _wait(self, steps: PQGen[None]) -> None:
        try:
            await waiting.wait_async(steps, self._pq.socket, interval=60)
        except psycopg.OperationalError:
            raise ConnectionError from None

    def _command(self, command: bytes) -> PQGen[None]:
        self._pq.send_query(command)
        yield from self._results(None)

    def _query(self, query: Query) -> PQGen[None]:
        if any(isinstance(value, str) and "\0" in value for value in query.values):
            raise DatabaseError("Text cannot hold the NUL character.")  # libpq would cut it there
        text = query.text
        if not query.is_write and query.verb in _QUERIES:
            text = f"SELECT * FROM ({text}\n) AS result LIMIT {query.rows.limit + 1}"
        values = [None if value is None else str(value).encode() for value in query.values]
        self._pq.send_query_params(text.encode(), values, list(map(_type_of, query.values)))
        self._pq.set_chunked_rows_mode(BATCH_ROWS)
        yield from self._results(query.rows)

    def _results(self, rows: Rows | None) -> PQGen[None]:
        yield from generators.send(self._pq)
        failure = None
        while (result := (yield from generators.fetch(self._pq))) is not None:
            if result.status == pq.ExecStatus.FATAL_ERROR:
                failure = failure or _failure(result)
            elif rows is not None:
                rows.affected = result.command_tuples or rows.affected
                if result.ntuples and not rows.truncated:
                    names = map(result.fname, range(result.nfields))
                    rows.columns = [(name or b"").decode() for name in names]
                    self._loader.set_pgresult(result)
                    rows.add(self._loader.load_rows(0, result.ntuples, tuple))
        if failure:
            raise failure


def _type_of(value: Value) -> int:
    """The type that the same literal would have. Text gets none, so the server infers it."""
    if isinstance(value, bool):
        return _BOOL
    if isinstance(value, int) and value.bit_length() < 64:
        return _INT4 if value.bit_length() < 32 else _INT8
    return _NUMERIC if isinstance(value, int | float) else 0


def _failure(result: pq.abc.PGresult) -> Exception:
    def field(which: pq.DiagnosticField) -> str:
        return (result.error_field(which) or b"").decode(errors="replace")

    state = field(pq.DiagnosticField.SQLSTATE)
    # Only a plain ERROR means a rollback. After a FATAL one, a COMMIT may have taken effect.
    if field(pq.DiagnosticField.SEVERITY_NONLOCALIZED) != "ERROR" or state in ("08007", "40003"):
        return ConnectionError()
    # The DETAIL field is left out, because it quotes rows that the query does not return.
    message = field(pq.DiagnosticField.MESSAGE_PRIMARY)
    return DatabaseError(message, timed_out=state == "57014", contended=state in ("40001", "40P01"))
