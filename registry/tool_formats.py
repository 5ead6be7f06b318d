"""Converting a capability to a tool definition, in the format of each model vendor."""

from typing import Any, Literal, get_args

from registry.argument_names import ArgumentNames
from registry.flattening import flattened
from registry.gemini import gemini_parameters
from registry.names import tool_name
from registry.openai_strict import strict_parameters
from registry.output_schemas import listed_output_schema
from registry.schemas import modernised, standard, without
from registry.specs import CapabilitySpec
from runtime.subschemas import Schema, bundled, rewrite, unmarked

Format = Literal[
    "default",
    "openai",
    "openai-strict",
    "openai-responses",
    "openai-responses-strict",
    "anthropic",
    "gemini",
    "mcp",
]
FORMATS = get_args(Format)

_REFUSED_AT_ROOT = ("enum", "const", "not", "if", "then", "else")


def shown_schema(spec: CapabilitySpec) -> dict[str, Any]:
    """The arguments as agents see them."""
    schema = without(spec.input_schema, spec.fixed)
    required = schema.get("required", [])
    needed = dict.fromkeys(spec.needed_arguments())
    if implied := [name for name in needed if name not in (*required, *spec.fixed)]:
        return schema | {"required": [*required, *implied]}
    return schema


def argument_names(spec: CapabilitySpec) -> ArgumentNames:
    aliases = (alias for others in spec.aliases.values() for alias in others)
    return ArgumentNames(shown_schema(spec), {*spec.fixed, *aliases})


def tool_definition(vendor: str, spec: CapabilitySpec, version: int) -> dict[str, Any]:
    schema, output_schema, effect = shown_schema(spec), spec.output_schema, spec.actual_effect
    tool: dict[str, Any] = {"name": tool_name(spec.name, vendor), "description": spec.description}
    names = argument_names(spec)
    if vendor == "gemini":
        # Gemini refuses an object with no properties.
        if (parameters := plain_object(schema))["properties"]:
            tool["parameters"] = names.shown_to_gemini(gemini_parameters(parameters))
        return tool
    schema = names.shown(schema)
    if vendor == "default":
        return {**tool, "parameters": {"type": "object", **unmarked(schema)}, "version": version}
    parameters = plain_object(schema)
    match vendor:
        case "openai":
            return {"type": "function", "function": {**tool, "parameters": parameters}}
        case "openai-strict":
            return {"type": "function", "function": tool | _strict_if_possible(parameters, schema)}
        case "openai-responses":
            # The Responses API makes a tool strict unless it is told not to.
            return {"type": "function", **tool, "parameters": parameters, "strict": False}
        case "openai-responses-strict":
            return {"type": "function", **tool, **_strict_if_possible(parameters, schema)}
        case "anthropic":
            return {**tool, "input_schema": parameters}
        case "mcp":
            if tool["name"] != spec.name.replace(".", "__"):
                tool["description"] = f"{spec.description} (Full name: {spec.name})".lstrip()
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


def _strict_if_possible(parameters: Schema, original: Schema) -> dict[str, Any]:
    strict = strict_parameters(parameters, original)
    return {"parameters": strict or parameters, "strict": strict is not None}


def plain_object(schema: Schema) -> Schema:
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
