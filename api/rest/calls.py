"""Making a call, following it, and cancelling it."""

from dataclasses import dataclass
from typing import Annotated

import msgspec
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from drf_spectacular.utils import OpenApiParameter

from acl.actors import AgentActor
from acl.callers import Caller
from api import builtin_tools, envelope, openapi, sse
from api.authentication import wait_for_call
from api.views import AgentAPIView, query, reply
from gateway import outcomes, pipeline
from gateway.calls import actions, polling
from gateway.invocation import MODEL_INTERFACES, Request
from gateway.outcomes import Outcome, Refusal
from gateway.results import release
from gateway.snapshot import Snapshot
from runtime import offload
from runtime.errors import BackendUnavailable
from runtime.orm_threads import run_orm
from runtime.streams import Stream

_HEADERS = [
    OpenApiParameter("Idempotency-Key", str, "header", description="The same as `message_id`."),
    OpenApiParameter("traceparent", str, "header", description="Gives the `trace_id`."),
    OpenApiParameter("Reach-Session-Id", str, "header", description="Gives the `session_id`."),
    OpenApiParameter("Reach-Context", str, "header", description="On a nested call."),
]


class Reach(AgentAPIView):
    @openapi.operation(
        "reach",
        "Call a capability",
        body=envelope.Envelope,
        example={"reach_name": "warehouse.query_stock", "payload": {"sku": "SKU-10086"}},
        parameters=_HEADERS,
        replies=openapi.EVERY_REPLY,
        also=openapi.STREAMED,
    )
    async def post(self, request: HttpRequest) -> HttpResponseBase:
        return await _call(self, "reach", request)


class Execute(AgentAPIView):
    @openapi.operation(
        "execute",
        "Run a model's tool call as it came",
        body=envelope.Envelope,
        example={"tool_name": "warehouse__query_stock", "arguments": '{"sku": "SKU-10086"}'},
        parameters=_HEADERS,
        replies=openapi.EVERY_REPLY,
        also=openapi.STREAMED,
    )
    async def post(self, request: HttpRequest) -> HttpResponseBase:
        return await _call(self, "execute", request)


class Wait(msgspec.Struct):
    wait: Annotated[
        float,
        msgspec.Meta(
            ge=0, description=f"Seconds to wait for it to end; {polling.MAX_WAIT_S} at most."
        ),
    ] = 0


class CallState(AgentAPIView):
    @openapi.operation(
        "get_call",
        "The reply of a write, queued or ticketed call as it now stands",
        query=Wait,
        replies=openapi.EVERY_REPLY,
    )
    async def get(self, request: HttpRequest, call_id: str) -> HttpResponse:
        snapshot, caller, stored = await wait_for_call(
            request, self.snapshot, self.caller, call_id, query(request, Wait).wait
        )
        return reply(_with_notes(await release.poll(snapshot, caller, stored), stored.interface))


class Cancel(AgentAPIView):
    @openapi.operation(
        "cancel_call",
        "Cancel a call that has not started, and give its reply as it then stands",
        replies=openapi.EVERY_REPLY,
    )
    async def post(self, request: HttpRequest, call_id: str) -> HttpResponse:
        snapshot, caller = self.snapshot, self.caller
        stored = await polling.find(snapshot, caller, call_id)
        await run_orm(lambda: actions.cancel(str(stored.id), actor=AgentActor(caller)))
        stored = await polling.find(snapshot, caller, call_id)
        return reply(await release.poll(snapshot, caller, stored))


@dataclass(slots=True)
class _Context:
    http: HttpRequest
    snapshot: Snapshot
    caller: Caller


async def _call(view: AgentAPIView, interface: str, http: HttpRequest) -> HttpResponseBase:
    snapshot, caller, stream = view.snapshot, view.caller, Stream() if sse.is_wanted(http) else None
    try:
        request = await offload.in_thread_if_large(
            caller.agent.id, len(http.body), _read_request, interface, http, stream
        )
    except Refusal as refusal:
        return reply(await pipeline.refuse(snapshot, caller, Request(interface), refusal))
    outcome = _answer(_Context(http, snapshot, caller), request)
    return await sse.respond(stream, outcome) if stream else reply(await outcome)


def _read_request(interface: str, http: HttpRequest, stream: Stream | None) -> Request:
    body = envelope.parse(http.body, envelope.Envelope)
    request = envelope.to_request(interface, body, http.META, len(http.body), stream)
    return builtin_tools.unwrap(request)


async def _answer(context: _Context, request: Request) -> Outcome:
    if request.name not in builtin_tools.HANDLERS:
        outcome = await pipeline.handle(context.snapshot, context.caller, request)
        return _with_notes(outcome, request.interface)
    try:
        return _with_notes((await builtin_tools.run(context, request)).outcome, request.interface)
    except Refusal as refusal:
        return await pipeline.refuse(context.snapshot, context.caller, request, refusal)
    except BackendUnavailable as error:
        return outcomes.unavailable(error)


def _with_notes(outcome: Outcome, interface: str) -> Outcome:
    """A reply that a model reads names the built-in tool to call next."""
    if interface in MODEL_INTERFACES and (notes := builtin_tools.notes(outcome)):
        outcome.message = " ".join([outcome.message or "", *notes]).lstrip()
    return outcome
