"""What the worker runs: the jobs of each app, and the periodic clean-ups."""

import asyncio

import approvals.notifications.jobs
import audit.jobs
import gateway.calls.jobs
import gateway.monitoring.jobs
import search.jobs
from audit.retention import rotate_partitions
from gateway.results import storage
from manifests.importing.watcher import Watcher
from runtime.background import Job

# Celery's scheduler runs these in order, as often as `CELERY_BEAT_SCHEDULE` says.
CLEAN_UPS = (
    gateway.calls.jobs.delete_old_calls,
    storage.delete_expired,
    approvals.notifications.jobs.delete_old_notifications,
    rotate_partitions,
)


def jobs(call_queued: asyncio.Event) -> list[Job]:
    """The jobs that the event loop runs each second."""
    return [
        *gateway.calls.jobs.jobs(call_queued),
        *gateway.monitoring.jobs.jobs(),
        *approvals.notifications.jobs.jobs(),
        *audit.jobs.jobs(),
        *search.jobs.jobs(),
        Job(Watcher().reconcile),
    ]
