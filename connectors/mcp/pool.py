"""The pool of MCP sessions.

A stateful session serves many concurrent calls of one caller, and a stateless one serves all
callers. Neither serves two connected accounts. `PooledConnector` does not fit, because it lends any
connection to one call.
"""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass
from time import monotonic
from typing import Any

from connectors.base import AccountToken, NotSent
from connectors.mcp.session import Session
from runtime import background

IDLE_S = 600
_ALL_CALLERS = object()

# The person whose token the session has, if any, and a caller.
SessionKey = tuple[Hashable, Hashable]


@dataclass(slots=True, eq=False)
class PooledSession:
    """A session, open or opening, and the calls that hold it."""

    owner: SessionKey
    opening: asyncio.Task[Session]
    token: AccountToken
    calls: int = 0
    last_used: float = 0

    @property
    def session(self) -> Session:
        return self.opening.result()

    @property
    def is_open(self) -> bool:
        task = self.opening
        return task.done() and not task.cancelled() and task.exception() is None

    @property
    def is_dead(self) -> bool:
        return self.opening.done() and not (self.is_open and self.session.transport.alive)

    def switch_to(self, token: AccountToken) -> bool:
        """Use this token if the session can, and return whether it now does."""
        is_refreshed = token is not self.token and token.account == self.token.account
        if is_refreshed and self.is_open and self.session.transport.change_token(token.value):
            self.token = token
        return token is self.token or token == self.token


class SessionPool:
    def __init__(self, opener: Callable[[str], Coroutine[Any, Any, Session]], limit: int) -> None:
        self._opener, self._limit = opener, limit
        self._sessions: dict[SessionKey, PooledSession] = {}
        self._freed = asyncio.Event()
        self._sweeper: asyncio.TimerHandle | None = None

    async def acquire(self, caller: Hashable, token: AccountToken, seconds: float) -> PooledSession:
        """Return the caller's session, which must be passed to `release`. Raises `NotSent`."""
        if pooled := self._find(caller, token):
            pooled.calls += 1
            if pooled.opening.done():
                return pooled
        try:
            async with asyncio.timeout(seconds):
                if pooled is None:
                    pooled = await self._add_session(caller, token)
                    pooled.calls += 1
                # The session keeps opening if this call times out, so that a later call can use it.
                await asyncio.shield(pooled.opening)
        except BaseException as error:
            if pooled:
                self.release(pooled)
            if isinstance(error, TimeoutError):
                cause = "it was not ready in time" if pooled else "all of its sessions are busy"
                raise NotSent(cause) from None
            raise
        if not pooled.session.transport.stateful and not self._find(_ALL_CALLERS, token):
            self._set_owner(pooled, (token.person, _ALL_CALLERS))
        pooled.switch_to(token)  # Another call may have changed it during the wait.
        return pooled

    def release(self, pooled: PooledSession) -> None:
        pooled.calls -= 1
        pooled.last_used = monotonic()
        if not pooled.calls:
            self._freed.set()
            if self._sessions.get(pooled.owner) is not pooled or pooled.is_dead:
                self._retire(pooled)

    def has(self, key: SessionKey) -> bool:
        return key in self._sessions

    def is_stateless(self, token: AccountToken) -> bool:
        """Whether an open session with this token has shown that the server keeps no state."""
        pooled = self._sessions.get((token.person, _ALL_CALLERS))
        return bool(pooled and not pooled.is_dead)

    def end(self, key: SessionKey) -> None:
        if pooled := self._sessions.get(key):
            self._retire(pooled)

    async def close(self) -> None:
        closing = [
            task for pooled in list(self._sessions.values()) if (task := self._retire(pooled))
        ]
        await asyncio.gather(*closing)

    def _find(self, caller: Hashable, token: AccountToken) -> PooledSession | None:
        for one in (_ALL_CALLERS, caller):
            if pooled := self._sessions.get((token.person, one)):
                if not pooled.is_dead and pooled.switch_to(token):
                    return pooled
                self._retire(pooled)
        return None

    async def _add_session(self, caller: Hashable, token: AccountToken) -> PooledSession:
        while len(self._sessions) >= self._limit:
            if idle := [pooled for pooled in self._sessions.values() if not pooled.calls]:
                self._retire(min(idle, key=lambda pooled: (not pooled.is_dead, pooled.last_used)))
                continue
            self._freed.clear()
            await self._freed.wait()
            if pooled := self._find(caller, token):
                return pooled
        owner, opening = (token.person, caller), asyncio.create_task(self._opener(token.value))
        pooled = self._sessions[owner] = PooledSession(owner, opening, token)
        if self._sweeper is None:
            self._sweep()
        return pooled

    def _set_owner(self, pooled: PooledSession, owner: SessionKey) -> None:
        if self._sessions.get(pooled.owner) is pooled:
            self._sessions[owner] = self._sessions.pop(pooled.owner)
            pooled.owner = owner
            self._freed.set()

    def _retire(self, pooled: PooledSession) -> asyncio.Future[None] | None:
        """Remove the session from the pool, and close it once its last call has ended."""
        if self._sessions.get(pooled.owner) is pooled:
            del self._sessions[pooled.owner]
            self._freed.set()
        if pooled.calls:
            return None
        pooled.opening.cancel()
        return background.spawn(pooled.session.aclose()) if pooled.is_open else None

    def _sweep(self) -> None:
        for pooled in list(self._sessions.values()):
            if pooled.last_used and not pooled.calls and monotonic() - pooled.last_used > IDLE_S:
                self._retire(pooled)
        loop = asyncio.get_running_loop()
        self._sweeper = loop.call_later(IDLE_S / 10, self._sweep) if self._sessions else None
