"""Listing what an MCP server offers."""

from typing import Any

from connectors.base import Discovery, PerhapsSent
from connectors.mcp import tools
from connectors.mcp.protocol import Message, malformed
from connectors.mcp.session import Session
from connectors.mcp.specs import McpConfig

MAX_PAGES = 1000
MAX_TOOLS = 20_000


async def discover(session: Session, config: McpConfig) -> Discovery:
    return tools.convert(await _list_tools(session), config)


async def _list_tools(session: Session) -> list[Any]:
    tools: list[Any] = []
    position: Message = {}
    for _ in range(MAX_PAGES):
        page = await session.request("tools/list", position)
        if not isinstance(page.get("tools"), list):
            raise malformed()
        tools += page["tools"]
        # An empty cursor is valid, but some servers give it again and again to mean the end.
        if page.get("nextCursor") is None or page["nextCursor"] == position.get("cursor") == "":
            return tools
        if len(tools) > MAX_TOOLS or page["nextCursor"] == position.get("cursor"):
            break
        position = {"cursor": page["nextCursor"]}
    raise PerhapsSent("its list of tools does not end", transient=False)
