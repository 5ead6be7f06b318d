"""Agent-Reach under test: set up through its own commands, with every check on."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from bench import stock
from bench.installation import Installation
from bench.load import Call, FailedRun, Result, Target

NAME = "agent-reach"
AGENT = "stock_bot"
UNREACHABLE_LIMIT = {"capacity": 1_000_000, "refill_per_second": 1_000_000}
ACCESS = {
    "agents": [{"name": AGENT, "roles": ["clerk"]}],
    "acl": {
        "rules": [
            {"name": "stock", "role": ["clerk"], "allow": ["stock.*"]},
            {"name": "no_deleting", "role": ["clerk"], "deny": ["*.delete*"]},
        ]
    },
}


class Product:
    """A running installation, and the key of an agent that may call `stock.*`."""

    def __init__(self, installation: Installation) -> None:
        self.installation = installation
        self.apply(ACCESS)
        key = installation.reach("key", "create", AGENT).stdout.strip()
        self.headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}

    def apply(self, manifest: Mapping[str, object]) -> None:
        self.installation.reach("apply", "--yes", "-", input=json.dumps(manifest))

    def declare(
        self, name: str, upstream: str, auth: Mapping[str, str] | None = None, **keys: object
    ) -> None:
        """A validated, rate-limited capability on a connector of its own; by default, a read."""
        connector = name.replace(".", "_")
        capability = {"name": name, "connector": connector, "method": "GET", "endpoint": "/stock"}
        checks = {"input_schema": stock.SCHEMA, "rate_limit": UNREACHABLE_LIMIT}
        self.apply(
            {
                "connectors": [
                    {"name": connector, "base_url": upstream} | ({"auth": auth} if auth else {})
                ],
                "capabilities": [capability | checks | keys],
            }
        )

    def target(self, name: str, **envelope: object) -> "AuditedTarget":
        body = json.dumps({"reach_name": name, "payload": stock.ARGUMENTS, **envelope})
        queued = envelope.get("expects_response") is False
        status, expect = (202, '"queued"') if queued else (200, stock.PROOF)
        call = Call(f"{self.installation.url}/reach", self.headers, body, expect, status)
        everything = (self.installation.server.process.pid,)
        return AuditedTarget(call, self.pid("web"), everything, self, name)

    def pid(self, part: str) -> int:
        """Of `web`, `worker`, `postgres` or `redis`."""
        return int((self.installation.home / "pids" / part).read_text())

    def count(self, rows: str, *values: object) -> int:
        """How many rows `table WHERE condition` selects."""
        return int(self.installation.rows(f"SELECT count(*) FROM {rows}", *values)[0][0])

    def audit_rows(self, name: str) -> int:
        return self.count("audit_callrecord WHERE tool_name = %s AND status <> 'replayed'", name)

    def succeeded(self, name: str) -> int:
        """How many writes or deferred calls are stored as having succeeded."""
        return self.count("gateway_call WHERE capability = %s AND state = 'succeeded'", name)


@dataclass(frozen=True)
class AuditedTarget(Target):
    """A load on it fails unless each call has left one audit row."""

    product: Product
    name: str

    def load(self, connections: int, seconds: float) -> Result:
        before = self.product.audit_rows(self.name)
        result = super().load(connections, seconds)
        require_rows("audit rows", self.product.audit_rows(self.name) - before, result.calls)
        return result


def require_rows(kind: str, rows: int, calls: int) -> None:
    if rows != calls:
        raise FailedRun(f"{calls} calls left {rows} {kind}.")


@contextmanager
def serving(**settings: str) -> Iterator[Product]:
    """A new `reach serve`. Settings that are not given have their defaults."""
    with Installation(settings) as installation:
        yield Product(installation.start())
