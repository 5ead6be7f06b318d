"""The Celery worker. Background jobs run on one event loop, in a thread beside Celery's own."""

import asyncio
import logging
import os
from contextlib import suppress
from functools import partial
from threading import Thread
from typing import Any

import uvloop
from celery import beat, signals
from django.db import close_old_connections

import accounts.providers.jobs
import acl.sign_in.jobs
import approvals.notifications.jobs
import audit.jobs
import gateway.calls.jobs
import gateway.monitoring.jobs
import search.jobs
from accounts.logins import delete_expired_sessions
from audit.retention import rotate_partitions
from gateway import process
from gateway.checks import labels
from gateway.results import storage
from manifests.importing.watcher import Watcher
from runtime import background
from runtime.background import Job
from runtime.celery import WAKE_TASK, app
from runtime.errors import BackendUnavailable

__all__ = ["app"]

# If a wake-up message is lost or Redis is unavailable, work is delayed by at most this long.
POLL_S = 1
# Celery's scheduler runs these in order, as often as `CELERY_BEAT_SCHEDULE` says.
CLEAN_UPS = (
    gateway.calls.jobs.delete_old_calls,
    storage.delete_expired,
    labels.delete_lapsed,
    approvals.notifications.jobs.delete_old_notifications,
    acl.sign_in.jobs.delete_unused,
    delete_expired_sessions,
    rotate_partitions,
)

log = logging.getLogger(__name__)


async def _run_jobs() -> None:
    jobs = [
        *gateway.calls.jobs.jobs(_call_queued),
        *gateway.monitoring.jobs.jobs(),
        *approvals.notifications.jobs.jobs(),
        *accounts.providers.jobs.jobs(),
        *audit.jobs.jobs(),
        *search.jobs.jobs(),
        Job(Watcher().reconcile),
    ]
    async with process.running(*(partial(_repeat, job) for job in jobs)):
        log.info("The worker has started")
        await background.stopping.wait()


async def _repeat(job: Job) -> None:
    """Run a job at each poll and whenever it is woken, until the process stops."""
    while not background.stopping.is_set():
        job.wakeup.clear()
        try:
            if await job.run():
                continue
        except BackendUnavailable:
            pass
        except Exception:
            log.exception("A background job failed")
        with suppress(TimeoutError):
            await asyncio.wait_for(job.wakeup.wait(), POLL_S)


def _run_loop() -> None:
    try:
        _loop.run_until_complete(_run_jobs())
    except BaseException:
        # Without this exit, Celery would keep taking messages but would run no calls.
        log.critical("The worker's event loop failed, so the worker exits", exc_info=True)
        os._exit(1)


_loop = uvloop.new_event_loop()
_loop_thread = Thread(target=_run_loop, name="calls", daemon=True)
_call_queued = asyncio.Event()


@app.task(name=WAKE_TASK)
def look_for_work() -> None:
    _loop.call_soon_threadsafe(_call_queued.set)


@app.task(name="gateway.tidy")
def clean_up() -> None:
    close_old_connections()
    for step in CLEAN_UPS:
        try:
            step()
        except Exception:  # A broken file storage must not stop the audit log's retention.
            log.exception("The clean-up %s failed", step.__name__)


@signals.worker_init.connect
def _start(**_: Any) -> None:
    _loop_thread.start()


@signals.worker_ready.connect
def _start_scheduler(**_: Any) -> None:
    # The scheduler runs in a thread, because `--beat` forks a process that can outlive the worker.
    scheduler = beat.Service(app, scheduler_cls=beat.Scheduler)
    Thread(target=scheduler.start, name="scheduler", daemon=True).start()


@signals.worker_shutting_down.connect
def _stop_claiming(**_: Any) -> None:
    _loop.call_soon_threadsafe(background.stopping.set)


@signals.worker_shutdown.connect
def _drain(**_: Any) -> None:
    _stop_claiming()
    _loop_thread.join()
