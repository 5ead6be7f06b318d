"""The JSON Schema of a manifest, with which editors complete and check one.

It comes from the specs. What a spec's validators check, such as a CEL condition, is not in it.
"""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from accounts.providers.specs import ProviderSpec
from acl.hooks.specs import HookSpec
from acl.specs import AgentSpec, RuleSpec
from approvals.notifications.specs import TYPES as CHANNEL_TYPES
from connectors.base import connector_types
from gateway.remote_agents.specs import RouteSpec
from manifests import variables
from manifests.layout import POLICIES
from manifests.shorthand import KEYWORDS, keys_of
from registry.specs import capability_spec, connector_spec
from runtime.specs import OneOrMany, Spec
from runtime.subschemas import Schema, rewrite

_VARIABLE = {"type": "string", "pattern": rf"\$\{{{variables.NAME}\}}"}
# Pydantic keeps its own names for the bounds that are added after a validator.
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_PARAMETERS = {
    "description": "Short for 'input_schema'. Each has a name, and keywords of JSON Schema.",
    "type": ["array", "null"],
    "items": {
        "type": "object",
        "properties": {keyword: {} for keyword in KEYWORDS}
        | {"name": {"type": "string"}, "required": {"type": ["boolean", "array"]}},
        "patternProperties": {"^x-": {}},
        "additionalProperties": False,
        "required": ["name"],
    },
}


def manifest_schema() -> Schema:
    connectors = {kind: _with_variables(connector_spec(kind)) for kind in connector_types()}
    channels = {kind: _with_variables(spec) for kind, spec in CHANNEL_TYPES.items()}
    capabilities = [
        form for kind, connector in connectors.items() for form in _capabilities(kind, connector)
    ]
    capability_list = _list_of({"$ref": "#/definitions/capability"})
    acl = {"default_policy": {"enum": list(POLICIES)}, "rules": _list_of(spec_schema(RuleSpec))}
    lists = {
        "connectors": _list_of(_by_type(connectors, default="http")),
        "capabilities": capability_list,
        "tools": capability_list,
        "agents": _list_of(spec_schema(AgentSpec)),
        "acl": _mapping_of(acl) | {"type": ["object", "null"]},
        "routes": _list_of(spec_schema(RouteSpec)),
        "channels": _list_of(_by_type(channels)),
        "hooks": _list_of(_with_variables(HookSpec)),
        "identity_providers": _list_of(_with_variables(ProviderSpec)),
    }
    name = {"type": "string", "description": "A manifest with a name owns its entries."}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Agent-Reach manifest",
        **_mapping_of({"name": name, **lists}),
        "definitions": {"capability": {"anyOf": capabilities}},
    }


def spec_schema(spec: type[Spec]) -> Schema:
    """The schema of one kind of entry, with no references."""
    schema = spec.model_json_schema(schema_generator=_Generator)
    definitions = schema.pop("$defs", {})

    def inline(node: Schema) -> Schema:
        if reference := node.pop("$ref", None):
            return rewrite(definitions[reference.rpartition("/")[2]], inline) | node
        bounds = {keyword: node.pop(key) for key, keyword in _BOUNDS.items() if key in node}
        return node | bounds

    return rewrite(schema, inline)


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def function_before_schema(self, schema: Any) -> Schema:
        """A list may be one value, and a choice such as a method may be in lower case."""
        made = super().function_before_schema(schema)
        if schema["function"]["function"] is OneOrMany.func:
            return {"anyOf": [made["items"], made]}
        if choices := made.get("enum"):
            validate, lower = schema["function"]["function"], map(str.lower, choices)
            made["enum"] = [*choices, *(one for one in lower if validate(one) != one)]
        return made


def _with_variables(spec: type[Spec]) -> Schema:
    """`${NAME}` may stand for any single value, and a number or a boolean is then read from it."""

    def allow_variable(node: Schema) -> Schema:
        if node.get("type") in ("integer", "number", "boolean") or {"enum", "pattern"} & set(node):
            notes = {key: node.pop(key) for key in ("description", "default") if key in node}
            return notes | {"anyOf": [node, _VARIABLE]}
        return node

    return rewrite(spec_schema(spec), allow_variable)


def _capabilities(kind: str, connector: Schema) -> tuple[Schema, Schema]:
    """A capability that names a connector of this type, and one with an inline connector."""
    named = spec_schema(capability_spec(kind))
    named["properties"]["parameters"] = _PARAMETERS
    inline = {key: connector["properties"][key] for key in keys_of(kind)[1]}
    inline["connector"] = {"const": kind}
    return named, named | {"properties": named["properties"] | inline}


def _by_type(schemas: dict[str, Schema], default: str | None = None) -> Schema:
    """With `if` and `then`, an editor reports only the errors of the type that was chosen."""
    cases = [
        {
            "if": {
                "properties": {"type": {"const": kind}},
                "required": [] if kind == default else ["type"],
            },
            "then": schema,
        }
        for kind, schema in schemas.items()
    ]
    return {
        "type": "object",
        "properties": {"type": {"enum": list(schemas)}},
        "required": [] if default else ["type"],
        "allOf": cases,
    }


def _list_of(entry: Schema) -> Schema:
    return {"type": ["array", "null"], "items": entry}


def _mapping_of(properties: dict[str, Schema]) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}
