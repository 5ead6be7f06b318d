"""A server on the official `mcp` package, whose tools keep state, ask questions and wait."""

import asyncio
import os
import sys
from pathlib import Path

from mcp.server.mcpserver import Context, MCPServer
from mcp_types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult

server = MCPServer("stateful", log_level="ERROR")
notes = []
FORM = {"type": "object", "properties": {"name": {"type": "string"}}}


@server.tool()
def note(text: str = "") -> dict[str, object]:
    notes.append(text)
    return {"notes": notes, "pid": os.getpid()}


@server.tool(structured_output=False)
async def greet(ctx: Context) -> str | InputRequiredResult:
    """It asks two questions, one after the other, in the way of the revision in use."""
    if ctx.protocol_version < "2026-07-28":
        answers = [await ctx.session.elicit_form(f"Name {n}?", FORM) for n in (1, 2)]
        return " ".join(map(_name, answers))
    names = (ctx.request_state or "").split()
    names += [_name(answer) for answer in (ctx.input_responses or {}).values()]
    if len(names) == 2:
        return " ".join(names)
    params = ElicitRequestFormParams(message=f"Name {len(names) + 1}?", requested_schema=FORM)
    return InputRequiredResult(
        input_requests={"name": ElicitRequest(params=params)}, request_state=" ".join(names) or None
    )


@server.tool()
async def wait(ctx: Context, file: str, seconds: float = 20) -> str:
    """The file says how far it has got."""
    _report(file, "started")
    await ctx.report_progress(1)
    try:
        await asyncio.sleep(seconds)
    except asyncio.CancelledError:
        _report(file, "cancelled")
        raise
    _report(file, "finished")
    return "finished"


def _report(file, state):
    Path(file).write_text(state)


def _name(answer):
    return answer.content["name"] if answer.action == "accept" else answer.action


if __name__ == "__main__":
    if len(sys.argv) > 1:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
