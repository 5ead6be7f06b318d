"""A real HTTP server that records what it is sent and answers as a test scripts it."""

import asyncio
import inspect
import json
import socket
import struct
import threading
from dataclasses import dataclass, field

from aiohttp import web
from multidict import CIMultiDictProxy, MultiDictProxy

from tests.harness.scratch import listener


@dataclass(frozen=True)
class Request:
    method: str
    path: str  # as it was sent, still percent-encoded
    query_string: str  # likewise
    query: MultiDictProxy
    headers: CIMultiDictProxy
    body: bytes
    client_port: int | None = None

    @property
    def json(self):
        return json.loads(self.body)


@dataclass(frozen=True)
class Reply:
    status: int = 200
    json: object = field(default_factory=lambda: {"ok": True})
    body: bytes | str | None = None  # sent in place of `json`
    headers: dict = field(default_factory=dict)
    delay: float = 0
    reset: bool = False


RESET = Reply(reset=True)
HANG = Reply(delay=3600)


class Upstream:
    def __init__(self):
        self.requests = []
        self._replies = [Reply()]
        self._socket = listener(backlog=1024)
        self.port = self._socket.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    def reply(self, *replies):
        """Script the next answers; the last one repeats.

        Each is a Reply, or a function (plain or async) from a Request to a Reply.
        """
        self._replies = list(replies)

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    def _run(self):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self):
        runner = web.ServerRunner(web.Server(self._answer), shutdown_timeout=0.01)
        await runner.setup()
        await web.SockSite(runner, self._socket, backlog=1024).start()
        await self._stopping.wait()
        await runner.cleanup()

    async def _answer(self, incoming):
        path, _, query_string = incoming.raw_path.partition("?")
        body = await incoming.content.read()
        port = incoming.get_extra_info("peername", (None, None))[1]
        request = Request(
            incoming.method, path, query_string, incoming.query, incoming.headers, body, port
        )
        reply = self._replies.pop(0) if len(self._replies) > 1 else self._replies[0]
        self.requests.append(request)
        if callable(reply):
            reply = reply(request)
        if inspect.isawaitable(reply):
            reply = await reply
        await asyncio.sleep(reply.delay)
        if reply.reset and incoming.transport:
            no_linger = struct.pack("ii", 1, 0)
            connection = incoming.transport.get_extra_info("socket")
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
            incoming.transport.abort()
        if reply.body is None:
            headers = {"Content-Type": "application/json", **reply.headers}
            return web.Response(status=reply.status, body=json.dumps(reply.json), headers=headers)
        return web.Response(status=reply.status, body=reply.body, headers=reply.headers)
