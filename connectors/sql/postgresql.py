"""The PostgreSQL driver, which uses psycopg's libpq layer and not its cursors.

The cursors either hold a whole result or lose the affected-row count, and when cancelled they wait
for a server that may be gone.
"""

import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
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
from connectors.sql.parameters import Parameter
from connectors.sql.postgresql_parameters import (
    Type,
    depends_on_type,
    literal_type,
    to_text,
    with_bytes,
)
from connectors.sql.session import BATCH_ROWS, DatabaseError, Query, Rows, Session, parse_json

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
_TEXT_ARRAY = postgres.types["text"].array_oid
# Lower numbers belong to the built-in types.
_FIRST_CUSTOM_OID = 16384
# For each type: the built-in type under it if it is a domain, and whether it is an array.
_CUSTOM_TYPES = b"""
    SELECT oid, typbasetype, typcategory = 'A' AND typdelim = ','
    FROM pg_catalog.pg_type WHERE oid = ANY($1::oid[])
"""


class _Timestamp(Loader):
    def load(self, data: Buffer) -> str:
        text = str(data, "ascii").replace(" ", "T", 1)
        return f"{text}:00" if text[-3] in "+-" else text


class _Json(Loader):
    def load(self, data: Buffer) -> Any:
        return parse_json(bytes(data))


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
_ARRAY_LOADER = Transformer(_LOADERS).get_loader(_TEXT_ARRAY, pq.Format.TEXT)


def _parse_array(text: str) -> Any:
    return _ARRAY_LOADER.load(text.encode())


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
        self._custom_types: dict[int, Type] = {}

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
        yield from self._results()

    def _query(self, query: Query) -> PQGen[None]:
        text = query.text
        if not query.is_write and query.verb in _QUERIES:
            text = f"SELECT * FROM ({text}\n) AS result LIMIT {query.rows.limit + 1}"
        oids = [literal_type(parameter.value) for parameter in query.parameters]
        expected = [Type()] * len(oids)
        if any(map(depends_on_type, query.parameters)):
            expected = yield from self._parameter_types(text, oids)
        values = list(map(self._encode, query.parameters, expected))
        self._pq.send_query_params(text.encode(), values, oids)
        self._pq.set_chunked_rows_mode(BATCH_ROWS)
        last = yield from self._results(partial(self._add_rows, query.rows))
        yield from self._parse_custom_arrays(query.rows, list(map(last.ftype, range(last.nfields))))

    def _encode(self, parameter: Parameter, expected: Type) -> bytes | None:
        if parameter.value is None:
            return None
        zone = (self._pq.parameter_status(b"TimeZone") or b"UTC").decode()
        return to_text(parameter.name, with_bytes(parameter, expected), expected, zone).encode()

    def _parameter_types(self, text: str, oids: list[int]) -> PQGen[list[Type]]:
        """Ask which types the statement expects. This does not run it."""
        self._pq.send_prepare(b"", text.encode(), oids)
        yield from self._results()
        self._pq.send_describe_prepared(b"")
        described = yield from self._results()
        inferred = list(map(described.param_type, range(len(oids))))
        yield from self._look_up(inferred)
        return [self._custom_types.get(oid) or Type.built_in(oid) for oid in inferred]

    def _parse_custom_arrays(self, rows: Rows, oids: list[int]) -> PQGen[None]:
        """The loaders know only the built-in types, so an array of enums has come as text."""
        yield from self._look_up(oids)
        for column, oid in enumerate(oids):
            if oid in self._custom_types and self._custom_types[oid].is_array:
                rows.converters[column] = _parse_array

    def _look_up(self, oids: Collection[int]) -> PQGen[None]:
        new = {oid for oid in oids if oid >= _FIRST_CUSTOM_OID} - self._custom_types.keys()
        if new:
            self._pq.send_query_params(_CUSTOM_TYPES, [f"{{{','.join(map(str, new))}}}".encode()])
            for oid, base, is_array in self._load((yield from self._results())):
                self._custom_types[oid] = Type(Type.built_in(base).name, is_array)

    def _add_rows(self, rows: Rows, result: pq.abc.PGresult) -> None:
        rows.affected = result.command_tuples or rows.affected
        if result.ntuples and not rows.truncated:
            names = map(result.fname, range(result.nfields))
            rows.columns = [(name or b"").decode() for name in names]
            rows.add(self._load(result))

    def _load(self, result: pq.abc.PGresult) -> list[tuple[Any, ...]]:
        self._loader.set_pgresult(result)
        return self._loader.load_rows(0, result.ntuples, tuple)

    def _results(
        self, take: Callable[[pq.abc.PGresult], None] | None = None
    ) -> PQGen[pq.abc.PGresult]:
        """Give each result of the command that was just sent to `take`, and return the last."""
        yield from generators.send(self._pq)
        failure = None
        last: pq.abc.PGresult | None = None
        while (result := (yield from generators.fetch(self._pq))) is not None:
            last = result
            if result.status == pq.ExecStatus.FATAL_ERROR:
                failure = failure or _failure(result)
            elif take:
                take(result)
                if result.ntuples == BATCH_ROWS:
                    yield waiting.WAIT_W  # The socket is writable, so this only lets others run.
        if failure or last is None:
            raise failure or ConnectionError
        return last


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
