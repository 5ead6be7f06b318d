"""Asking which capability could serve an intent."""

from typing import Annotated, Any

import msgspec
from django.http import HttpRequest, HttpResponse
from msgspec import Meta

from api import envelope, openapi
from api.disconnects import cancel_on_disconnect
from api.rest import tools
from api.views import AgentAPIView, json_response
from gateway.checks import rate_limits
from gateway.checks.authorization import INVALID_CONTEXT
from gateway.invocation import Invocation, Request
from gateway.outcomes import Code, Outcome, Refusal
from runtime import offload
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
        replies={200: Candidates, 413: Outcome, 429: Outcome, **openapi.LISTING_ERRORS},
    )
    async def post(self, request: HttpRequest) -> HttpResponse:
        await rate_limits.take_token_for(self.caller, "routing")
        return json_response(await cancel_on_disconnect(request, self._match(request)))

    async def _match(self, http: HttpRequest) -> Candidates:
        agent = self.caller.agent.id
        asked, request = await offload.in_thread_if_large(agent, len(http.body), _read, http)
        call = Invocation.start(self.snapshot, self.caller, request)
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
        return Candidates(candidates, call.trace_id)


def _read(http: HttpRequest) -> tuple[Intent, Request]:
    """The intent, and the call that it stands for once it has a name."""
    asked = envelope.parse(http.body, Intent)
    unnamed = envelope.Envelope(
        reach_name="?", payload=asked.payload, trace_id=asked.trace_id, metadata=asked.metadata
    )
    request = envelope.to_request("route", unnamed, http.META, len(http.body))
    if not isinstance(request.arguments, dict | None):
        raise Refusal(Code.BAD_REQUEST, "'payload' must be a JSON object, or left out.")
    return asked, request
