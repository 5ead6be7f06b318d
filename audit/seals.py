"""Seals: making them for new rows, signing them, and linking them into a hash chain."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from functools import cache
from hashlib import sha256
from itertools import groupby, islice
from operator import attrgetter, itemgetter
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from django.db import transaction
from django.utils import timezone

from audit.export import json_line, utc
from audit.models import LOGS, Log, Seal
from audit.writer import record_event
from runtime import jsontext, keyring
from runtime.actors import Actor
from runtime.orm_threads import execute

ID_BYTES = 8
ENTRY_BYTES = 32
ROWS_PER_SEAL = 1000
IDS_PER_ROUND = 20_000

Statement = dict[str, Any]


# The columns that each format adds to a row's digest, in order. Never change a released format.
FORMATS = {
    1: {
        "calls": """
            timestamp call_id parent_call_id trace_id session_id door agent_name key_id user_id
            narrowing tool_name version connector input_args args_digest output_summary status
            error_code rule attempts approvers cost duration_ms
        """,
        "events": "timestamp actor action subject details",
    },
    2: {
        "calls": """
            tenant user_verified rejected_by settled_by upstream_status args_validated
            session_key session_labels data_labels
        """
    },
}
FORMAT = max(FORMATS)

_WRITERS = """
    SELECT virtualtransaction FROM pg_locks
    WHERE relation = %s::regclass AND mode = 'RowExclusiveLock'
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


def covered_columns(log: str, version: int = FORMAT) -> list[str]:
    added = (columns.get(log, "") for number, columns in FORMATS.items() if number <= version)
    return " ".join(added).split()


def entry_sql(log: str, version: int = FORMAT) -> str:
    """SQL for a row's id and digest.

    It hashes the row's binary form, which depends on no session setting. Columns that are newer
    than the format must be null, so filling one in changes the entry too.
    """
    covered = covered_columns(log, version)
    row = f"record_send(ROW({', '.join(covered)}))"
    if newer := covered_columns(log)[len(covered) :]:
        row = f"CASE WHEN num_nonnulls({', '.join(newer)}) = 0 THEN {row} ELSE '' END"
    return f"int8send(id) || substr(sha256({row}), 1, {ENTRY_BYTES - ID_BYTES})"


def row_count(seal: Seal) -> int:
    return len(seal.entries) // ENTRY_BYTES


def chain(log: str, after: int = 0, page: int = 100) -> Iterator[Seal]:
    ordered = Seal.objects.filter(log=log).order_by("number")
    while seals := list(ordered.filter(number__gt=after)[:page]):
        yield from seals
        after = seals[-1].number


def batches(seals: Iterable[Seal], rows: int) -> Iterator[list[Seal]]:
    """Group consecutive seals of one format, until each group covers about `rows` rows."""
    for _, of_one_format in groupby(seals, attrgetter("format")):
        batch, count = [], 0
        for seal in of_one_format:
            batch.append(seal)
            if (count := count + row_count(seal)) >= rows:
                yield batch
                batch, count = [], 0
        if batch:
            yield batch


def head(log: str) -> Seal | None:
    return Seal.objects.filter(log=log).order_by("number").last()


def sealed_up_to(log: str) -> int:
    return last.last_id if (last := head(log)) else 0


def retention_notes(log: str) -> list[Seal]:
    """The validly signed seals that record a drop by retention."""
    return list(filter(has_valid_signature, Seal.objects.filter(log=log, dropped__isnull=False)))


def first_kept_number(notes: list[Seal]) -> int:
    """The number of the first seal that retention has left."""
    return int(max((note.dropped["resumes"] for note in notes if note.dropped), default=1))


def try_lock_chain(log: str) -> bool:
    """Whether this transaction is now the only one that may add to the chain."""
    rows = execute("SELECT pg_try_advisory_xact_lock(hashtext('seal'), hashtext(%s))", [log])
    return bool(rows[0][0])


def sign_and_append(log: str, seals: list[Seal]) -> None:
    """Number, link, sign and store them. The caller must hold `try_lock_chain`."""
    last = head(log)
    number, after_id = (last.number, last.last_id) if last else (0, 0)
    # A link to a forged seal would make it look valid.
    previous = link_hash(last) if last and has_valid_signature(last) else ""
    for seal in seals:
        number += 1
        seal.log, seal.number, seal.sealed_at = log, number, timezone.now()
        seal.format, seal.after_id, seal.previous = FORMAT, after_id, previous
        seal.signature = _signing_key().sign(jsontext.sorted_dumps(statement(seal))).hex()
        after_id, previous = seal.last_id, link_hash(seal)
    Seal.objects.bulk_create(seals)


def statement(seal: Seal) -> Statement:
    """The part of a seal that is signed. Format 1 has no `format` field."""
    return {
        **({} if seal.format == 1 else {"format": seal.format}),
        "log": seal.log,
        "number": seal.number,
        "sealed_at": utc(seal.sealed_at),
        "after_id": seal.after_id,
        "last_id": seal.last_id,
        "month": seal.month.isoformat(),
        "rows": row_count(seal),
        "digest": sha256(seal.entries).hexdigest(),
        "dropped": seal.dropped,
        "previous": seal.previous,
    }


def link_hash(seal: Seal) -> str:
    """What the next seal holds as `previous`."""
    return sha256(jsontext.sorted_dumps(statement(seal)) + seal.signature.encode()).hexdigest()


def has_valid_signature(seal: Seal) -> bool:
    return verify_signature(statement(seal), seal.signature)


def verify_signature(signed: Statement, signature: str) -> bool:
    try:
        _signing_key().public_key().verify(bytes.fromhex(signature), jsontext.sorted_dumps(signed))
    except (InvalidSignature, ValueError):
        return False
    return True


def to_json_line(seal: Seal) -> str:
    public_key = _signing_key().public_key().public_bytes_raw().hex()
    return json_line({"seal": statement(seal), "signature": seal.signature, "key": public_key})


def export(*, latest: bool, actor: Actor) -> Iterator[bytes]:
    for model in LOGS.values():
        actor.require("view", model)
    record_event(actor, "audit.export", "seal", latest=latest)
    for log in LOGS:
        for seal in filter(None, [head(log)] if latest else chain(log)):
            yield to_json_line(seal).encode()


@cache
def _signing_key() -> Ed25519PrivateKey:
    """It is derived from the data key, so rotating the master key does not change it."""
    return Ed25519PrivateKey.from_private_bytes(keyring.current().digest(b"audit seals", b""))


@dataclass(frozen=True)
class _Horizon:
    """Rows up to `last_id` can be sealed once these transactions have ended."""

    last_id: int
    writers: frozenset[str]


class Sealer:
    """Seals one log strictly in the order of its ids. Safe for many workers to run at once.

    Rows commit out of that order. But a transaction locks the table before it takes an id. So once
    all the transactions that held the lock at some moment have ended, no row can still appear below
    the highest id that was taken by that moment.
    """

    def __init__(self, log: str) -> None:
        self._log, self._model = log, LOGS[log]
        self._horizon: _Horizon | None = None

    def __call__(self) -> bool:
        """Seal one round. Returns whether more rows can be sealed at once."""
        horizon, self._horizon = self._horizon, None
        if horizon is None:
            if (last_id := self._newest_id()) <= sealed_up_to(self._log):
                return False
            horizon = _Horizon(last_id, _writers(self._model))
        if horizon.writers and horizon.writers & _writers(self._model):
            self._horizon = horizon
            return False
        with transaction.atomic():
            return try_lock_chain(self._log) and self._seal_up_to(horizon.last_id)

    def _newest_id(self) -> int:
        """The highest committed id, leaving out any that the sequence has not issued.

        An uncommitted id can be issued again after a crash, and an unissued one is forged.
        """
        issued = self._model.objects.filter(pk__lte=last_issued_id(self._model))
        return issued.order_by("pk").values_list("pk", flat=True).last() or 0

    def _seal_up_to(self, last_id: int) -> bool:
        after_id = sealed_up_to(self._log)
        waiting = self._model.objects.filter(pk__gt=after_id, pk__lte=last_id).order_by("pk")
        if (first_id := waiting.values_list("pk", flat=True).first()) is None:
            return False
        stop = min(last_id, first_id + IDS_PER_ROUND - 1)
        rows = execute(
            f"SELECT id, date_trunc('month', timestamp AT TIME ZONE 'UTC')::date, "
            f"{entry_sql(self._log)} FROM {self._model._meta.db_table} "
            "WHERE id > %s AND id <= %s ORDER BY id",
            [after_id, stop],
        )
        sign_and_append(self._log, list(_unsigned_seals(rows)))
        return stop < last_id


def last_issued_id(model: Log) -> int:
    rows = execute(f"SELECT last_value * is_called::int FROM {model._meta.db_table}_id_seq")
    return int(rows[0][0])


def _writers(model: Log) -> frozenset[str]:
    return frozenset(writer for (writer,) in execute(_WRITERS, [model._meta.db_table]))


def _unsigned_seals(rows: list[tuple[int, date, bytes]]) -> Iterator[Seal]:
    for month, of_month in groupby(rows, itemgetter(1)):
        while chunk := list(islice(of_month, ROWS_PER_SEAL)):
            yield Seal(
                month=month, last_id=chunk[-1][0], entries=b"".join(map(itemgetter(2), chunk))
            )
