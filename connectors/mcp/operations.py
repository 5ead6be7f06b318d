"""The manifest keys of an MCP connector's capabilities."""

from typing import Annotated, Any

from pydantic import Field

from connectors.base import Operation
from connectors.http.specs import HEADER_NAME
from connectors.mcp.protocol import Message


class McpOperation(Operation):
    tool: str = Field(min_length=1, description="The tool's name on the server.")
    param_headers: dict[Annotated[str, Field(pattern=HEADER_NAME)], list[str]] = Field(
        {}, description="For each Mcp-Param header that the tool needs, the path to its argument."
    )

    def request(self, arguments: dict[str, Any]) -> tuple[str, Message]:
        """The method and the params of the request that makes this call."""
        return "tools/call", {"name": self.tool, "arguments": arguments}
