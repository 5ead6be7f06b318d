"""`tools/call`: one request to the pipeline, and a short wait if it has not ended."""

from contextlib import suppress

from msgspec.structs import replace

from api import builtin_tools
from api.mcp import content, elicitation, tasks
from api.mcp.content import ToolResult
from api.mcp.messages import INVALID_PARAMS, JsonRpcError, McpRequest
from gateway import outcomes, pipeline
from gateway.calls import idempotency
from gateway.invocation import Request
from gateway.models import Call
from gateway.outcomes import Outcome, Refusal
from gateway.results import release
from runtime.errors import BackendUnavailable
from runtime.streams import Stream

# Long enough for most queued calls, and far inside any client's time-out.
HOLD_S = 2


async def start(mcp: McpRequest, stream: Stream | None = None) -> ToolResult:
    snapshot, caller, name = mcp.snapshot, mcp.caller, mcp.params.name
    if name is None:
        raise JsonRpcError(INVALID_PARAMS, "Name the tool in params.name.")
    refused = Request("mcp")
    try:
        request = await mcp.to_request(name)
        if call_id := elicitation.call_to_confirm(mcp):
            # The call is already stored, so this request can only read its outcome.
            asked = {"call_id": call_id, "seconds": 0}
            poll = replace(request, name=builtin_tools.WAIT_TOOL, arguments=asked)
            answer = await builtin_tools.run(mcp, poll)
            by_name = answer.tool is mcp.snapshot.catalogue.find(name)
            return ToolResult(answer.outcome, answer.tool, by_name=by_name)
        if request.name in builtin_tools.HANDLERS:
            answer = await builtin_tools.run(mcp, request)
            return ToolResult(answer.outcome, answer.tool)
        if request.name == idempotency.REPEAT_TOOL:
            refused = request
            request = await idempotency.request_to_repeat(snapshot, caller, request)
    except Refusal as refusal:
        return ToolResult(await pipeline.refuse(snapshot, caller, refused, refusal))
    except BackendUnavailable as error:
        return ToolResult(outcomes.unavailable(error))
    # Other connectors' chunks are the result itself, which a model must be given whole.
    if stream and goes_to_mcp(mcp, request.name):
        request = replace(request, stream=stream)
    outcome = await pipeline.handle(snapshot, caller, request)
    tool = mcp.snapshot.catalogue.find(request.name)
    return ToolResult(outcome, tool, by_name=name == request.name)


async def finish(mcp: McpRequest, answer: ToolResult) -> bytes:
    if asked := elicitation.reply(mcp, answer.outcome):
        return asked
    if answer.outcome.code == 202 and mcp.params.name != builtin_tools.WAIT_TOOL:
        # The call is stored whatever happens here, and its caller must be told that.
        with suppress(Refusal, BackendUnavailable):
            stored = await hold(mcp, answer.outcome)
            if stored.pending and tasks.is_declared(mcp):
                return mcp.reply(await tasks.created(mcp, stored))
            if not stored.pending:
                answer.outcome = await release.poll(mcp.snapshot, mcp.caller, stored)
    return elicitation.reply(mcp, answer.outcome) or mcp.reply(await content.result(mcp, answer))


async def hold(mcp: McpRequest, pending: Outcome) -> Call:
    seconds = elicitation.HOLD_S if elicitation.is_being_confirmed(mcp, pending) else HOLD_S
    return await builtin_tools.wait_for_stored(mcp, pending.metadata.call_id or "", seconds)


def goes_to_mcp(mcp: McpRequest, name: str) -> bool:
    tool = mcp.snapshot.catalogue.find(name)
    return tool is not None and tool.connector.spec.type == "mcp"
