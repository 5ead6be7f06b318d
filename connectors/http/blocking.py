"""A `requests` session for OAuth libraries, which sends through the egress check.

Use it from a thread, never on an event loop. It follows no redirect.
"""

import asyncio
from io import BytesIO
from typing import Any

import aiohttp
import requests
from requests.adapters import BaseAdapter
from requests.structures import CaseInsensitiveDict
from yarl import URL

from connectors.base import PerhapsSent, SendError
from connectors.http import client, replies

TIMEOUT_S = 10
MAX_REPLY_BYTES = 1024 * 1024


class CheckedAdapter(BaseAdapter):
    def __init__(self, *, untrusted: bool) -> None:
        super().__init__()
        self._untrusted = untrusted

    def send(self, request: requests.PreparedRequest, *_: Any, **__: Any) -> requests.Response:
        try:
            return asyncio.run(_send(request, self._untrusted))
        except SendError as error:
            raise requests.ConnectionError(str(error)) from error

    def close(self) -> None:
        """Each request has its own connection, so there is nothing to close."""


def checked(session: requests.Session, *, untrusted: bool = False) -> None:
    """Make a session, such as Authlib's, send only through the egress check.

    Every failure is a `requests.ConnectionError`, whose cause says how far the request got.
    `untrusted` is for URLs that a stranger chose: see `egress.check`.
    """
    session.trust_env = False
    session.get_redirect_target = lambda resp: None  # type: ignore[method-assign]
    for scheme in ("http://", "https://"):
        session.mount(scheme, CheckedAdapter(untrusted=untrusted))


async def _send(request: requests.PreparedRequest, untrusted: bool) -> requests.Response:
    url, reply = URL(request.url or "", encoded=True), requests.Response()
    timeout = aiohttp.ClientTimeout(total=TIMEOUT_S, connect=client.CONNECT_TIMEOUT_S)
    options: dict[str, Any] = {
        "headers": dict(request.headers),
        "data": request.body,
        "timeout": timeout,
    }
    async with (
        client.new_session(url, for_writes=True, untrusted=untrusted) as pool,
        client.request(request.method or "GET", url, pool=pool, **options) as response,
    ):
        body = await replies.read_up_to(response, MAX_REPLY_BYTES)
    if len(body) > MAX_REPLY_BYTES:
        raise PerhapsSent(f"its reply is larger than {MAX_REPLY_BYTES} bytes", transient=False)
    reply.status_code, reply.headers = response.status, CaseInsensitiveDict(response.headers)
    reply.url, reply.request, reply.raw = str(url), request, BytesIO(body)
    return reply
