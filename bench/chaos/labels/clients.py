"""A client that looks for markers in all that it receives, and tries to send as soon as it can."""

import asyncio
import re
import secrets
from contextlib import suppress
from dataclasses import dataclass, replace
from random import Random
from typing import Any

import aiohttp

from bench.chaos.labels.model import History, Receipt, Send, Session
from bench.chaos.labels.plan import LABELS, Route
from bench.chaos.labels.upstream import MARKER

ATTEMPTS = 40
WAIT_S = 10
MODEL_PATHS = "/execute", "/mcp"
_TRY_AGAIN = "BUSY", "CIRCUIT_OPEN", "UNAVAILABLE"


@dataclass(frozen=True)
class Gateway:
    http: aiohttp.ClientSession
    # One for each web process.
    urls: list[str]
    history: History


def field(reply: str, name: str) -> str:
    """The first text with this name in a reply of either interface, or an empty one."""
    found = re.search(rf'"{name}\\?":\\?"([^"\\]+)', reply)
    return found[1] if found else ""


@dataclass(frozen=True)
class Client:
    gateway: Gateway
    # It picks the process and the interface of each request.
    rng: Random
    session: Session
    credential: str
    session_id: str = ""
    # The Reach-Context of the call that it is serving, and its place in that chain.
    context: str = ""
    depth: int = 0

    async def request(self, path: str, body: object = None, route: Route = Route.REPLY) -> str:
        """The reply's text, from any process. It is empty if every attempt failed."""
        for _ in range(ATTEMPTS):
            reply = ""
            with suppress(aiohttp.ClientError, TimeoutError):
                reply = await self._attempt(path, body, route)
            if field(reply, "code") == "INTERNAL":
                self.gateway.history.internal_errors.append(f"{path} {body}: {reply}")
            if reply and field(reply, "code") not in _TRY_AGAIN:
                return reply
            await asyncio.sleep(0.5)
        return ""

    async def _attempt(self, path: str, body: object, route: Route) -> str:
        headers = {
            "Authorization": f"Bearer {self.credential}",
            "Reach-Session-Id": self.session_id,
            "Reach-Context": self.context,
            "Accept": "text/event-stream" if route == Route.CHUNK else "",
            "MCP-Protocol-Version": "2025-11-25",
        }
        async with self.gateway.http.request(
            "GET" if body is None else "POST",
            self.rng.choice(self.gateway.urls) + path,
            json=body,
            headers={name: value for name, value in headers.items() if value},
        ) as response:
            reply = ""
            async for piece in response.content.iter_any():
                reply += piece.decode(errors="replace")
                if await self.receive(reply, route) and route == Route.CHUNK:
                    break
            return reply

    async def receive(self, text: str, route: Route) -> bool:
        """Whether it holds a marker. Each new label is tried before any more is read."""
        markers = MARKER.findall(text)
        for label, item in markers:
            self.gateway.history.deliveries.add((item, self.session.owner))
            if label in LABELS and label not in self.session.received:
                self.session.received[label] = Receipt(route, self.depth)
                await self.send(label)
        return bool(markers)

    async def mcp(self, method: str, route: Route, **params: object) -> str:
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return await self.request("/mcp", message, route)

    async def call(
        self,
        name: str,
        arguments: dict[str, Any],
        route: Route = Route.REPLY,
        paths: tuple[str, ...] = ("/reach", *MODEL_PATHS),
        message_id: str | None = None,
        queued: bool = False,
    ) -> str:
        """Call through one of these endpoints. MCP has no way to ask for the queue."""
        path = "/reach" if queued else self.rng.choice(paths)
        if path == "/mcp":
            meta = {"agent-reach/message_id": message_id} if message_id else {}
            tool = name.replace(".", "__")
            return await self.mcp("tools/call", route, name=tool, arguments=arguments, _meta=meta)
        body = {
            "reach_name": name,
            "payload": arguments,
            "message_id": message_id,
            "expects_response": not queued,
            "metadata": {"session_id": self.session_id or None},
        }
        return await self.request(path, body, route)

    async def poll(self, reply: str, route: Route = Route.POLL, seconds: float = WAIT_S) -> str:
        return await self.request(f"/calls/{field(reply, 'call_id')}?wait={seconds}", route=route)

    async def cancel(self, reply: str) -> str:
        path = f"/calls/{field(reply, 'call_id')}/cancel"
        return await self.request(path, {}, Route.CANCELLATION)

    def new_send(self, rule: str) -> Send:
        session = self.session
        name = f"{session.owner}/{session.name}"
        return Send(secrets.token_hex(8), name, rule, self.depth, dict(session.received))

    async def send(self, rule: str, attachment: str = "", its_label: str = "") -> None:
        """Make a call that this rule may hold, and record what became of it."""
        send = self.new_send(rule)
        if its_label:
            send.received.setdefault(its_label, Receipt(Route.ATTACHMENT, self.depth))
        # MCP keeps a held call open for two seconds, so few sends go that way.
        paths = ("/mcp",) if self.rng.random() < 0.02 else ("/reach", "/execute")
        name, arguments = f"outbox.{rule}.send", {"id": send.id, "attachment": attachment}
        queued = self.rng.random() < 0.1
        reply = await self.call(name, arguments, paths=paths, message_id=send.id, queued=queued)
        await self.record(send, reply)

    async def record(self, send: Send, reply: str) -> None:
        if field(reply, "status") in ("queued", "running"):
            reply = await self.poll(reply)
        is_waiting = field(reply, "status") == "awaiting_approval"
        was_held = is_waiting or field(reply, "code") == "SUPERSEDED"
        asked_for = frozenset(self.session.asked_for)
        self.gateway.history.sends.append(replace(send, was_held=was_held, asked_for=asked_for))
        if is_waiting:  # A caller may have only so many tickets open.
            await self.cancel(reply)
