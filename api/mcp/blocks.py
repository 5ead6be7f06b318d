"""Content blocks. A client rejects a whole result for one block that is not valid."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from api.mcp.messages import McpRequest
from connectors.mcp.protocol import Message
from runtime import jsontext

_FIRST_REVISION_WITH_LINKS = "2025-06-18"

Uri = Annotated[str, Meta(pattern=r"^[a-zA-Z][a-zA-Z0-9+.-]*:\S+\Z")]


class _Strict(Struct, rename="camel", kw_only=True, forbid_unknown_fields=True):
    pass


class _Annotations(_Strict):
    audience: list[Literal["user", "assistant"]] = []
    priority: Annotated[float, Meta(ge=0, le=1)] = 0
    # The TypeScript clients take only this one spelling of a time.
    last_modified: Annotated[
        str, Meta(pattern=r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)\Z")
    ] = ""

    def __post_init__(self) -> None:
        if self.last_modified:
            datetime.fromisoformat(self.last_modified)


class _Icon(_Strict):
    src: str
    mime_type: str = ""
    sizes: list[str] = []
    theme: Literal["light", "dark"] = "light"


class _TextResource(_Strict):
    uri: Uri
    text: str
    mime_type: str = ""
    meta: dict[str, Any] = field(name="_meta", default_factory=dict)


class _Block(_Strict, kw_only=True, tag_field="type"):
    annotations: Any = None
    meta: dict[str, Any] = field(name="_meta", default_factory=dict)


class _Text(_Block, tag="text"):
    text: str


class _Embedded(_Block, tag="resource"):
    resource: _TextResource


class _Link(_Block, tag="resource_link"):
    uri: Uri
    name: str
    title: str = ""
    description: str = ""
    mime_type: str = ""
    size: int = 0
    icons: list[_Icon] = []


def text(data: Any) -> Message:
    words = data if isinstance(data, str) else jsontext.dumps(data).decode()
    return {"type": "text", "text": words}


def from_upstream(mcp: McpRequest, part: Any) -> Message:
    """A part of an MCP server's result, as it came if the client accepts it, or else as text."""
    block = as_block(part)
    if block is None or (block["type"] == "resource_link" and not takes_links(mcp)):
        return text(part)
    return block


def as_block(part: Any) -> Message | None:
    """The valid block that this part is, or the one that embeds it if it is a text resource."""
    if not isinstance(part, dict):
        return None
    given = {key: value for key, value in part.items() if value is not None}
    if _fits(given, _TextResource):
        return {"type": "resource", "resource": given}
    if _fits(given, _Text | _Embedded | _Link):
        return annotated(given, given.pop("annotations", None))
    return None


def annotated(block: Message, annotations: Any) -> Message:
    """Annotations are only hints, so those that a client would reject are left out."""
    return block | {"annotations": annotations} if _fits(annotations, _Annotations) else block


def is_uri(value: Any) -> bool:
    return _fits(value, Uri)


def takes_links(mcp: McpRequest) -> bool:
    return mcp.revision >= _FIRST_REVISION_WITH_LINKS and not wants_plain_content(mcp)


def wants_plain_content(mcp: McpRequest) -> bool:
    """Whether links and audio must be given as text, since they would end the client's run.

    LangChain raises on audio, and passes a link to the model's vendor as a file to fetch. It sends
    no name of its own, but it is the FastMCP client that always declares elicitation.
    """
    match mcp.meta.client_info, mcp.meta.client:
        case {"name": "fastmcp"}, client if client and client.elicitation is not None:
            return True
    return mcp.http.GET.get("links") == "text"


def _fits(value: Any, shape: Any) -> bool:
    with suppress(msgspec.ValidationError):
        msgspec.convert(value, shape)
        return True
    return False
