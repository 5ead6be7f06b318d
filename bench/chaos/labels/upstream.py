"""An upstream that marks each item of data that it gives, and records what is sent to it."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

from bench.chaos.labels.model import History

# No request holds a marker, so a client that sees one has been given that item.
MARKER = re.compile(r"MARK-(?P<label>[a-z]+)-(?P<item>\w+)-END")
STREAM_S = 10
_DISCOVERY = {"supportedVersions": ["2026-07-28"], "capabilities": {"resources": {}}}


class Upstream:
    def __init__(self, history: History) -> None:
        self._history = history
        # By item, what to do with the text of a callback that holds it.
        self.callbacks: dict[str, Callable[[str], Awaitable[None]]] = {}

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            body = await request.text()
            match request.path:
                case "/note":
                    return await _note(request, **(json.loads(body) if body else request.query))
                case "/copy":
                    return web.json_response({"copy": body})
                case "/mcp":
                    return _resource(json.loads(body))
                case "/send":
                    self._history.arrivals.add(json.loads(body)["id"])
                case "/callback" if marker := MARKER.search(body):
                    await self.callbacks[marker["item"]](body)
        except ConnectionError:  # Its sender was killed, or has stopped reading.
            return web.Response(status=400)
        return web.json_response({})


def _marker(label: str, item: str) -> str:
    return f"MARK-{label}-{item}-END"


async def _note(request: web.BaseRequest, label: str, item: str, form: str) -> web.StreamResponse:
    note = {"label": label, "text": _marker(label, item)}
    match form:
        case "error":
            return web.json_response(note, status=409)
        case "long":  # The marker is in the middle, which a summary leaves out.
            padding = [{"text": "x" * 100}] * 100
            return web.json_response({"label": label, "rows": [*padding, note, *padding]})
        case "file":
            return web.Response(text=note["text"], headers={"Content-Disposition": "attachment"})
        case "stream":  # It stays open, so that only the chunk can have brought the label.
            stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            await stream.prepare(request)
            await stream.write(f"data: {json.dumps(note)}\n\n".encode())
            await asyncio.sleep(STREAM_S)
            return stream
    return web.json_response(note)


def _resource(message: dict[str, Any]) -> web.Response:
    result: dict[str, Any] = _DISCOVERY
    if message["method"] == "resources/read":
        uri = message["params"]["uri"]
        result = {"contents": [{"uri": uri, "text": _marker(*uri.split("/")[2:])}]}
    return web.json_response({"jsonrpc": "2.0", "id": message.get("id"), "result": result})
