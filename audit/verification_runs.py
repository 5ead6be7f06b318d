"""A verification that a person asks for. The worker carries it out in short steps."""

from collections.abc import Iterable
from datetime import datetime, timedelta

import msgspec
from cryptography.exceptions import InvalidTag
from django.db import transaction
from django.db.models.functions import Now
from django.utils import timezone

from audit.models import LOGS, VerificationRun
from audit.verification import Fault, Totals, Verification, against_kept_seals
from audit.writer import record_event
from runtime import keyring
from runtime.actors import Actor

MAX_LISTED_FAULTS = 200
STEP_S = 1
# How long a step may take before another worker repeats it.
_LEASE = timedelta(minutes=1)


class Report(msgspec.Struct):
    asked_by: str
    asked_at: datetime
    totals: dict[str, Totals]
    has_kept_seals: bool
    faults: list[Fault] = []
    fault_count: int = 0
    finished_at: datetime | None = None

    def add(self, faults: Iterable[Fault]) -> None:
        for fault in faults:
            self.fault_count += 1
            if len(self.faults) < MAX_LISTED_FAULTS:
                self.faults.append(fault)


def start(kept_seals: Iterable[bytes] | None = None, *, actor: Actor) -> None:
    """Start from the beginning, in place of any earlier run."""
    for model in LOGS.values():
        actor.require("view", model)
    totals = {log: Totals() for log in LOGS}
    report = Report(actor.name, timezone.now(), totals, has_kept_seals=kept_seals is not None)
    if kept_seals is not None:
        report.add(against_kept_seals(kept_seals))
    values = {"encrypted_report": _encrypt(report), "due_at": Now()}
    VerificationRun.objects.update_or_create(pk=1, defaults=values)


def latest() -> Report | None:
    run = VerificationRun.objects.first()
    return _decrypt(run) if run else None


def advance() -> bool:
    """Take one step, if one is due. Returns whether there is more to do."""
    due = VerificationRun.objects.filter(due_at__lte=Now())
    if not (run := due.first()):
        return False
    # If a person starts again meanwhile, this step's result is dropped.
    unchanged = VerificationRun.objects.filter(encrypted_report=run.encrypted_report)
    if not (due & unchanged).update(due_at=Now() + _LEASE) or not (report := _decrypt(run)):
        return False
    log = next(log for log, totals in report.totals.items() if not totals.is_complete)
    report.add(Verification(log, totals=report.totals[log]).errors(STEP_S))
    if is_finished := all(totals.is_complete for totals in report.totals.values()):
        report.finished_at = timezone.now()
    with transaction.atomic():
        due_at = None if is_finished else Now()
        if unchanged.update(encrypted_report=_encrypt(report), due_at=due_at) and is_finished:
            record_event(report.asked_by, "audit.verify", "seal", faults=report.fault_count)
    return not is_finished


def _encrypt(report: Report) -> str:
    return keyring.current().encrypt(msgspec.json.encode(report))


def _decrypt(run: VerificationRun) -> Report | None:
    """A report that was edited counts as none."""
    try:
        return msgspec.json.decode(keyring.current().decrypt(run.encrypted_report), type=Report)
    except (InvalidTag, ValueError):
        return None
