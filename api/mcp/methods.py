"""Every method but `tools/call`."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import cache
from importlib.metadata import version
from typing import Literal

import msgspec

from api.mcp import builtin_tools, tasks
from api.mcp.messages import INVALID_PARAMS, METHOD_NOT_FOUND, REVISIONS, JsonRpcError, McpRequest
from api.views import query
from connectors.mcp.protocol import SESSION_REVISIONS, Message
from gateway.checks.visibility import visible_tools
from gateway.outcomes import Refusal
from search import health

# What a caller may use can change at any moment, and is private to that caller.
_NOT_CACHEABLE = {"ttlMs": 0, "cacheScope": "private"}
_INSTRUCTIONS = (
    "Report only what a tool returned. If a call fails, or is waiting for approval, tell the user "
    "so and invent no result."
)


class Mode(msgspec.Struct):
    mode: Literal["all", "search"] = "all"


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
        **_NOT_CACHEABLE,
    }


async def _ping(mcp: McpRequest) -> Message:
    return {}


async def _list_tools(mcp: McpRequest) -> Message:
    """All in one page, since many clients never ask for a second."""
    if mcp.params.cursor:
        raise JsonRpcError(INVALID_PARAMS, "There is no such cursor: the list has one page.", 200)
    table = await health.current()

    def definitions() -> list[msgspec.Raw]:
        visible = visible_tools(mcp.snapshot, mcp.listing_caller())
        return [table.definition(tool, "mcp") for tool in visible]

    searching = query(mcp.http, Mode).mode == "search"
    tools = builtin_tools.FOR_SEARCH if searching else await asyncio.to_thread(definitions)
    return {"tools": [*tools, *builtin_tools.FOR_ALL], **(_NOT_CACHEABLE if mcp.stateless else {})}


@cache
def _server() -> Message:
    return {"name": "agent-reach", "version": version("agent-reach-gateway")}


Methods = dict[str, Callable[[McpRequest], Awaitable[Message]]]
_SESSION_METHODS: Methods = {"initialize": _initialize, "ping": _ping, "tools/list": _list_tools}
_STATELESS_METHODS: Methods = {
    "server/discover": _discover,
    "tools/list": _list_tools,
    "tasks/get": tasks.get,
    "tasks/update": tasks.update,
    "tasks/cancel": tasks.cancel,
}
