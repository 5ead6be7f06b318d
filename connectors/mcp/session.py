"""An MCP client session, in whichever revision of the protocol the server supports."""

import asyncio
import re
import secrets
from itertools import count

from connectors.base import Answered, PerhapsSent
from connectors.mcp import protocol
from connectors.mcp.protocol import (
    DEFAULT_OPTIONS,
    STATELESS_REVISION,
    Message,
    NotificationHandler,
    RequestOptions,
    Transport,
)
from runtime import background

_CLIENT = {"name": "agent-reach", "version": "1"}
_STATELESS_META = {
    "io.modelcontextprotocol/protocolVersion": STATELESS_REVISION,
    "io.modelcontextprotocol/clientInfo": _CLIENT,
}
_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
# The elicitation capability as each revision writes it. Some servers refuse a later form.
_ELICITATION: dict[str, Message] = {"2025-11-25": {"form": {}, "url": {}}, "2025-06-18": {}}
_OLDEST_DRAFT = "2024-10-07"


class Session:
    def __init__(self, transport: Transport, elicits: bool = False) -> None:
        self.transport, self._elicits = transport, elicits
        # A random start keeps the ids apart from those of other messages in a server's logs.
        self._ids = count(10**6 + secrets.randbelow(10**9))
        # What the server declared in the handshake.
        self.capabilities: Message = {}

    async def open(self, revision: str) -> None:
        """Shake hands. The server may choose an older revision than the one that is proposed."""
        await self.transport.start()
        is_stateless = revision == STATELESS_REVISION
        result = await (self._discover() if is_stateless else self._initialize(revision))
        self.transport.opened = True
        if isinstance(capabilities := result.get("capabilities"), dict):
            self.capabilities = capabilities

    async def request(
        self, method: str, params: Message, options: RequestOptions = DEFAULT_OPTIONS
    ) -> Message:
        request_id = next(self._ids)
        meta: Message = {}
        if self.transport.revision == STATELESS_REVISION:
            meta = _STATELESS_META | {_CAPABILITIES: options.capabilities}
        if options.handler:
            meta = meta | {"progressToken": request_id}
        if meta:
            params = params | {"_meta": meta}
        request = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
        try:
            reply = await self.transport.request(request, options)
        except asyncio.CancelledError:
            if self.transport.opened:
                cancelled = protocol.notification(protocol.CANCELLED, requestId=request_id)
                background.spawn(protocol.best_effort(self.transport.notify(cancelled)))
            raise
        return protocol.result_of(reply, method)

    async def listen(self, handler: NotificationHandler) -> None:
        """Receive notifications of changes to the list of tools, until the server stops."""
        tools = self.capabilities.get("tools")
        if not (isinstance(tools, dict) and tools.get("listChanged") is True):
            return
        if self.transport.revision == STATELESS_REVISION:
            wanted = {"notifications": {"toolsListChanged": True}}
            await self.request("subscriptions/listen", wanted, RequestOptions(handler))
        else:
            await self.transport.listen(handler)

    async def aclose(self) -> None:
        await protocol.best_effort(self.transport.close())

    async def _discover(self) -> Message:
        self.transport.revision = STATELESS_REVISION
        result = await self.request("server/discover", {})
        match result:
            case {"supportedVersions": list(revisions)} if STATELESS_REVISION in revisions:
                return result
        raise Answered(400, f"It does not speak MCP {STATELESS_REVISION}.")

    async def _initialize(self, proposed: str) -> Message:
        elicits = self._elicits and proposed in _ELICITATION
        ours = {"elicitation": _ELICITATION[proposed]} if elicits else {}
        hello = {"protocolVersion": proposed, "capabilities": ours, "clientInfo": _CLIENT}
        result = await self.request("initialize", hello)
        if not _is_session_revision(result.get("protocolVersion")):
            raise PerhapsSent("it speaks no revision of MCP that the gateway does", transient=False)
        self.transport.revision = result["protocolVersion"]
        # Some servers refuse this notification, or never answer its POST, and work all the same.
        initialized = protocol.notification("notifications/initialized")
        await protocol.best_effort(self.transport.notify(initialized))
        await self.transport.open_stream()
        return result


def _is_session_revision(revision: object) -> bool:
    """Drafts between the published revisions count too, since their calls are the same."""
    if not (isinstance(revision, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", revision, re.ASCII)):
        return False
    return _OLDEST_DRAFT <= revision < STATELESS_REVISION
