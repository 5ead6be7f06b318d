"""Connection pooling for databases and brokers. A connection is pinged before each use."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from importlib import import_module
from typing import ClassVar, Generic, Protocol, TypeVar

from connectors.base import BaseConnector, Credential, NotSent, OperationT, SendError
from connectors.dialling import dial
from connectors.http.client import UNREACHABLE
from connectors.servers import LoginConfig

# A firewall may have dropped an idle connection silently, so the ping has a short timeout.
_PING_TIMEOUT_S = 1


class PooledConnection(Protocol):
    @property
    def reusable(self) -> bool: ...

    def close(self) -> None:
        """Drop the connection without waiting, whatever it is doing."""


Connection = TypeVar("Connection", bound=PooledConnection)


class PooledConnector(BaseConnector[LoginConfig, OperationT], Generic[OperationT, Connection]):
    """A connector with a pool of connections, whose driver is imported on first use.

    The driver is the module in `driver_package` that is named after the server's protocol.
    Its `connect(server, address)` opens one connection.
    """

    driver_package: ClassVar[str]

    def __init__(self, config: LoginConfig, reveal: Callable[[Credential], str]) -> None:
        super().__init__(config, reveal)
        self.server = config.server(reveal)
        self.secrets.append(self.server.password)
        self._slots = asyncio.Semaphore(config.max_connections)
        self._idle: list[Connection] = []
        self._closed = False

    @asynccontextmanager
    async def lend(
        self, ping: Callable[[Connection], Awaitable[None]], seconds_left: float
    ) -> AsyncIterator[Connection]:
        """Lend a connection that has just answered `ping`, which must change nothing.

        A stale connection is replaced here, so it cannot leave a write's outcome unknown.
        """
        try:
            # Giving up just before the deadline proves that nothing was sent.
            async with asyncio.timeout(seconds_left * 0.8):
                connection = await self._take(ping)
        except TimeoutError:
            raise NotSent("no connection to it became available in time") from None
        keep = False
        try:
            yield connection
            keep = True
        except SendError:
            keep = True
            raise
        finally:
            self._slots.release()
            if keep and connection.reusable and not self._closed:
                self._idle.append(connection)
            else:
                connection.close()

    async def close(self) -> None:
        self._closed = True
        self._drop_idle()

    async def _take(self, ping: Callable[[Connection], Awaitable[None]]) -> Connection:
        await self._slots.acquire()
        try:
            if self._idle:
                with suppress(OSError):
                    async with asyncio.timeout(_PING_TIMEOUT_S):
                        return await _ping_or_close(self._idle.pop(), ping)
                self._drop_idle()  # the other idle connections are even older
            return await _ping_or_close(await self._connect(), ping)
        except BaseException as error:
            self._slots.release()
            if isinstance(error, OSError):
                raise NotSent(UNREACHABLE) from None
            raise

    def _drop_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()

    async def _connect(self) -> Connection:
        server = self.server
        driver = await asyncio.to_thread(import_module, f"{self.driver_package}.{server.protocol}")
        connect: Callable[[str], Awaitable[Connection]] = partial(driver.connect, server)
        is_file = not (server.host or server.socket)
        return await (connect(server.path) if is_file else dial(server, connect))


async def _ping_or_close(
    connection: Connection, ping: Callable[[Connection], Awaitable[None]]
) -> Connection:
    try:
        await ping(connection)
    except BaseException:
        connection.close()
        raise
    return connection
