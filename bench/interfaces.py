"""Single calls through each interface that an agent can use, and the time that they take."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from statistics import median
from typing import Any

from agent_reach import ReachClient

from bench.load import FailedRun
from bench.product import Product
from bench.suite import Bench
from runtime import jsontext

MCP_HEADERS = {
    "Accept": "application/json, text/event-stream",
    "MCP-Protocol-Version": "2025-11-25",
}

# It takes a capability's name and its arguments, and raises unless the call succeeds.
Interface = Callable[[str, Any], object]


def interfaces(bench: Bench, ours: Product, token: str = "") -> dict[str, Interface]:
    """They use this token, or else the agent's key."""
    token = token or ours.headers["Authorization"].removeprefix("Bearer ")
    sdk = bench.stack.enter_context(ReachClient(endpoint=ours.installation.url, key=token))
    send = partial(request, ours, headers={"Authorization": f"Bearer {token}"})

    def rest(path: str, name: str, arguments: Any) -> None:
        send(path, {"reach_name": name, "payload": arguments}, '"status":"ok"')

    def mcp(name: str, arguments: Any) -> None:
        params = {"name": name, "arguments": arguments}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        send("/mcp", body, '"status":"ok"')

    return {
        "/reach": partial(rest, "/reach"),
        "/execute": partial(rest, "/execute"),
        "/mcp": mcp,
        "SDK": sdk.invoke,
    }


def request(
    ours: Product, path: str, body: Any, proof: str, headers: Mapping[str, str] = {}
) -> None:
    method, content = ("POST", jsontext.dumps(body)) if body else ("GET", None)
    sent = {**ours.headers, **MCP_HEADERS, **headers}
    reply = ours.installation.http.request(method, path, content=content, headers=sent).content
    if proof.encode() not in reply:
        raise FailedRun(f"{path} answered {reply[:1000]!r}")


def median_ms(bench: Bench, action: Callable[[], object]) -> str:
    return f"{median(milliseconds(action) for _ in range(2 * bench.rounds + 1)):.1f}"


def milliseconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return (time.perf_counter() - began) * 1000
