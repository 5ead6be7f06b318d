"""Sending webhooks, with or without a Standard Webhooks signature."""

import re
from asyncio import IncompleteReadError
from datetime import UTC, datetime

from aiohttp import ClientTimeout
from django.utils.translation import gettext as _
from standardwebhooks import Webhook
from yarl import URL

from connectors.base import Answered
from connectors.http import client
from runtime.errors import ConfigError

TIMEOUT_S = 15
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
) -> bytes:
    """Like `post`, with a signature."""
    now = datetime.now(UTC)
    headers = {
        "Content-Type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(secret).sign(message_id, now, body.decode()),
    }
    return await post(url, headers=headers, body=body, read=read, timeout_s=timeout_s)


async def post(
    url: str, *, headers: dict[str, str], body: bytes, read: int = 0, timeout_s: float = TIMEOUT_S
) -> bytes:
    """POST once, and return up to `read` bytes of a 2xx response. Raises `SendError`."""
    timeout = ClientTimeout(total=timeout_s, connect=client.CONNECT_TIMEOUT_S)
    request = client.request("POST", URL(url), data=body, headers=headers, timeout=timeout)
    async with request as response:
        if not 200 <= response.status < 300:
            raise Answered(response.status, "")
        try:
            return await response.content.readexactly(read)
        except IncompleteReadError as short:
            return short.partial
