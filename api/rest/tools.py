"""Listing what the caller may use."""

from collections.abc import Callable
from hashlib import sha256
from typing import Annotated, Any

import msgspec
from django.http import HttpRequest, HttpResponse
from django.utils.cache import get_conditional_response

from acl.callers import Caller
from acl.decision import may_need_approval
from acl.specs import ToolMode
from api import builtin_tools, openapi
from api.disconnects import cancel_on_disconnect
from api.views import AgentAPIView, json_response, query
from connectors.base import Effect
from gateway.checks import labels
from gateway.checks.visibility import visible_capabilities, visible_tools
from gateway.invocation import Invocation, Request
from gateway.outcomes import Code, Outcome, Refusal
from gateway.snapshot import Snapshot
from registry.catalogue import Tool
from registry.tool_formats import Format
from runtime import jsontext, offload, subschemas
from search import finder, health

# How many a query gives when it sets no limit.
MATCHES = 20


class Filter(msgspec.Struct):
    q: Annotated[str, msgspec.Meta(max_length=2000, description="Best match first.")] = ""
    role: Annotated[str, msgspec.Meta(description="Use only this one of your roles.")] = ""
    limit: Annotated[int, msgspec.Meta(ge=1)] | None = None


class ToolFilter(Filter):
    format: Format = "default"
    mode: Annotated[ToolMode, msgspec.Meta(description="By default, the agent's own.")] | None = (
        None
    )
    builtins: (
        Annotated[bool, msgspec.Meta(description="By default, true unless there is a limit.")]
        | None
    ) = None


class ToolList(msgspec.Struct):
    tools: list[dict[str, Any]]


class CapabilityInfo(msgspec.Struct, omit_defaults=True):
    name: str
    description: str
    input_schema: dict[str, Any]
    effect: Effect
    sensitive: Annotated[
        bool, msgspec.Meta(description="Some or all of your calls in this session need approval.")
    ]
    cost: float
    version: int
    health: health.Health
    output_schema: dict[str, Any] | None = None


class CapabilityList(msgspec.Struct):
    capabilities: list[CapabilityInfo]


class Tools(AgentAPIView):
    @openapi.operation(
        "list_tools",
        "The caller's tools, in a model vendor's format",
        query=ToolFilter,
        replies={200: ToolList, 304: None, 429: Outcome, **openapi.LISTING_ERRORS},
    )
    async def get(self, request: HttpRequest) -> HttpResponse:
        return await cancel_on_disconnect(request, self._list(request))

    async def _list(self, request: HttpRequest) -> HttpResponse:
        wanted = query(request, ToolFilter)
        caller, table = _in_role(self.caller, wanted), await health.current()
        # A program that sets a limit relies on getting no more than that.
        with_builtins = wanted.limit is None if wanted.builtins is None else wanted.builtins
        is_whole_list = with_builtins and not wanted.q.strip()
        searching = is_whole_list and builtin_tools.is_search_mode(caller, wanted.mode)

        def listed(tools: list[Tool]) -> bytes:
            definitions = [table.definition(tool, wanted.format) for tool in tools]
            if searching or (tools and with_builtins):
                definitions += builtin_tools.definitions(wanted.format, searching=searching)
            return jsontext.dumps({"tools": definitions})

        tools = [] if searching else await _chosen(self.snapshot, caller, wanted, visible_tools)
        response = json_response(await offload.in_thread(caller.agent.id, listed, tools))
        response["ETag"] = etag = f'"{sha256(response.content).hexdigest()[:32]}"'
        response["Cache-Control"] = "private, no-cache"
        return get_conditional_response(request, etag, response=response) or response


class Capabilities(AgentAPIView):
    @openapi.operation(
        "list_capabilities",
        "The caller's capabilities",
        query=Filter,
        replies={200: CapabilityList, 429: Outcome, **openapi.LISTING_ERRORS},
    )
    async def get(self, request: HttpRequest) -> HttpResponse:
        return await cancel_on_disconnect(request, self._list(request))

    async def _list(self, request: HttpRequest) -> HttpResponse:
        wanted = query(request, Filter)
        caller, table = _in_role(self.caller, wanted), await health.current()
        unnamed = Request("capabilities", session_id=caller.named_session)
        call = Invocation.start(self.snapshot, caller, unnamed)
        call.labels = await labels.of_caller(self.snapshot, call.caller, call.session_id)

        def listed(tools: list[Tool]) -> bytes:
            return jsontext.dumps(CapabilityList([described(tool, table, call) for tool in tools]))

        tools = await _chosen(self.snapshot, caller, wanted, visible_capabilities)
        return json_response(await offload.in_thread(caller.agent.id, listed, tools))


def require_role(role: str | None, held: frozenset[str]) -> None:
    if role and role not in held:
        raise Refusal(Code.DENIED, "You do not hold that role.")


def _in_role(caller: Caller, wanted: Filter) -> Caller:
    require_role(wanted.role, caller.agent.roles_in(caller.restrictions.session_id or ""))
    return caller.in_role(wanted.role or None)


async def _chosen(
    snapshot: Snapshot,
    caller: Caller,
    wanted: Filter,
    visible: Callable[[Snapshot, Caller], list[Tool]],
) -> list[Tool]:
    if wanted.q.strip():
        return await finder.find(snapshot, caller, wanted.q, wanted.limit or MATCHES)
    return (await offload.in_thread(caller.agent.id, visible, snapshot, caller))[: wanted.limit]


def described(tool: Tool, table: health.HealthTable, call: Invocation) -> CapabilityInfo:
    """`call` names no capability. It gives the caller, the session and its labels."""
    spec, rules = tool.spec, call.snapshot.policy.rule_index
    return CapabilityInfo(
        name=tool.name,
        description=spec.description,
        input_schema=subschemas.unmarked(tool.schema),
        effect=tool.effect,
        sensitive=may_need_approval(rules, call.caller, call.session_id, tool, call.labels),
        cost=spec.cost,
        version=tool.version,
        health=table.of(tool),
        output_schema=spec.output_schema and subschemas.unmarked(spec.output_schema),
    )
