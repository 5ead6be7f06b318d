"""Background jobs for notifications: queueing them, sending them, and deleting old ones."""

import asyncio
import logging
from datetime import timedelta
from functools import partial

from django.conf import settings
from django.utils import timezone

from approvals.notifications import chat, outbox
from approvals.notifications.credentials import load_credentials
from approvals.notifications.messages import build_message
from approvals.notifications.models import Notification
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
    problem, retry = "", True
    try:
        async with asyncio.timeout(outbox.LEASE.seconds / 2):
            await _send(notification)
    except SendError as error:
        # Even a refusal is tried again, since an operator may fix its cause.
        problem, retry = str(error), not isinstance(error, outbox.PartlySent)
    except (ConfigError, BackendUnavailable) as error:
        problem = str(error)
    except TimeoutError:
        problem = TIMED_OUT
    except Exception as error:  # Its text is left out, since it may hold the secret URL.
        problem = f"it could not be sent ({type(error).__name__})"
    if problem and notification.attempts == 1:
        log.warning(
            "A notification to the channel %s failed: %r", notification.channel.name, problem
        )
    await background.retry_until_available(
        lambda: run_orm(partial(outbox.record_attempt, notification, problem, retry=retry))
    )


async def _send(notification: Notification) -> None:
    credentials = await run_orm(partial(load_credentials, notification.channel))
    spec, message = notification.channel.spec(), build_message(notification)
    if isinstance(spec, MailSpec):
        from approvals.notifications import mail  # Most workers never need to import this.

        await mail.send(spec, message, credentials, str(notification.pk))
    elif spec.type == "webhook":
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
