"""Asking which capability could serve an intent."""

from typing import Annotated, Any

import msgspec
from django.http import HttpRequest, HttpResponse
from msgspec import Meta

from api import envelope, openapi
from api.rest import tools
from api.views import AgentAPIView, json_response
from gateway.checks.authorization import INVALID_CONTEXT
from gateway.invocation import Invocation, Request
from gateway.outcomes import Code, Outcome, Refusal
from search import finder, health


class Intent(msgspec.Struct, forbid_unknown_fields=True):
    intent: Annotated[str, Meta(pattern=r"\S", max_length=2000, description="What is wanted.")]
    payload: Annotated[Any, Meta(description="The arguments that a candidate must take.")] = None
    limit: Annotated[int, Meta(ge=1, le=50)] = 5
    trace_id: envelope.Id | None = None
    metadata: envelope.CallMetadata | None = None


class Candidate(tools.CapabilityInfo, kw_only=True):
    needs_approval: Annotated[bool, Meta(description="With this payload.")]
    dropped: Annotated[list[str], Meta(description="What it would ignore of the payload.")]
    lessons: Annotated[list[str], Meta(description="How your similar requests failed.")]


class Candidates(msgspec.Struct):
    candidates: list[Candidate]
    trace_id: Annotated[str, Meta(description="Make the call in this trace, and routing learns.")]


class MatchIntent(AgentAPIView):
    @openapi.operation(
        "route",
        "The permitted, available capabilities that fit an intent and a payload",
        body=Intent,
        example={"intent": "How many are in stock?", "payload": {"sku": "SKU-10086"}},
        replies={200: Candidates, 413: Outcome, **openapi.LISTING_ERRORS},
    )
    async def post(self, request: HttpRequest) -> HttpResponse:
        asked = envelope.parse(request.body, Intent)
        call = Invocation.start(self.snapshot, self.caller, _request(asked, request))
        if self.caller.delegation == "invalid":
            raise Refusal(Code.DENIED, INVALID_CONTEXT)
        tools.require_role(call.request.role, call.roles)
        await finder.load()
        from search import intents

        fits = await intents.match_intent(call, asked.intent, asked.limit)
        table = await health.current()
        candidates = [
            Candidate(
                **msgspec.structs.asdict(tools.described(fit.tool, table, call)),
                needs_approval=fit.needs_approval,
                dropped=fit.dropped,
                lessons=fit.lessons,
            )
            for fit in fits
        ]
        return json_response(Candidates(candidates, call.trace_id))


def _request(asked: Intent, http: HttpRequest) -> Request:
    """The call that the intent stands for, once it has a name."""
    unnamed = envelope.Envelope(
        reach_name="?", payload=asked.payload, trace_id=asked.trace_id, metadata=asked.metadata
    )
    request = envelope.to_request("route", unnamed, http.META, len(http.body))
    if not isinstance(request.arguments, dict | None):
        raise Refusal(Code.BAD_REQUEST, "'payload' must be a JSON object, or left out.")
    return request
