"""Sending a small request on an idle connection of a pool, with what its origin has prepared.

It sends what `ClientSession.request` would, for about half the CPU. It never opens a connection,
so the egress check and any proxy stay with that method.
"""

import asyncio
from ssl import SSLContext
from typing import Any

from aiohttp import ClientRequest, ClientResponse, ClientSession, hdrs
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
    """Those of one pool, to one origin, with one TLS context."""

    def __init__(self, pool: ClientSession, origin: URL, ssl: SSLContext | bool) -> None:
        self._pool, self._loop = pool, asyncio.get_running_loop()
        example = ClientRequest("GET", origin, headers=pool.headers, loop=self._loop, ssl=ssl)
        self._key, self._info = example.connection_key, example.request_info
        self._default_headers = example.headers
        self._polling = BusyPolling()

    async def send(
        self, method: str, url: URL, headers: CIMultiDict[str], body: Any
    ) -> ClientResponse | None:
        """None if nothing was sent, since no connection is idle or the request is not simple."""
        if not (self._pool.connector and _is_simple(url, headers, body)):
            return None
        if (connection := await self._pool.connector._get(self._key, [])) is None:
            return None
        sent = self._default_headers.copy()
        sent.update(headers)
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
        except BaseException:
            connection.close()
            raise


def _is_simple(url: URL, headers: CIMultiDict[str], body: Any) -> bool:
    """aiohttp acts on these headers, and on a login in the URL."""
    return (body is None or (type(body) is bytes and len(body) <= _MAX_BODY_BYTES)) and not (
        hdrs.TRANSFER_ENCODING in headers
        or hdrs.CONTENT_LENGTH in headers
        or hdrs.EXPECT in headers
        or "@" in url.raw_authority
    )
