"""Describing the endpoints to drf-spectacular, from the types that read and write their JSON."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from http import HTTPStatus
from typing import Any, Literal, TypeVar

import msgspec
from django.http import HttpRequest, HttpResponse
from django.utils import translation
from django.views.decorators.http import require_safe
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.utils import OpenApiExample, OpenApiParameter, OpenApiResponse, extend_schema
from rest_framework.renderers import JSONRenderer

from gateway.outcomes import Code, Outcome

View = TypeVar("View", bound=Callable[..., Any])

_EVENTS = "text/event-stream"

EVERY_REPLY = dict.fromkeys([200, 202, *sorted({code.status for code in Code})], Outcome)
STREAMED = dict.fromkeys(EVERY_REPLY, _EVENTS)
LISTING_ERRORS = dict.fromkeys([400, 401, 403, 503], Outcome)

_REFERENCE = "#/components/schemas/{name}"
_CREDENTIALS = {"bearer": "An agent's key, or a token.", "personalToken": "A personal token."}
_TYPES = ["application/vnd.oai.openapi+json", "application/json"]
_generating = threading.Lock()
_types: set[type] = set()


class StreamEvent(msgspec.Struct):
    """Any number of `chunk` events, then one `result` that holds the reply. `data` is JSON."""

    event: Literal["chunk", "result"]
    data: str


def operation(
    name: str | None,
    summary: str,
    *,
    replies: Mapping[int, type | None],
    body: type | None = None,
    media_type: str = "application/json",
    example: Any = None,
    query: type | None = None,
    parameters: Sequence[OpenApiParameter] = (),
    public: bool = False,
    also: Mapping[int, str] | None = None,
) -> Callable[[View], View]:
    """`also` gives the media type that a status may have in place of JSON."""
    also = also or {}
    responses: dict[Any, OpenApiResponse] = {
        status: OpenApiResponse(shape and _reference(shape), _meaning(status, shape))
        for status, shape in replies.items()
        if shape or status not in also
    }
    for status, other in also.items():
        schema = _reference(StreamEvent if other == _EVENTS else bytes)
        responses[status, other] = OpenApiResponse(schema, _meaning(status, replies[status]))
    describe = extend_schema(
        operation_id=name,
        summary=summary,
        description=summary,
        tags=["public" if public else "agents"],
        auth=[] if public else [{"bearer": []}],  # type: ignore[list-item]
        request=body and {media_type: _reference(body)},
        examples=[OpenApiExample("Example", example, request_only=True)] if example else None,
        parameters=[*parameters, *(_query_parameters(query) if query else ())],
        responses=responses,
    )
    return (lambda view: describe(allow_anonymous(view))) if public else describe


@require_safe
def description(request: HttpRequest) -> HttpResponse:
    """Anyone may ask for the description, which is slow to make, so a process makes it once."""
    with _generating:
        return HttpResponse(_rendered(), request.get_preferred_type(_TYPES) or _TYPES[0])


@cache
def _rendered() -> bytes:
    with translation.override("en"):
        schema = SchemaGenerator().get_schema(public=True)  # type: ignore[no-untyped-call]
        return bytes(JSONRenderer().render(schema))


def allow_anonymous(view: View) -> View:
    """Mark a handler as one that `AgentAPIView` does not authenticate."""
    view.is_public = True  # type: ignore[attr-defined]
    return view


def add_components(result: dict[str, Any], **_: Any) -> dict[str, Any]:
    shapes = sorted(_types, key=lambda shape: shape.__name__)
    schemas = msgspec.json.schema_components(shapes, ref_template=_REFERENCE)[1]
    if clashes := schemas.keys() & result["components"].setdefault("schemas", {}):
        raise ValueError(f"Two schemas share each of these names: {clashes}")
    result["components"]["schemas"] |= schemas
    result["components"]["securitySchemes"] = {
        name: {"type": "http", "scheme": "bearer", "description": description}
        for name, description in _CREDENTIALS.items()
    }
    for methods in result["paths"].values():
        for described in methods.values():
            if "requestBody" in described:
                described["requestBody"]["required"] = True
    return result


def _reference(shape: type) -> dict[str, str]:
    if shape is bytes:
        return {"type": "string", "format": "binary"}
    _types.add(shape)
    return {"$ref": _REFERENCE.format(name=shape.__name__)}


def _query_parameters(shape: type) -> list[OpenApiParameter]:
    properties = msgspec.json.schema(shape)["$defs"][shape.__name__]["properties"]
    # A query leaves a parameter out; it cannot say null.
    schemas = {name: schema.get("anyOf", [schema])[0] for name, schema in properties.items()}
    return [
        OpenApiParameter(name, schema, description=schema.get("description", ""))
        for name, schema in schemas.items()
    ]


def _meaning(status: int, shape: type | None) -> str:
    codes = [code.value for code in Code if code.status == status and shape is Outcome]
    return ", ".join(codes) or HTTPStatus(status).phrase
