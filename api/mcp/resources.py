"""`resources/list`, `resources/templates/list` and `resources/read`."""

import asyncio
from typing import Any

from api.mcp import blocks, elicitation, files, reads, relayed, resource_uris
from api.mcp.messages import NOT_CACHEABLE, McpRequest
from api.mcp.resource_uris import ResourceIndex, operation_of
from connectors.mcp.operations import as_text
from connectors.mcp.protocol import Message
from gateway import outcomes
from gateway.outcomes import Code, Outcome, Refusal
from registry.catalogue import Tool
from runtime.errors import BackendUnavailable

_MAX_QUOTED = 300


async def list_resources(mcp: McpRequest) -> bytes:
    def listed() -> list[Message]:
        index = ResourceIndex.visible_to(mcp)
        uris = (index.uri_for(one.connector.name, operation_of(one).uri) for one in index.resources)
        return _described("uri", dict(zip(index.resources, uris, strict=True)))

    return mcp.one_page("resources", await asyncio.to_thread(listed))


async def list_templates(mcp: McpRequest) -> bytes:
    def listed() -> list[Message]:
        index = ResourceIndex.visible_to(mcp)
        return _described("uriTemplate", {one: index.template_for(one) for one in index.templates})

    return mcp.one_page("resourceTemplates", await asyncio.to_thread(listed))


async def read(mcp: McpRequest) -> bytes:
    uri, hints = mcp.params.uri or "", NOT_CACHEABLE if mcp.stateless else {}
    try:
        if files.is_own(uri):
            return mcp.reply(await files.read(mcp, uri) | hints)
        outcome = await _call(mcp, uri)
        if outcome.code == 0:
            contents = await _contents(mcp, uri, outcome.data)
            return mcp.reply({"contents": contents, "_meta": reads.about(outcome), **hints})
    except Refusal as refusal:
        outcome = await reads.refuse(mcp, refusal)
    except BackendUnavailable as error:
        outcome = outcomes.unavailable(error)
    return elicitation.reply(mcp, outcome) or reads.error(mcp, outcome, uri).reply(mcp.request_id)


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


async def _call(mcp: McpRequest, uri: str) -> Outcome:
    """Raises `Refusal`."""
    if not uri:
        raise Refusal(Code.BAD_REQUEST, "Name the resource in params.uri.")
    matches = await asyncio.to_thread(lambda: ResourceIndex.visible_to(mcp).find(uri))
    if len(matches) == 1:
        return await reads.call(mcp, matches[0].tool.name, matches[0].arguments)
    if matches:
        choices = [resource_uris.qualified(tool.connector.name, "URI") for tool, _ in matches]
        message = f"Several servers have this URI. Ask for {' or '.join(choices)}."
        raise Refusal(Code.BAD_REQUEST, message)

    missing = Refusal(Code.NOT_FOUND, f"You have no resource {uri[:_MAX_QUOTED]!r}.")
    everything = mcp.snapshot.catalogue.tools.values()
    hidden = await asyncio.to_thread(lambda: ResourceIndex(everything, mcp.caller).find(uri))
    if not hidden:
        raise missing
    return reads.as_missing(
        await reads.call(mcp, hidden[0].tool.name, hidden[0].arguments), missing
    )


async def _contents(mcp: McpRequest, uri: str, data: Any) -> list[Message]:
    """Data of another shape, which a `result` path may give, is one text."""
    connector, own_uri = resource_uris.split(uri)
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
