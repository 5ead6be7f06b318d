"""OpenTelemetry spans. With no OTLP endpoint set, nothing here is loaded or costs anything."""

import inspect
import os
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast

from runtime.logs import current_call

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.trace import Span

Function = TypeVar("Function", bound=Callable[..., Any])

ENABLED = os.environ.get("OTEL_SDK_DISABLED", "").lower() != "true" and any(
    os.environ.get(f"OTEL_EXPORTER_OTLP_{name}") for name in ("ENDPOINT", "TRACES_ENDPOINT")
)


def traced(name: str, kind: str = "INTERNAL") -> Callable[[Function], Function]:
    """Make each run of a function a span."""

    def decorate(function: Function) -> Function:
        if not ENABLED:
            return function
        if not inspect.iscoroutinefunction(function):
            return span(name, kind)(function)

        @wraps(function)
        async def awaited(*args: Any, **kwargs: Any) -> Any:
            with span(name, kind):
                return await function(*args, **kwargs)

        return cast(Function, awaited)

    return decorate


@contextmanager
def span(name: str, kind: str, traceparent: str | None = None) -> Iterator["Span"]:
    """Start a span. It records only an exception's type, because the text may hold a secret."""
    from opentelemetry import propagate, trace

    tracer = _provider().get_tracer("agent-reach")
    parent = propagate.extract({"traceparent": traceparent}) if traceparent else None
    with tracer.start_as_current_span(
        name, parent, trace.SpanKind[kind], record_exception=False, set_status_on_exception=False
    ) as current:
        try:
            yield current
        except Exception as error:
            fail(current, type(error).__name__)
            raise


def fail(current: "Span", error_type: str) -> None:
    from opentelemetry.trace import StatusCode

    current.set_attribute("error.type", error_type)
    current.set_status(StatusCode.ERROR)


def headers() -> Mapping[str, str]:
    """The trace context headers that link an upstream's spans to the current span."""
    carrier: dict[str, str] = {}
    if ENABLED:
        from opentelemetry import propagate

        propagate.inject(carrier)
    return carrier


def flush() -> None:
    if ENABLED:
        _provider().force_flush(5000)


@cache
def _provider() -> "TracerProvider":
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

    class CallsOwnTraceId(RandomIdGenerator):
        """Uses the call's trace id, so that the audit log and the traces share one id."""

        def generate_trace_id(self) -> int:
            _, trace_id = current_call.get() or ("", "")
            usable = re.fullmatch(r"(?!0{32})[0-9a-f]{32}", trace_id)
            return int(trace_id if usable else secrets.token_hex(16), 16)

    os.environ.setdefault("OTEL_SERVICE_NAME", "agent-reach")
    provider = TracerProvider(resource=Resource.create(), id_generator=CallsOwnTraceId())
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider
