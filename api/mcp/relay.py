"""A call to an MCP server, whose progress, questions and cancellation are passed along."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from django.http import HttpResponseBase

from api import sse
from api.builtin_tools import CALL_TOOL
from api.mcp import answers, cancellation, elicitation, methods, tool_calls
from api.mcp.content import ToolResult
from api.mcp.messages import McpRequest
from api.request import on_disconnect
from api.views import json_response
from connectors.mcp.elicitation import ELICIT
from connectors.mcp.protocol import PROGRESS, notification
from gateway import outcomes
from gateway.calls.idempotency import REPEAT_TOOL
from runtime import background, jsontext
from runtime.pipes import Pipe, PipeClosed
from runtime.streams import Question, Stream

_PROGRESS_TYPES: dict[str, Any] = {"progress": int | float, "total": int | float, "message": str}

log = logging.getLogger(__name__)


def applies(mcp: McpRequest) -> bool:
    name = mcp.params.name or ""
    is_indirect = name in (CALL_TOOL, REPEAT_TOOL)
    return mcp.method != "tools/call" or is_indirect or tool_calls.goes_to_mcp(mcp, name)


async def respond(mcp: McpRequest) -> HttpResponseBase:
    """The reply is plain JSON, unless another message must come before it."""
    relay = _Relay(mcp)
    with on_disconnect(mcp.http, relay.stream.leave):
        first = await relay.next_item()
    if relay.is_last(first):
        return json_response(await relay.message(first, mcp))
    return sse.event_stream(relay.events(first))


class _Relay:
    """One call. A stateless client makes another request for each question that it answers."""

    def __init__(self, mcp: McpRequest) -> None:
        streams = "text/event-stream" in mcp.http.META.get("HTTP_ACCEPT", "")
        self.stream = Stream(
            wants_chunks=streams and mcp.meta.progress_token is not None,
            question_modes=elicitation.declared_modes(mcp) if streams or mcp.stateless else (),
        )
        self._mcp, self._call = mcp, background.spawn(self._run())

    async def next_item(self) -> Any:
        """Progress, a question, the result, or None if it is time to keep the connection alive."""
        getting = asyncio.create_task(self.stream.get())
        quiet_s = sse.KEEP_ALIVE_S if self.stream.wants_chunks or self.stream.began else None
        try:
            await asyncio.wait(
                [getting, self._call], timeout=quiet_s, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            getting.cancel()
        return next((one.result() for one in (getting, self._call) if one.done()), None)

    def is_last(self, item: Any) -> bool:
        """Whether this item ends the reply to the current request."""
        return isinstance(item, ToolResult) or (isinstance(item, Question) and self._mcp.stateless)

    async def events(self, item: Any) -> AsyncIterator[bytes]:
        try:
            while not self.is_last(item):
                message = await self.message(item, self._mcp)
                yield sse.event(b"message", message) if message else sse.KEEP_ALIVE
                item = await self.next_item()
        except BaseException:
            self.stream.leave()
            raise
        yield sse.event(b"message", await self.message(item, self._mcp))

    async def message(self, item: Any, mcp: McpRequest) -> bytes:
        if isinstance(item, ToolResult):
            return await methods.CALLS[self._mcp.method].finish(mcp, item)
        if isinstance(item, Question):
            return self._ask(item, mcp)
        kinds = _PROGRESS_TYPES.items() if item else ()
        valid = {key: item[key] for key, kind in kinds if isinstance(item.get(key), kind)}
        progress = notification(PROGRESS, progressToken=mcp.meta.progress_token, **valid)
        return jsontext.dumps(progress) if "progress" in valid else b""

    async def _run(self) -> ToolResult:
        try:
            with ExitStack() as listening:
                cancellation.listen(listening, self._mcp, self.stream)
                return await methods.CALLS[self._mcp.method].start(self._mcp, self.stream)
        except Exception:
            log.exception("A call to an MCP server failed")
            return ToolResult(outcomes.unknown("the gateway failed while handling it"))

    def _ask(self, question: Question, mcp: McpRequest) -> bytes:
        async def on_answer(pipe: Pipe, answer: answers.Answer) -> None:
            question.resolve(answer.result)
            if mcp.stateless:
                await self._resume(pipe, replace(mcp, request_id=answer.request_id))

        def leave_if_unanswered(answer: asyncio.Future[Any]) -> None:
            if answer.cancelled():  # No request is open that could take the call's progress.
                self.stream.leave()

        address = answers.expect(mcp.caller, question, on_answer)
        if mcp.stateless:
            question.answer.add_done_callback(leave_if_unanswered)
            asked = {answers.KEY: {"method": ELICIT, "params": question.params}}
            return mcp.reply(elicitation.input_required(asked, address))
        params = question.params
        if params.get("mode") == "url":  # Only the revisions that have sessions require this.
            params = {"elicitationId": address[-32:]} | params
        return jsontext.dumps({"jsonrpc": "2.0", "id": address, "method": ELICIT, "params": params})

    async def _resume(self, pipe: Pipe, mcp: McpRequest) -> None:
        """Reply to the request that brought an answer. That request gets no progress."""

        async def leave_when_closed() -> None:
            with suppress(PipeClosed):
                await pipe.receive()
            self.stream.leave()

        watching = asyncio.create_task(leave_when_closed())
        try:
            while not self.is_last(item := await self.next_item()):
                pass
        finally:
            watching.cancel()
        await pipe.send((await self.message(item, mcp)).decode())
