"""Converting a capability to a tool definition, in the format of each model vendor."""

import re
from typing import Any, Literal, get_args

from registry.flattening import flattened
from registry.gemini import gemini_parameters
from registry.names import tool_name
from registry.output_schemas import listed_output_schema
from registry.schemas import modernised, standard, without
from registry.specs import CapabilitySpec
from runtime.schema_lookup import Shapes
from runtime.spelling import fold
from runtime.subschemas import Schema, bundled, rewrite, unmarked

Format = Literal["default", "openai", "anthropic", "gemini", "mcp"]
FORMATS = get_args(Format)

_REFUSED_AT_ROOT = ("enum", "const", "not", "if", "then", "else")
_ILLEGAL_IN_NAME = {"anthropic": re.compile(r"[^\w.-]"), "gemini": re.compile(r"\W|^(?=\d)")}


def shown_schema(spec: CapabilitySpec) -> dict[str, Any]:
    """The arguments as agents see them."""
    schema = without(spec.input_schema, spec.fixed)
    required = schema.get("required", [])
    needed = dict.fromkeys(spec.needed_arguments())
    if implied := [name for name in needed if name not in (*required, *spec.fixed)]:
        return schema | {"required": [*required, *implied]}
    return schema


def tool_definition(vendor: str, spec: CapabilitySpec, version: int) -> dict[str, Any]:
    schema, output_schema, effect = shown_schema(spec), spec.output_schema, spec.actual_effect
    tool: dict[str, Any] = {"name": tool_name(spec.name), "description": spec.description}
    if vendor == "default":
        return {**tool, "parameters": {"type": "object", **unmarked(schema)}, "version": version}
    parameters = _plain_object(schema)
    if vendor in _ILLEGAL_IN_NAME:
        parameters = _with_legal_names(parameters, _ILLEGAL_IN_NAME[vendor])
    match vendor:
        case "openai":
            return {"type": "function", "function": {**tool, "parameters": parameters}}
        case "anthropic":
            return {**tool, "input_schema": parameters}
        case "gemini":
            # Gemini refuses an object with no properties.
            if parameters["properties"]:
                tool["parameters"] = gemini_parameters(parameters)
            return tool
        case "mcp":
            # `x-mcp-header` asks the client for headers, but the connector sends those itself.
            tool["inputSchema"] = rewrite(
                parameters, lambda node: {k: v for k, v in node.items() if k != "x-mcp-header"}
            )
            if listed := listed_output_schema(output_schema):
                tool["outputSchema"] = listed
            tool["annotations"] = {
                "readOnlyHint": effect == "read",
                "destructiveHint": effect != "read",
                "idempotentHint": effect != "write",
            }
            return tool
    raise ValueError(f"Unknown format {vendor!r}; use one of {', '.join(FORMATS)}.")


def _plain_object(schema: Schema) -> Schema:
    """`schema` in Draft 2020-12, with an object and no combinator at its root."""
    root = rewrite(modernised(unmarked(standard(schema))), _add_items)
    flat = {k: v for k, v in flattened(root).items() if k not in _REFUSED_AT_ROOT}
    for name in flat.get("required", ()):
        flat["properties"].setdefault(name, {})
    flat["properties"] = {
        name: {} if form is True else form
        for name, form in flat["properties"].items()
        if form is not False
    }
    return bundled({**flat, "type": "object"})


def _add_items(node: Schema) -> Schema:
    # OpenAI refuses an array with no `items`.
    if "array" in node.get("type", ()):
        node.setdefault("items", {})
    return node


def _with_legal_names(schema: Schema, illegal: re.Pattern[str]) -> Schema:
    """Show `page[size]` as `page_size_`, which argument repair reads back as the same name."""
    spellings = Shapes(schema).root.spellings

    def respell(name: str) -> str:
        return illegal.sub("_", name) if fold(name) in spellings else name

    result = {**schema, "properties": {respell(k): v for k, v in schema["properties"].items()}}
    if "required" in schema:
        result["required"] = [respell(name) for name in schema["required"]]
    return result
