"""`prompts/list` and `prompts/get`. A prompt is named as a tool is, so no two names are alike."""

from api.mcp import blocks, reads, relayed
from api.mcp.content import ToolResult
from api.mcp.messages import McpRequest
from api.mcp.resource_uris import operation_of
from connectors.mcp.protocol import Message
from gateway.checks.visibility import kind_of, visible_tools
from gateway.outcomes import Code, Refusal
from registry import names
from registry.catalogue import Tool
from runtime import offload
from runtime.schema_lookup import Shapes
from runtime.specs import MAX_NAME
from runtime.streams import Stream


async def list_prompts(mcp: McpRequest) -> Message:
    def listed() -> list[Message]:
        return list(map(_described, _visible(mcp)))

    return mcp.one_page("prompts", await offload.in_thread(mcp.caller.agent.id, listed))


async def start(mcp: McpRequest, stream: Stream | None) -> ToolResult:
    return await reads.audited(mcp, _get(mcp, stream))


async def finish(mcp: McpRequest, answer: ToolResult) -> bytes:
    return await reads.reply(mcp, answer.outcome, lambda: _result(mcp, answer))


async def _get(mcp: McpRequest, stream: Stream | None) -> ToolResult:
    name = mcp.params.name or ""
    tool = mcp.snapshot.catalogue.find(name)
    missing = Refusal(Code.NOT_FOUND, f"You have no prompt {name[:MAX_NAME]!r}.")
    if tool is None or kind_of(tool) != "prompt":
        raise missing
    if tool in await offload.in_thread(mcp.caller.agent.id, _visible, mcp):
        return await reads.call(mcp, tool, None, stream)
    return await reads.deny(mcp, tool, None, missing)


def _visible(mcp: McpRequest) -> list[Tool]:
    return visible_tools(mcp.snapshot, mcp.listing_caller(), "prompt")


def _described(tool: Tool) -> Message:
    root = Shapes(tool.schema).root
    arguments = [
        {"name": name, "required": name in root.required}
        | {
            key: node[key]
            for node in field.nodes
            for key in ("title", "description")
            if key in node
        }
        for name, field in root.fields.items()
    ]
    prompt = {
        "name": names.tool_name(tool.name),
        "title": operation_of(tool).listing.title,
        "description": tool.spec.description,
        "arguments": arguments,
    }
    return {key: value for key, value in prompt.items() if value}


async def _result(mcp: McpRequest, answer: ToolResult) -> Message:
    """Data of another shape, which a `result` path may give, is one message."""
    tool, data = answer.tool, answer.outcome.data
    assert tool
    given = data.get("messages") if isinstance(data, dict) else None
    if not (isinstance(given, list) and all(isinstance(one, dict) for one in given)):
        return {"messages": [{"role": "user", "content": blocks.text(data)}]}
    parts = await relayed.with_readable_links(mcp, tool, [one.get("content") for one in given])
    messages = [
        {
            "role": "assistant" if message.get("role") == "assistant" else "user",
            "content": await relayed.with_bytes(mcp, part) or blocks.from_upstream(mcp, part),
        }
        for message, part in zip(given, parts, strict=True)
    ]
    described = {"description": str(data["description"])} if "description" in data else {}
    return described | {"messages": messages}
