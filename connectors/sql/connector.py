"""The SQL connector, which runs one statement in a transaction and reports whether it committed."""

import asyncio
from contextlib import suppress
from functools import cached_property
from time import monotonic
from typing import Annotated, Any

from pydantic import Field, field_validator

from connectors.base import (
    Answered,
    Effect,
    NotSent,
    Operation,
    Outbound,
    PerhapsSent,
    SendError,
    TooLarge,
)
from connectors.files import Files
from connectors.http.client import CONNECT_TIMEOUT_S, CONNECTION_LOST
from connectors.pooling import PooledConnector
from connectors.servers import LoginConfig, Scheme
from connectors.sql import statements
from connectors.sql.parameters import Format, declared_format
from connectors.sql.session import DatabaseError, Query, Rows, Session
from connectors.values import BadValue
from runtime.errors import Place
from runtime.schema_lookup import Shape, Shapes
from runtime.specs import Count

# Shares of the time left. The server stops first, then the gateway's wait for it, so that a slow
# write is known to be rolled back before the executor would have to call it unknown.
_SERVER_SHARE, _WAIT_SHARE = 0.85, 0.95


class SqlConfig(LoginConfig):
    schemes = {
        "postgresql": Scheme("postgresql", 5432),
        "postgres": Scheme("postgresql", 5432),
        "mysql": Scheme("mysql", 3306),
        "mariadb": Scheme("mysql", 3306),
        "sqlite": Scheme("sqlite", None),
    }

    url: str | None = Field(
        None, description="Such as postgresql://user@host/database, without the password."
    )


class SqlOperation(Operation):
    template_key = "query"

    query: str = Field(description="One statement; :sku takes that argument.")
    max_rows: Annotated[Count, Field(le=1_000_000)] = Field(
        1000, description="A longer result is cut, and marked as cut."
    )

    @field_validator("query")
    @classmethod
    def _is_one_statement(cls, query: str) -> str:
        statements.placeholders(query)
        return query

    def default_effect(self) -> Effect:
        return "read"

    def needed_arguments(self) -> list[str]:
        placeholders = statements.placeholders(self.query)
        return [name for name in placeholders if name not in self._defaults]

    def other_arguments(self) -> dict[str, Place]:
        return dict.fromkeys(self._defaults, ("query",))

    @cached_property
    def nulls(self) -> dict[str, None]:
        """The placeholders that are bound as NULL when their argument is left out."""
        return {name: None for name, default in self._defaults.items() if default is None}

    @cached_property
    def formats(self) -> dict[str, Format]:
        return {name: declared_format(shape) for name, shape in self._arguments.fields.items()}

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        """The default of each placeholder that has one. It is null if the query tests for null."""
        defaults, arguments = {}, self._arguments
        for name, nullable in statements.placeholders(self.query).items():
            nodes = arguments.field(name).nodes
            declared = [node["default"] for node in nodes if "default" in node]
            if declared or nullable:
                defaults[name] = declared[0] if declared else None
        return defaults

    @property
    def _arguments(self) -> Shape:
        return Shapes(getattr(self, "input_schema", {})).root


class SqlConnector(PooledConnector[SqlOperation, Session]):
    config_type = SqlConfig
    operation_type = SqlOperation
    console_may_add = True
    driver_package = "connectors.sql"

    async def send(self, operation: SqlOperation, outbound: Outbound) -> Any:
        query = self._bind(operation, outbound)
        give_up = query.deadline + outbound.seconds_left * (_WAIT_SHARE - _SERVER_SHARE)
        try:
            async with self.lend(lambda s: s.begin(query), outbound.seconds_left) as session:
                await _run(session, query, give_up - monotonic())
                if query.is_write:
                    await _commit(session, query, operation)
                else:
                    with suppress(OSError, DatabaseError):
                        await session.rollback()
        except DatabaseError as refusal:
            raise NotSent(f"it would not begin a transaction: {refusal}") from None
        return await query.rows.data(is_write=query.is_write)

    async def probe(self) -> None:
        outbound = Outbound("", {}, False, CONNECT_TIMEOUT_S * 2, Files())
        await self.send(SqlOperation(query="SELECT 1"), outbound)

    def _bind(self, operation: SqlOperation, outbound: Outbound) -> Query:
        try:
            statement = statements.parse(operation.query, self.server.protocol)
            text, values = statement.bind(operation.nulls | outbound.arguments, operation.formats)
        except ValueError as error:
            raise NotSent(
                f"its query does not suit the database ({error})", transient=False
            ) from None
        except OverflowError as error:
            raise TooLarge(str(error)) from None
        except KeyError as name:
            raise NotSent(f"its query needs the argument {name}", transient=False) from None
        deadline = monotonic() + outbound.seconds_left * _SERVER_SHARE
        rows = Rows(operation.max_rows)
        return Query(statement.verb, text, values, outbound.is_write, deadline, rows)


async def _run(session: Session, query: Query, seconds: float) -> None:
    try:
        async with asyncio.timeout(seconds):
            await session.run(query)
    except BadValue:
        with suppress(OSError, DatabaseError):
            await session.rollback()
        raise
    except DatabaseError as refusal:
        if await _rollback_leaves_doubt(session, query, after_deadlock=refusal.contended):
            raise PerhapsSent(f"it failed, perhaps part of the way: {refusal}") from None
        raise _refusal(refusal, query) from None
    except OSError as error:
        session.close()
        timed_out = isinstance(error, TimeoutError)
        if query.is_write and not await _may_remain(session, query):
            cause = "The time limit passed" if timed_out else "The connection was lost"
            raise Answered(408 if timed_out else 409, f"{cause} before COMMIT.") from None
        raise (error if timed_out else PerhapsSent(CONNECTION_LOST)) from None


async def _commit(session: Session, query: Query, operation: SqlOperation) -> None:
    # The executor would treat a count of 0 as missing evidence, and report an unknown outcome.
    needs_a_row = getattr(operation, "evidence", None) == "affected_rows"
    if needs_a_row and not query.rows.affected and not session.may_commit_itself(query):
        if await _rollback_leaves_doubt(session, query):
            raise PerhapsSent("it matched no row, but changed a table that cannot roll back")
        raise Answered(409, "The statement matched no row.")
    try:
        await session.commit()
    except DatabaseError as refusal:
        session.close()
        if await session.may_outlast_rollback(query):
            raise PerhapsSent(f"its COMMIT failed, perhaps part of the way: {refusal}") from None
        raise _refusal(refusal, query) from None
    except OSError:
        raise PerhapsSent("the connection to it was lost during COMMIT") from None


async def _rollback_leaves_doubt(
    session: Session, query: Query, *, after_deadlock: bool = False
) -> bool:
    """Roll back, and tell whether some of a write may remain all the same."""
    try:
        undone = await session.rollback()
    except (OSError, DatabaseError):  # A server rolls back for a client that has disconnected.
        return query.is_write and await _may_remain(session, query)
    if not query.is_write:
        return False
    if after_deadlock and undone:  # The server had rolled back already, so this proves nothing.
        return await _may_remain(session, query)
    return not undone or session.may_commit_itself(query)


async def _may_remain(session: Session, query: Query) -> bool:
    """Whether some of a write may remain after the server rolled it back by itself."""
    return session.may_commit_itself(query) or await session.may_outlast_rollback(query)


def _refusal(refusal: DatabaseError, query: Query) -> SendError | TimeoutError:
    if refusal.timed_out and not query.is_write:
        return TimeoutError()
    answer = Answered(408 if refusal.timed_out else 409 if refusal.contended else 400, str(refusal))
    answer.transient = refusal.contended
    return answer
