"""Describing the operator API to drf-spectacular."""

from http import HTTPStatus
from typing import Any

from drf_spectacular.extensions import OpenApiSerializerExtension
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse
from rest_framework import serializers

from accounts.providers.specs import ProviderSpec
from acl.hooks.specs import HookSpec
from acl.specs import AgentSpec, RuleSpec
from api.operator.errors import ErrorReplySerializer
from approvals.notifications.specs import TYPES as CHANNEL_TYPES
from connectors.base import connector_types
from gateway.remote_agents.specs import RouteSpec
from manifests.schema import spec_schema
from registry.models import ConfigObject
from registry.specs import capability_spec, connector_spec

WARNINGS = "Reach-Warnings"

_ALWAYS = (400, 401, 403, 404, 503)
_OF_CHANGES = (409, 412, 413, 415)
_DESCRIPTIONS = {"list": "List those that you may see.", "retrieve": "Read one."}
_SUCCESS: Any = [200, 201, 204]
_IF_MATCH = OpenApiParameter("If-Match", location="header", description="The ETag that you read.")
_ETAG = OpenApiParameter("ETag", location="header", response=[200, 201])
_WARNINGS = OpenApiParameter(
    WARNINGS, location="header", response=_SUCCESS, description="A JSON list of sentences."
)


class OperatorSchema(AutoSchema):
    """Adds what its endpoints share: the personal token, the headers and the errors."""

    view: Any

    def get_auth(self) -> list[dict[str, Any]]:
        return [{"personalToken": []}]

    def get_tags(self) -> list[str]:
        return [f"operators: {self.path.split('/')[3]}"]

    def map_parsers(self) -> list[Any]:
        return super().map_parsers() if self.method == "PATCH" else ["application/json"]

    def get_description(self) -> str:  # type: ignore[override]
        return _DESCRIPTIONS.get(getattr(self.view, "action", "")) or super().get_description()

    def get_override_parameters(self) -> list[Any]:
        if not hasattr(self.view, "version_of"):
            return []
        if self.method == "GET":
            return [_ETAG] if self.view.action == "retrieve" else []
        return [_ETAG, _WARNINGS, *([] if self.method == "POST" else [_IF_MATCH])]

    def _map_serializer_field(self, field: Any, *args: Any, **options: Any) -> Any:
        # The library describes JSON that may be null with a `oneOf` that null does not satisfy.
        if isinstance(field, serializers.JSONField):
            return {"description": "Any JSON value."}
        return super()._map_serializer_field(field, *args, **options)  # type: ignore[no-untyped-call]

    def _get_response_bodies(self, direction: Any = "response") -> Any:
        statuses = _ALWAYS if self.method == "GET" else _ALWAYS + _OF_CHANGES
        failures = {
            str(status): self._get_response_for_code(  # type: ignore[no-untyped-call]
                OpenApiResponse(ErrorReplySerializer, HTTPStatus(status).phrase), "400"
            )
            for status in statuses
        }
        return dict(sorted((failures | super()._get_response_bodies(direction)).items()))


class EntrySerializer(serializers.Serializer[Any]):
    """An entry is validated by its spec, in the action, and described from that spec."""

    def to_representation(self, instance: ConfigObject) -> dict[str, Any]:
        return instance.entry()


class EntryExtension(OpenApiSerializerExtension):  # type: ignore[no-untyped-call]
    target_class = EntrySerializer

    def get_name(self, auto_schema: Any, direction: Any) -> str:
        return f"{auto_schema.view.model.__name__}Entry"

    def map_serializer(self, auto_schema: Any, direction: Any) -> dict[str, Any]:
        schemas = [spec_schema(spec) for spec in _specs(auto_schema.view.model.__name__)]
        if auto_schema.method == "PATCH" and direction == "request":
            keys = {key for schema in schemas for key in schema["properties"]}
            description = "A JSON merge patch of the entry."
            properties: dict[str, Any] = {key: {} for key in sorted(keys)}
            return {"type": "object", "description": description, "properties": properties}
        return schemas[0] if len(schemas) == 1 else {"anyOf": schemas}


def _specs(model: str) -> list[Any]:
    specs: dict[str, Any] = {
        "Connector": map(connector_spec, connector_types()),
        "Capability": map(capability_spec, connector_types()),
        "Channel": CHANNEL_TYPES.values(),
        "Agent": [AgentSpec],
        "Rule": [RuleSpec],
        "Route": [RouteSpec],
        "Hook": [HookSpec],
        "IdentityProvider": [ProviderSpec],
    }
    return list(dict.fromkeys(specs[model]))
