"""Verifying each log against its chain of seals, and the chains against exported seals."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from itertools import pairwise
from typing import Literal

import msgspec
from django.db import transaction
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from audit import seals
from audit.export import utc
from audit.models import LOGS, CallRecord, Event, Seal
from audit.seals import ENTRY_BYTES, ID_BYTES, last_issued_id
from runtime.errors import ConfigError
from runtime.orm_threads import execute

ROWS_PER_QUERY = 20_000

_SENTENCES = {
    "row edited": gettext_lazy("%(log)s row %(number)d was edited"),
    "row removed": gettext_lazy("%(log)s row %(number)d was removed"),
    "row inserted": gettext_lazy("%(log)s row %(number)d was inserted"),
    "seal forged": gettext_lazy("%(log)s seal %(number)d was edited or forged"),
    "seal unlinked": gettext_lazy("%(log)s seal %(number)d does not follow from seal %(other)d"),
    "seals removed": gettext_lazy("%(log)s seals %(number)d to %(other)d were removed"),
    "kept unsigned": gettext_lazy(
        "%(log)s seal %(number)d in the file was not signed by this installation's key"
    ),
    "kept differs": gettext_lazy(
        "%(log)s seal %(number)d differs from the file's: the log was cut off and resealed"
    ),
    "kept gone": gettext_lazy(
        "%(log)s seal %(number)d is gone: the log was cut off after row %(other)d, "
        "and once reached row %(reached)d"
    ),
}


class Fault(msgspec.Struct, omit_defaults=True):
    log: str
    # A key of `_SENTENCES`, whose sentence says what the numbers are.
    kind: str
    number: int
    other: int = 0
    reached: int = 0
    # For a row: its timestamp if it is in the log, and its seal's number and time if it has one.
    dated: datetime | None = None
    seal: tuple[int, datetime] | None = None

    def sentence(self, log_name: str) -> str:
        return _SENTENCES[self.kind] % (msgspec.structs.asdict(self) | {"log": log_name})

    def __str__(self) -> str:
        places = [f"dated {utc(self.dated)}"] if self.dated else []
        if self.seal:
            places.append(f"seal {self.seal[0]} of {utc(self.seal[1])}")
        return self.sentence(self.log) + (f" ({'; '.join(places)})" if places else "")


class Totals(msgspec.Struct):
    """What has been checked of one log so far."""

    last_seal: int = 0
    rows: int = 0
    seals: int = 0
    unsealed: int = 0
    # The month before which retention dropped the rows, if it did.
    dropped_before: str = ""
    is_complete: bool = False


class Verification:
    """One pass over one log. Given the `totals` of an unfinished pass, it goes on from there."""

    def __init__(
        self,
        log: str,
        progress: Callable[[int], None] = lambda _rows: None,
        totals: Totals | None = None,
    ) -> None:
        self._log, self._model, self._progress = log, LOGS[log], progress
        self._notes: list[Seal] = []
        self._totals = totals or Totals()

    def errors(self, seconds: float = math.inf) -> Iterator[Fault]:
        """It stops at the end of the log, or with the first batch that ends after `seconds`."""
        totals, deadline = self._totals, time.monotonic() + seconds
        with transaction.atomic():
            execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET LOCAL jit = off")
            # Lock before the snapshot is taken, since a snapshot does not keep dropped partitions.
            execute(f"LOCK TABLE {self._model._meta.db_table} IN ACCESS SHARE MODE")
            self._notes = seals.retention_notes(self._log)
            months = (note.dropped["before"] for note in self._notes if note.dropped)
            totals.dropped_before = max(months, default="")
            checked = Seal.objects.filter(log=self._log, number__range=(1, totals.last_seal))
            last = checked.order_by("number").last()
            for batch in seals.batches(seals.chain(self._log, totals.last_seal), ROWS_PER_QUERY):
                yield from self._chain_errors(last, batch)
                yield from self._row_errors(last.last_id if last else 0, batch)
                last = batch[-1]
                totals.last_seal = last.number
                if time.monotonic() > deadline:
                    return
            yield from self._unsealed_row_errors(last.last_id if last else 0)
            totals.is_complete = True

    def summary(self) -> str:
        totals, dropped = self._totals, self._totals.dropped_before
        return (
            f"{self._log}: {totals.rows:,} rows under {totals.seals:,} seals, "
            f"{totals.unsealed:,} not yet sealed."
        ) + (dropped and f" Retention dropped the rows from before {dropped}.")

    def _chain_errors(self, last: Seal | None, batch: list[Seal]) -> Iterator[Fault]:
        if last is None and batch[0].number > (resumes := seals.first_kept_number(self._notes)):
            yield Fault(self._log, "seals removed", resumes, batch[0].number - 1)
        linked = True
        for earlier, seal in pairwise([last, *batch] if last else batch):
            if seal.previous != seals.link_hash(earlier):
                linked = False
                if seal.number > earlier.number + 1:
                    yield Fault(self._log, "seals removed", earlier.number + 1, seal.number - 1)
                else:
                    yield Fault(self._log, "seal unlinked", seal.number, earlier.number)
        # Signatures are slow to check. If the links are intact, the last one covers the others.
        if not (linked and seals.has_valid_signature(batch[-1])):
            yield from (
                Fault(self._log, "seal forged", seal.number)
                for seal in batch
                if not seals.has_valid_signature(seal)
            )

    def _row_errors(self, after_id: int, batch: list[Seal]) -> Iterator[Fault]:
        kept = [seal for seal in batch if not self._was_dropped(seal)]
        sealed = b"".join(seal.entries for seal in kept)
        [(found,)] = execute(
            f"SELECT string_agg({seals.entry_sql(self._log, batch[0].format)}, '' ORDER BY id) "
            f"FROM {self._model._meta.db_table} WHERE id > %s AND id <= %s",
            [after_id, batch[-1].last_id],
        )
        found = found or b""
        self._totals.seals += len(batch)
        self._totals.rows += len(sealed) // ENTRY_BYTES
        self._progress(len(sealed) // ENTRY_BYTES)
        if found != sealed:
            yield from self._differences(kept, set(_split(found)))

    def _differences(self, batch: list[Seal], found: set[bytes]) -> Iterator[Fault]:
        sealed = {entry: seal for seal in batch for entry in _split(bytes(seal.entries))}
        missing = {_id(entry): seal for entry, seal in sealed.items() if entry not in found}
        unexpected = set(map(_id, found - sealed.keys()))
        times = dict(self._model.objects.filter(pk__in=unexpected).values_list("pk", "timestamp"))
        for pk in sorted(unexpected.union(missing)):
            verb = "removed" if pk not in unexpected else "edited" if pk in missing else "inserted"
            place = (seal.number, seal.sealed_at) if (seal := missing.get(pk)) else None
            yield Fault(self._log, f"row {verb}", pk, dated=times.get(pk), seal=place)

    def _unsealed_row_errors(self, last_id: int) -> Iterator[Fault]:
        rows = self._model.objects.order_by("pk")
        issued = max(last_id, last_issued_id(self._model))
        self._totals.unsealed = rows.filter(pk__range=(last_id + 1, issued)).count()
        for forged in rows.filter(pk__lt=1), rows.filter(pk__gt=issued):
            for pk, moment in forged.values_list("pk", "timestamp"):
                yield Fault(self._log, "row inserted", pk, dated=moment)

    def _was_dropped(self, seal: Seal) -> bool:
        return any(
            seal.number < note.number and seal.month.isoformat() < note.dropped["before"]
            for note in self._notes
            if note.dropped
        )


def seal_state(
    log: str, row: CallRecord | Event
) -> Literal["intact", "not sealed yet", "edited", "unsealed"]:
    """Check one row against its seal. An "unsealed" row should have a valid seal, and has none."""
    covering = Seal.objects.filter(log=log, last_id__gte=row.pk).order_by("last_id", "number")
    if (seal := covering.first()) is None:
        return "not sealed yet" if 0 < row.pk <= last_issued_id(LOGS[log]) else "unsealed"
    sealed = [entry for entry in _split(bytes(seal.entries)) if _id(entry) == row.pk]
    if not (sealed and seals.has_valid_signature(seal)):
        return "unsealed"
    found = execute(
        f"SELECT {seals.entry_sql(log, seal.format)} FROM {row._meta.db_table} WHERE id = %s",
        [row.pk],
    )
    return "intact" if [entry for (entry,) in found] == sealed else "edited"


class _SealId(msgspec.Struct):
    log: str
    number: int


def against_kept_seals(lines: Iterable[bytes]) -> Iterator[Fault]:
    """Compare each log with its newest exported seal. The chain covers the earlier ones."""
    newest: dict[str, tuple[int, seals.Statement, str]] = {}
    for line in lines:
        try:
            kept = msgspec.json.decode(line)
            seal_id = msgspec.convert(kept["seal"], _SealId)
            if seal_id.log in LOGS and seal_id.number > newest.get(seal_id.log, (0,))[0]:
                newest[seal_id.log] = seal_id.number, kept["seal"], str(kept["signature"])
        except (ValueError, KeyError, TypeError):
            continue  # A shipped file also holds rows, and lines that a crash cut short.
    if not newest:
        raise ConfigError(_("That file holds no seals. Make one with `reach audit seals`."))
    for log, (number, statement, signature) in newest.items():
        stored = Seal.objects.filter(log=log, number=number).first()
        if not seals.verify_signature(statement, signature):
            yield Fault(log, "kept unsigned", number)
        elif stored and seals.statement(stored) != statement:
            yield Fault(log, "kept differs", number)
        elif not stored and number >= seals.first_kept_number(seals.retention_notes(log)):
            yield Fault(log, "kept gone", number, seals.sealed_up_to(log), statement["last_id"])


def _split(entries: bytes) -> Iterator[bytes]:
    return (entries[start : start + ENTRY_BYTES] for start in range(0, len(entries), ENTRY_BYTES))


def _id(entry: bytes) -> int:
    return int.from_bytes(entry[:ID_BYTES], signed=True)
