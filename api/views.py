"""The base of the agents' endpoints: authentication, errors, and JSON replies."""

import logging
from functools import cached_property
from http.cookies import SimpleCookie
from typing import Any, TypeVar

import msgspec
from django.conf import settings
from django.core.exceptions import SuspiciousOperation
from django.http import HttpRequest, HttpResponse
from rest_framework.views import APIView

from acl.callers import Caller
from api.authentication import authenticate
from api.request import ClientDisconnected, LazyRequest
from gateway import outcomes
from gateway.outcomes import Code, Outcome, Refusal
from gateway.snapshot import Snapshot
from runtime import jsontext, offload
from runtime.errors import BackendUnavailable

log = logging.getLogger(__name__)
Query = TypeVar("Query", bound=msgspec.Struct)


class AgentAPIView(APIView):
    """An async DRF view that authenticates its caller, unless its operation is declared public.

    It speaks only JSON, so it skips DRF's content negotiation and parsing.
    """

    http_method_names = ["get", "post", "head"]
    # If true, the view gets a `LazyRequest` whose body it must read itself.
    reads_own_body = False
    # Set before the handler runs, unless the operation is public.
    snapshot: Snapshot
    caller: Caller

    async def dispatch(self, request: HttpRequest, **captured: Any) -> HttpResponse:  # type: ignore[override]
        assert isinstance(request, LazyRequest)
        method = (request.method or "").lower()
        if hasattr(self, "get"):
            self.head = self.get
        if method not in self.http_method_names or not (handler := getattr(self, method, None)):
            return self._wrong_method()
        try:
            await self._authenticate_and_read(request, getattr(handler, "is_public", False))
            response: HttpResponse = await handler(request, **captured)
        except Refusal as refusal:
            response = self.refuse(request, refusal.outcome)
            if "WWW-Authenticate" in response and _has_bearer_credential(request):
                response["WWW-Authenticate"] += ', error="invalid_token"'
        except BackendUnavailable as error:
            return reply(outcomes.unavailable(error))
        except ClientDisconnected:
            raise
        except Exception:
            log.exception("%s %s failed", request.method, type(self).__name__)
            return reply(outcomes.failure(Code.INTERNAL, "The gateway failed on this request."))
        return response

    async def _authenticate_and_read(self, request: LazyRequest, is_public: bool) -> None:
        """A large body is read only from a known caller."""
        is_ready = self.reads_own_body or await request.read_if_small()
        if not is_public:
            self.snapshot, self.caller = await authenticate(request)
        offload.current_agent.set("(anonymous)" if is_public else self.caller.agent.id)
        if is_ready:
            return
        if is_public:
            limit = settings.REACH_MAX_ANONYMOUS_BYTES
            raise Refusal(Code.TOO_LARGE, f"The request is larger than the limit of {limit} bytes.")
        await request.read_large(self.caller.agent.id)
        self.snapshot, self.caller = await authenticate(request)  # Access may have ended meanwhile.

    def refuse(self, request: HttpRequest, outcome: Outcome) -> HttpResponse:
        return reply(outcome)

    def _wrong_method(self) -> HttpResponse:
        allowed = ", ".join(self.allowed_methods)
        outcome = outcomes.failure(Code.BAD_REQUEST, f"This endpoint takes {allowed}.")
        outcome.code = 405
        response = reply(outcome)
        response["Allow"] = allowed
        return response


def _has_bearer_credential(request: HttpRequest) -> bool:
    return str(request.META.get("HTTP_AUTHORIZATION", "")).lower().startswith("bearer ")


def query(request: HttpRequest, shape: type[Query]) -> Query:
    try:
        given = {name: value for name, value in request.GET.dict().items() if value}
        return msgspec.convert(given, shape, strict=False)
    except (msgspec.ValidationError, SuspiciousOperation) as error:
        raise Refusal(Code.BAD_REQUEST, f"The query is not valid: {str(error)[:300]}.") from None


def reply(outcome: Outcome, resource: str = "") -> HttpResponse:
    """`resource` is the path of the protected resource, which a 401 points to."""
    response = json_response(outcome, outcome.code or 200)
    if error := outcome.error:
        if "retry_after" in error.details:
            response["Retry-After"] = str(error.details["retry_after"])
        if error.code is Code.UNAUTHENTICATED:
            metadata = f"{settings.REACH_PUBLIC_URL}/.well-known/oauth-protected-resource{resource}"
            response["WWW-Authenticate"] = f'Bearer resource_metadata="{metadata}"'
    return response


def json_response(content: Any, status: int = 200) -> HttpResponse:
    """For the fast path only. `content` is JSON as bytes, or a value to encode."""
    body = content if isinstance(content, bytes) else jsontext.dumps(content)
    return _JsonResponse(body, status)


class _JsonResponse(HttpResponse):
    """It has only what `send_response` needs, and takes a fifth of the time to make."""

    content = b""

    def __init__(self, body: bytes, status: int) -> None:
        self.content, self.status_code = body, status
        self.headers = {"Content-Type": "application/json"}  # type: ignore[assignment]

    @cached_property
    def cookies(self) -> SimpleCookie:  # type: ignore[override]
        """Django copies them when it answers a conditional request with 304."""
        return SimpleCookie()
