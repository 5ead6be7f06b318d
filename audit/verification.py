"""Verifying each log against its chain of seals, and the chains against exported seals."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

import msgspec
from django.db import transaction

from audit import seals
from audit.export import utc
from audit.models import LOGS, Seal
from audit.seals import ENTRY_BYTES, ID_BYTES, last_issued_id
from runtime.errors import ConfigError
from runtime.orm_threads import execute

ROWS_PER_QUERY = 20_000


class Verification:
    """One pass over one log."""

    def __init__(self, log: str, progress: Callable[[int], None]) -> None:
        self._log, self._model, self._progress = log, LOGS[log], progress
        self._notes: list[Seal] = []
        self._rows = self._seals = self._unsealed = 0

    def errors(self) -> Iterator[str]:
        with transaction.atomic():
            execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET LOCAL jit = off")
            # Lock before the snapshot is taken, since a snapshot does not keep dropped partitions.
            execute(f"LOCK TABLE {self._model._meta.db_table} IN ACCESS SHARE MODE")
            self._notes = seals.retention_notes(self._log)
            last = None
            for batch in seals.batches(seals.chain(self._log), ROWS_PER_QUERY):
                yield from self._chain_errors(last, batch)
                yield from self._row_errors(last.last_id if last else 0, batch)
                last = batch[-1]
            yield from self._unsealed_row_errors(last.last_id if last else 0)

    def summary(self) -> str:
        dropped = max((note.dropped["before"] for note in self._notes if note.dropped), default="")
        return (
            f"{self._log}: {self._rows:,} rows under {self._seals:,} seals, "
            f"{self._unsealed:,} not yet sealed."
        ) + (dropped and f" Retention dropped the rows from before {dropped}.")

    def _chain_errors(self, last: Seal | None, batch: list[Seal]) -> Iterator[str]:
        if last is None and batch[0].number > (resumes := seals.first_kept_number(self._notes)):
            yield self._removed_seals_error(resumes, batch[0].number - 1)
        linked = True
        for earlier, seal in pairwise([last, *batch] if last else batch):
            if seal.previous != seals.link_hash(earlier):
                linked = False
                if seal.number > earlier.number + 1:
                    yield self._removed_seals_error(earlier.number + 1, seal.number - 1)
                else:
                    yield f"{seal} does not follow from seal {earlier.number}"
        # Signatures are slow to check. If the links are intact, the last one covers the others.
        if not (linked and seals.has_valid_signature(batch[-1])):
            yield from (
                f"{seal} was edited or forged"
                for seal in batch
                if not seals.has_valid_signature(seal)
            )

    def _row_errors(self, after_id: int, batch: list[Seal]) -> Iterator[str]:
        kept = [seal for seal in batch if not self._was_dropped(seal)]
        sealed = b"".join(seal.entries for seal in kept)
        [(found,)] = execute(
            f"SELECT string_agg({seals.entry_sql(self._log, batch[0].format)}, '' ORDER BY id) "
            f"FROM {self._model._meta.db_table} WHERE id > %s AND id <= %s",
            [after_id, batch[-1].last_id],
        )
        found = found or b""
        self._seals += len(batch)
        self._rows += len(sealed) // ENTRY_BYTES
        self._progress(len(sealed) // ENTRY_BYTES)
        if found != sealed:
            yield from self._differences(kept, set(_split(found)))

    def _differences(self, batch: list[Seal], found: set[bytes]) -> Iterator[str]:
        sealed = {entry: seal for seal in batch for entry in _split(bytes(seal.entries))}
        missing = {_id(entry): seal for entry, seal in sealed.items() if entry not in found}
        unexpected = set(map(_id, found - sealed.keys()))
        times = dict(self._model.objects.filter(pk__in=unexpected).values_list("pk", "timestamp"))
        for pk in sorted(unexpected.union(missing)):
            verb = "removed" if pk not in unexpected else "edited" if pk in missing else "inserted"
            places = [f"dated {utc(times[pk])}"] if pk in times else []
            if seal := missing.get(pk):
                places.append(f"seal {seal.number} of {utc(seal.sealed_at)}")
            yield f"{self._log} row {pk} was {verb} ({'; '.join(places)})"

    def _unsealed_row_errors(self, last_id: int) -> Iterator[str]:
        rows = self._model.objects.order_by("pk")
        issued = max(last_id, last_issued_id(self._model))
        self._unsealed = rows.filter(pk__range=(last_id + 1, issued)).count()
        for forged in rows.filter(pk__lt=1), rows.filter(pk__gt=issued):
            for pk, moment in forged.values_list("pk", "timestamp"):
                yield f"{self._log} row {pk} was inserted (dated {utc(moment)})"

    def _was_dropped(self, seal: Seal) -> bool:
        return any(
            seal.number < note.number and seal.month.isoformat() < note.dropped["before"]
            for note in self._notes
            if note.dropped
        )

    def _removed_seals_error(self, first: int, last: int) -> str:
        return f"{self._log} seals {first} to {last} were removed"


class _SealId(msgspec.Struct):
    log: str
    number: int


def against_kept_seals(lines: Iterable[bytes]) -> Iterator[str]:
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
        raise ConfigError("That file holds no seals. Make one with `reach audit seals`.")
    for log, (number, statement, signature) in newest.items():
        stored = Seal.objects.filter(log=log, number=number).first()
        if not seals.verify_signature(statement, signature):
            yield f"{log} seal {number} in the file was not signed by this installation's key"
        elif stored and seals.statement(stored) != statement:
            yield f"{log} seal {number} differs from the file's: the log was cut off and resealed"
        elif not stored and number >= seals.first_kept_number(seals.retention_notes(log)):
            yield (
                f"{log} seal {number} is gone: the log was cut off after row "
                f"{seals.sealed_up_to(log)}, and once reached row {statement['last_id']}"
            )


def _split(entries: bytes) -> Iterator[bytes]:
    return (entries[start : start + ENTRY_BYTES] for start in range(0, len(entries), ENTRY_BYTES))


def _id(entry: bytes) -> int:
    return int.from_bytes(entry[:ID_BYTES], signed=True)
