"""Checking a result against its output schema, and the schema that an MCP client is shown.

Clients discard a result that does not fit the schema that they are shown, and one keyword that they
cannot compile breaks their whole list. So it keeps only the keywords on which all validators agree.
It requires no member and forbids none, so that a summary or a waiting call fits too.
"""

from functools import cached_property
from typing import Any

from jsonschema_rs import ValidationError, Validator

from registry.schemas import compile_schema, modernised, standard
from runtime.schema_lookup import Shapes
from runtime.subschemas import Schema, bundled, rewrite

_MAX_PLACE = 500
# The last of these tells FastMCP's client that the value is inside a member named `result`.
_KEPT = (
    "type", "title", "description", "properties", "items", "enum", "anyOf", "allOf", "$ref",
    "$defs", "x-fastmcp-wrap-result",
)  # fmt: skip
# JavaScript validators find these on every object, and then reject them for their type.
_INHERITED_NAMES = (
    "constructor", "toString", "toLocaleString", "valueOf", "hasOwnProperty", "isPrototypeOf",
    "propertyIsEnumerable", "__proto__",
)  # fmt: skip


class OutputCheck:
    """An output schema's validator, which can be sent to a child process."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema

    def __reduce__(self) -> tuple[Any, ...]:
        return OutputCheck, (self._schema,)

    def fits(self, data: Any) -> bool:
        return self._validator.is_valid(data)

    def mismatch(self, data: Any) -> str | None:
        """A sentence about the first place that does not fit. No later place is looked at."""
        try:
            if not self.fits(data):
                self._validator.validate(data)
        except ValidationError as error:
            place = "/".join(map(str, error.instance_path))
            return f"/{place[:_MAX_PLACE]} does not fit the output schema"
        return None

    @cached_property
    def _validator(self) -> Validator:
        return compile_schema(self._schema)


def listed_output_schema(schema: Schema | None) -> Schema | None:
    # Structured content is an object in every revision but the newest.
    if schema and Shapes(schema).root.types == {"object"}:
        return {**bundled(rewrite(modernised(standard(schema)), _loosened)), "type": "object"}
    return None


def _loosened(node: Schema) -> Schema:
    kept = {keyword: value for keyword, value in node.items() if keyword in _KEPT}
    if "oneOf" in node:
        kept.setdefault("anyOf", node["oneOf"])
    if "const" in node:
        kept["enum"] = [node["const"]]
    if not kept.get("enum") or any(isinstance(value, dict) for value in kept["enum"]):
        kept.pop("enum", None)
    if "prefixItems" in node:  # Beside that keyword, `items` describes only the later items.
        kept.pop("items", None)
    if "properties" in kept:
        kept["properties"] = {
            name: form if isinstance(form, dict) else {}
            for name, form in kept["properties"].items()
            if name not in _INHERITED_NAMES
        }
    return kept
