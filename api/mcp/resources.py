"""`resources/list`, `resources/templates/list` and `resources/read`."""

from typing import Any

from api.mcp import blocks, files, reads, relayed, resource_uris
from api.mcp.content import ToolResult
from api.mcp.messages import McpRequest
from api.mcp.resource_uris import ResourceIndex, operation_of
from connectors.mcp.operations import as_text
from connectors.mcp.protocol import Message
from gateway import outcomes
from gateway.outcomes import Code, Refusal
from registry.catalogue import Tool
from runtime import offload
from runtime.streams import Stream

_MAX_QUOTED = 300
_MAX_URI = 64 * 1024


async def list_resources(mcp: McpRequest) -> Message:
    def listed() -> list[Message]:
        index = ResourceIndex.visible_to(mcp)
        uris = (index.uri_for(one.connector.name, operation_of(one).uri) for one in index.resources)
        return _described("uri", dict(zip(index.resources, uris, strict=True)))

    return mcp.one_page("resources", await offload.in_thread(mcp.caller.agent.id, listed))


async def list_templates(mcp: McpRequest) -> Message:
    def listed() -> list[Message]:
        index = ResourceIndex.visible_to(mcp)
        return _described("uriTemplate", {one: index.template_for(one) for one in index.templates})

    return mcp.one_page("resourceTemplates", await offload.in_thread(mcp.caller.agent.id, listed))


async def start(mcp: McpRequest, stream: Stream | None) -> ToolResult:
    return await reads.audited(mcp, _read(mcp, stream))


async def finish(mcp: McpRequest, answer: ToolResult) -> bytes:
    async def result() -> Message:
        data = answer.outcome.data
        contents = await _contents(mcp, data) if answer.tool else data["contents"]
        return {"contents": contents, **mcp.cache_hints}

    return await reads.reply(mcp, answer.outcome, result)


def _described(key: str, addresses: dict[Tool, str]) -> list[Message]:
    """One item for each address, though several capabilities may share one."""
    items: dict[str, Message] = {}
    for tool, address in addresses.items():
        listing = operation_of(tool).listing
        item = {
            key: address,
            "name": listing.name or tool.name,
            "title": listing.title,
            "description": tool.spec.description,
            "mimeType": listing.mime_type,
        }
        items.setdefault(address, {name: value for name, value in item.items() if value})
    return list(items.values())


async def _read(mcp: McpRequest, stream: Stream | None) -> ToolResult:
    if not (uri := mcp.params.uri):
        raise Refusal(Code.BAD_REQUEST, "Name the resource in params.uri.")
    if len(uri) > _MAX_URI:
        raise Refusal(Code.BAD_REQUEST, f"A resource's URI has at most {_MAX_URI} characters.")
    if files.is_own(uri):
        return ToolResult(outcomes.success(await files.read(mcp, uri)))
    matches = await offload.in_thread(
        mcp.caller.agent.id, lambda: ResourceIndex.visible_to(mcp).find(uri)
    )
    if len(matches) == 1:
        return await reads.call(mcp, *matches[0], stream)
    if matches:
        choices = [resource_uris.qualified(tool.connector.name, "URI") for tool, _ in matches]
        message = f"Several servers have this URI. Ask for {' or '.join(choices)}."
        raise Refusal(Code.BAD_REQUEST, message)

    missing = Refusal(Code.NOT_FOUND, f"You have no resource {uri[:_MAX_QUOTED]!r}.")
    everything = mcp.snapshot.catalogue.tools.values()
    hidden = await offload.in_thread(
        mcp.caller.agent.id, lambda: ResourceIndex(everything, mcp.caller).find(uri)
    )
    if not hidden:
        raise missing
    return await reads.deny(mcp, *hidden[0], missing)


async def _contents(mcp: McpRequest, data: Any) -> list[Message]:
    """Data of another shape, which a `result` path may give, is one text."""
    connector, own_uri = resource_uris.split(mcp.params.uri or "")
    is_whole = isinstance(data, dict) and isinstance(data.get("contents"), list)
    contents = []
    for part in data["contents"] if is_whole else [data]:
        match await relayed.with_bytes(mcp, part) or blocks.as_block(part):
            case {"type": "resource", "resource": dict(content)}:
                pass
            case _:
                content = {"uri": own_uri, "text": as_text(part)}
        if connector:
            content["uri"] = resource_uris.qualified(connector, content["uri"])
        contents.append(content)
    return contents
