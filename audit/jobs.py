"""The audit log's background jobs: sealing it, rolling it up, verifying it and shipping it."""

import asyncio
import fcntl
import os
from functools import partial

from django.conf import settings

from audit import rollups, shipping, verification_runs
from audit.models import LOGS
from audit.seals import Sealer
from runtime.background import Job, orm_job


def jobs() -> list[Job]:
    return [
        *(orm_job(Sealer(log)) for log in LOGS),
        orm_job(rollups.update),
        orm_job(verification_runs.advance),
        *shipping_jobs("file", lambda body: asyncio.to_thread(_append_to_file, body)),
    ]


def shipping_jobs(destination: str, send: shipping.Send) -> list[Job]:
    """Each destination has its own jobs, so that an unavailable one delays no other."""
    if destination not in shipping.destinations():
        return []
    return [Job(shipping.Shipper(destination, log, send).ship_batch) for log in LOGS]


def _append_to_file(body: bytes) -> None:
    """The file is opened for each batch, so that it can be rotated by renaming it."""
    with open(settings.REACH_AUDIT_FILE, "a+b", opener=partial(os.open, mode=0o600)) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        end = file.seek(0, os.SEEK_END)
        # A crash may have left half a line, whose batch is the one being sent again.
        if end and os.pread(file.fileno(), 1, end - 1) != b"\n":
            file.write(b"\n")
        file.write(body)
        file.flush()
        os.fsync(file.fileno())
