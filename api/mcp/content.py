"""A call's reply as a tool result.

Some clients give a model only the text, and others only the structured content, so all that the
gateway has to say is in both. Only a refusal or a failure is marked as an error.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec

from api import builtin_tools
from api.mcp import blocks, files, relayed
from api.mcp.messages import McpRequest
from connectors.mcp.protocol import Message
from gateway.outcomes import Outcome
from registry.catalogue import Tool
from registry.schemas import compile_schema
from registry.specs import MAX_RESULT_CHARS
from runtime import jsontext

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
    outcome, tool = answer.outcome, answer.tool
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
            if not notes and (isinstance(structured, dict) or mcp.stateless):
                reply["structuredContent"] = structured
    elif outcome.code == 0:
        content = [blocks.text(outcome.data)]
        text_room = tool.spec.max_result_chars if tool else MAX_RESULT_CHARS
        shown = await files.show(mcp, content, [], text_room)
        content += shown.blocks
        content += (blocks.from_upstream(mcp, block) for block in outcome.content or ())
        notes, texts = notes + shown.notes, shown.texts

    if tool and answer.by_name and not outcome.error and (schema := _listed_schema(tool)):
        fits = isinstance(outcome.data, dict) and _validator(schema).is_valid(outcome.data)
        if outcome.code == 0 and not fits and not outcome.metadata.result_ref:
            notes.append(_SCHEMA_MISMATCH)
        reply["structuredContent"] = _structured(outcome, fits, notes, texts)
    reply["content"] = [*content, blocks.text("\n".join(notes))] if notes else content
    return reply


def _notes(outcome: Outcome) -> list[str]:
    notes = [outcome.message] if outcome.message else []
    if outcome.headers:
        notes.append(jsontext.dumps({"headers": outcome.headers}).decode())
    return notes + builtin_tools.notes(outcome)


def _structured(outcome: Outcome, fits: bool, notes: list[str], texts: dict[str, str]) -> Any:
    """Clients discard a result whose structured content is missing or does not fit the schema."""
    if fits and not notes:
        return outcome.data
    own: Message = {"status": outcome.status, "message": "\n".join(notes)}
    if texts:
        own["files"] = texts
    if fits:
        return outcome.data | {_OWN_MEMBER: own}
    return {_OWN_MEMBER: own | {"data": outcome.data}}


def _listed_schema(tool: Tool) -> bytes:
    if not tool.spec.output_schema:
        return b""
    return bytes(msgspec.json.decode(tool.definition("mcp"), type=_Listed).output_schema)


@lru_cache(maxsize=1024)
def _validator(schema: bytes) -> Any:
    return compile_schema(jsontext.loads(schema))
