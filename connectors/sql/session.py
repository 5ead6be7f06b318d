"""The interface that each database driver implements, and the rows that it collects."""

import json
import math
from base64 import b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from time import monotonic
from typing import Any, Protocol

from django.conf import settings

from connectors import large_replies
from connectors.large_replies import Spool
from connectors.pooling import PooledConnection
from connectors.sql.parameters import Parameter
from runtime import jsontext, large_json

BATCH_ROWS = 100


class Rows:
    """A query's rows as JSON, up to the row and size limits."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.columns: Sequence[str] = ()
        self.truncated = False
        self.affected = 0
        # For a column's number, what replaces each of its values that is not null.
        self.converters: dict[int, Callable[[Any], Any]] = {}
        self._count, self._encoded = 0, Spool()
        self._bytes_left: int = settings.REACH_MAX_REPLY_BYTES

    def add(self, batch: Sequence[Sequence[Any]]) -> None:
        if self.truncated:
            return
        names = sum(map(len, self.columns))
        for row in batch:
            encoded = jsontext.dumps([_as_json(value) for value in row])
            self._bytes_left -= names + len(encoded)
            if self._count == self.limit or self._bytes_left < 0:
                self.truncated = True
                return
            self._encoded.write(encoded + b"\n")
            self._count += 1

    async def data(self, *, is_write: bool) -> Any:
        # `truncated` comes before the rows, so that it is kept if the text is shortened.
        counts = {"affected_rows": self.affected} if is_write else {}
        counts |= {"truncated": self.truncated, "row_count": self._count}
        lines, names = await self._encoded.read(), _distinct(self.columns)
        size = len(lines) + self._count * sum(map(len, names))
        if size <= large_json.LARGE_BYTES:
            return _result(lines, names, self.converters, counts)
        work = large_json.call_and_pack, _result, lines, names, self.converters, counts
        return await large_replies.run(size, *work)


def _result(
    lines: bytes,
    names: list[str],
    converters: dict[int, Callable[[Any], Any]],
    counts: dict[str, int],
) -> dict[str, Any]:
    rows = jsontext.loads_own_lines(lines)
    for column, convert in converters.items():
        for row in rows:
            if row[column] is not None:
                row[column] = convert(row[column])
    return counts | {"rows": [dict(zip(names, row, strict=True)) for row in rows]}


def parse_json(text: str | bytes) -> Any:
    """The value of a JSON column. A number that a float cannot hold becomes a string."""
    return json.loads(text, parse_float=_exact)


def _exact(text: str) -> float | str:
    return float(text) if Decimal(repr(float(text))) == Decimal(text) else text


def _as_json(value: Any) -> Any:
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    return value


def _distinct(columns: Sequence[str]) -> list[str]:
    """A second `id` becomes `id_2`, unless another column has that name."""
    names: dict[str, None] = {}
    for column in columns:
        name, number = column, 1
        while name in names or (number > 1 and name in columns):
            number += 1
            name = f"{column}_{number}"
        names[name] = None
    return list(names)


@dataclass(slots=True)
class Query:
    verb: str
    text: str
    parameters: list[Parameter]
    is_write: bool
    # When the server should cancel the statement.
    deadline: float
    rows: Rows

    @property
    def ms_left(self) -> int:
        return max(1, int((self.deadline - monotonic()) * 1000))  # 0 would mean no limit


class DatabaseError(Exception):
    """The database reported an error, and is still connected."""

    def __init__(self, message: str, *, timed_out: bool = False, contended: bool = False) -> None:
        super().__init__(message)
        self.timed_out = timed_out
        # A deadlock or a similar conflict, so the same statement might succeed later.
        self.contended = contended


class Session(PooledConnection, Protocol):
    """One connection. Each method raises `DatabaseError`, or `OSError` if it is lost."""

    def may_commit_itself(self, query: Query) -> bool:
        return False

    async def may_outlast_rollback(self, query: Query) -> bool:
        """Whether the statement may have changed a table that has no transactions.

        This is asked when the server rolled back by itself, without saying what it undid.
        """
        return False

    async def begin(self, query: Query) -> None:
        """Open a transaction, read-only for a read, under the query's limits."""

    async def run(self, query: Query) -> None:
        """This may also raise `BadValue`, but only before the statement has run."""

    async def commit(self) -> None: ...

    async def rollback(self) -> bool:
        """Roll back, and return whether every change was undone."""
