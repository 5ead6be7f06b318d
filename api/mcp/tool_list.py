"""`tools/list`."""

import msgspec

from acl.specs import ToolMode
from api import builtin_tools
from api.mcp.messages import McpRequest
from api.views import query
from connectors.mcp.protocol import Message
from gateway.checks.visibility import visible_tools
from runtime import offload
from search import health


class Mode(msgspec.Struct):
    mode: ToolMode | None = None


async def answer(mcp: McpRequest) -> Message:
    table = await health.current()

    def definitions() -> list[msgspec.Raw]:
        visible = visible_tools(mcp.snapshot, mcp.listing_caller())
        return [table.definition(tool, "mcp") for tool in visible]

    searching = builtin_tools.is_search_mode(mcp.caller, query(mcp.http, Mode).mode)
    tools = [] if searching else await offload.in_thread(mcp.caller.agent.id, definitions)
    tools += builtin_tools.definitions("mcp", searching=searching)
    return mcp.one_page("tools", tools)
