"""Shipping the sealed rows of the audit log, with their seals, to a file or a collector."""

import logging
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from time import monotonic

from django.conf import settings

from audit import cursors, seals
from audit.export import json_line, utc
from audit.models import LOGS, Cursor, Seal
from runtime.orm_threads import run_orm

ROWS_PER_BATCH = 1000
# How long a batch may take before another worker sends it again.
LEASE = timedelta(seconds=20)
RETRY_DELAY = timedelta(seconds=2)
WARN_EVERY_S = 60

# Sends one batch of JSON lines. It raises `OSError` if the batch may not have arrived.
Send = Callable[[bytes], Awaitable[None]]

logger = logging.getLogger(__name__)


class NotShipped(OSError):
    """A failure after which the destination is left alone for at least `delay`."""

    def __init__(self, message: str, delay: timedelta = RETRY_DELAY) -> None:
        super().__init__(message)
        self.delay = max(delay, RETRY_DELAY)


@dataclass(frozen=True)
class _Batch:
    cursor: Cursor
    last_seal: Seal
    body: bytes


class Shipper:
    """Ships one log to one destination. No transaction is open while it sends."""

    def __init__(self, destination: str, log: str, send: Send) -> None:
        self._destination, self._log, self._send = destination, log, send
        self._next_warning = 0.0

    async def ship_batch(self) -> bool:
        """Returns whether a batch arrived."""
        if (batch := await run_orm(self._claim)) is None:
            return False
        try:
            await self._send(batch.body)
        except OSError as error:
            if monotonic() >= self._next_warning:
                message = "Cannot ship the audit log's %s to %s: %s"
                logger.warning(message, self._log, self._destination, error)
                self._next_warning = monotonic() + WARN_EVERY_S
            delay = error.delay if isinstance(error, NotShipped) else RETRY_DELAY
            await run_orm(lambda: cursors.release(batch.cursor, wait=delay))
            return False
        self._next_warning = 0
        await run_orm(lambda: cursors.release(batch.cursor, move_to=batch.last_seal))
        return True

    def _claim(self) -> _Batch | None:
        """Lease the next batch, unless there is none or another worker has it."""
        cursor = _cursor(self._destination, self._log)
        unshipped = seals.chain(self._log, after=cursor.seal_number)
        batch = next(seals.batches(unshipped, ROWS_PER_BATCH), None)
        if not (batch and cursors.lease(cursor, LEASE)):
            return None
        return _Batch(cursor, batch[-1], "".join(_lines(self._log, batch)).encode())


def destinations() -> list[str]:
    """The names of the destinations that are configured."""
    targets = {"file": settings.REACH_AUDIT_FILE, "collector": settings.REACH_AUDIT_URL}
    return [destination for destination, target in targets.items() if target]


def shipped_up_to(log: str) -> list[int]:
    """For each destination, the id of the last row that reached it."""
    return [_cursor(destination, log).last_id for destination in destinations()]


def _cursor(destination: str, log: str) -> Cursor:
    return cursors.get(f"shipping.{destination}", log)


def _lines(log: str, batch: list[Seal]) -> Iterator[str]:
    rows = LOGS[log].objects.filter(pk__gt=batch[0].after_id, pk__lte=batch[-1].last_id)
    for row in rows.order_by("pk").values():
        yield json_line({"log": log, **row, "timestamp": utc(row["timestamp"])})
    yield from map(seals.to_json_line, batch)
