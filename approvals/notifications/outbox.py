"""The queue of notifications: claiming the ones that are due, and recording each attempt."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from approvals.models import Ticket, TicketState
from approvals.notifications.models import TEST, Notification
from connectors.webhooks import MAX_ERROR_CHARS
from runtime.orm_threads import execute

# How long one attempt may take before another worker takes it over.
LEASE = timedelta(seconds=60)
# The delay doubles from 2 seconds up to an hour, so these attempts take about a day.
MAX_ATTEMPTS = 35
# The seconds between two messages that each service's rate limit allows.
_MIN_INTERVAL_S = {"slack": 1, "feishu": 0.6, "dingtalk": 3.1, "wecom": 3.1}
# A lock with two keys cannot collide with the one-key locks that calls take.
_TRY_LOCK = "SELECT pg_try_advisory_xact_lock(hashtext('claim notices'), 0)"


@dataclass(frozen=True)
class Attempt:
    """How one attempt to send a notification ended."""

    error: str = ""
    may_retry: bool = True
    # The seconds that the service asked us to wait.
    retry_after: float = 0
    # The recipients of a mail whom this attempt reached.
    reached: Sequence[str] = ()


def claim() -> Sequence[Notification]:
    """Claim the next notification of each idle channel, so that a slow one delays no other."""
    now = timezone.now()
    due = Notification.objects.filter(due_at__lte=now)
    if not due.exists():
        return []
    with transaction.atomic():
        [(is_only_claimer,)] = execute(_TRY_LOCK)
        if not is_only_claimer:
            return []
        waiting = Ticket.objects.filter(state=TicketState.OPEN, expires_at__gt=now)
        obsolete = due.filter(ticket__isnull=False).exclude(ticket__in=waiting)
        obsolete.filter(attempts=0).delete()
        obsolete.update(state=Notification.State.FAILED, due_at=None)
        later = Notification.objects.filter(due_at__gt=now).values("channel")
        is_open = Q(channel__enabled=True) & ~Q(channel__in=later.filter(pauses_channel=True))
        ready = due.filter(is_open | Q(topic=TEST))
        ready = ready.exclude(channel__in=later.filter(state=Notification.State.SENDING))
        # Alerts go first, so that they do not wait behind many tickets.
        ready = ready.alias(is_ticket=Q(ticket__isnull=False)).order_by(
            "channel_id", "is_ticket", "due_at"
        )
        first_of_each = ready.distinct("channel_id").select_related("channel")
        claimed = list(filter(_within_rate_limit, first_of_each))
        for notification in claimed:
            notification.state = Notification.State.SENDING
            notification.tried_at, notification.due_at = now, now + LEASE
            notification.attempts += 1
        Notification.objects.bulk_update(claimed, ["state", "tried_at", "due_at", "attempts"])
    return claimed


def record_attempt(notification: Notification, attempt: Attempt) -> None:
    """Record how an attempt ended, unless another worker has taken the notification over."""
    state, due_at = Notification.State.FAILED if attempt.error else Notification.State.SENT, None
    has_attempts_left = notification.topic != TEST and notification.attempts < MAX_ATTEMPTS
    if attempt.error and attempt.may_retry and has_attempts_left:
        delay = max(min(2**notification.attempts, 3600), attempt.retry_after)
        state, due_at = Notification.State.QUEUED, timezone.now() + timedelta(seconds=delay)
    Notification.objects.filter(pk=notification.pk, attempts=notification.attempts).update(
        state=state,
        due_at=due_at,
        error="".join(filter(str.isprintable, attempt.error))[:MAX_ERROR_CHARS],
        reached=[*notification.reached, *attempt.reached],
        pauses_channel=attempt.retry_after > 0,
    )


def _within_rate_limit(notification: Notification) -> bool:
    since = timezone.now() - timedelta(seconds=_MIN_INTERVAL_S.get(notification.channel.type, 0))
    return not notification.channel.notifications.filter(tried_at__gt=since).exists()
