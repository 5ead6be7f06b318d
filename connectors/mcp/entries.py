"""Converting an MCP server's resources, resource templates and prompts to capabilities."""

import re
from typing import Any

from connectors.mcp import uri_templates
from connectors.mcp.protocol import Message
from runtime.subschemas import Schema


def of_resource(item: Message) -> dict[str, Any]:
    return _entry("resource", item, item["uri"]) | {"uri": item["uri"]}


def of_template(item: Message) -> dict[str, Any]:
    """Raises `ValueError` for a template that cannot be used."""
    text = item["uriTemplate"]
    variables = uri_templates.parse(text).variables
    properties = {
        one.name: {"type": "string"} | ({"x-reach-kind": "any_path"} if one.starts_path else {})
        for one in variables
    }
    schema = _schema(properties, [one.name for one in variables if one.required])
    return _entry("resource", item, text) | {"uri_template": text, "input_schema": schema}


def of_prompt(item: Message) -> dict[str, Any]:
    listed = item["arguments"] if isinstance(item.get("arguments"), list) else []
    arguments = [one for one in listed if isinstance(one, dict) and _text(one, "name")]
    properties = {
        one["name"]: {"type": "string"}
        | {key: one[key] for key in ("title", "description") if _text(one, key)}
        for one in arguments
    }
    schema = _schema(properties, [one["name"] for one in arguments if one.get("required")])
    return _entry("prompt", item, item["name"]) | {
        "prompt": item["name"],
        "listing": {"title": _text(item, "title")},
        "input_schema": schema,
    }


def _entry(kind: str, item: Message, identifier: str) -> dict[str, Any]:
    """The name starts with the kind, so that one pattern in a rule can cover a whole kind."""
    name = _text(item, "name")
    words = name if re.search("[A-Za-z]", name) else identifier
    return {
        "name": f"{kind}.{words.replace('.', '_')}",
        "description": _text(item, "description"),
        "listing": {
            "name": name,
            "title": _text(item, "title"),
            "mime_type": _text(item, "mimeType"),
        },
        # The first read may have to start the server.
        "timeout_ms": 60_000,
    }


def _schema(properties: dict[str, Any], required: list[str]) -> Schema:
    schema = {"type": "object", "properties": properties}
    return schema | ({"required": list(dict.fromkeys(required))} if required else {})


def _text(item: Message, key: str) -> str:
    return value if isinstance(value := item.get(key), str) else ""
