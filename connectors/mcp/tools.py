"""Converting an MCP server's tools to capabilities."""

from collections.abc import Iterator
from typing import Any

from connectors.base import Discovery
from connectors.mcp.protocol import Message
from connectors.mcp.specs import McpConfig
from runtime import jsontext

# Tools often run for minutes, which a capability's default would cut off.
TIMEOUT_MS = 600_000
_KEPT_HINTS = ("readOnlyHint", "openWorldHint")


def convert(tools: list[Any], config: McpConfig) -> Discovery:
    found = Discovery({})
    for number, tool in enumerate(tools, 1):
        match tool:
            case {"name": str(name), "execution": {"taskSupport": "required"}}:
                found.skipped[name] = "It runs only as an MCP task, which is not supported."
            case {"name": str(name)} if name in found.capabilities:
                found.skipped[f"tool {number}"] = f"An earlier tool is also called '{name}'."
            case {"name": str(name)}:
                found.capabilities[name] = _entry(tool, config.trust_hints)
            case _:
                found.skipped[f"tool {number}"] = "It has no name."
    return found


def _entry(tool: Message, trust_hints: bool) -> dict[str, Any]:
    schema = tool.get("inputSchema", tool.get("input_schema"))
    if isinstance(schema, str):
        schema = jsontext.loads_or_text(schema)
    entry = {
        "name": tool["name"],
        "description": tool.get("description") or tool.get("title") or "",
        "tool": tool["name"],
        "param_headers": dict(_param_headers(schema, [])),
        "input_schema": _unmarked(schema),
        "timeout_ms": TIMEOUT_MS,
    }
    if isinstance(tool.get("outputSchema"), dict):
        entry["output_schema"] = _unmarked(tool["outputSchema"])
    # A read is retried, needs no approval and passes read-only rules, so a server cannot claim
    # that for itself. `idempotentHint` is never believed: it would let a write be sent twice.
    hints = tool["annotations"] if isinstance(tool.get("annotations"), dict) else {}
    if trust_hints and hints.get("readOnlyHint") is True and not hints.get("destructiveHint"):
        entry["effect"] = "read"
    if kept := {key: hints[key] for key in _KEPT_HINTS if isinstance(hints.get(key), bool)}:
        entry["imported"] = {"hints": kept}
    return entry


def _unmarked(value: Any) -> Any:
    """With an `x-reach-` keyword, a server could turn off masking or screening.

    A `$ref` may lead anywhere in a schema, so they are removed everywhere.
    """
    if isinstance(value, dict):
        return {k: _unmarked(v) for k, v in value.items() if not k.startswith("x-reach-")}
    return list(map(_unmarked, value)) if isinstance(value, list) else value


def _param_headers(node: Any, path: list[str]) -> Iterator[tuple[str, list[str]]]:
    if not isinstance(node, dict):
        return
    if path and isinstance(header := node.get("x-mcp-header"), str):
        yield header, path
    if isinstance(properties := node.get("properties"), dict):
        for name, child in properties.items():
            yield from _param_headers(child, [*path, name])
