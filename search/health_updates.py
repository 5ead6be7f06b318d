"""Updating each capability's health from new rows of the call log."""

from datetime import datetime, timedelta
from itertools import groupby
from operator import itemgetter

from connectors.base import ACCOUNT_STATUSES
from gateway.outcomes import Code
from registry.models import Connector
from runtime.orm_threads import execute
from search.health import Sample
from search.models import CapabilityHealth

MAX_SAMPLES = 20
# Agents avoid a failing capability, so its health must expire for it to be tried again.
LIFETIME = timedelta(minutes=15)
# The status changes only after this many failures or successes in a row.
FAILURE_THRESHOLD, RECOVERY_THRESHOLD = 3, 2

# An upstream's refusal is the caller's error and is not counted, unless it is about the gateway's
# own credential, a timeout or overload. An error that concerns one person is not counted either.
_LATEST = f"""
    SELECT tool_name, version, error_code, duration_ms FROM (
        SELECT id, tool_name, version, error_code,
            CASE WHEN status = 'ok' AND approvers = '[]' THEN duration_ms END AS duration_ms,
            row_number() OVER (PARTITION BY tool_name ORDER BY id DESC) AS age
        FROM audit_callrecord
        WHERE id > %s AND id <= %s AND timestamp > %s AND version IS NOT NULL
            AND status IN ('ok', 'error', 'unknown') AND (
                error_code = 'CIRCUIT_OPEN' OR attempts > 0 AND (
                    error_code IN ('', 'TIMEOUT', 'OUTCOME_UNKNOWN')
                    OR error_code = 'UPSTREAM_ERROR' AND (
                        coalesce(upstream_status, 500) / 100 NOT IN (2, 4)
                        OR upstream_status IN (401, 408, 429)
                    )
                )
            )
            AND NOT (connector = ANY(%s) AND coalesce(upstream_status, 0) IN {ACCOUNT_STATUSES})
            AND NOT (connector = ANY(%s) AND status <> 'ok')
    ) AS latest WHERE age <= {MAX_SAMPLES} ORDER BY tool_name, id
"""


def update(after_id: int, last_id: int, now: datetime) -> None:
    CapabilityHealth.objects.filter(expires_at__lt=now).delete()
    rows = execute(_LATEST, [after_id, last_id, now - LIFETIME, *_personal_connectors()])
    stored = CapabilityHealth.objects.filter(expires_at__gt=now).in_bulk({row[0] for row in rows})
    for name, calls in groupby(rows, itemgetter(0)):
        for _, version, *sample in calls:
            # A new version starts with no samples, since the edit may fix the failures.
            if name not in stored or stored[name].version < version:
                stored[name] = CapabilityHealth(
                    capability=name, version=version, samples=[], failing=False
                )
            if stored[name].version == version:
                _add_sample(stored[name], Sample(*sample))
        stored[name].last_id, stored[name].expires_at = last_id, now + LIFETIME
    CapabilityHealth.objects.bulk_create(
        stored.values(),
        batch_size=1000,
        update_conflicts=True,
        unique_fields=["capability"],
        update_fields=["version", "samples", "failing", "last_id", "expires_at"],
    )


def _personal_connectors() -> tuple[list[str], list[str]]:
    """Those that use each person's own account, and those of them with a process for each."""
    rows = Connector.objects.filter(settings__contains='"user_')
    auths = {row.name: row.spec().account_auth() for row in rows if row.type in ("http", "mcp")}
    personal = {name: auth for name, auth in auths.items() if auth and not auth.shared}
    return list(personal), [name for name, auth in personal.items() if auth.own_process]


def _add_sample(health: CapabilityHealth, sample: Sample) -> None:
    health.samples = [*health.samples, sample][-MAX_SAMPLES:]
    failed = [bool(error_code) for error_code, _ in health.samples]
    if (
        sample.error_code == Code.CIRCUIT_OPEN
        or sum(failed[-FAILURE_THRESHOLD:]) == FAILURE_THRESHOLD
    ):
        health.failing = True
    elif not any(failed[-RECOVERY_THRESHOLD:]):
        health.failing = False
