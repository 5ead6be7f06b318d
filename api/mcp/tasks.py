"""The tasks extension. A task is a stored call under another name, so any process can answer."""

from acl.actors import AgentActor
from api.mcp import content
from api.mcp.messages import MISSING_CAPABILITY, JsonRpcError, McpRequest
from connectors.mcp.protocol import Message
from gateway.calls import actions, polling
from gateway.models import Call, State
from gateway.outcomes import Outcome
from gateway.results import release
from runtime.orm_threads import run_orm

EXTENSION = "io.modelcontextprotocol/tasks"
_POLL_MS = 2000


def is_declared(mcp: McpRequest) -> bool:
    client = mcp.meta.client
    return bool(mcp.stateless and client and EXTENSION in (client.extensions or ()))


async def created(mcp: McpRequest, stored: Call) -> Message:
    outcome = await release.poll(mcp.snapshot, mcp.caller, stored)
    return _task(stored, outcome) | {"resultType": "task"}


async def get(mcp: McpRequest) -> Message:
    stored = await _find(mcp)
    outcome = await release.poll(mcp.snapshot, mcp.caller, stored)
    task = _task(stored, outcome)
    if task["status"] == "completed":
        tool = mcp.snapshot.catalogue.tools.get(stored.capability)
        result = await content.result(mcp, content.ToolResult(outcome, tool, by_name=True))
        task["result"] = result | {"resultType": "complete"}
    return task


async def update(mcp: McpRequest) -> Message:
    """No task asks its client for input, so there is nothing to take."""
    await _find(mcp)
    return {}


async def cancel(mcp: McpRequest) -> Message:
    stored = await _find(mcp)
    await run_orm(lambda: actions.cancel(str(stored.id), actor=AgentActor(mcp.caller)))
    return {}


async def _find(mcp: McpRequest) -> Call:
    if not is_declared(mcp):
        needed: Message = {"extensions": {EXTENSION: {}}}
        message = "Missing required client capability"
        raise JsonRpcError(MISSING_CAPABILITY, message, requiredCapabilities=needed)
    return await polling.find(mcp.snapshot, mcp.caller, mcp.params.task_id or "")


def _task(stored: Call, outcome: Outcome) -> Message:
    """A call that failed is `completed`, with an error result: `failed` is for JSON-RPC errors."""
    ended = "cancelled" if stored.state == State.CANCELLED else "completed"
    return {
        "taskId": str(stored.id),
        "status": "working" if stored.pending else ended,
        "statusMessage": outcome.message or "Done.",
        "createdAt": stored.created_at,
        "lastUpdatedAt": stored.finished_at or stored.decided_at or stored.created_at,
        "ttlMs": None,
        "pollIntervalMs": _POLL_MS,
    }
