"""A scripted MCP server that has resources, templates and prompts, and a client to read them."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp_types import ElicitResult

from manifests.importing import flow
from registry.importers import sources
from registry.models import Capability
from tests.connectors.test_mcp_connector import directly
from tests.harness.mcp import ScriptedServer, connect, reply_to
from tests.harness.upstream import Reply


class Library(ScriptedServer):
    """`answers` gives each method's result, error or `Reply`, or a function of its params."""

    def __init__(self, upstream):
        super().__init__(upstream)
        self.asked = []
        self.declares = {"resources": {}, "prompts": {}}
        self.answers = {
            "resources/read": lambda params: {"contents": [{"uri": params["uri"], "text": "Words"}]}
        }

    def answer(self, request):
        method = request.json.get("method", "") if request.body else ""
        if method == "initialize":
            result = {"protocolVersion": self.revision, "capabilities": self.declares}
            return Reply(json=reply_to(request, result=result))
        if method == "server/discover" or "/" not in method or "id" not in request.json:
            return super().answer(request) if method == "server/discover" else Reply(202, body="")
        said = self.answers.get(method, {"code": -32601, "message": "Method not found"})
        if not method.endswith("/list"):
            self.asked.append(request.json["params"])
        said = said(request.json["params"]) if callable(said) else said
        if not isinstance(said, dict):
            return said
        return Reply(json=reply_to(request, **{"error" if "code" in said else "result": said}))


def import_all(world, **keys):
    """Import everything that the world's MCP connector offers, with no approval for writes."""
    entry = connect(world, **keys).entry()
    found = directly(sources.discover_and_close, **keys)
    proposal = flow.compare_with_catalogue(entry, found, sensitive=False)
    for item in proposal.items:
        world.declare(Capability, **item.after)
    return proposal


async def answer_form(context, params):
    content = {"name": "Kim"} if params.mode == "form" else None
    return ElicitResult(action="accept", content=content)


def through_gateway(world, use, mode="auto"):
    """What `use` gives with the official client, whose user answers every question."""

    async def run():
        headers = {"Authorization": f"Bearer {world.key}"}
        async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http:
            transport = streamable_http_client(f"{world.gateway.url}/mcp", http_client=http)
            async with Client(transport, mode=mode, elicitation_callback=answer_form) as client:
                return await use(client)

    with ThreadPoolExecutor() as thread:
        return thread.submit(asyncio.run, run()).result()
