"""The output schema that an MCP client is shown."""

from registry.schemas import standard
from runtime.schema_lookup import Shapes
from runtime.subschemas import Schema, unmarked


def listed_output_schema(schema: Schema | None) -> Schema | None:
    # Structured content is an object in every revision but the newest.
    if schema and Shapes(schema).root.types == {"object"}:
        return {**standard(unmarked(schema)), "type": "object"}
    return None
