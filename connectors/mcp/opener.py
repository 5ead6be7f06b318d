"""Opening a session: choosing the transport and the handshake that a server understands."""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

from yarl import URL

from connectors.base import ACCOUNT_STATUSES, Answered, Credential, NotSent, SendError
from connectors.http import proxies
from connectors.http.access import Access
from connectors.mcp import placeholders
from connectors.mcp.protocol import SESSION_REVISIONS, STATELESS_REVISION, Transport
from connectors.mcp.session import Session
from connectors.mcp.specs import McpConfig
from connectors.mcp.sse import NoEndpoint, SseTransport
from connectors.mcp.stdio import PROCESS_ENDED, StdioTransport
from connectors.mcp.streamable import StreamableTransport
from connectors.redaction import Redactor

# A command may have to download its server first.
OPEN_S = 60
# Some old servers never answer `server/discover`.
_PROBE_S = 2
# Once a server has been silent for all of `OPEN_S`, each further handshake gets this long.
_AFTER_SILENCE_S = 5
# After this long the newest handshake is tried again, since the server may have been upgraded.
_REMEMBER_S = 3600
_NEWEST, _WITHOUT_ELICITATION = SESSION_REVISIONS[0], "2025-03-26"


class Handshake(NamedTuple):
    revision: str
    over_sse: bool = False
    seconds: float = OPEN_S


_PROBE = Handshake(STATELESS_REVISION, seconds=_PROBE_S)
_OVER_HTTP = (_PROBE, Handshake(_NEWEST), Handshake(_NEWEST, over_sse=True))
# A process keeps state in any revision, and some old servers exit on an unknown method.
_OVER_STDIO = (Handshake(_NEWEST), Handshake(STATELESS_REVISION))


class SessionOpener:
    """Opens the sessions of one connector, and remembers which handshake worked."""

    def __init__(
        self, config: McpConfig, reveal: Callable[[Credential], str], secrets: list[str]
    ) -> None:
        self._config = config = placeholders.filled(config, reveal)
        self._env = config.env | {name: reveal(one) for name, one in config.secret_env.items()}
        # The connector must use this list as its own, because fetched tokens are added to it.
        self.secrets = secrets
        if config.url:
            self._access = Access(config.over_http(), reveal)
            self._access.secrets += secrets
            self.secrets = self._access.secrets
        else:
            self.secrets += proxies.secrets()  # A command inherits the proxy variables.
        self._worked: Handshake | None = None
        self._forget_at = 0.0

    async def open_session(self, token: str = "") -> Session:
        """Open a session, with a connected account's token if one is given. Raises `NotSent`.

        Each handshake gets a new connection or process, since a failed one may have broken it.
        """
        plan = list(_OVER_HTTP if self._config.url else _OVER_STDIO)
        if self._worked and monotonic() < self._forget_at:
            plan.insert(0, self._worked)
        failures: dict[Handshake, SendError | TimeoutError] = {}
        limit: float = OPEN_S
        while plan:
            if (handshake := plan.pop(0)) in failures:
                continue
            try:
                session = await self._try(handshake, token, min(handshake.seconds, limit))
            except (SendError, TimeoutError) as error:
                if _is_final(error):
                    raise _handshake_error(error, has_token=bool(token)) from None
                if isinstance(error, TimeoutError) and handshake != _PROBE:
                    limit = _AFTER_SILENCE_S
                failures[handshake] = error
                plan += _fallbacks(handshake, error)
                continue
            if failures or monotonic() >= self._forget_at:
                self._worked, self._forget_at = handshake, monotonic() + _REMEMBER_S
            return session
        _, cause = min(failures.items(), key=lambda failure: _vagueness(*failure))
        raise _handshake_error(cause, has_token=bool(token))

    async def _try(self, handshake: Handshake, token: str, seconds: float) -> Session:
        session = Session(self._transport(handshake, token), not self._config.share_session)
        try:
            async with asyncio.timeout(seconds):
                await session.open(handshake.revision)
        except BaseException:
            await session.aclose()
            raise
        return session

    def _transport(self, handshake: Handshake, token: str) -> Transport:
        config = self._config
        if config.url:
            kind = SseTransport if handshake.over_sse else StreamableTransport
            return kind(URL(config.url), self._access, token)
        env = self._env | (
            {config.user_token_env: token} if config.user_token_env and token else {}
        )
        return StdioTransport(config.command, config.cwd, env, Redactor([*self.secrets, token]))


def _is_final(error: SendError | TimeoutError) -> bool:
    """Whether every other handshake would fail in the same way."""
    if isinstance(error, Answered):
        return error.status in (401, 429)
    return isinstance(error, NotSent)


def _fallbacks(handshake: Handshake, error: SendError | TimeoutError) -> list[Handshake]:
    """What else is worth a try after this failure."""
    if handshake.revision == STATELESS_REVISION:
        # The server may only be slow.
        return [Handshake(STATELESS_REVISION)] if isinstance(error, TimeoutError) else []
    if isinstance(error, Answered):
        # Some servers refuse a revision that they do not know, where they should name their own.
        older = [revision for revision in SESSION_REVISIONS if revision < handshake.revision]
        return (
            [handshake._replace(revision=older[0])] if older and error.status in (400, 500) else []
        )
    # Others stop or crash when a client declares elicitation.
    return (
        [] if isinstance(error, NoEndpoint) else [handshake._replace(revision=_WITHOUT_ELICITATION)]
    )


def _vagueness(handshake: Handshake, error: SendError | TimeoutError) -> tuple[bool, bool, bool]:
    """Ranks last the errors that say only that this was the wrong handshake for the server."""
    is_wrong_place = isinstance(error, Answered) and error.status in (404, 405)
    return handshake.revision == STATELESS_REVISION, isinstance(error, NoEndpoint), is_wrong_place


def _handshake_error(error: SendError | TimeoutError, *, has_token: bool) -> NotSent:
    """A failed handshake means that the call that waited for it was not sent."""
    if isinstance(error, TimeoutError):
        return NotSent("it was not ready in time")
    cause = str(error)
    if isinstance(error, Answered):
        cause += " to the MCP handshake"
    elif cause == PROCESS_ENDED:
        cause = "its command exited before the MCP handshake"
    not_sent = NotSent(cause, transient=error.transient, retry_after=error.retry_after)
    if has_token and error.status in ACCOUNT_STATUSES:
        not_sent.status, not_sent.required_scope = error.status, error.required_scope
    return not_sent
