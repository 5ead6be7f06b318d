"""Background jobs for monitoring: counting calls, and shipping the audit log to a collector.

The counts come from the audit log. So they cover every process on every machine, survive restarts,
and add no work to a call.
"""

from datetime import timedelta
from http import HTTPStatus

from django.conf import settings
from pydantic import TypeAdapter, ValidationError

from audit import cursors
from audit.jobs import shipping_jobs
from audit.rollups import IDS_PER_ROUND, IS_FIRST_ENDING, IS_TIMED
from audit.shipping import NotShipped
from connectors import webhooks
from connectors.base import SendError
from connectors.egress import WebUrl
from gateway.models import BUCKETS_MS, NOT_TIMED
from runtime.background import Job, orm_job
from runtime.orm_threads import execute

CONSUMER = "metrics"
# No row may be skipped, so even a collector that answers 410 is asked again after this long.
GONE_DELAY = timedelta(hours=1)

_ADD = f"""
    INSERT INTO gateway_callcount AS count (connector, status, error_code, bucket, calls, total_ms)
    SELECT connector, status, error_code,
        CASE WHEN {IS_TIMED}
            THEN width_bucket(duration_ms, %s::bigint[]) ELSE {NOT_TIMED} END,
        count(*), sum(duration_ms)
    FROM audit_callrecord AS record
    WHERE id > %s AND id <= %s AND status IN ('ok', 'error', 'unknown', 'replayed')
        AND {IS_FIRST_ENDING}
    GROUP BY 1, 2, 3, 4
    ON CONFLICT (connector, status, error_code, bucket) DO UPDATE
    SET calls = count.calls + excluded.calls, total_ms = count.total_ms + excluded.total_ms
"""


def jobs() -> list[Job]:
    return [
        orm_job(lambda: cursors.consume(CONSUMER, "calls", _count_calls, IDS_PER_ROUND)),
        *shipping_jobs("collector", _post_to_collector),
    ]


def _count_calls(after_id: int, last_id: int) -> None:
    execute(_ADD, [BUCKETS_MS, after_id, last_id])


async def _post_to_collector(body: bytes) -> None:
    authorization = settings.REACH_AUDIT_AUTHORIZATION
    headers = {"Content-Type": "application/x-ndjson"}
    if authorization:
        headers["Authorization"] = authorization
    try:
        url = TypeAdapter(WebUrl).validate_python(settings.REACH_AUDIT_URL)
        await _post_lines(url, headers, body.splitlines(keepends=True))
    except ValidationError as error:
        raise NotShipped(f"REACH_AUDIT_URL: {error.errors()[0]['ctx']['error']}") from None
    except SendError as error:
        reason = webhooks.describe(error, url, authorization, authorization.rpartition(" ")[2])
        delay = timedelta(seconds=webhooks.requested_delay(error))
        raise NotShipped(reason, GONE_DELAY if error.status == webhooks.GONE else delay) from None


async def _post_lines(url: str, headers: dict[str, str], lines: list[bytes]) -> None:
    """A body that is too large goes in halves. By default, nginx takes at most 1 MiB."""
    try:
        await webhooks.post(url, headers=headers, body=b"".join(lines))
    except SendError as error:
        if error.status != HTTPStatus.REQUEST_ENTITY_TOO_LARGE or len(lines) == 1:
            raise
        await _post_lines(url, headers, lines[: len(lines) // 2])
        await _post_lines(url, headers, lines[len(lines) // 2 :])
