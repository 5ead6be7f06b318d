"""Listing what an MCP server offers."""

import asyncio
from collections.abc import Callable
from typing import Any, NamedTuple

from connectors.base import Answered, Discovery, PerhapsSent, SendError
from connectors.large_replies import check_size
from connectors.mcp import entries, tools
from connectors.mcp.protocol import METHOD_NOT_FOUND, Message, malformed
from connectors.mcp.session import Session
from connectors.mcp.specs import McpConfig
from runtime import byte_budget, jsontext, large_json

MAX_PAGES = 1000
MAX_ITEMS = 20_000
# For each list but that of the tools, so that a server's silence does not lose the other lists.
LIST_S = 15


class _Kind(NamedTuple):
    # It starts the id of each operation.
    name: str
    method: str
    # The key of the list in a page, and the key that identifies an item.
    list_key: str
    id_key: str
    entry: Callable[[Message], dict[str, Any]]


_KINDS = (
    _Kind("resource", "resources/list", "resources", "uri", entries.of_resource),
    _Kind(
        "template",
        "resources/templates/list",
        "resourceTemplates",
        "uriTemplate",
        entries.of_template,
    ),
    _Kind("prompt", "prompts/list", "prompts", "name", entries.of_prompt),
)


async def discover(session: Session, config: McpConfig) -> Discovery:
    """A list that fails is skipped under a key that ends in `*`, unless nothing else is found."""
    kinds = [kind for kind in _KINDS if kind.method.partition("/")[0] in session.capabilities]
    found, failures = Discovery({}), dict[str, SendError]()
    try:
        # Some servers have tools that they do not declare.
        listed = await _list(session, "tools/list", "tools")
        found = await asyncio.to_thread(tools.convert, listed, config)
    except SendError as error:
        if not kinds or error.status == 401:
            raise
        if "tools" in session.capabilities and not _is_unknown_method(error):
            failures["*"] = error
    for kind in kinds:
        try:
            _add(found, kind, await _list_in_time(session, kind))
        except SendError as error:
            if not _is_unknown_method(error):
                failures[f"{kind.name}:*"] = error
    for key, failure in failures.items():
        if not found.capabilities:
            raise failure
        what = key.removesuffix(":*").replace("*", "tool")
        found.skipped[key] = f"The server's {what}s could not be listed: {failure}."
    return found


def _add(found: Discovery, kind: _Kind, items: list[Any]) -> None:
    for number, item in enumerate(items, 1):
        if not (isinstance(item, dict) and isinstance(item.get(kind.id_key), str)):
            found.skipped[f"{kind.name} {number}"] = f"It has no '{kind.id_key}'."
            continue
        operation = f"{kind.name}:{item[kind.id_key]}"
        try:
            found.capabilities.setdefault(operation, kind.entry(item))
        except ValueError as error:
            found.skipped[operation] = str(error)


def _is_unknown_method(error: SendError) -> bool:
    """Many servers declare resources, and have only one of the two lists."""
    body = jsontext.loads_or_text(error.body) if isinstance(error, Answered) else None
    return isinstance(body, dict) and body.get("code") == METHOD_NOT_FOUND


async def _list_in_time(session: Session, kind: _Kind) -> list[Any]:
    try:
        return await asyncio.wait_for(_list(session, kind.method, kind.list_key), LIST_S)
    except TimeoutError:
        raise PerhapsSent(f"it did not answer within {LIST_S} s") from None


async def _list(session: Session, method: str, key: str) -> list[Any]:
    items: list[Any] = []
    position: Message = {}
    size = 0
    for _ in range(MAX_PAGES):
        page = await session.request(method, position)
        check_size(size := size + len(jsontext.dumps(page)))
        # Servers written in Go give null for an empty list.
        if not isinstance(listed := large_json.unpacked(page.get(key, "")), list | None):
            raise malformed()
        items += listed or ()
        byte_budget.replies().release()  # A watcher's task lasts for minutes.
        # An empty cursor is valid, but some servers give it again and again to mean the end.
        if page.get("nextCursor") is None or page["nextCursor"] == position.get("cursor") == "":
            return items
        if len(items) > MAX_ITEMS or page["nextCursor"] == position.get("cursor"):
            break
        position = {"cursor": page["nextCursor"]}
    raise PerhapsSent(f"its list of {key} does not end", transient=False)
