"""What both HTTP transports share: credentials, redirects, cookies and refusals."""

from collections import OrderedDict
from collections.abc import Hashable

import aiohttp
from yarl import URL

from connectors.base import PerhapsSent, SendError, ToolFailed
from connectors.http import client, replies
from connectors.http.access import Access
from connectors.http.challenges import required_scope
from connectors.http.cookies import Cookies
from connectors.http.streams import EVENTS
from connectors.mcp import framing, protocol
from connectors.mcp.framing import Found
from connectors.mcp.protocol import (
    DEFAULT_OPTIONS,
    Message,
    RequestOptions,
    SessionExpired,
    Transport,
)
from connectors.mcp.router import Router
from runtime import jsontext

POST_HEADERS = {"Content-Type": "application/json", "Accept": f"application/json, {EVENTS}"}
GET_HEADERS = {"Accept": EVENTS}
_MAX_CALLERS_WITH_COOKIES = 1000


class HttpTransport(Transport):
    # Whether the server knows this connection by an id, which it may forget.
    _has_session = False

    def __init__(self, url: URL, access: Access, token: str) -> None:
        self._url, self._access, self._token = url, access, token
        self._router = Router(self.notify)
        # Sent with every request.
        self._headers: dict[str, str] = {}
        # A session without state serves all callers, so there each of them has its own cookies.
        self._cookies: OrderedDict[Hashable, dict[str, str]] = OrderedDict()

    async def notify(self, message: Message) -> None:
        (await self._send("POST", POST_HEADERS, message)).release()

    def change_token(self, token: str) -> bool:
        self._token = token
        return True

    async def _send(
        self,
        method: str,
        headers: dict[str, str],
        message: Message | None = None,
        options: RequestOptions = DEFAULT_OPTIONS,
    ) -> aiohttp.ClientResponse:
        """Return a successful response, or raise a `SendError`."""
        headers = headers | self._headers
        if self.revision:
            headers["MCP-Protocol-Version"] = self.revision
        body = None if message is None else jsontext.dumps(message)
        opens_session = method == "GET" and not self.revision
        followed = (301, 302, 303, 307, 308) if opens_session else (307, 308)
        for _ in range(client.MAX_REDIRECTS + 1):
            response = await self._send_once(method, headers, body, options)
            if response.status < 300:
                return response
            async with response:
                location = response.status in followed and response.headers.get("Location")
                if options.is_write or not location:
                    raise await self._refusal(response, message, options.is_write)
            if (target := client.same_origin(self._url, location)) is None:
                raise PerhapsSent("it redirected to another origin", transient=False)
            # The handshake stores the final URL, so that no write has to follow a redirect.
            self._url = target
        raise PerhapsSent("it redirected too many times", transient=False)

    async def _send_once(
        self, method: str, headers: dict[str, str], body: bytes | None, options: RequestOptions
    ) -> aiohttp.ClientResponse:
        caller = None if self.stateful else options.caller
        cookies = Cookies(self._url.origin())
        if caller in self._cookies:
            self._cookies.move_to_end(caller)
            cookies.load(self._cookies[caller].values())
        try:
            response = await self._access.open(
                method,
                self._url,
                headers,
                body,
                is_write=options.is_write,
                seconds=options.seconds,
                credential=self._token,
                cookies=cookies,
            )
        except aiohttp.ClientError as error:
            raise client.send_error(error) from None
        if options.on_cookies:
            options.on_cookies(cookies.secrets)
        if cookies.is_updated:
            self._keep(cookies, caller)
        return response

    def _keep(self, cookies: Cookies, caller: Hashable) -> None:
        changed, deleted = cookies.changes()
        if changed and not self.opened:
            # The cookie may stand for a session, so this one must not be shared.
            self.stateful = True
        lines = self._cookies.get(caller, {}) | changed
        self._cookies[caller] = {key: line for key, line in lines.items() if key not in deleted}
        if len(self._cookies) > _MAX_CALLERS_WITH_COOKIES:
            self._cookies.popitem(last=False)

    async def _refusal(
        self, response: aiohttp.ClientResponse, message: Message | None, is_write: bool
    ) -> SendError:
        refusal = await replies.refusal(response)
        if response.status == 403:
            refusal.required_scope = required_scope(response.headers.get("WWW-Authenticate", ""))
        # A refused notification or answer says nothing of the session.
        if not (
            response.status in (400, 404)
            and self.opened
            and message
            and protocol.is_request(message)
        ):
            return refusal
        # Servers built on the reference code answer 400 for a session that they do not know.
        # That proves nothing, so it ends the session but does not let a write be sent again.
        self.alive = False
        if self._has_session and (response.status == 404 or not is_write):
            return SessionExpired()
        # The stateless revision sends a running tool's JSON-RPC error under these statuses.
        error = protocol.error_in(jsontext.loads_or_text(refusal.body), message["method"])
        return error if isinstance(error, ToolFailed) else refusal


async def messages_in_event(name: str, data: bytes) -> list[Found]:
    """An event with another name than `message` may be a log, so what it holds is doubtful."""
    found = await framing.messages_in(data)
    return found if name in ("", "message") else [one._replace(doubtful=True) for one in found]
