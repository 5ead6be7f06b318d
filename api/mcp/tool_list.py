"""`tools/list`."""

import asyncio

import msgspec

from acl.specs import ToolMode
from api import builtin_tools
from api.mcp.messages import INVALID_PARAMS, NOT_CACHEABLE, JsonRpcError, McpRequest
from api.views import query
from connectors.mcp.protocol import Message
from gateway.checks.visibility import visible_tools
from search import health


class Mode(msgspec.Struct):
    mode: ToolMode | None = None


async def answer(mcp: McpRequest) -> Message:
    """All in one page, since many clients never ask for a second."""
    if mcp.params.cursor:
        raise JsonRpcError(INVALID_PARAMS, "There is no such cursor: the list has one page.", 200)
    table = await health.current()

    def definitions() -> list[msgspec.Raw]:
        visible = visible_tools(mcp.snapshot, mcp.listing_caller())
        return [table.definition(tool, "mcp") for tool in visible]

    searching = builtin_tools.is_search_mode(mcp.caller, query(mcp.http, Mode).mode)
    tools = [] if searching else await asyncio.to_thread(definitions)
    tools += builtin_tools.definitions("mcp", searching=searching)
    return {"tools": tools, **(NOT_CACHEABLE if mcp.stateless else {})}
