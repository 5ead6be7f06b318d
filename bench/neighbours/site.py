"""The installation that the two agents share, and the means to send it careless requests."""

import json
import socket
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, NamedTuple, TypeVar

import httpx

from bench import stock
from bench.load import FailedRun
from bench.product import UNREACHABLE_LIMIT, Product
from bench.servers import HOST, Servers

Result = TypeVar("Result")

MB = 1_000_000
# The connector that both agents use has this many slots.
SLOTS = 16
ROUTED_TOOLS = 500
_ANYTHING = {"type": "object", "additionalProperties": True}


def lines(size: int) -> list[dict[str, Any]]:
    """Small objects, which take the most memory and time for their size as JSON."""
    return [{"sku": f"SKU-{n:08}", "n": n % 1000} for n in range(size // 31)]


def compact(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


class Upstreams(NamedTuple):
    """With one, the time that it spends on huge replies would be taken for the gateway's."""

    shop: str
    bulk: str


def start_upstream(servers: Servers) -> str:
    servers.dir.chmod(0o755)  # for nginx's workers
    for name, size in {"small": 3000, "large": 12 * MB, "huge": 30 * MB}.items():
        (servers.dir / name).write_bytes(compact({"rows": lines(size)}))
    (servers.dir / "events").write_bytes(b"data: %s\n\n" % compact(lines(10_000)) * 3000)
    return servers.nginx(
        f"root {servers.dir}; client_max_body_size 0; error_page 405 =200 $uri;"
        f"location /stock {{ return 200 '{stock.RECORD}'; }}"
        "location /events { default_type text/event-stream; }"
    )


def _manifest(upstreams: Upstreams) -> dict[str, Any]:
    def tool(name: str, endpoint: str = "/stock", **keys: Any) -> dict[str, Any]:
        shared = {"connector": "bulk", "input_schema": _ANYTHING}
        return {"name": name, "endpoint": endpoint, **shared, **keys}

    governed: dict[str, Any] = {"connector": "shop", "input_schema": stock.SCHEMA}
    governed["rate_limit"] = UNREACHABLE_LIMIT
    wrong = {"type": "array", "items": {"properties": {"n": {"type": "string"}}}}
    spent = {"capacity": 1, "refill_per_second": 0.0001}
    conditions = [f"args.lines.all(line, line.n != {-n})" for n in range(1, 11)]
    return {
        "connectors": [
            {"name": "shop", "base_url": upstreams.shop, "max_concurrency": SLOTS},
            {"name": "bulk", "base_url": upstreams.bulk},
        ],
        "capabilities": [
            tool("stock.query", **governed),
            tool("stock.reserve", method="POST", **governed),
            tool("bulk.events", "/events", connector="shop"),
            tool("bulk.small", "/small"),
            tool("bulk.huge", "/huge"),
            tool("bulk.write_huge", "/huge", method="POST"),
            tool("bulk.write_large", "/large", method="POST"),
            tool("bulk.wrong", "/large", output_schema={"properties": {"rows": wrong}}),
            tool("guarded.take", method="POST"),
            *(
                tool(f"depot.count_{n}", description=f"Count depot {n}'s stock.", method="POST")
                for n in range(ROUTED_TOOLS)
            ),
        ],
        "agents": [
            {"name": "careless", "roles": ["careless"]},
            {"name": "limited", "roles": ["careless"], "rate_limit": spent},
            {"name": "powerless", "roles": ["none"]},
        ],
        "acl": {
            "rules": [
                {"name": "bulk", "role": "careless", "allow": ["bulk.*", "depot.*", "guarded.*"]},
                *(
                    {"name": f"no_{n}", "role": "careless", "deny": "guarded.*", "when": f"!{when}"}
                    for n, when in enumerate(conditions)
                ),
            ]
        },
    }


class Site:
    """Each request is the agent `careless`'s, unless it names another agent, or None for no key."""

    def __init__(self, product: Product, upstreams: Upstreams) -> None:
        self.product, self.installation = product, product.installation
        product.apply(manifest := _manifest(upstreams))
        self._keys = {
            agent["name"]: self.installation.reach("key", "create", agent["name"]).stdout.strip()
            for agent in manifest["agents"]
        }

    def request(
        self,
        path: str,
        body: bytes | None = None,
        *,
        expect: Collection[int] = (200,),
        agent: str | None = "careless",
        timeout: float = 300,
        **options: Any,
    ) -> httpx.Response:
        headers = self._authorization(agent) | options.pop("headers", {})
        method = "GET" if body is None and "data" not in options else "POST"
        reply = self.installation.http.request(
            method, path, content=body, headers=headers, timeout=timeout, **options
        )
        require(reply.status_code in expect, f"{path}: {reply.status_code} {reply.content[:300]!r}")
        return reply

    def send_raw(
        self,
        sockets: ExitStack,
        path: str,
        body: bytes,
        agent: str | None = "careless",
        headers: dict[str, Any] = {},  # noqa: B006
    ) -> socket.socket:
        """Send the start of a POST, and read nothing. `headers` may promise more than is sent."""
        client = sockets.enter_context(socket.create_connection((HOST, self.installation.port)))
        fields = {
            "Host": HOST,
            "Content-Length": len(body),
            **self._authorization(agent),
            **headers,
        }
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        client.settimeout(300)
        client.sendall(f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + body)
        return client

    def _authorization(self, agent: str | None) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._keys[agent]}"} if agent else {}


def call_body(name: str, payload: Any = None, **envelope: Any) -> bytes:
    return compact({"reach_name": name, "payload": payload, **envelope})


def at_once(count: int, work: Callable[[], Result]) -> list[Result]:
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(lambda _: work(), range(count)))


def status_of(client: socket.socket) -> int:
    """The status of a raw request's response, of which no more is read."""
    return int(client.recv(12).split()[1])


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise FailedRun(otherwise)
