"""The MCP HTTP endpoint: the origin check, and one reply for each JSON-RPC request."""

import asyncio
from contextlib import suppress
from urllib.parse import urlsplit

from django.conf import settings
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.http.request import split_domain_port, validate_host

from acl.callers import Caller
from api.authentication import authenticate
from api.mcp import answers, cancellation, elicitation, messages, methods, relay
from api.mcp.messages import INVALID_REQUEST, JsonRpcError, RpcMessage
from api.views import AgentAPIView, json_response, reply
from connectors.mcp.protocol import CANCELLED
from gateway import pipeline
from gateway.invocation import Request
from gateway.outcomes import Code, Outcome, Refusal
from gateway.snapshot import Snapshot
from runtime import offload

_CODES = {403: Code.DENIED, 413: Code.TOO_LARGE}


class Mcp(AgentAPIView):
    schema = None  # MCP has a specification of its own.

    async def post(self, request: HttpRequest) -> HttpResponseBase:
        snapshot, caller = self.snapshot, self.caller
        try:
            if _has_foreign_origin(request):
                raise _foreign_origin()
            found = await offload.in_thread_if_large(
                caller.agent.id, len(request.body), messages.parse_messages, request
            )
        except JsonRpcError as error:
            await _audit(snapshot, caller, error)  # It may have been meant as a call.
            return _error_response(error)
        if isinstance(found, RpcMessage):
            return await _answer(request, snapshot, caller, found, alone=True)
        replies = [_answer(request, snapshot, caller, message, alone=False) for message in found]
        responses = await asyncio.gather(*replies)
        bodies = [one.content for one in responses if isinstance(one, HttpResponse) and one.content]
        return json_response(b"[%s]" % b",".join(bodies)) if bodies else HttpResponse(status=202)

    def refuse(self, request: HttpRequest, outcome: Outcome) -> HttpResponse:
        if _has_foreign_origin(request):
            return _error_response(_foreign_origin())
        return reply(outcome, "/mcp")  # A client checks that the metadata is for this very URL.


async def _answer(
    http: HttpRequest, snapshot: Snapshot, caller: Caller, message: RpcMessage, *, alone: bool
) -> HttpResponseBase:
    method = message.method or ""
    if method.startswith("notifications/") and message.request_id is None:
        if method == CANCELLED:
            cancellation.announce(http, caller, message)
        return HttpResponse(status=202)
    if alone and not method and await answers.take_response(http, caller):
        return HttpResponse(status=202)
    try:
        mcp = await messages.parse_request(http, snapshot, caller, message)
        mcp.caller = mcp.caller.naming(mcp.session_id)
        if method not in methods.CALLS:
            response = json_response(await methods.answer(mcp, method))
            if method == "initialize":
                response["Mcp-Session-Id"] = elicitation.new_session_id(mcp)
            return response
        if answers.continues_a_call(mcp):
            return json_response(await answers.continue_call(mcp))
        if mcp.params.input_responses and await elicitation.wait_for_account(mcp):
            # Access may have ended during the wait.
            mcp = await messages.parse_request(http, *await authenticate(http), message)
            mcp.caller = mcp.caller.naming(mcp.session_id)
        if alone and relay.applies(mcp):
            return await relay.respond(mcp)
        start, finish = methods.CALLS[method]
        return json_response(await finish(mcp, await start(mcp, None)))
    except JsonRpcError as error:
        if method in methods.CALLS:
            await _audit(snapshot, caller, error)
        return _error_response(error, message.request_id)


async def _audit(snapshot: Snapshot, caller: Caller, error: JsonRpcError) -> None:
    refusal = Refusal(_CODES.get(error.status, Code.BAD_REQUEST), str(error))
    await pipeline.refuse(snapshot, caller, Request("mcp"), refusal)


def _error_response(error: JsonRpcError, request_id: messages.Id | None = None) -> HttpResponse:
    return json_response(error.reply(request_id), error.status)


def _has_foreign_origin(request: HttpRequest) -> bool:
    if (origin := request.META.get("HTTP_ORIGIN")) is None:
        return False
    with suppress(ValueError):
        host, _ = split_domain_port(urlsplit(origin).netloc)
        return not (host and validate_host(host, settings.ALLOWED_HOSTS))
    return True


def _foreign_origin() -> JsonRpcError:
    return JsonRpcError(INVALID_REQUEST, "Pages of this Origin may not use the gateway.", 403)
