"""An MCP server with one tool. At /stateless it replies in JSON; at /session, with events.

Its arguments are a port and, optionally, a folder. Each file there is a tool that gives its text.
"""

import json
import sys
from functools import cache
from pathlib import Path
from typing import Any

from aiohttp import web

from bench import stock

TOOL = {"name": "query_stock", "inputSchema": stock.SCHEMA}
ABOUT = {"capabilities": {"tools": {}}, "serverInfo": {"name": "stock", "version": "1"}}
COMPLETE = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
RESULTS: dict[str, dict[str, Any]] = {
    "initialize": {"protocolVersion": "2025-11-25", **ABOUT},
    "server/discover": {"supportedVersions": ["2026-07-28"], **ABOUT},
    "tools/list": {"tools": [TOOL]},
    "tools/call": {"content": [{"type": "text", "text": stock.RECORD}]},
}


@cache
def _text(name: str) -> str:
    return Path(sys.argv[2], name).read_text()


async def answer(request: web.Request) -> web.Response:
    message, stateless = await request.json(), request.match_info["kind"] == "stateless"
    if "id" not in message:
        return web.Response(status=202)
    if message["method"] == "server/discover" and not stateless:
        return web.Response(status=400)
    result = RESULTS.get(message["method"], {}) | (COMPLETE if stateless else {})
    if message["method"] == "tools/call" and sys.argv[2:]:
        result["content"] = [{"type": "text", "text": _text(message["params"]["name"])}]
    reply = json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result})
    if stateless:
        return web.json_response(text=reply)
    headers = {"Content-Type": "text/event-stream", "Mcp-Session-Id": "stock"}
    return web.Response(body=f"event: message\ndata: {reply}\n\n".encode(), headers=headers)


if __name__ == "__main__":
    app = web.Application()
    app.router.add_post("/{kind}", answer)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, print=None)
