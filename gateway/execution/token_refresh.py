"""Refreshing a connected account's token: shortly before it expires, and after a 401."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from django.db import InterfaceError, OperationalError, connection

from accounts.connected import refresh
from accounts.connected.credentials import Account
from connectors.base import NotSent, SendError
from gateway import outcomes, snapshot
from gateway.checks import accounts
from gateway.invocation import Invocation
from gateway.outcomes import NO_DATA, Code, Outcome
from registry.catalogue import CompiledConnector
from runtime import background, resources
from runtime.errors import BackendUnavailable

MAX_WAIT_S = 10
# Each thread holds a connection to Postgres while it waits for the token endpoint.
THREADS_PER_CONNECTOR = 4
# While the old token still works, calls wait only this long from the start of its refresh.
_EARLY_WAIT_S = 2
# An early refresh that failed is not tried again for this long.
_EARLY_RETRY_S = 5

log = logging.getLogger(__name__)


class _Refresh(NamedTuple):
    began: float
    # Its result is the error, or None once the token has been replaced or the account is gone.
    ended: asyncio.Future[SendError | None]


class _Refresher:
    """Each connector has threads of its own, so a slow token endpoint delays no other."""

    def __init__(self, connector_id: int) -> None:
        self._threads = ThreadPoolExecutor(THREADS_PER_CONNECTOR, f"refresh-{connector_id}")
        self._running: dict[tuple[int, str], _Refresh] = {}

    def start(self, account: Account, connector: CompiledConnector) -> _Refresh:
        """Concurrent calls with the same token share one refresh."""
        if (running := self._running.get(key := (account.id, account.token.value))) is None:
            ended = background.spawn(self._run(account, connector))
            ended.add_done_callback(lambda _: self._running.pop(key))
            running = self._running[key] = _Refresh(time.time(), ended)
        return running

    async def aclose(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _run(self, account: Account, connector: CompiledConnector) -> SendError | None:
        redact, loop = account.redactor(connector), asyncio.get_running_loop()
        try:
            await loop.run_in_executor(self._threads, _refresh_in_thread, account)
            await snapshot.current()  # This drops the old tokens from the cache.
            return None
        except SendError as error:
            failure = NotSent(redact(str(error)), transient=error.transient)
        except (BackendUnavailable, OperationalError, InterfaceError):
            failure = NotSent("the gateway cannot reach its Postgres")
        except Exception as error:
            log.error("Refreshing an account at %s failed: %s", connector.name, redact(repr(error)))
            failure = NotSent("the gateway failed", transient=False)
        log.warning("An account at %s was not refreshed: %s", connector.name, failure)
        account.refresh_at = min(time.time() + _EARLY_RETRY_S, account.expires_at)
        return failure


def is_due(call: Invocation) -> bool:
    return call.account is not None and call.account.refresh_at <= time.time()


async def prepare(call: Invocation) -> Outcome | None:
    """Set `call.account` to one whose token has not expired, or return the call's refusal."""
    if (refusal := await accounts.choose(call)) or not is_due(call):
        return refusal
    assert call.account
    running, expires_at = _start(call), call.account.expires_at
    if time.time() < expires_at:
        until = min(running.began + _EARLY_WAIT_S, expires_at)
        await asyncio.wait([running.ended], timeout=max(until - time.time(), 0))
        if time.time() < expires_at:
            return await accounts.choose(call)
    return await _wait(call, running, MAX_WAIT_S)


async def replace_rejected(call: Invocation, seconds: float) -> Outcome | None:
    """Set `call.account` to one with a newer token, or return the reason why there is none."""
    try:
        return await _wait(call, _start(call), min(seconds, MAX_WAIT_S))
    except BackendUnavailable as error:
        return outcomes.unavailable(error)


def _start(call: Invocation) -> _Refresh:
    assert call.account
    connector = call.tool.connector
    return resources.get(_Refresher, connector.id).start(call.account, connector)


async def _wait(call: Invocation, running: _Refresh, seconds: float) -> Outcome | None:
    # Waiting this way leaves the refresh running when the call gives up.
    done, _ = await asyncio.wait([running.ended], timeout=seconds)
    error = running.ended.result() if done else NotSent("its token endpoint did not answer in time")
    if error is None:
        return await accounts.choose(call)
    advice = (
        "Try again in a few seconds." if error.transient else "An operator must put that right."
    )
    return outcomes.failure(
        Code.UNAVAILABLE,
        f"The token for '{call.tool.connector.name}' has expired and could not be refreshed, so "
        f"nothing was sent: {error}. {advice} {NO_DATA}",
        retryable=error.transient,
    )


def _refresh_in_thread(account: Account) -> None:
    try:
        refresh.refresh(account.id, account.token.value)
    finally:
        connection.close()
