"""Following a read's redirects: with credentials within its origin, and with none beyond it."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from http import HTTPStatus
from urllib.parse import unquote, unquote_plus

from aiohttp import ClientResponse
from yarl import URL

from connectors.base import PerhapsSent
from connectors.files import Payload
from connectors.http import client
from connectors.http.access import Access

Send = Callable[[str, URL, Payload | None], Awaitable[ClientResponse]]

_REDIRECTS = frozenset({301, 302, 303, 307, 308})
_KEEP_THE_BODY = (307, 308)
# A shorter secret may be part of a signed URL by chance.
_MIN_SECRET = 8


async def follow(
    send: Send,
    method: str,
    url: URL,
    body: Payload | None,
    access: Access,
    resources: AsyncExitStack,
    token: str = "",
    first: ClientResponse | None = None,
) -> ClientResponse:
    """Send a read, and return its last response, which stays open until `resources` closes.

    `send` is used only within the first origin. No other gets `token` or a secret of `access`.
    `first` is the response to this request, if it has been sent already.
    """
    for used in range(client.MAX_REDIRECTS + 1):
        response = first if first and not used else await send(method, url, body)
        if not (location := location_in(response)):
            return await resources.enter_async_context(response)
        response.release()
        target = client.same_origin(url, location)
        if target is None and response.status in _KEEP_THE_BODY and method not in ("GET", "HEAD"):
            raise _refused("it redirected a request with a body to another origin")
        if method != "HEAD" and (target is None or response.status == HTTPStatus.SEE_OTHER):
            method, body = "GET", None
        if target is None:
            hops = client.MAX_REDIRECTS - used
            return await _download(method, url, location, hops, access.with_token(token), resources)
        url = target
    raise _refused("it redirected too many times")


async def _download(
    method: str, url: URL, location: str, hops: int, access: Access, resources: AsyncExitStack
) -> ClientResponse:
    pool, untrusted = client.session_for(url, for_writes=False), False
    for _ in range(hops):
        # Once a public server has chosen the way, it may lead to no private address.
        untrusted |= client.may_be_public(pool)
        url = _without_secrets(_next_url(url, location), access.secrets)
        # The upstream chooses these hosts, so their pools are not kept.
        pool = client.new_session(url, for_writes=False, untrusted=untrusted)
        await resources.enter_async_context(pool)
        sending = pool.request(method, url, allow_redirects=False, ssl=access.anonymous_ssl)
        response = await resources.enter_async_context(sending)
        if HTTPStatus.OK <= response.status < HTTPStatus.MULTIPLE_CHOICES:
            return response
        if not (location := location_in(response)):
            # This is no `Answered`: a 401 here says nothing about the connector's credential, and
            # a file store's error repeats the signed URL.
            raise PerhapsSent(
                f"it redirected to a server that answered with status {response.status}",
                transient=response.status == 429 or response.status >= 500,
            )
        response.release()
    raise _refused("it redirected too many times")


def location_in(response: ClientResponse) -> str:
    return response.headers.get("Location", "") if response.status in _REDIRECTS else ""


def _next_url(url: URL, location: str) -> URL:
    try:
        # A signature covers the URL as it is written, so a valid one is not encoded again.
        is_encoded = location.isascii() and location.isprintable() and " " not in location
        target = url.join(URL(location, encoded=is_encoded))
        if target.scheme not in ("http", "https") or not (target.raw_host and target.port):
            raise ValueError
        origin = URL(str(target.origin()))  # This validates the host, and drops any login.
    except ValueError:
        raise _refused("it redirected to something that is not a web address") from None
    if (url.scheme, target.scheme) == ("https", "http"):
        raise _refused("it redirected from https to http")
    return URL(f"{origin}{target.raw_path_qs}", encoded=True)


def _without_secrets(url: URL, secrets: list[str]) -> URL:
    """A redirect often repeats the request's query, with any key that was in it."""
    known, pairs = set(filter(None, secrets)), url.raw_query_string.split("&")
    query = "&".join(p for p in pairs if unquote_plus(p.partition("=")[2]) not in known)
    url = URL(f"{url.origin()}{url.raw_path}{'?' if query else ''}{query}", encoded=True)
    text = unquote(unquote(url.raw_path_qs))
    if any(len(secret) >= _MIN_SECRET and secret in text for secret in known):
        raise _refused("it redirected to another origin with its credential in the address")
    return url


def _refused(cause: str) -> PerhapsSent:
    return PerhapsSent(cause, transient=False)
