"""Making the call behind `resources/read` or `prompts/get`, whose failures are JSON-RPC errors."""

import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from api import builtin_tools
from api.mcp import elicitation, tool_calls
from api.mcp.content import ToolResult
from api.mcp.messages import INTERNAL_ERROR, INVALID_PARAMS, JsonRpcError, McpRequest
from connectors.mcp.protocol import Message
from gateway import outcomes, pipeline
from gateway.invocation import Request
from gateway.outcomes import Code, Outcome, Refusal
from gateway.results import release
from registry.catalogue import Tool
from runtime import jsontext, large_json
from runtime.errors import BackendUnavailable
from runtime.streams import Stream

RESOURCE_NOT_FOUND = -32002
_CALLERS_MISTAKES = (Code.BAD_REQUEST, Code.VALIDATION_ERROR, Code.UNSAFE_ARGUMENT, Code.NOT_FOUND)


async def call(
    mcp: McpRequest, tool: Tool, arguments: dict[str, str] | None, stream: Stream | None = None
) -> ToolResult:
    """The data comes whole, since these methods have no way to read the rest of a summary."""
    request = await mcp.to_request(tool.name, arguments, stream)
    request = msgspec.structs.replace(request, max_result_chars=sys.maxsize)
    outcome = await pipeline.handle(mcp.snapshot, mcp.caller, request)
    if outcome.code == 202 and not elicitation.reply(mcp, outcome):
        # The call is stored whatever happens here, and its caller must be told that.
        with suppress(Refusal, BackendUnavailable):
            outcome = await _wait(mcp, outcome)
    outcome.data = await large_json.unpacked_if_quick(mcp.caller.agent.id, outcome.data)
    return ToolResult(outcome, tool)


async def deny(
    mcp: McpRequest, hidden: Tool, arguments: dict[str, str] | None, missing: Refusal
) -> ToolResult:
    """The log names a hidden capability and its rule, but to the caller it does not exist."""
    try:
        missing.outcome.metadata = (await call(mcp, hidden, arguments)).outcome.metadata
    except Refusal:
        raise missing from None
    return ToolResult(missing.outcome)


async def audited(mcp: McpRequest, starting: Awaitable[ToolResult]) -> ToolResult:
    """Log a request that is refused before it becomes a call."""
    try:
        return await starting
    except Refusal as refusal:
        return ToolResult(await pipeline.refuse(mcp.snapshot, mcp.caller, Request("mcp"), refusal))
    except BackendUnavailable as error:
        return ToolResult(outcomes.unavailable(error))


async def reply(
    mcp: McpRequest, outcome: Outcome, result: Callable[[], Awaitable[Message]]
) -> bytes:
    if outcome.code == 0:
        try:
            return mcp.reply(await result() | {"_meta": _about(outcome)})
        except BackendUnavailable as error:
            outcome = outcomes.unavailable(error)
    return elicitation.reply(mcp, outcome) or _error(mcp, outcome).reply(mcp.request_id)


def _about(outcome: Outcome) -> Message:
    """What a tool's result has in its `_meta`."""
    error = {"error": outcome.error} if outcome.error else {}
    metadata = msgspec.to_builtins(outcome.metadata)
    return {"agent-reach/call": {"status": outcome.status, **metadata, **error}}


def _error(mcp: McpRequest, outcome: Outcome) -> JsonRpcError:
    """The error for a call that failed or still waits."""
    message, code, uri = str(outcome.message), INTERNAL_ERROR, mcp.params.uri
    if not outcome.error:
        call_id = outcome.metadata.call_id
        message += (
            f' To wait for it, call the tool {builtin_tools.WAIT_TOOL} with call_id "{call_id}".'
        )
    elif outcome.error.code in _CALLERS_MISTAKES:
        code = RESOURCE_NOT_FOUND if uri and outcome.has_code(Code.NOT_FOUND) else INVALID_PARAMS
    elif isinstance(said := jsontext.loads_or_text(outcome.error.details.get("body", "")), dict):
        code = said["code"] if said.get("code") in (RESOURCE_NOT_FOUND, INVALID_PARAMS) else code
    if code == RESOURCE_NOT_FOUND and mcp.stateless:
        code = INVALID_PARAMS
    return JsonRpcError(code, message, 200, **_about(outcome), **({"uri": uri} if uri else {}))


async def _wait(mcp: McpRequest, pending: Outcome) -> Outcome:
    stored = await tool_calls.hold(mcp, pending)
    if stored.pending:
        return pending
    return await release.poll(mcp.snapshot, mcp.caller, stored, sys.maxsize)
