"""The shared HTTP client for every request to a configured URL. It applies the egress check."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import aiohttp
from aiohappyeyeballs import AddrInfoType
from yarl import URL

from connectors import egress
from connectors.base import NotSent, PerhapsSent, SendError

CONNECT_TIMEOUT_S = 3
# For webhooks and token requests, which no capability sets a timeout for.
_SHORT_TIMEOUT = aiohttp.ClientTimeout(total=15, connect=CONNECT_TIMEOUT_S)
# A reply past either limit loses its status too, so both are far above what servers send.
MAX_HEADER_BYTES = 128 * 1024
MAX_HEADERS = 512
MAX_REDIRECTS = 5
# A write sent just as the server closes an idle connection would end as unknown, so a write
# reuses a connection only for less time than any common server keeps one.
_IDLE_S = {False: 15.0, True: 1.0}

UNREACHABLE = "no connection to it could be made"
TLS_REFUSED = "its TLS certificate or handshake was refused"
TIMED_OUT = "it did not answer in time"
CONNECTION_LOST = "the connection to it was lost"

_sessions: dict[tuple[str, bool], aiohttp.ClientSession] = {}


def session(host: str, *, for_writes: bool) -> aiohttp.ClientSession:
    """The process's pool of connections to one host."""
    if (found := _sessions.get((host, for_writes))) is None:
        found = _sessions[host, for_writes] = new_session(host, for_writes=for_writes)
    return found


def new_session(host: str, *, for_writes: bool, untrusted: bool = False) -> aiohttp.ClientSession:
    """A pool of connections to one host, each of which has passed the egress check."""
    pool = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(
            limit=0,
            keepalive_timeout=_IDLE_S[for_writes],
            socket_factory=partial(_checked_socket, host, untrusted),
        ),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": "agent-reach"},
        timeout=aiohttp.ClientTimeout(connect=CONNECT_TIMEOUT_S),
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
        max_headers=MAX_HEADERS,
    )
    # Otherwise aiohttp resends a PUT or DELETE by itself when the connection drops.
    pool._retry_connection = False
    return pool


@asynccontextmanager
async def request(
    method: str,
    url: URL,
    *,
    for_writes: bool = True,
    pool: aiohttp.ClientSession | None = None,
    **options: Any,
) -> AsyncIterator[aiohttp.ClientResponse]:
    """Send one request of the gateway's own, following no redirect. Raises `SendError`."""
    pool = pool or session(url.raw_host or "", for_writes=for_writes)
    options.setdefault("timeout", _SHORT_TIMEOUT)
    try:
        async with pool.request(method, url, allow_redirects=False, **options) as response:
            yield response
    except aiohttp.ClientError as error:
        raise send_error(error) from None
    except TimeoutError:
        raise PerhapsSent(TIMED_OUT) from None


def send_error(error: aiohttp.ClientError) -> SendError:
    """How far a failed request got. aiohttp's own text is left out, since it holds the URL."""
    match error:
        case aiohttp.ClientSSLError():
            return NotSent(TLS_REFUSED, transient=False)
        case aiohttp.ClientConnectorError(os_error=egress.EgressRefused() as refusal):
            return NotSent(str(refusal), transient=False)
        case aiohttp.ClientConnectorError() | aiohttp.ConnectionTimeoutError():
            return NotSent(UNREACHABLE)
        case aiohttp.ClientResponseError():
            return PerhapsSent("its reply is not valid HTTP")
    return PerhapsSent(CONNECTION_LOST)


def same_origin(url: URL, location: str) -> URL | None:
    """Where a redirect leads, unless that is another origin."""
    with suppress(ValueError):
        target = url.join(URL(location))
        if (target.scheme, target.raw_host, target.port) == (url.scheme, url.raw_host, url.port):
            return target.with_user(None)
    return None


async def close() -> None:
    while _sessions:
        await _sessions.popitem()[1].close()


def _checked_socket(host: str, untrusted: bool, address_info: AddrInfoType) -> socket.socket:
    family, kind, protocol, _, address = address_info
    egress.check(host, str(address[0]), untrusted=untrusted)
    return socket.socket(family, kind, protocol)
