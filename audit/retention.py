"""Retention: dropping whole months of the log, and recording each drop in a signed note."""

from datetime import date, timedelta

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from audit import partitions, seals, shipping
from audit.models import LOGS, Seal
from audit.writer import record_event
from runtime.actors import GATEWAY


def rotate_partitions() -> None:
    """Create the partitions of the next months, and drop those that are past retention."""
    partitions.create_upcoming()
    if days := settings.REACH_AUDIT_RETENTION_DAYS:
        month = partitions.month_of(timezone.now() - timedelta(days=days))
        for log in LOGS:
            _drop_before(log, month)


def _drop_before(log: str, month: date) -> None:
    """Nothing is dropped until all of it has been sealed and shipped."""
    model = LOGS[log]
    old = model.objects.filter(timestamp__lt=partitions.start_of(month))
    if not old.exists():
        return
    resumes = _first_to_keep(log, month)
    with partitions.skip_if_locked():
        if not (seals.try_lock_chain(log) and (head := seals.head(log))):
            return
        still_needed = old.filter(pk__gt=min([head.last_id, *shipping.shipped_up_to(log)]))
        if still_needed.exists():
            return
        dropped = {"before": month.isoformat(), "resumes": resumes}
        note = Seal(month=month, last_id=head.last_id, entries=b"", dropped=dropped)
        seals.sign_and_append(log, [note])
        with partitions.allow_changes(Seal._meta.db_table):
            Seal.objects.filter(log=log, number__lt=resumes).delete()
        record_event(GATEWAY, "audit.drop", log, dropped_before=dropped["before"])
        # This lock is taken last, because every call waits while it is held.
        partitions.lock(model)
        if still_needed.exists():
            transaction.set_rollback(True)
        else:
            partitions.drop_before(model, month)


def _first_to_keep(log: str, month: date) -> int:
    """The number of the first seal to keep. It stops at a break, so that no note hides one."""
    resumes, last = seals.first_kept_number(seals.retention_notes(log)), None
    for seal in seals.chain(log):
        is_linked = seal.previous == seals.link_hash(last) if last else seal.number <= resumes
        if not is_linked:
            break
        last = seal
        if seal.month >= month and not seal.dropped:
            break
    return last.number if last and seals.has_valid_signature(last) else resumes
