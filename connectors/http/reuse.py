"""Sending a small request on an idle connection of a pool.

It sends what `ClientSession.request` would, for about half the CPU, since the parts that depend
only on the origin are prepared once. It never opens a connection, so the egress check and any proxy
stay with that method.
"""

import asyncio
from ssl import SSLContext
from typing import Any

from aiohttp import ClientError, ClientOSError, ClientRequest, ClientResponse, ClientSession, hdrs
from aiohttp.helpers import TimerNoop
from aiohttp.http import StreamWriter
from multidict import CIMultiDict
from yarl import URL

from connectors.http.client import MAX_HEADER_BYTES, MAX_HEADERS
from runtime.busy_polling import BusyPolling

# A larger body may have to wait for the server to read it.
_MAX_BODY_BYTES = 16 * 1024
_NO_TIMER = TimerNoop()


class IdleConnections:
    """One pool's idle connections to one origin, with one TLS context."""

    def __init__(self, pool: ClientSession, origin: URL, ssl: SSLContext | bool) -> None:
        self._pool, self._loop = pool, asyncio.get_running_loop()
        example = ClientRequest("GET", origin, headers=pool.headers, loop=self._loop, ssl=ssl)
        self._key, self._info = example.connection_key, example.request_info
        self._default_headers = example.headers
        self._polling = BusyPolling()

    async def send(
        self, method: str, url: URL, headers: CIMultiDict[str], body: Any
    ) -> ClientResponse | None:
        """It sends nothing and gives None if no connection is idle or the request is not simple."""
        if not (self._pool.connector and _is_simple(url, headers, body)):
            return None
        if (connection := await self._pool.connector._get(self._key, [])) is None:
            return None
        sent = self._default_headers.copy()
        for name, value in headers.items():  # Of names that differ only in case, the last is sent.
            sent[name] = value
        if body is not None or method not in ClientRequest.GET_METHODS:
            sent[hdrs.CONTENT_LENGTH] = str(len(body or b""))
        if body is not None or method in ClientRequest.POST_METHODS:
            sent.setdefault(hdrs.CONTENT_TYPE, "application/octet-stream")
        try:
            protocol = connection.protocol
            assert protocol is not None
            protocol.set_response_params(
                skip_payload=method == "HEAD",
                read_until_eof=True,
                max_line_size=MAX_HEADER_BYTES,
                max_field_size=MAX_HEADER_BYTES,
                max_headers=MAX_HEADERS,
            )
            writer = StreamWriter(protocol, self._loop)
            await writer.write_headers(f"{method} {url.raw_path_qs} HTTP/1.1", sent)
            await writer.write_eof(body or b"")
            response = ClientResponse(
                method,
                url,
                writer=None,
                continue100=None,
                timer=_NO_TIMER,
                request_info=self._info,
                traces=[],
                loop=self._loop,
                session=self._pool,
                stream_writer=writer,
            )
            with self._polling:
                return await response.start(connection)
        except BaseException as error:
            connection.close()
            if isinstance(error, ConnectionError) and not isinstance(error, ClientError):
                raise ClientOSError(*error.args) from error
            raise


def _is_simple(url: URL, headers: CIMultiDict[str], body: Any) -> bool:
    """aiohttp treats these headers and a login in the URL specially, so it must send them."""
    return (body is None or (type(body) is bytes and len(body) <= _MAX_BODY_BYTES)) and not (
        hdrs.TRANSFER_ENCODING in headers
        or hdrs.CONTENT_LENGTH in headers
        or hdrs.EXPECT in headers
        or "@" in url.raw_authority
    )
