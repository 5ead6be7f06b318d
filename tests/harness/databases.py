"""The `db` fixture: the world's connector, aimed at real PostgreSQL, MariaDB and SQLite."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from functools import cache

import psycopg
import pytest

from reach_project.home import postgres_socket_folder
from tests.harness import servers
from tests.harness.servers import PASSWORD, capability, connect
from tests.harness.world import schema

SERVERS = ["postgresql", "mariadb"]
on_servers = pytest.mark.parametrize("db", SERVERS, indirect=True)
on_postgresql = pytest.mark.parametrize("db", ["postgresql"], indirect=True)
on_mariadb = pytest.mark.parametrize("db", ["mariadb"], indirect=True)


@cache
def postgresql_server():
    server = servers.ready(servers.Postgres)
    sockets = postgres_socket_folder(server.home)
    with psycopg.connect(f"host={sockets} port={server.port} user=reach dbname=reach") as admin:
        admin.autocommit = True
        admin.execute(f"CREATE USER shop PASSWORD '{PASSWORD}'")
        admin.execute("CREATE DATABASE shop OWNER shop")
    return server


@dataclass
class Database:
    world: object
    kind: str
    port: int = 0
    declared: int = 0

    def url(self, host="127.0.0.1", port=None, options=""):
        return f"{self.kind}://shop@{host}:{port or self.port}/shop{options}"

    def aim(self, password=PASSWORD, tls=None, **where):
        connect(self.world, "sql", password, url=self.url(**where), tls=tls, max_connections=2)

    def read(self, query, arguments=None, **keys):
        """`things` stands for this test's own table."""
        self.declared += 1
        anything = schema(**{name: {} for name in arguments or ()})
        keys |= {"query": query.replace("things", self.world.name), "input_schema": anything}
        return self.world.call(capability(self.world, f"q{self.declared}", **keys), arguments)

    def write(self, query, arguments=None, **keys):
        return self.read(query, arguments, effect="write", **keys)

    def rows(self, query, arguments=None):
        reply = self.read(query, arguments)
        assert reply["code"] == 0, reply
        return reply["data"]["rows"]

    def fill(self):
        self.write("CREATE TABLE things (id int PRIMARY KEY, name varchar(99))")
        assert self.write("INSERT INTO things VALUES (1, 'a'), (2, 'b'), (3, 'c')")["code"] == 0

    def ids(self):
        return [row["id"] for row in self.rows("SELECT id FROM things ORDER BY id")]


@pytest.fixture(params=[*SERVERS, "sqlite"])
def db(request, world, tmp_path):
    database = Database(world, request.param)
    if request.param == "sqlite":
        with closing(sqlite3.connect(tmp_path / "shop.db")):
            connect(world, "sql", url=f"sqlite:///{tmp_path}/shop.db")
    else:
        is_mariadb = request.param == "mariadb"
        database.port = (servers.ready(servers.MariaDb) if is_mariadb else postgresql_server()).port
        database.aim()
    return database
