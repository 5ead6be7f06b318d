"""`tools/list`."""

import asyncio
from typing import Literal

import msgspec

from api.mcp import builtin_tools
from api.mcp.messages import INVALID_PARAMS, NOT_CACHEABLE, JsonRpcError, McpRequest
from api.views import query
from connectors.mcp.protocol import Message
from gateway.checks.visibility import visible_tools
from search import health


class Mode(msgspec.Struct):
    mode: Literal["all", "search"] = "all"


async def answer(mcp: McpRequest) -> Message:
    """All in one page, since many clients never ask for a second."""
    if mcp.params.cursor:
        raise JsonRpcError(INVALID_PARAMS, "There is no such cursor: the list has one page.", 200)
    table = await health.current()

    def definitions() -> list[msgspec.Raw]:
        visible = visible_tools(mcp.snapshot, mcp.listing_caller())
        return [table.definition(tool, "mcp") for tool in visible]

    searching = query(mcp.http, Mode).mode == "search"
    tools = builtin_tools.FOR_SEARCH if searching else await asyncio.to_thread(definitions)
    return {"tools": [*tools, *builtin_tools.FOR_ALL], **(NOT_CACHEABLE if mcp.stateless else {})}
