"""The built-in tools' answers as MCP results."""

from api import builtin_tools
from api.builtin_tools import HANDLERS, CallTool, wait_for_stored
from api.mcp.content import ToolResult
from api.mcp.messages import McpRequest
from gateway.invocation import Request

__all__ = ["HANDLERS", "CallTool", "run", "wait_for_stored"]


async def run(mcp: McpRequest, request: Request) -> ToolResult:
    answer = await builtin_tools.run(mcp, request)
    return ToolResult(answer.outcome, answer.tool)
