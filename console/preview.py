"""A capability as a model will see it."""

from dataclasses import dataclass
from typing import Any

from registry import tool_formats
from registry.specs import CapabilitySpec
from runtime.schema_lookup import ANY_TYPE, Shapes


@dataclass(frozen=True)
class Parameter:
    name: str
    required: bool
    # Its JSON types other than null. The list is empty if it accepts any type.
    types: list[str]
    title: str
    description: str
    options: list[Any]
    default: Any


def definition(spec: CapabilitySpec, vendor: str) -> dict[str, Any]:
    return tool_formats.tool_definition(vendor, spec, version=1)


def parameters(spec: CapabilitySpec) -> list[Parameter]:
    """Its top-level arguments, with references and combinators resolved."""
    flat = tool_formats.plain_object(tool_formats.shown_schema(spec))
    shapes, found = Shapes(flat), []
    for name, node in flat["properties"].items():
        shape = shapes.of([node])
        said = {key: value for part in reversed(shape.nodes) for key, value in part.items()}
        types = set() if shape.types == ANY_TYPE else set(shape.types - {"null"})
        found.append(
            Parameter(
                name,
                required=name in flat.get("required", ()),
                types=sorted(types - {"integer"} if "number" in types else types),
                title=said.get("title", ""),
                description=said.get("description", ""),
                # A branch of a union lists only some of the values.
                options=[] if {"anyOf", "oneOf"} & said.keys() else said.get("enum", []),
                default=said.get("default"),
            )
        )
    return found
