"""What a read costs the gateway through SQL and gRPC, against the same read over HTTP."""

import json
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import psycopg

from bench import product, stock
from bench.installation import free_port
from bench.servers import Servers
from bench.suite import Bench, Row
from reach_project.home import postgres_socket_folder
from reach_project.server.embedded.services import Postgres

QUERY = {"query": "SELECT * FROM stock WHERE sku = :sku"}
COLUMNS = ", ".join(f"{value!r} AS {name}" for name, value in json.loads(stock.RECORD).items())
TABLE = f"CREATE TABLE stock AS SELECT {COLUMNS}"


def run(bench: Bench) -> Iterator[Row]:
    servers = bench.stack.enter_context(Servers())
    ours = bench.stack.enter_context(product.serving())
    ours.declare("stock.http", bench.stack.enter_context(stock.upstream()))
    targets = {"HTTP": ours.target("stock.http")}
    others = {
        "PostgreSQL": ("sql", _postgresql(servers), QUERY),
        "SQLite": ("sql", _sqlite(servers), QUERY),
        "gRPC": ("grpc", _grpc(servers), {"method": "Stock/Get", "effect": "read"}),
    }
    checks = {"input_schema": stock.SCHEMA, "rate_limit": product.UNREACHABLE_LIMIT}
    for label, (kind, url, operation) in others.items():
        name = f"stock.{label.lower()}"
        capability = {"name": name, "connector": kind, "url": url, **operation, **checks}
        ours.apply({"capabilities": [capability]})
        targets[label] = ours.target(name)

    results = bench.compare("Reads by connector, 32 connections", targets, 32)
    for label in others:
        cost = results[label].web_cpu_ms / results["HTTP"].web_cpu_ms
        measure = f"Gateway CPU for a {label} read, against an HTTP read"
        yield Row(measure, cost, "{:.2f}×", must=2, lower_is_better=True)


def _postgresql(servers: Servers) -> str:
    home = servers.enter_context(Postgres(servers.folder())).home
    url = f"postgresql://reach@/reach?host={postgres_socket_folder(home)}"
    with psycopg.connect(url) as connection:
        connection.execute(TABLE.encode())
    return url


def _sqlite(servers: Servers) -> str:
    with closing(sqlite3.connect(servers.dir / "stock.db")) as connection:
        connection.execute(TABLE)
    return f"sqlite:///{servers.dir}/stock.db"


def _grpc(servers: Servers) -> str:
    port = free_port()
    return servers.serve(
        port, sys.executable, "-m", "bench.grpc_stock", port, cwd=Path(__file__).parents[2]
    )
