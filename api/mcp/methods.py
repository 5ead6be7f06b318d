"""The methods of `/mcp`: those that make a call, and those that are answered at once."""

from collections.abc import Awaitable, Callable
from functools import cache
from importlib.metadata import version
from typing import NamedTuple

from api.disconnects import cancel_on_disconnect
from api.mcp import prompts, resources, tasks, tool_calls, tool_list
from api.mcp.content import ToolResult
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
from runtime.streams import Stream

_INSTRUCTIONS = (
    "Report only what a tool returned. If a call fails, or is waiting for approval, tell the user "
    "so and invent no result."
)
# They are declared to every caller, since what its rules allow may change while it is connected.
_CAPABILITIES: Message = {"tools": {}, "resources": {}, "prompts": {}}


class CallMethod(NamedTuple):
    """In two steps, since the reply may go to a later request than the one that made the call."""

    start: Callable[[McpRequest, Stream | None], Awaitable[ToolResult]]
    finish: Callable[[McpRequest, ToolResult], Awaitable[bytes]]


CALLS = {
    "tools/call": CallMethod(tool_calls.start, tool_calls.finish),
    "resources/read": CallMethod(resources.start, resources.finish),
    "prompts/get": CallMethod(prompts.start, prompts.finish),
}


async def answer(mcp: McpRequest, method: str) -> bytes:
    known = _STATELESS_METHODS if mcp.stateless else _SESSION_METHODS
    if method not in known:
        # To the older revisions, a 404 says that the session has ended.
        raise JsonRpcError(METHOD_NOT_FOUND, "Method not found", 404 if mcp.stateless else 200)
    work = known[method](mcp)
    try:
        return mcp.reply(await (cancel_on_disconnect(mcp.http, work) if method in _LISTS else work))
    except Refusal as refusal:
        raise JsonRpcError(INVALID_PARAMS, str(refusal.outcome.message), 200) from None


async def _initialize(mcp: McpRequest) -> Message:
    asked = mcp.params.protocol_version
    return {
        "protocolVersion": asked if asked in SESSION_REVISIONS else SESSION_REVISIONS[0],
        "capabilities": _CAPABILITIES,
        "serverInfo": _server(),
        "instructions": _INSTRUCTIONS,
    }


async def _discover(mcp: McpRequest) -> Message:
    return {
        "supportedVersions": REVISIONS,
        "capabilities": _CAPABILITIES | {"extensions": {tasks.EXTENSION: {}}},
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
_LISTS: Methods = {
    "tools/list": tool_list.answer,
    "resources/list": resources.list_resources,
    "resources/templates/list": resources.list_templates,
    "prompts/list": prompts.list_prompts,
}
_SESSION_METHODS: Methods = {**_LISTS, "initialize": _initialize, "ping": _ping}
_STATELESS_METHODS: Methods = {
    **_LISTS,
    "server/discover": _discover,
    "tasks/get": tasks.get,
    "tasks/update": tasks.update,
    "tasks/cancel": tasks.cancel,
}
