"""The shared HTTP client for every request to a configured URL. It applies the egress check."""

import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from http import HTTPStatus
from time import monotonic
from typing import Any, cast

import aiohttp
from aiohappyeyeballs import AddrInfoType
from yarl import URL

from connectors import egress
from connectors.base import NotSent, PerhapsSent, SendError
from connectors.http import proxies, tls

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
_DNS_CACHE_S = 60

UNREACHABLE = "no connection to it could be made"
TLS_REFUSED = "its TLS certificate or handshake was refused"
TIMED_OUT = "it did not answer in time"
CONNECTION_LOST = "the connection to it was lost"

_sessions: dict[tuple[object, ...], aiohttp.ClientSession] = {}


class _Connector(aiohttp.TCPConnector):
    """Opens connections to one host, directly or through a proxy, after the egress check."""

    def __init__(
        self,
        host: str,
        *,
        for_writes: bool,
        untrusted: bool = False,
        proxied: bool = False,
        closes: bool = False,
    ) -> None:
        self._host, self._untrusted = host, untrusted
        self._addresses: tuple[Sequence[str | None], float] = (), 0
        # Whether the host has ever had an address that is not known to be private.
        self.may_be_public = False
        super().__init__(
            limit=0,
            ssl=tls.default_context(),
            force_close=closes,
            keepalive_timeout=None if closes else _IDLE_S[for_writes],
            socket_factory=None if proxied else self._checked_socket,
        )

    def _check(self, address: str | None) -> None:
        egress.check(self._host, address, untrusted=self._untrusted)
        self.may_be_public |= address is None or egress.is_public(address)

    def _checked_socket(self, address_info: AddrInfoType) -> socket.socket:
        family, kind, protocol, _, address = address_info
        self._check(str(address[0]))
        return socket.socket(family, kind, protocol)

    async def _create_proxy_connection(self, *arguments: Any, **options: Any) -> Any:
        """No byte of the request leaves before this returns, so each failure is `NotSent`."""
        if self._addresses[1] < monotonic():
            self._addresses = await egress.resolve_for_proxy(self._host), monotonic() + _DNS_CACHE_S
        try:
            for address in self._addresses[0]:
                self._check(address)
            return await super()._create_proxy_connection(*arguments, **options)
        except egress.EgressRefused as refusal:
            raise NotSent(str(refusal), transient=False) from None
        except aiohttp.ClientSSLError:
            raise NotSent(TLS_REFUSED, transient=False) from None
        except aiohttp.ClientHttpProxyError as error:
            raise _proxy_refusal(error.status) from None
        except (aiohttp.ClientError, OSError):
            raise NotSent(f"{UNREACHABLE} through the outbound proxy") from None


def session(host: str, *, for_writes: bool) -> aiohttp.ClientSession:
    """The process's pool of connections to one host, which never uses a proxy."""
    if (found := _sessions.get((host, for_writes))) is None:
        connector = _Connector(host, for_writes=for_writes)
        found = _sessions[host, for_writes] = _new_session(connector)
    return found


def session_for(url: URL, *, for_writes: bool) -> aiohttp.ClientSession:
    """The process's pool of connections to one origin, through its proxy if it has one."""
    key = url.scheme, url.raw_host, url.port, for_writes
    if (found := _sessions.get(key)) is None:
        found = _sessions[key] = new_session(url, for_writes=for_writes)
    return found


def new_session(url: URL, *, for_writes: bool, untrusted: bool = False) -> aiohttp.ClientSession:
    """Like `session_for`, but the caller closes it. For `untrusted`, see `egress.check`."""
    connect = partial(_Connector, url.raw_host or "", for_writes=for_writes, untrusted=untrusted)
    if (proxy := proxies.for_url(url)) is None:
        return _new_session(connect())
    is_plain = url.scheme == "http"
    # Some proxies close the connection after a plain HTTP reply without saying so.
    return _new_session(
        connect(proxied=True, closes=is_plain),
        proxy=proxies.with_latin1_login(proxy),
        middlewares=[_raise_for_proxy_refusal] if is_plain else (),
    )


def may_be_public(pool: aiohttp.ClientSession) -> bool:
    return cast(_Connector, pool.connector).may_be_public


def _new_session(connector: _Connector, **options: Any) -> aiohttp.ClientSession:
    # `trust_env` stays off, since it would also send the logins in ~/.netrc.
    pool = aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": "agent-reach"},
        timeout=aiohttp.ClientTimeout(connect=CONNECT_TIMEOUT_S),
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
        max_headers=MAX_HEADERS,
        **options,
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
    pool = pool or session_for(url, for_writes=for_writes)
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


async def _raise_for_proxy_refusal(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Without a tunnel, any other status may be the upstream's own."""
    response = await send(request)
    is_own_refusal = response.status in (401, 403) and proxies.wrote(response.headers)
    if is_own_refusal or response.status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
        response.close()
        raise _proxy_refusal(response.status)
    return response


def _proxy_refusal(status: int) -> NotSent:
    cause = f"the outbound proxy answered with status {status}"
    return NotSent(cause, transient=status == 429 or status >= 500)
