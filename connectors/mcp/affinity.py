"""Session affinity: which of the gateway's processes holds each owner's session with a server.

The first process that needs a session claims it in Redis, and renews the claim while the session is
open. The others forward their requests to it.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from time import monotonic

from connectors.base import NotSent
from connectors.mcp.pool import SessionKey, SessionPool
from runtime import background, jsontext, keyring, pipes, redis
from runtime.errors import BackendUnavailable
from runtime.pipes import Listener, Pipe, PipeClosed

# A dead process keeps its claims for at most this long.
CLAIM_S = 8
RENEW_S = 1
_CONNECT_S = 2

# Both give the process that holds the claim afterwards.
_CLAIM = """
    local holder = redis.call('GET', KEYS[1]) or ARGV[1]
    if holder == ARGV[1] then redis.call('SET', KEYS[1], holder, 'EX', ARGV[2]) end
    return holder
"""
_RELEASE = """
    if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end
    return ''
"""


@dataclass(slots=True)
class _Claim:
    name: str
    listener: Listener
    # The requests that are using the session, or waiting for it to open.
    requests: int = 0


class Affinity:
    """The claims on one connector's sessions."""

    def __init__(self, pool: SessionPool, revision: object, serve: Listener) -> None:
        """Processes share sessions only while they have the same `revision` of the connector."""
        self._pool, self._revision, self._serve = pool, revision, serve
        self._claims: dict[SessionKey, _Claim] = {}
        self._renewing: asyncio.Task[None] | None = None

    async def find(self, connector: int, key: SessionKey, deadline: float) -> Pipe | None:
        """A pipe to the process that holds the session, or None if this one does."""
        while key not in self._claims:
            identity = jsontext.dumps([connector, self._revision, key])
            name = keyring.current().digest(b"MCP session", identity).hex()
            try:
                [holder] = await _run(_CLAIM, [name])
            except BackendUnavailable:
                raise NotSent("the gateway cannot reach its Redis to find the session") from None
            if holder == pipes.this_process():
                self._hold(key, name)
                break
            if (seconds := min(deadline - monotonic(), _CONNECT_S)) <= 0:
                raise NotSent("the gateway's process that holds its session does not answer")
            with suppress(PipeClosed):
                return await pipes.connect(holder, name, seconds)
            await asyncio.sleep(0.1)
        return None

    @contextmanager
    def in_use(self, key: SessionKey) -> Iterator[None]:
        """Keep the claim, if there is one, even while its session is not open yet."""
        claim = self._claims.get(key) or _Claim("", self._serve)
        claim.requests += 1
        try:
            yield
        finally:
            claim.requests -= 1

    async def close(self) -> None:
        if self._renewing:
            self._renewing.cancel()
        with suppress(BackendUnavailable):
            await self._release(list(self._claims))

    def _hold(self, key: SessionKey, name: str) -> None:
        async def serve(pipe: Pipe) -> None:
            with self.in_use(key):
                await self._serve(pipe)

        if key not in self._claims:
            self._claims[key] = _Claim(name, serve)
            pipes.listen(name, serve)
        if self._renewing is None or self._renewing.done():
            self._renewing = asyncio.create_task(self._keep_renewing())

    def _drop(self, key: SessionKey) -> str:
        claim = self._claims.pop(key)
        pipes.stop_listening(claim.name, claim.listener)
        self._pool.end(key)
        return claim.name

    async def _release(self, keys: list[SessionKey]) -> None:
        """When a secret is set again, a new connector may hold the same claims by now."""
        names = [self._drop(key) for key in keys]
        await _run(_RELEASE, [name for name in names if not pipes.is_listening(name)])

    async def _keep_renewing(self) -> None:
        while self._claims:
            await asyncio.sleep(RENEW_S)
            unused = [
                key
                for key, claim in self._claims.items()
                if background.stopping.is_set() or not (claim.requests or self._pool.has(key))
            ]
            with suppress(BackendUnavailable):
                await self._release(unused)
                names = {key: claim.name for key, claim in self._claims.items()}
                holders = await _run(_CLAIM, list(names.values()))
                for key, holder in zip(names, holders, strict=True):
                    if holder != pipes.this_process():  # Redis lost the claim.
                        self._drop(key)


async def _run(script: str, names: list[str]) -> list[str]:
    if not names:
        return []
    commands = redis.client().pipeline(transaction=False)
    for name in names:
        commands.eval(script, 1, f"reach:mcp-session:{name}", pipes.this_process(), CLAIM_S)
    with redis.translate_errors():
        return [holder.decode() for holder in await commands.execute()]
