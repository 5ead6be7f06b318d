"""A call's reply as a tool result.

Some clients give a model only the text, and others only the structured content, so all that the
gateway has to say is in both. Only a refusal or a failure is marked as an error.
"""

from dataclasses import dataclass
from functools import lru_cache
from operator import or_
from typing import Any

import msgspec

from api import builtin_tools
from api.mcp import blocks, files, relayed
from api.mcp.messages import McpRequest
from connectors.mcp.protocol import Message
from gateway.outcomes import Outcome
from registry.catalogue import Tool
from registry.output_schemas import OutputCheck
from registry.specs import MAX_RESULT_CHARS
from runtime import jsontext, large_json

# The member of structured content that holds what is not the tool's own data.
_OWN_MEMBER = "agent-reach"
_SCHEMA_MISMATCH = "The call succeeded, but its data does not fit the tool's output schema."


@dataclass(slots=True)
class ToolResult:
    outcome: Outcome
    tool: Tool | None = None
    # Whether the client called it directly, and so holds the result to its output schema.
    by_name: bool = False


class _Listed(msgspec.Struct, rename="camel"):
    output_schema: msgspec.Raw = msgspec.Raw()


async def result(mcp: McpRequest, answer: ToolResult) -> Message:
    outcome, tool = await _parsed(mcp, answer.outcome), answer.tool
    notes = _notes(outcome)
    about = {"status": outcome.status, **msgspec.to_builtins(outcome.metadata)}
    reply: Message = {"isError": bool(outcome.error), "_meta": {"agent-reach/call": about}}
    content: list[Message] = []
    texts: dict[str, str] = {}
    if outcome.error:
        about["error"] = outcome.error
        notes.append(jsontext.dumps({"error": outcome.error}).decode())
    elif outcome.original and tool:
        content, on_files = await relayed.tool_content(mcp, tool, outcome.original)
        notes += on_files
        if described := list(filter(relayed.file_in, outcome.original["content"])):
            reply["_meta"]["agent-reach/files"] = described
        if (structured := await relayed.structured_content(mcp, outcome.original)) is not None:
            outcome = msgspec.structs.replace(outcome, data=structured)
            if not notes and (_is_object(structured) or mcp.stateless):
                reply["structuredContent"] = structured
    elif outcome.code == 0:
        content = [blocks.text(outcome.data)]
        text_room = tool.spec.max_result_chars if tool else MAX_RESULT_CHARS
        searched = [] if large_json.size_of(outcome.data) else content
        shown = await files.show(mcp, searched, [], text_room)
        content += shown.blocks
        content += (blocks.from_upstream(mcp, block) for block in outcome.content or ())
        notes, texts = notes + shown.notes, shown.texts

    if tool and answer.by_name and not outcome.error and (schema := _listed_schema(tool)):
        # A listed schema is always that of an object.
        fits = await large_json.transform(mcp.caller.agent.id, _check(schema).fits, outcome.data)
        if outcome.code == 0 and not fits and not outcome.metadata.result_ref:
            notes.append(_SCHEMA_MISMATCH)
        reply["structuredContent"] = await _structured(mcp, outcome, fits, notes, texts)
    reply["content"] = [*content, blocks.text("\n".join(notes))] if notes else content
    return reply


async def _parsed(mcp: McpRequest, outcome: Outcome) -> Outcome:
    """A large result that was not summarised. Blocks that are slow to parse become one text."""
    if not large_json.size_of(outcome.data, outcome.content, outcome.original):
        return outcome
    agent = mcp.caller.agent.id

    async def parsed_blocks(given: Any) -> Any:
        parsed = await large_json.unpacked_if_quick(agent, given)
        return [blocks.text(parsed)] if large_json.size_of(parsed) else parsed

    async def member(key: str) -> Any:
        return await large_json.transform(agent, dict.get, outcome.original, key)

    return msgspec.structs.replace(
        outcome,
        data=await large_json.unpacked_if_quick(agent, outcome.data),
        content=await parsed_blocks(outcome.content),
        original=outcome.original
        and {
            "content": await parsed_blocks(await member("content")),
            "structuredContent": await large_json.unpacked_if_quick(
                agent, await member("structuredContent")
            ),
        },
    )


def _is_object(value: Any) -> bool:
    is_large = isinstance(value, jsontext.LargeJson)
    return value.text.startswith(b"{") if is_large else isinstance(value, dict)


def _notes(outcome: Outcome) -> list[str]:
    notes = [outcome.message] if outcome.message else []
    if outcome.headers:
        notes.append(jsontext.dumps({"headers": outcome.headers}).decode())
    return notes + builtin_tools.notes(outcome)


async def _structured(
    mcp: McpRequest, outcome: Outcome, fits: bool, notes: list[str], texts: dict[str, str]
) -> Any:
    """Clients discard a result whose structured content is missing or does not fit the schema."""
    if fits and not notes:
        return outcome.data
    own: Message = {"status": outcome.status, "message": "\n".join(notes)}
    if texts:
        own["files"] = texts
    if fits:
        return await large_json.transform(
            mcp.caller.agent.id, or_, outcome.data, {_OWN_MEMBER: own}
        )
    return {_OWN_MEMBER: own | {"data": outcome.data}}


def _listed_schema(tool: Tool) -> bytes:
    if not tool.spec.output_schema:
        return b""
    return bytes(msgspec.json.decode(tool.definition("mcp"), type=_Listed).output_schema)


@lru_cache(maxsize=1024)
def _check(schema: bytes) -> OutputCheck:
    return OutputCheck(jsontext.loads(schema))
