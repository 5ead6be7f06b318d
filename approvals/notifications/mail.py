"""Sending a notification as plain-text mail."""

import asyncio
import socket
from collections.abc import Collection
from email.message import EmailMessage
from email.utils import formatdate

import aiosmtplib

from approvals.notifications.credentials import Credentials
from approvals.notifications.messages import Message
from approvals.notifications.outbox import Attempt
from approvals.notifications.specs import MailSpec
from connectors import dialling
from connectors.base import SendError
from connectors.redaction import Redactor

_MAX_TEXT = 50_000


async def send(
    spec: MailSpec,
    message: Message,
    credentials: Credentials,
    message_id: str,
    reached: Collection[str] = (),
) -> Attempt:
    """Send it to each recipient who is not `reached`. Raises `SendError` if nobody was tried."""
    if not (recipients := [address for address in spec.to if address not in reached]):
        return Attempt()
    mail = EmailMessage()
    mail["From"], mail["To"], mail["Subject"] = spec.sender, ", ".join(spec.to), message.title
    mail["Date"], mail["Auto-Submitted"] = formatdate(usegmt=True), "auto-generated"
    mail["Message-ID"] = f"<{message_id}@{spec.sender.partition('@')[2]}>"
    mail.set_content(message.text(_MAX_TEXT), cte="quoted-printable")
    server = spec.smtp()

    async def connect(address: str) -> socket.socket:
        target = (address, server.port)
        return await asyncio.to_thread(socket.create_connection, target, timeout=3)

    context = dialling.tls_context(server)
    try:
        answers, _ = await aiosmtplib.send(
            mail,
            recipients=recipients,
            sock=await dialling.dial(server, connect),
            hostname=server.host,
            username=server.user or None,
            password=credentials.secret or None,
            use_tls=server.protocol == "smtps",
            start_tls=server.protocol == "smtp" and context is not None,
            tls_context=context,
        )
        refused = {address: (one.code, one.message) for address, one in answers.items()}
    except aiosmtplib.SMTPRecipientsRefused as error:
        refused = {one.recipient: (one.code, one.message) for one in error.recipients}
    except aiosmtplib.SMTPResponseException as error:
        raise SendError(f"the mail server answered {error.code}: {error.message}") from None
    except (aiosmtplib.SMTPException, OSError) as error:
        raise SendError(f"the connection, its TLS or its login failed: {error}") from None
    accepted = [address for address in recipients if address not in refused]
    reasons = "; ".join(f"{address} ({code} {text})" for address, (code, text) in refused.items())
    return Attempt(
        reasons and Redactor([credentials.secret])(f"the mail server refused {reasons}"),
        # If it refuses everyone, the cause is probably a setting that an operator can fix.
        may_retry=not (reached or accepted) or any(code < 500 for code, _ in refused.values()),
        reached=accepted,
    )
