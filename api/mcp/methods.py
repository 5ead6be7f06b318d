"""Every method but `tools/call`."""

from collections.abc import Awaitable, Callable
from functools import cache
from importlib.metadata import version

from api.mcp import tasks, tool_list
from api.mcp.messages import (
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    NOT_CACHEABLE,
    REVISIONS,
    JsonRpcError,
    McpRequest,
)
from connectors.mcp.protocol import SESSION_REVISIONS, Message
from gateway.outcomes import Refusal

_INSTRUCTIONS = (
    "Report only what a tool returned. If a call fails, or is waiting for approval, tell the user "
    "so and invent no result."
)


async def answer(mcp: McpRequest, method: str) -> bytes:
    known = _STATELESS_METHODS if mcp.stateless else _SESSION_METHODS
    if method not in known:
        # To the older revisions, a 404 says that the session has ended.
        raise JsonRpcError(METHOD_NOT_FOUND, "Method not found", 404 if mcp.stateless else 200)
    try:
        return mcp.reply(await known[method](mcp))
    except Refusal as refusal:
        raise JsonRpcError(INVALID_PARAMS, str(refusal.outcome.message), 200) from None


async def _initialize(mcp: McpRequest) -> Message:
    asked = mcp.params.protocol_version
    return {
        "protocolVersion": asked if asked in SESSION_REVISIONS else SESSION_REVISIONS[0],
        "capabilities": {"tools": {}},
        "serverInfo": _server(),
        "instructions": _INSTRUCTIONS,
    }


async def _discover(mcp: McpRequest) -> Message:
    return {
        "supportedVersions": REVISIONS,
        "capabilities": {"tools": {}, "extensions": {tasks.EXTENSION: {}}},
        "instructions": _INSTRUCTIONS,
        "_meta": {"io.modelcontextprotocol/serverInfo": _server()},
        **NOT_CACHEABLE,
    }


async def _ping(mcp: McpRequest) -> Message:
    return {}


@cache
def _server() -> Message:
    return {"name": "agent-reach", "version": version("agent-reach-gateway")}


Methods = dict[str, Callable[[McpRequest], Awaitable[Message]]]
_SESSION_METHODS: Methods = {
    "initialize": _initialize,
    "ping": _ping,
    "tools/list": tool_list.answer,
}
_STATELESS_METHODS: Methods = {
    "server/discover": _discover,
    "tools/list": tool_list.answer,
    "tasks/get": tasks.get,
    "tasks/update": tasks.update,
    "tasks/cancel": tasks.cancel,
}
