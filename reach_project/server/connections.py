"""Limits on a client's connection that uvicorn lacks: the size of headers, and a stalled client."""

import asyncio
from time import monotonic
from typing import cast

from django.conf import settings
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from reach_project.server.coalescing import CoalescingTransport

MAX_PIPELINED = 100
# One timer for each connection costs less than one for each request.
_CHECKS_IN_A_TIMEOUT = 6
_TOO_LARGE = b"The request's headers are larger than the limit of %d bytes."


class LimitedConnection(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, CoalescingTransport(transport, self.loop)))
        self._max_header_bytes: int = settings.REACH_MAX_HEADER_BYTES
        # The bytes that may still come before a body does. This limits trailers too.
        self._header_room = self._max_header_bytes
        self._expects_headers = True
        self._received_at = self._sent_at = self._answered_at = monotonic()
        self._unsent = 0
        self._check_later()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        while data and self._header_room and not self.transport.is_closing():
            piece, data = data[: self._header_room], data[self._header_room :]
            self._header_room -= len(piece)
            super().data_received(piece)
            if not self._header_room:
                self._refuse_headers()
            elif len(self.pipeline) > MAX_PIPELINED:
                self.transport.abort()

    def on_message_begin(self) -> None:
        self._expects_headers, self._received_at = True, monotonic()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._expects_headers, self._header_room = False, self._max_header_bytes
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_room = self._max_header_bytes
        # The rest of a refused body is discarded for one timeout, so that the client reads why.
        if not self.cycle.response_complete:
            self._received_at = monotonic()
        super().on_body(body)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self.cycle.more_body = False  # Uvicorn leaves it set if the response has ended first.

    def on_response_complete(self) -> None:
        """Uvicorn would start a keep-alive timer here. `_end_if_stalled` does that work."""
        self._answered_at = monotonic()
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():
            self.flow.resume_reading()

    def resume_writing(self) -> None:
        self._sent_at = monotonic()
        super().resume_writing()

    def _refuse_headers(self) -> None:
        """The connection stays open, and ignores all input, until the client leaves or stalls."""
        if self.cycle and not self.cycle.response_complete:
            return self.transport.abort()
        message = _TOO_LARGE % self._max_header_bytes
        self.transport.write(
            b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\n"
            b"content-type: text/plain\r\ncontent-length: %d\r\n\r\n%s" % (len(message), message)
        )
        self._expects_headers = True
        return self.transport.write_eof()

    def _check_later(self) -> None:
        delay = settings.REACH_IDLE_TIMEOUT_S / _CHECKS_IN_A_TIMEOUT
        self._timer = self.loop.call_later(delay, self._end_if_stalled)

    def _end_if_stalled(self) -> None:
        now, unsent = monotonic(), self.transport.get_write_buffer_size()
        if not 0 < self._unsent <= unsent:
            self._sent_at = now
        self._unsent = unsent
        if not (is_receiving := self._waits_for_input()):
            self._received_at = now
        if now - min(self._sent_at, self._received_at) >= settings.REACH_IDLE_TIMEOUT_S:
            return self.transport.abort()
        is_unused = not is_receiving and self.cycle and self.cycle.response_complete
        if is_unused and now - self._answered_at >= self.timeout_keep_alive:
            self.transport.close()
        return self._check_later()

    def _waits_for_input(self) -> bool:
        if self.flow.read_paused:
            return False
        cycle = self.cycle
        return self._expects_headers or (cycle.more_body and not cycle.waiting_for_100_continue)
