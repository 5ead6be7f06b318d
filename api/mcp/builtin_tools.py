"""The built-in tools, which a model uses in place of the REST endpoints that it cannot reach."""

from collections.abc import Awaitable, Callable
from inspect import getdoc
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from api.authentication import wait_for_call
from api.mcp import messages
from api.mcp.content import ToolResult
from api.mcp.messages import McpRequest
from audit import writer as audit
from gateway import outcomes
from gateway.calls import idempotency
from gateway.checks.arguments import of_builtin_tool
from gateway.invocation import Request
from gateway.models import Call
from gateway.outcomes import Code, Refusal
from gateway.results import release, stored_results
from registry.specs import MAX_RESULT_CHARS
from runtime import jsontext
from search import finder, health

Reference = Annotated[str, Meta(max_length=100)]

# OpenAI Agents gives up on a call after 5 seconds, and most other clients after 60.
DEFAULT_WAIT_S = 3.5
MAX_WAIT_S = 50


class Wait(Struct, forbid_unknown_fields=True):
    """Wait for a call that is awaiting approval, queued or running, and get its outcome.
    If it has not ended yet, you may wait again. It never sends the call again."""

    call_id: Reference
    seconds: Annotated[
        float, Meta(ge=0, description=f"At most {MAX_WAIT_S}. Some clients give up after 5.")
    ] = DEFAULT_WAIT_S


class ReadResult(Struct, forbid_unknown_fields=True):
    """Read a long result of which you were given only a summary: all of it, a piece at a time,
    or just the values that you need."""

    result_ref: Reference
    path: Annotated[str, Meta(max_length=1000, description="JMESPath, as in items[:20].id")] = ""
    offset: Annotated[int, Meta(ge=0, description="The character to start from.")] = 0


class FindTools(Struct, forbid_unknown_fields=True):
    """Search the tools that you may use, best first, each with its arguments' schema and health.
    Search before you conclude that something cannot be done."""

    query: Annotated[str, Meta(min_length=1, max_length=2000, description="What you want done.")]
    limit: Annotated[int, Meta(ge=1, le=25)] = 5


class CallTool(Struct, forbid_unknown_fields=True):
    """Call a tool that a search gave you."""

    name: str
    arguments: Annotated[
        Any, Meta(description="As its inputSchema says.", extra_json_schema={"type": "object"})
    ] = msgspec.UNSET


async def run(mcp: McpRequest, request: Request) -> ToolResult:
    """Audited as an event, since no capability is called and no rule decides."""
    answer, subject = await HANDLERS[request.name](mcp, request)
    caller = mcp.caller
    details = {"tool": request.name, "key_id": caller.key_id}
    await audit.commit_event(audit.event(caller.agent.name, "mcp.tool", subject, **details))
    return answer


async def wait_for_stored(mcp: McpRequest, call_id: str, seconds: float) -> Call:
    mcp.snapshot, mcp.caller, stored = await wait_for_call(
        mcp.http, mcp.snapshot, mcp.caller, call_id, seconds
    )
    return stored


async def _wait(mcp: McpRequest, request: Request) -> tuple[ToolResult, str]:
    asked = of_builtin_tool(request.arguments, Wait)
    stored = await wait_for_stored(mcp, asked.call_id, min(asked.seconds, MAX_WAIT_S))
    outcome = await release.poll(mcp.snapshot, mcp.caller, stored)
    return ToolResult(outcome, mcp.snapshot.catalogue.tools.get(stored.capability)), str(stored.id)


async def _read(mcp: McpRequest, request: Request) -> tuple[ToolResult, str]:
    asked = of_builtin_tool(request.arguments, ReadResult)
    found = await release.find_blobs(mcp.snapshot, mcp.caller, [asked.result_ref])
    if (blob := found.get(asked.result_ref)) is None or not blob.is_result:
        raise Refusal(Code.NOT_FOUND, "You have no such result; it may have expired.")
    outcome = await release.stored_result(
        blob, stored_results.Part(asked.path, asked.offset, MAX_RESULT_CHARS)
    )
    if offset := outcome.metadata.next_offset:
        outcome.message = f"This is not the end. For the next piece, give offset {offset}."
    return ToolResult(outcome), blob.id


async def _find(mcp: McpRequest, request: Request) -> tuple[ToolResult, str]:
    asked = of_builtin_tool(request.arguments, FindTools)
    tools = await finder.find(mcp.snapshot, mcp.listing_caller(), asked.query, asked.limit)
    table = await health.current()
    found = [
        jsontext.loads(bytes(table.definition(tool, "mcp"))) | {"health": table.of(tool)}
        for tool in tools
    ]
    outcome = outcomes.success({"tools": found})
    outcome.message = (
        f"Call one with {messages.CALL_TOOL}." if tools else "None fits. Try other words."
    )
    return ToolResult(outcome), "(search)"


def _definition(name: str, shape: type[Struct], *, reads: bool = True) -> msgspec.Raw:
    schema = msgspec.json.schema(shape)["$defs"][shape.__name__]
    definition = {
        "name": name,
        "description": " ".join((getdoc(shape) or "").split()),
        "inputSchema": {key: schema[key] for key in ("type", "properties", "required")},
        "annotations": {
            "readOnlyHint": reads,
            "destructiveHint": not reads,
            "idempotentHint": reads,
        },
    }
    return msgspec.Raw(jsontext.dumps(definition))


# The tools that make no call. Each returns its answer, and the subject of its audit event.
HANDLERS: dict[str, Callable[[McpRequest, Request], Awaitable[tuple[ToolResult, str]]]] = {
    messages.WAIT_TOOL: _wait,
    messages.READ_TOOL: _read,
    messages.FIND_TOOL: _find,
}
FOR_ALL = [
    _definition(messages.WAIT_TOOL, Wait),
    _definition(messages.READ_TOOL, ReadResult),
    _definition(idempotency.REPEAT_TOOL, idempotency.Repeat, reads=False),
]
FOR_SEARCH = [
    _definition(messages.FIND_TOOL, FindTools),
    _definition(messages.CALL_TOOL, CallTool, reads=False),
]
