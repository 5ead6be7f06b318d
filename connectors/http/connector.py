"""The HTTP connector, which sends one request and follows a read's redirects."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from copy import copy
from dataclasses import dataclass
from http import HTTPStatus
from time import monotonic
from typing import Any, Self

import aiohttp
from yarl import URL

from connectors import large_replies
from connectors.base import (
    Answered,
    BaseConnector,
    Credential,
    NotSent,
    Outbound,
    ToolFailed,
    error_body,
)
from connectors.files import Payload
from connectors.http import client, cookies, redirects, replies, requests
from connectors.http.access import Access
from connectors.http.cookie_store import StoredCookies
from connectors.http.operations import HttpOperation
from connectors.http.specs import HttpConfig
from runtime import jsontext, large_json
from runtime.jmespaths import pick

_PROBE_S = 10


@dataclass(frozen=True, slots=True)
class _Target:
    """A server, and the credentials for it."""

    config: HttpConfig
    access: Access
    base: str
    origin: URL
    # Whether it takes the connector's own `auth`, and so any connected account's token.
    shares_auth: bool


class HttpConnector(BaseConnector[HttpConfig, HttpOperation]):
    config_type = HttpConfig
    operation_type = HttpOperation
    console_may_add = True

    def __init__(self, config: HttpConfig, reveal: Callable[[Credential], str]) -> None:
        # The base class would reveal every secret, and a profile's need not be there yet.
        self.config = config
        self.access = Access(config, reveal)
        self.secrets = self.access.secrets
        self._targets = {None: self._target(config, self.access)} | {
            name: self._profile_target(name, reveal) for name in config.profiles
        }
        self._fixed_secrets = tuple(self.secrets)
        has_accept = "accept" in map(str.lower, config.headers)
        self._accept = {} if has_accept else {"Accept": "application/json, */*;q=0.5"}

    async def send(self, operation: HttpOperation, outbound: Outbound) -> Any:
        deadline = monotonic() + outbound.seconds_left
        target = self._targets.get(operation.profile)
        if not isinstance(target, _Target):
            cause = target or f"its connector has no profile '{operation.profile}'"
            raise NotSent(cause, transient=False)
        jar = None
        if self.config.cookies and outbound.connector:
            jar = StoredCookies(target.origin, outbound, self._fixed_secrets)
            await jar.fetch(deadline)
        try:
            data = await self._exchange(target, operation, outbound, jar, deadline)
        except Answered as error:
            if jar and jar.secrets:
                error.body = jar.redactor()(error.body)
            if (
                error.status == HTTPStatus.UNAUTHORIZED
                and outbound.token
                and not target.shares_auth
            ):
                # The account's token was not sent, so the executor must not take it as rejected.
                raise ToolFailed(error.status, error.body) from None
            raise
        finally:
            if jar and jar.is_updated:
                await jar.save(large_replies.extended(deadline))
        if jar and jar.secrets:
            redact = jar.redactor()
            outbound.reply_headers = redact(outbound.reply_headers)
            may_be_chunks = outbound.is_chunks is not False
            return await large_replies.transform(redact.result, data, may_be_chunks)
        return data

    def with_token(self, token: str) -> Self:
        other = copy(self)
        other.access = self.access.with_token(token)
        other.secrets = other.access.secrets
        return other

    async def probe(self) -> None:
        """Send HEAD to the base URL. It often serves nothing, so a 403 or 404 is a success."""
        url = URL(self.config.base_url)
        try:
            opening = self.access.open("HEAD", url, {}, is_write=False, seconds=_PROBE_S)
            async with await opening as response:
                if response.status == 401 or (response.status >= 500 and response.status != 501):
                    raise await replies.refusal(response)
        except aiohttp.ClientError as error:
            raise client.send_error(error) from None

    def _target(self, config: HttpConfig, access: Access) -> _Target:
        url = URL(config.base_url)
        shares_auth = config.auth is self.config.auth
        return _Target(config, access, str(url).rstrip("/"), url.origin(), shares_auth)

    def _profile_target(self, name: str, reveal: Callable[[Credential], str]) -> _Target | str:
        """The profile's target, or the reason why its capabilities cannot be called."""
        profile = self.config.profiles[name]
        config = self.config.with_profile(profile)
        if not profile.has_own_credentials:
            return self._target(config, self.access)
        try:
            return self._target(config, Access(config, reveal, self.secrets))
        except NotSent as error:
            return str(error)

    async def _exchange(
        self,
        target: _Target,
        operation: HttpOperation,
        outbound: Outbound,
        jar: StoredCookies | None,
        deadline: float,
    ) -> Any:
        access = target.access
        token = outbound.token if target.shares_auth else None
        credential = token.value if token else await access.credential(deadline - monotonic())
        request = requests.build(target.config, operation, outbound, credential)
        if operation.headers:
            own = {name.title(): value for name, value in operation.headers.items()}
            request.headers = own | request.headers
        request.headers = self._accept | request.headers
        if outbound.is_write:
            request.headers["Idempotency-Key"] = outbound.call_id

        def send(method: str, url: URL, body: Payload | None) -> Awaitable[aiohttp.ClientResponse]:
            return access.open(
                method,
                url,
                request.headers,
                body,
                is_write=outbound.is_write,
                seconds=deadline - monotonic(),
                credential=credential,
                cookies=jar,
            )

        first = operation.method, URL(target.base + request.target, encoded=True), request.body
        error_when = operation.error_when or self.config.error_when
        try:
            response = await send(*first)
            is_redirected = not outbound.is_write and redirects.location_in(response)
            if not (is_redirected or (jar and jar.secrets)):
                try:
                    data = await _read(response, operation, outbound, needs_body=bool(error_when))
                finally:
                    response.release()
            else:
                async with AsyncExitStack() as resources:
                    resources.push_async_exit(response)
                    if is_redirected:
                        response = await redirects.follow(
                            send, *first, access, resources, credential, response
                        )
                    if jar and jar.secrets:
                        await resources.enter_async_context(cookies.redacting(outbound, jar))
                    data = await _read(response, operation, outbound, needs_body=bool(error_when))
        except aiohttp.ClientError as error:
            raise client.send_error(error) from None
        except Answered as error:
            if access.refuses_token(jsontext.loads_or_text(error.body)):
                access.stale(credential, error)
            raise
        if error_when or access.stale_when:
            is_stale, body = await large_replies.transform(
                _reported_error, data, access.stale_when, error_when
            )
            if body is not None:
                reported = replies.Reported(response.status, large_json.unpacked(body))
                raise access.stale(credential, reported) if is_stale else reported
        return data


def _reported_error(
    data: Any, stale_when: str | None, error_when: str | None
) -> tuple[bool, str | None]:
    """Whether the reply rejects the token, and its body if it reports that or another error."""
    # Some services send their errors as text/plain.
    reply = jsontext.loads_or_text(data) if isinstance(data, str) else data
    is_stale = bool(stale_when and pick(stale_when, reply))
    is_error = is_stale or (error_when and reply is not None and pick(error_when, reply))
    return is_stale, error_body(reply) if is_error else None


async def _read(
    response: aiohttp.ClientResponse,
    operation: HttpOperation,
    outbound: Outbound,
    *,
    needs_body: bool,
) -> Any:
    outbound.reply_headers = replies.selected_headers(response, operation.reply_headers)
    if outbound.is_write:
        if response.status == HTTPStatus.SEE_OTHER and "Location" in response.headers:
            outbound.reply_message = (
                "The service took the action, and gave the location of its result. "
                "Do not send it again."
            )
            return None
        if response.status == HTTPStatus.CREATED and not needs_body:
            return await replies.read_created(response, outbound)
    return await replies.read(response, outbound)
