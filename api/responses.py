"""Sending a response on the fast path, no faster than the client reads it."""

import asyncio
import shutil
import tempfile
from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing, suppress
from io import BytesIO
from typing import IO, Any

from api.request import Receive, Send, wait_for_disconnect
from runtime import background, byte_budget

PIECE_BYTES = 1024 * 1024
_MIN_FREE_DISK_BYTES = 1024**3


async def send_response(response: Any, receive: Receive, send: Send) -> None:
    headers = [(name.encode(), value.encode()) for name, value in response.items()]
    if not response.streaming:
        headers.append((b"content-length", b"%d" % (size := len(response.content))))
    await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
    if response.streaming:
        # Django's own wrapper would leave the iterator to the garbage collector to close.
        await _until_caller_leaves(_send_chunks(response._iterator, send), receive)
    elif size <= PIECE_BYTES:
        await send({"type": "http.response.body", "body": response.content})
    else:
        file, response.content = await _as_file(response.content), b""
        await _until_caller_leaves(_send_file(file, send), receive)
        await send({"type": "http.response.body"})


async def _send_chunks(chunks: AsyncGenerator[bytes], send: Send) -> None:
    async with aclosing(chunks):
        async for chunk in chunks:
            if len(chunk) <= PIECE_BYTES:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            else:
                file, chunk = await _as_file(chunk), b""
                await _send_file(file, send)
        await send({"type": "http.response.body"})


async def _send_file(file: IO[bytes], send: Send) -> None:
    try:
        while piece := await asyncio.to_thread(file.read, PIECE_BYTES):
            await send({"type": "http.response.body", "body": piece, "more_body": True})
    finally:
        background.spawn(asyncio.to_thread(file.close))  # Freeing its pages takes milliseconds.


async def _as_file(content: bytes) -> IO[bytes]:
    """Large content waits on the disk, so that a client that reads slowly holds no memory."""
    if file := await asyncio.to_thread(_spool, content):
        byte_budget.release_all()
    return file or BytesIO(content)


def _spool(content: bytes) -> IO[bytes] | None:
    """A temporary file with this content, or None if the disk has no room to spare."""
    with suppress(OSError):
        if shutil.disk_usage(tempfile.gettempdir()).free > _MIN_FREE_DISK_BYTES:
            file = tempfile.TemporaryFile()  # noqa: SIM115
            file.write(content)
            file.seek(0)
            return file
    return None


async def _until_caller_leaves(sending: Awaitable[None], receive: Receive) -> None:
    sent = asyncio.ensure_future(sending)
    disconnected = asyncio.ensure_future(wait_for_disconnect(receive))
    try:
        await asyncio.wait([sent, disconnected], return_when=asyncio.FIRST_COMPLETED)
    finally:
        sent.cancel(), disconnected.cancel()
    with suppress(asyncio.CancelledError):
        await sent
