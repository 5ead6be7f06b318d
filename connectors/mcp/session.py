"""An MCP client session, in whichever revision of the protocol the server supports."""

import asyncio
from itertools import count

from connectors.base import Answered, NotSent
from connectors.mcp import protocol
from connectors.mcp.protocol import (
    DEFAULT_OPTIONS,
    SESSION_REVISIONS,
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


class Session:
    def __init__(self, transport: Transport, elicits: bool = False) -> None:
        self.transport, self._elicits = transport, elicits
        self._ids = count(1)
        # What the server declared in the handshake.
        self.capabilities: Message = {}

    async def open(self, *, stateless_first: bool) -> None:
        first, second = self._initialize, self._discover
        if stateless_first:
            first, second = second, first
        try:
            result = await first()
        except Answered as error:
            if error.status == 401:  # The other handshake's error could hide this one.
                raise
            result = await second()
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
            # Without a session, closing the connection already cancels the request.
            if self.transport.opened and self.transport.stateful:
                cancelled = protocol.notification(protocol.CANCELLED, requestId=request_id)
                background.spawn(protocol.best_effort(self.transport.notify(cancelled)))
            raise
        return protocol.result_of(reply)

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

    async def _initialize(self) -> Message:
        self.transport.revision = None
        ours: Message = {"elicitation": {"form": {}, "url": {}}} if self._elicits else {}
        hello = {
            "protocolVersion": SESSION_REVISIONS[0],
            "capabilities": ours,
            "clientInfo": _CLIENT,
        }
        result = await self.request("initialize", {"protocolVersion": SESSION_REVISIONS[0]} | hello)
        if result.get("protocolVersion") not in SESSION_REVISIONS:
            raise NotSent("it speaks no revision of MCP that the gateway does", transient=False)
        self.transport.revision = result["protocolVersion"]
        await self.transport.notify(protocol.notification("notifications/initialized"))
        return result
