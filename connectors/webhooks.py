"""Sending webhooks, with or without a Standard Webhooks signature."""

import re
from datetime import UTC, datetime

from aiohttp import ClientTimeout
from django.utils.translation import gettext as _
from standardwebhooks import Webhook
from yarl import URL

from connectors.base import Answered, SendError
from connectors.http import client, replies
from connectors.large_replies import Spool
from connectors.redaction import Redactor
from runtime import large_json
from runtime.errors import ConfigError
from runtime.large_json import LARGE_BYTES

TIMEOUT_S = 15
# The status with which a receiver says that it wants no further attempt.
GONE = 410
MAX_RETRY_AFTER_S = 24 * 3600
MAX_ERROR_CHARS = 1000
# At least the 24 bytes that Standard Webhooks asks for.
_SECRET = re.compile(r"whsec_([A-Za-z0-9+/]{4}){8,}([A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?")


def check_secret(secret: str) -> None:
    if not _SECRET.fullmatch(secret):
        raise ConfigError(
            _("Give 'whsec_' and then 24 or more random bytes in Base64."), ("secret",)
        )


async def deliver(
    url: str,
    *,
    secret: str,
    message_id: str,
    body: bytes,
    read: int = 0,
    timeout_s: float = TIMEOUT_S,
    agent: int | None = None,
) -> bytes:
    """Like `post`, with a signature. `agent` is the id of the agent that it is sent for."""
    now = datetime.now(UTC)
    if len(body) > LARGE_BYTES:
        signature = await large_json.run(agent, len(body), _sign, secret, message_id, now, body)
    else:
        signature = _sign(secret, message_id, now, body)
    headers = {
        "Content-Type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": signature,
    }
    return await post(url, headers=headers, body=body, read=read, timeout_s=timeout_s, agent=agent)


async def post(
    url: str,
    *,
    headers: dict[str, str],
    body: bytes,
    read: int = 0,
    timeout_s: float = TIMEOUT_S,
    agent: int | None = None,
) -> bytes:
    """POST once, and return up to `read` bytes of a 2xx response. Raises `SendError`."""
    timeout = ClientTimeout(total=timeout_s, connect=client.CONNECT_TIMEOUT_S)
    request = client.request("POST", URL(url), data=body, headers=headers, timeout=timeout)
    async with request as response:
        if not 200 <= response.status < 300:
            raise await replies.refusal(response)
        reply = Spool()
        while reply.size < read and (chunk := await response.content.read(read - reply.size)):
            reply.write(chunk)
    return await reply.read(agent)


def requested_delay(error: SendError) -> float:
    """The seconds that the receiver asked for in `Retry-After`, or 0."""
    return min(error.retry_after or 0, MAX_RETRY_AFTER_S)


def describe(error: SendError, url: str, *secrets: str) -> str:
    """One line for an operator, with the start of the receiver's answer and none of the secrets."""
    text = f"{error}: {error.body}" if isinstance(error, Answered) and error.body else str(error)
    # The path or the query of a hook's URL usually holds a token.
    parts = [part for part in (*URL(url).parts, *URL(url).query.values()) if len(part) >= 8]
    return " ".join(Redactor([url, *secrets, *parts])(text).split())[:MAX_ERROR_CHARS]


def _sign(secret: str, message_id: str, now: datetime, body: bytes) -> str:
    return Webhook(secret).sign(message_id, now, body.decode())
