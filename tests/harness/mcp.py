"""An MCP server that a test scripts, on the `upstream` fixture."""

import json
import secrets

from registry.models import Capability, Connector
from tests.harness.upstream import Reply
from tests.harness.world import ANYTHING

EVENTS = {"Content-Type": "text/event-stream"}


def tool(name, **keys):
    return {"name": name, "description": f"Does {name}.", "inputSchema": {"type": "object"}} | keys


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def reply_to(request, **keys):
    return {"jsonrpc": "2.0", "id": request.json["id"]} | keys


def events(*messages):
    return Reply(body="".join(f"data: {json.dumps(m)}\r\n\r\n" for m in messages), headers=EVENTS)


class ScriptedServer:
    """It has sessions, and lists two tools to a page. `on_call` gives a result or a `Reply`."""

    def __init__(self, upstream, revision="2025-11-25"):
        self.url, self.revision = f"{upstream.url}/mcp", revision
        self.tools, self.sessions, self.calls = [tool("ping")], set(), []
        self.on_call = lambda request: text("pong")
        self.on_get = lambda request: Reply(405)
        self.unknown_session = 404
        upstream.reply(self.answer)

    def answer(self, request):
        session = request.headers.get("Mcp-Session-Id")
        method = request.json.get("method") if request.body else request.method
        if method == "initialize":
            self.sessions.add(session := secrets.token_hex(8))
            result = {"protocolVersion": self.revision, "capabilities": {"tools": {}}}
            return Reply(json=reply_to(request, result=result), headers={"Mcp-Session-Id": session})
        if session not in self.sessions:
            return Reply(self.unknown_session if session else 400)
        if method == "GET":
            return self.on_get(request)
        if method == "DELETE":
            self.sessions.remove(session)
        elif method == "tools/list":
            start = int(request.json["params"].get("cursor", 0))
            more = {"nextCursor": str(start + 2)} if self.tools[start + 2 :] else {}
            page = {"tools": self.tools[start : start + 2]} | more
            return Reply(json=reply_to(request, result=page))
        elif method in ("tools/call", "resources/read", "prompts/get"):
            self.calls.append(request)
            said = self.on_call(request)
            return said if isinstance(said, Reply) else Reply(json=reply_to(request, result=said))
        return Reply(202, body="")


def connect(world, **keys):
    """Make the world's connector an MCP one."""
    return world.declare(Connector, name=world.name, type="mcp", **keys)


def offer(world, name="ping", **keys):
    """Declare a capability for one tool, by default a write, and give its whole name."""
    entry = {"connector": world.name, "tool": name, "input_schema": ANYTHING} | keys
    return world.declare(Capability, name=f"{world.name}.{name}", **entry).name
