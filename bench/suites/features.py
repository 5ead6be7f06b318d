"""What each feature adds to a single call, through each interface, on results of three sizes."""

import random
import sys
from base64 import b64encode
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from bench import people, product
from bench.installation import free_port
from bench.interfaces import Interface, interfaces, median_ms
from bench.product import Product
from bench.servers import Servers
from bench.suite import Bench, Row, print_table
from runtime import jsontext

SIZES = {"1 KB": 1000, "100 KB": 100_000, "3 MB": 3_000_000}
# Each feature's capability, and the keys of the rule that applies to it.
RULES: dict[str, tuple[str, dict[str, Any]]] = {
    "A label": ("label", {"label": "private"}),
    "A label by the result": ("by_result", {"label": "private", "when": "size(result) > 0"}),
    "Redaction": ("redact", {"redact": ["email", "phone"], "redact_fields": ["iban"]}),
    "A hook on the call": ("call_hook", {"hook": "call"}),
    "A hook on the result": ("result_hook", {"hook": "result"}),
}
FEATURES = {
    "A read": "read",
    "A write": "write",
    "An MCP server": "mcp",
    "A person's own account": "own",
    **{feature: name for feature, (name, _) in RULES.items()},
}
NGINX = """
    root %s; client_max_body_size 0; error_page 405 =200 $uri;
    location = /hook { return 200 '{"action": "allow"}'; }
"""
SKU = {"parameters": [{"name": "sku", "type": "string"}]}


def run(bench: Bench) -> Iterator[Row]:
    servers = bench.stack.enter_context(Servers())
    servers.dir.chmod(0o755)  # for nginx's workers
    upstream, port = servers.nginx(NGINX % servers.dir), free_port()
    command = sys.executable, "-m", "bench.mcp_stock", port, servers.dir
    mcp_server = servers.serve(port, *command, cwd=Path(__file__).parents[2])
    secret = f"whsec_{b64encode(random.randbytes(32)).decode()}"
    ours = bench.stack.enter_context(product.serving(HOOK_SECRET=secret))
    tokens = people.target(ours, upstream, 1).call.tokens
    assert tokens
    by_key, by_person = interfaces(bench, ours), interfaces(bench, ours, tokens.read_text().strip())
    _declare(ours, upstream, mcp_server)

    numbers, slowest, lines = count(), 0.0, []

    def call(interface: Interface, name: str) -> None:
        interface(name, {"sku": str(next(numbers))})  # An identical write would be refused.

    for size in SIZES.values():
        (servers.dir / f"{size}.json").write_bytes(_invoices(size))
    for feature, name in FEATURES.items():
        for label, size in SIZES.items():
            calls = (by_person if name == "own" else by_key).values()
            times = [median_ms(bench, partial(call, one, f"stock.{name}.{size}")) for one in calls]
            lines.append([feature, label, *times])
            slowest = max(slowest, *map(float, times))
    print_table(["One call, ms", "Result", *by_key], lines)
    yield Row("The slowest of these", slowest, "{:.0f} ms")


def _declare(ours: Product, upstream: str, mcp_server: str) -> None:
    def capability(name: str, size: int) -> dict[str, Any]:
        entry = {"name": f"stock.{name}.{size}", **SKU}
        if name == "mcp":
            return entry | {"connector": "files", "tool": f"{size}.json", "effect": "read"}
        return entry | {
            "connector": people.CONNECTOR if name == "own" else "invoices",
            "method": "POST" if name == "write" else "GET",
            "endpoint": f"/{size}.json",
        }

    hook = {"url": f"{upstream}/hook", "secret_env": "HOOK_SECRET"}
    rules = [
        {"name": name, "role": "*", "match": f"stock.{name}.*", **keys}
        for name, keys in RULES.values()
    ]
    ours.apply(
        {
            "connectors": [
                {"name": "invoices", "base_url": upstream},
                {"name": "files", "type": "mcp", "url": f"{mcp_server}/stateless"},
            ],
            "capabilities": [capability(n, s) for n in FEATURES.values() for s in SIZES.values()],
            "hooks": [hook | {"name": stage, "stage": stage} for stage in ("call", "result")],
            "acl": {"rules": rules},
        }
    )


def _invoices(size: int) -> bytes:
    """About this many bytes of nested records, in English and Chinese."""
    chosen = random.Random(size)
    notes = ["Leave it with the neighbour at no. 12.", "请在工作日送货，周末无人签收。", None]

    def invoice(number: int) -> dict[str, Any]:
        payer = {"email": f"buyer{number}@example.com", "iban": f"DE{chosen.getrandbits(64):020}"}
        lines = [
            {"item": f"P-{chosen.randrange(10**5)}", "net": chosen.randrange(10**5) / 100}
            for _ in range(chosen.randrange(1, 6))
        ]
        return {"id": number, "payer": payer, "lines": lines, "note": chosen.choice(notes)}

    return jsontext.dumps({"invoices": [invoice(number) for number in range(size // 225)]})
