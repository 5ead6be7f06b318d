"""Whether this process is alive, whether it can take calls, and the installation's metrics."""

from typing import Literal

import msgspec
from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.utils.crypto import constant_time_compare
from drf_spectacular.utils import extend_schema

from api import openapi
from api.rest import readiness
from api.views import AgentAPIView, json_response
from gateway.outcomes import Code, Refusal


class Liveness(msgspec.Struct):
    status: Literal["ok"]


class Alive(AgentAPIView):
    @openapi.operation("healthz", "The process is alive", public=True, replies={200: Liveness})
    async def get(self, request: HttpRequest) -> HttpResponse:
        return json_response(Liveness("ok"))


class Ready(AgentAPIView):
    @openapi.operation(
        "readyz",
        "The process can take calls; without Redis, only those under no rate limit",
        public=True,
        replies={200: readiness.Readiness, 503: readiness.Readiness},
    )
    async def get(self, request: HttpRequest) -> HttpResponse:
        found = await readiness.current()
        return json_response(found, 503 if found.status == "unavailable" else 200)


class Metrics(AgentAPIView):
    @extend_schema(exclude=True)
    @openapi.allow_anonymous  # It takes a token of its own, and no agent's.
    async def get(self, request: HttpRequest) -> HttpResponse:
        token = settings.REACH_METRICS_TOKEN
        given = request.META.get("HTTP_AUTHORIZATION", "")
        if not (token and constant_time_compare(given, f"Bearer {token}")):
            raise Refusal(Code.UNAUTHENTICATED, "Send REACH_METRICS_TOKEN as a bearer credential.")
        from gateway.monitoring.metrics import exposition  # Most processes never need it.

        return HttpResponse(await exposition(), "text/plain; version=0.0.4; charset=utf-8")
