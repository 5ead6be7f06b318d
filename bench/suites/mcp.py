"""`/mcp` beside FastMCP: calls a second, and the time to list many tools."""

import json
from collections.abc import Iterator
from dataclasses import replace

from bench import people, product, stock
from bench.load import Call, FailedRun, Target
from bench.peers import fastmcp, mcp
from bench.product import Product
from bench.servers import Servers
from bench.suite import Bench, Row, ratio
from bench.suites import labels

PEOPLE = 32
TOOLS = 1000
DESCRIPTION = "Stock on hand for one SKU, in the warehouse of this number."
REVISION = "2026-07-28"
META = {
    "io.modelcontextprotocol/protocolVersion": REVISION,
    "io.modelcontextprotocol/clientCapabilities": {},
}
MANY_TOOLS = f"""{fastmcp.SERVER}
for number in range(1, {TOOLS}):
    name = f"stock__query_{{number}}"
    server.tool(query_stock, name=name, description={DESCRIPTION!r}, output_schema=None)
"""


def run(bench: Bench) -> Iterator[Row]:
    upstream = bench.stack.enter_context(stock.upstream())
    ours = bench.stack.enter_context(product.serving())
    ours.declare("stock.query", upstream)

    calling = _over_mcp(ours, ours.target("stock.query"), "stock__query")
    governed = bench.stack.enter_context(product.serving())
    own_token = people.target(governed, upstream, PEOPLE)
    governed.declare("stock.query", upstream)
    governed.apply({"acl": {"rules": labels.RULES}})
    signed_in = replace(governed.target("stock.query"), call=own_token.call)
    targets = {
        product.NAME: calling,
        "signed in": _over_mcp(governed, signed_in, "stock__query"),
        "own token": _over_mcp(governed, own_token, "stock__own"),
    }
    targets |= bench.start_peers(upstream, "fastmcp")
    results = bench.compare("MCP calls, 32 connections", targets, 32)
    if (labelled := governed.count("gateway_sessionlabel")) != PEOPLE:
        raise FailedRun(f"The sessions of {PEOPLE} people have {labelled} labels.")
    rates = {name: result.calls_per_s for name, result in results.items()}
    yield Row(
        "Calls a second through /mcp with a key, against FastMCP",
        ratio(rates[product.NAME], rates.get("fastmcp")),
        "{:.2f}×",
    )
    yield Row(
        "The same by signed-in people under session rules",
        ratio(rates["signed in"], rates.get("fastmcp")),
        "{:.2f}×",
        must=2.5,
        goal=4,
    )
    yield Row(
        "The same with each person's own upstream token",
        ratio(rates["own token"], rates.get("fastmcp")),
        "{:.2f}×",
    )

    entry = {"connector": "stock_query", "endpoint": "/stock", "description": DESCRIPTION}
    entries = [{"name": f"stock.query_{n}", "input_schema": stock.SCHEMA} for n in range(1, TOOLS)]
    ours.apply({"capabilities": [entry | one for one in entries]})
    targets = {product.NAME: Target(_listing(calling.call), calling.web_pid, calling.all_pids)}
    if "fastmcp" in bench.peers:
        servers = bench.stack.enter_context(Servers())
        theirs = _listing(fastmcp.start(servers, upstream, MANY_TOOLS))
        targets["fastmcp"] = Target(theirs, servers.pids[-1], tuple(servers.pids))
    brief = replace(bench, seconds=min(bench.seconds, 2))
    listed = brief.compare(f"Listing {TOOLS:,} tools, 1 connection", targets, 1)
    yield Row(
        f"Listing {TOOLS:,} tools through /mcp, against FastMCP's time",
        listed["fastmcp"].p50_ms / listed[product.NAME].p50_ms if "fastmcp" in listed else None,
        "1/{:.1f}",
        must=2,
        goal=5,
    )


def _over_mcp(ours: Product, read: Target, tool: str) -> Target:
    routing = {"MCP-Protocol-Version": REVISION, "Mcp-Method": "tools/call", "Mcp-Name": tool}
    headers, body = ours.headers | mcp.HEADERS | routing, mcp.tools_call(tool, _meta=META)
    url = f"{ours.installation.url}/mcp"
    return replace(read, call=replace(read.call, url=url, headers=headers, body=body))


def _listing(call: Call) -> Call:
    """The request for the same server's tools, once it is seen to give them all."""
    headers = {name: value for name, value in call.headers.items() if name != "Mcp-Name"}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {"_meta": META}}
    last = f"stock__query_{TOOLS - 1}"
    listing = Call(call.url, headers | {"Mcp-Method": "tools/list"}, json.dumps(body), last)
    if (count := len(json.loads(listing.send())["result"]["tools"])) < TOOLS:
        raise FailedRun(f"{call.url} listed {count} of {TOOLS} tools.")
    return listing
