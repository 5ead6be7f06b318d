"""Making the call behind `resources/read` or `prompts/get`, whose failures are JSON-RPC errors."""

import sys
from contextlib import suppress
from typing import Any

import msgspec

from api import builtin_tools
from api.mcp import tool_calls
from api.mcp.messages import INTERNAL_ERROR, INVALID_PARAMS, JsonRpcError, McpRequest
from connectors.mcp.protocol import Message
from gateway import pipeline
from gateway.invocation import Request
from gateway.outcomes import Code, Outcome, Refusal
from gateway.results import release, stored_results
from runtime import jsontext

RESOURCE_NOT_FOUND = -32002
_CALLERS_MISTAKES = (Code.BAD_REQUEST, Code.VALIDATION_ERROR, Code.UNSAFE_ARGUMENT, Code.NOT_FOUND)


async def call(mcp: McpRequest, name: str, arguments: Any) -> Outcome:
    """The outcome with its data whole. These methods have no way to read a summary's rest."""
    try:
        request = mcp.to_request(name, arguments)
    except Refusal as refusal:
        return await refuse(mcp, refusal)
    request = msgspec.structs.replace(request, max_result_chars=sys.maxsize)
    outcome = await pipeline.handle(mcp.snapshot, mcp.caller, request)
    if outcome.code == 202:
        with suppress(Refusal):
            return await _wait(mcp, outcome.metadata.call_id or "")
    return outcome


async def refuse(mcp: McpRequest, refusal: Refusal) -> Outcome:
    return await pipeline.refuse(mcp.snapshot, mcp.caller, Request("mcp"), refusal)


def as_missing(denied: Outcome, missing: Refusal) -> Outcome:
    """The log names a hidden capability and its rule, but to the caller it does not exist."""
    missing.outcome.metadata = denied.metadata
    return missing.outcome


def about(outcome: Outcome) -> Message:
    """What a tool's result has in its `_meta`."""
    error = {"error": outcome.error} if outcome.error else {}
    metadata = msgspec.to_builtins(outcome.metadata)
    return {"agent-reach/call": {"status": outcome.status, **metadata, **error}}


def error(mcp: McpRequest, outcome: Outcome, uri: str | None = None) -> JsonRpcError:
    """The error for a call that failed or still waits. `uri` is that of a resource."""
    message, code = str(outcome.message), INTERNAL_ERROR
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
    return JsonRpcError(code, message, 200, **about(outcome), **({"uri": uri} if uri else {}))


async def _wait(mcp: McpRequest, call_id: str) -> Outcome:
    stored = await builtin_tools.wait_for_stored(mcp, call_id, tool_calls.HOLD_S)
    outcome = await release.poll(mcp.snapshot, mcp.caller, stored)
    if reference := outcome.metadata.result_ref:
        for blob in (await release.find_blobs(mcp.snapshot, mcp.caller, [reference])).values():
            whole = await release.stored_result(blob, stored_results.Part())
            outcome.data = jsontext.loads(jsontext.dumps(whole.data))
    return outcome
