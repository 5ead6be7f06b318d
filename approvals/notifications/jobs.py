"""Background jobs for notifications: queueing them, sending them, and deleting old ones."""

import asyncio
import logging
from datetime import timedelta
from functools import partial

from django.conf import settings
from django.utils import timezone

from approvals.notifications import chat, outbox
from approvals.notifications.credentials import Credentials, load_credentials
from approvals.notifications.messages import build_message
from approvals.notifications.models import Notification
from approvals.notifications.outbox import Attempt
from approvals.notifications.specs import MailSpec
from approvals.notifications.triggers import queue_notifications
from connectors import webhooks
from connectors.base import SendError
from connectors.http.client import TIMED_OUT
from runtime import background, jsontext
from runtime.background import Job, orm_job
from runtime.errors import BackendUnavailable, ConfigError
from runtime.orm_threads import run_orm

log = logging.getLogger(__name__)


def jobs() -> list[Job]:
    attempt_ended = asyncio.Event()

    async def send_due() -> None:
        for notification in await run_orm(outbox.claim):
            attempt = background.spawn(_attempt(notification))
            attempt.add_done_callback(lambda _: attempt_ended.set())

    return [orm_job(queue_notifications), Job(send_due, attempt_ended)]


def delete_old_notifications() -> None:
    cutoff = timezone.now() - timedelta(days=settings.REACH_CALL_RETENTION_DAYS)
    Notification.objects.filter(created_at__lt=cutoff).exclude(due_at__gte=cutoff).delete()


async def _attempt(notification: Notification) -> None:
    credentials = Credentials()
    try:
        async with asyncio.timeout(outbox.LEASE.seconds / 2):
            credentials = await run_orm(partial(load_credentials, notification.channel))
            attempt = await _send(notification, credentials)
    except SendError as error:
        attempt = Attempt(
            webhooks.describe(error, credentials.url, credentials.secret),
            # Any other refusal is tried again, since an operator may fix its cause.
            may_retry=error.status != webhooks.GONE,
            retry_after=webhooks.requested_delay(error),
        )
    except (ConfigError, BackendUnavailable) as error:
        attempt = Attempt(str(error))
    except TimeoutError:
        attempt = Attempt(TIMED_OUT)
    except Exception as error:  # Its text is left out, since it may hold the secret URL.
        attempt = Attempt(f"it could not be sent ({type(error).__name__})")
    if attempt.error and notification.attempts == 1:
        name = notification.channel.name
        log.warning("A notification to the channel %s failed: %r", name, attempt.error)
    await background.retry_until_available(
        lambda: run_orm(partial(outbox.record_attempt, notification, attempt))
    )


async def _send(notification: Notification, credentials: Credentials) -> Attempt:
    spec, message = notification.channel.spec(), build_message(notification)
    if isinstance(spec, MailSpec):
        from approvals.notifications import mail  # Most workers never need to import this.

        message_id = str(notification.pk)
        return await mail.send(spec, message, credentials, message_id, notification.reached)
    if spec.type == "webhook":
        data = notification.data | {"title": message.title, "url": message.link}
        body = {
            "type": notification.topic,
            "timestamp": notification.created_at.isoformat(),
            "data": data,
        }
        await webhooks.deliver(
            credentials.url,
            secret=credentials.secret,
            message_id=str(notification.pk),
            body=jsontext.dumps(body),
        )
    else:
        await chat.SENDERS[spec.type](message, credentials)
    return Attempt()
