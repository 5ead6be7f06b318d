"""The built-in tools, which a model uses in place of the REST endpoints that it cannot reach."""

from collections.abc import Awaitable, Callable
from functools import cache
from inspect import getdoc
from typing import Annotated, Any, NamedTuple, Protocol

import msgspec
from django.http import HttpRequest
from msgspec import Meta, Struct

from acl.callers import Caller
from acl.specs import ToolMode
from api import envelope
from api.authentication import wait_for_call
from api.disconnects import cancel_on_disconnect
from audit import writer as audit
from connectors.base import Effect
from gateway import outcomes
from gateway.calls import idempotency
from gateway.checks import rate_limits
from gateway.checks.arguments import of_builtin_tool
from gateway.checks.visibility import in_session
from gateway.invocation import Request
from gateway.models import PENDING, Call
from gateway.outcomes import Code, Outcome, Refusal
from gateway.results import release, stored_results
from gateway.snapshot import Snapshot
from registry.catalogue import Tool
from registry.specs import MAX_RESULT_CHARS, CapabilitySpec
from registry.tool_formats import tool_definition
from runtime import jsontext
from search import finder, health

# A capability's tool name has a '-' only when it was shortened, and is then longer than these.
WAIT_TOOL = "reach-wait"
READ_TOOL = "reach-read-result"
FIND_TOOL = "reach-find-tools"
CALL_TOOL = "reach-call-tool"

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
    or just the values that you need. It also reads a text file: give its `file` as result_ref."""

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


class Context(Protocol):
    """An authenticated request. A wait authenticates it again, and updates these."""

    http: HttpRequest
    snapshot: Snapshot
    caller: Caller


class Answer(NamedTuple):
    outcome: Outcome
    # The subject of its audit event.
    subject: str
    # The capability whose result this is.
    tool: Tool | None = None


def is_search_mode(caller: Caller, asked: ToolMode | None) -> bool:
    return (asked or caller.agent.spec.tool_mode) == "search"


@cache
def definitions(vendor: str, *, searching: bool) -> tuple[msgspec.Raw, ...]:
    listed = (*_FOR_SEARCH, *_FOR_ALL) if searching else _FOR_ALL
    return tuple(msgspec.Raw(jsontext.dumps(tool_definition(vendor, one, 1))) for one in listed)


def notes(outcome: Outcome) -> list[str]:
    """Sentences that tell a model which built-in tool to call next."""
    found, metadata = [], outcome.metadata
    first = outcome.error.details.get("first_call", {}) if outcome.error else {}
    if outcome.code == 202 or first.get("state") in PENDING:
        call_id = first.get("call_id", metadata.call_id)
        found.append(f'To wait for it, call {WAIT_TOOL} with call_id "{call_id}".')
    if metadata.result_ref:
        found.append(f'For the rest, call {READ_TOOL} with result_ref "{metadata.result_ref}".')
    return found


def unwrap(request: Request) -> Request:
    """The call inside a request for `reach-call-tool`, or else the request. Raises `Refusal`."""
    if request.name != CALL_TOOL:
        return request
    asked = of_builtin_tool(request.arguments, CallTool)
    arguments = None if asked.arguments is msgspec.UNSET else asked.arguments
    body = envelope.convert({"tool_name": asked.name, "arguments": arguments}, envelope.Envelope)
    inner = envelope.to_request(request.interface, body, {}, request.size)
    return msgspec.structs.replace(request, name=inner.name, arguments=inner.arguments)


async def run(context: Context, request: Request) -> Answer:
    """Audited as an event, since no capability is called and no rule decides. Raises `Refusal`."""
    context.caller = context.caller.naming(request.session_id)
    answer = await HANDLERS[request.name](context, request)
    caller, action = context.caller, f"{request.interface}.tool"
    details = {"tool": request.name, "key_id": caller.key_id}
    await audit.commit_event(audit.event(caller.agent.name, action, answer.subject, **details))
    return answer


async def wait_for_stored(context: Context, call_id: str, seconds: float) -> Call:
    context.snapshot, context.caller, stored = await wait_for_call(
        context.http, context.snapshot, context.caller, call_id, seconds
    )
    return stored


async def _wait(context: Context, request: Request) -> Answer:
    asked = of_builtin_tool(request.arguments, Wait)
    stored = await wait_for_stored(context, asked.call_id, min(asked.seconds, MAX_WAIT_S))
    outcome = await release.poll(context.snapshot, context.caller, stored)
    return Answer(outcome, str(stored.id), context.snapshot.catalogue.tools.get(stored.capability))


async def _read(context: Context, request: Request) -> Answer:
    asked = of_builtin_tool(request.arguments, ReadResult)
    await rate_limits.take_token_for(context.caller, "result queries")
    found = await release.find_blobs(context.snapshot, context.caller, [asked.result_ref])
    if (blob := found.get(asked.result_ref)) is None:
        raise Refusal(Code.NOT_FOUND, "You have no such result or file; it may have expired.")
    part = stored_results.Part(asked.path, asked.offset, MAX_RESULT_CHARS)
    outcome = await cancel_on_disconnect(context.http, release.stored_result(blob, part))
    if offset := outcome.metadata.next_offset:
        outcome.message = f"This is not the end. For the next piece, give offset {offset}."
    return Answer(outcome, blob.id)


async def _find(context: Context, request: Request) -> Answer:
    asked = of_builtin_tool(request.arguments, FindTools)
    caller = in_session(context.caller.in_role(request.role), request.session_id or "")
    search = finder.find(context.snapshot, caller, asked.query, asked.limit)
    tools = await cancel_on_disconnect(context.http, search)
    table = await health.current()
    found = [
        jsontext.loads(bytes(table.definition(tool, "mcp"))) | {"health": table.of(tool)}
        for tool in tools
    ]
    outcome = outcomes.success({"tools": found})
    outcome.message = f"Call one with {CALL_TOOL}." if tools else "None fits. Try other words."
    return Answer(outcome, "(search)")


def _spec(name: str, shape: type[Struct], effect: Effect) -> CapabilitySpec:
    """A built-in tool is described as a capability is, so that it has every format."""
    schema = msgspec.json.schema(shape)["$defs"][shape.__name__]
    return CapabilitySpec.model_construct(
        name=name,
        description=" ".join((getdoc(shape) or "").split()),
        connector="",
        input_schema={key: schema[key] for key in ("type", "properties", "required")},
        effect=effect,
    )


# The tools that make no call.
HANDLERS: dict[str, Callable[[Context, Request], Awaitable[Answer]]] = {
    WAIT_TOOL: _wait,
    READ_TOOL: _read,
    FIND_TOOL: _find,
}
_FOR_ALL = (
    _spec(WAIT_TOOL, Wait, "read"),
    _spec(READ_TOOL, ReadResult, "read"),
    _spec(idempotency.REPEAT_TOOL, idempotency.Repeat, "write"),
)
_FOR_SEARCH = (_spec(FIND_TOOL, FindTools, "read"), _spec(CALL_TOOL, CallTool, "write"))
