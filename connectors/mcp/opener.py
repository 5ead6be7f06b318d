"""Opening a session: choosing the transport and the handshake that a server understands."""

import asyncio
from collections.abc import Callable

from yarl import URL

from connectors.base import ACCOUNT_STATUSES, Answered, Credential, NotSent, SendError
from connectors.http.access import Access
from connectors.mcp import placeholders
from connectors.mcp.protocol import STATELESS_REVISION, Transport
from connectors.mcp.session import Session
from connectors.mcp.specs import McpConfig
from connectors.mcp.stdio import StdioTransport
from connectors.mcp.streamable import HttpTransport
from connectors.redaction import Redactor

# A command may have to download its server first.
OPEN_S = 60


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
        # Stdio servers are tried with `initialize` first. A process keeps state in any revision,
        # and some old servers exit on an unknown method.
        self._stateless_first = bool(config.url)

    async def open_session(self, token: str = "") -> Session:
        """Open a session, with a connected account's token if one is given. Raises `NotSent`."""
        session = Session(await self._open_transport(token), not self._config.share_session)
        try:
            async with asyncio.timeout(OPEN_S):
                await session.open(stateless_first=self._stateless_first)
        except BaseException as error:
            await session.aclose()
            if isinstance(error, SendError | TimeoutError):
                raise _handshake_error(error, has_token=bool(token)) from None
            raise
        self._stateless_first = session.transport.revision == STATELESS_REVISION
        return session

    async def _open_transport(self, token: str) -> Transport:
        config = self._config
        if config.url:
            return HttpTransport(URL(config.url), self._access, token)
        env = self._env | (
            {config.user_token_env: token} if config.user_token_env and token else {}
        )
        transport = StdioTransport(
            config.command, config.cwd, env, Redactor([*self.secrets, token])
        )
        await transport.start()
        return transport


def _handshake_error(error: SendError | TimeoutError, *, has_token: bool) -> NotSent:
    """A failed handshake means that the call that waited for it was not sent."""
    if isinstance(error, TimeoutError):
        return NotSent("it was not ready in time")
    cause = f"{error} to the MCP handshake" if isinstance(error, Answered) else str(error)
    not_sent = NotSent(cause, transient=error.transient, retry_after=error.retry_after)
    if has_token and error.status in ACCOUNT_STATUSES:
        not_sent.status, not_sent.required_scope = error.status, error.required_scope
    return not_sent
