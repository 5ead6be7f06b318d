"""Queries on real PostgreSQL, MariaDB and SQLite."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from django.test import override_settings

from connectors.base import NotSent
from connectors.sql import SqlConnector
from connectors.sql.connector import SqlConfig, SqlOperation
from runtime.errors import ConfigError
from tests.harness import databases, eventually, free_port
from tests.harness.databases import on_mariadb, on_postgresql, on_servers
from tests.harness.servers import PASSWORD, Relay, capability, certificate
from tests.harness.world import error, schema

db = databases.db
COUNTING = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
ENDLESS = {"mariadb": "SELECT seq AS i FROM seq_1_to_100000000000 LIMIT 100000000000"}
SLOW = {"postgresql": "pg_sleep(30)", "mariadb": "(SELECT max(-seq) FROM seq_1_to_100000000000)"}


@pytest.fixture
def postgresql():
    return databases.postgresql_server()


@pytest.fixture
def relay(db):
    with Relay(db.port) as line:
        db.aim(port=line.port)
        db.fill()
        yield line


def test_a_list_too_long_to_bind_is_refused(db):
    reply = db.write("SELECT 1 WHERE 1 IN (:ids)", {"ids": [1] * 65_536})
    assert (error(reply), "at most 65535" in reply["message"]) == ("TOO_LARGE", True)


def test_an_argument_is_only_ever_a_value(db):
    db.fill()
    name = "O'Brien \\' 100% :id ? $1 库存😀"
    written = db.write("INSERT INTO things VALUES (:id, :name)", {"id": 4, "name": name})
    assert written["data"]["affected_rows"] == 1
    assert db.read("SELECT * FROM things WHERE name = :name", {"name": name})["data"] == {
        "truncated": False,
        "row_count": 1,
        "rows": [{"id": 4, "name": name}],
    }


def test_strings_and_comments_hold_no_placeholders(db):
    query = "SELECT ':a; 5%s ''?' AS \"b:c\", /* :d; ' */ :e AS e -- :f it's\n;"
    assert db.rows(query, {"e": 2**53 + 1}) == [{"b:c": ":a; 5%s '?", "e": 2**53 + 1}]


def test_a_whole_float_is_bound_as_an_integer(db):
    name = capability(db.world, query="SELECT :n AS n LIMIT :n", input_schema=schema(n="integer"))
    assert repr(db.world.call(name, {"n": 2.0})["data"]["rows"]) == "[{'n': 2}]"


def test_a_list_fills_an_in(db):
    db.fill()
    query = "SELECT count(*) AS n FROM things WHERE id IN (:some) AND id NOT IN (:none)"
    assert db.rows(query, {"some": [1, 3, 9], "none": []}) == [{"n": 2}]
    assert db.rows(query, {"some": [], "none": [1]}) == [{"n": 0}]


def test_a_read_cannot_write(db):
    db.fill()
    for query in "DELETE FROM things", "DROP TABLE things":
        assert db.read(query)["error"]["details"]["upstream_status"] == 400
    assert db.ids() == [1, 2, 3]


def test_an_endless_result_is_cut_and_marked(db):
    data = db.read(ENDLESS.get(db.kind, f"{COUNTING} SELECT i FROM n"), max_rows=2)["data"]
    assert data == {"truncated": True, "row_count": 2, "rows": [{"i": 1}, {"i": 2}]}
    assert db.read("SELECT 1 UNION SELECT 2", max_rows=2)["data"]["truncated"] is False


def test_a_cut_result_does_not_cut_the_write(db):
    db.fill()
    data = db.write("DELETE FROM things RETURNING id", max_rows=1)["data"]
    assert (data["affected_rows"], data["row_count"], data["truncated"]) == (3, 1, True)
    assert db.ids() == []


def test_the_server_stops_a_slow_query_and_a_slow_write_is_undone(db):
    db.fill()
    slow = SLOW.get(db.kind, f"({COUNTING} SELECT max(i) FROM n)")
    assert error(db.read(f"SELECT {slow}", timeout_ms=200)) == "TIMEOUT"
    reply = db.write(f"UPDATE things SET id = 9, name = {slow} WHERE id = 1", timeout_ms=500)
    assert reply["error"]["details"]["upstream_status"] == 408
    assert db.write("DELETE FROM things WHERE id = 1", timeout_ms=2000)["code"] == 0


def test_columns_with_one_name_are_all_kept(db):
    assert db.rows("SELECT 1 AS a, 2 AS a, 3 AS a_2") == [{"a": 1, "a_3": 2, "a_2": 3}]


def test_an_error_is_a_definite_refusal(db):
    db.fill()
    reply = db.write("INSERT INTO things VALUES (4, 'd'), (1, 'again')")
    assert (error(reply), reply["error"]["retryable"]) == ("UPSTREAM_ERROR", False)
    assert db.ids() == [1, 2, 3]


def test_a_write_that_must_touch_a_row_fails_when_it_touches_none(db):
    db.fill()
    query = "UPDATE things SET name = 'a' WHERE id = :id"
    assert db.write(query, {"id": 1}, evidence="affected_rows")["code"] == 0
    assert error(db.write(query, {"id": 9}, evidence="affected_rows")) == "UPSTREAM_ERROR"


@on_servers
def test_decimals_dates_and_bytes_are_exact(db):
    stamp, blob = ("timestamp", "bytea") if db.kind == "postgresql" else ("datetime(6)", "blob")
    db.write(f"CREATE TABLE things (n numeric(30, 10), d date, t {stamp}, u uuid, b {blob})")
    row = {
        "n": "12345678901234567890.0123456789",
        "d": "2026-02-28",
        "t": "2026-02-28T23:59:58.123456",
        "u": "123e4567-e89b-12d3-a456-426614174000",
    }
    db.write("INSERT INTO things VALUES (:n, :d, :t, :u, 'hi')", row)
    assert db.rows("SELECT * FROM things") == [row | {"b": "aGk="}]
    [less] = db.rows("SELECT n - :x AS n FROM things", {"x": 0.1})
    assert less["n"].rstrip("0") == "12345678901234567889.9123456789"


@on_postgresql
def test_postgresql_keeps_its_casts_quotes_and_types(db):
    query = """SELECT :n::int + 1 AS n, $x$:a'$x$ || E'\\':b' AS s, (ARRAY[1.50, 2])[1:2] AS a,
        :j::jsonb AS j, interval '1 month' AS i, 'infinity'::date AS d, 'NaN'::float AS f,
        timestamptz '2026-01-01 08:00+08' AS t, ARRAY[:b, NULL] AS b"""
    assert db.rows(query, {"n": "4", "j": {"k": [0.5]}, "b": True}) == [
        {"n": 5, "s": ":a'':b", "a": ["1.50", "2"], "j": {"k": [0.5]}, "i": "P1M"}
        | {"d": "infinity", "f": "NaN", "t": "2026-01-01T00:00:00+00:00", "b": [True, None]}
    ]


@on_postgresql
def test_a_commit_that_the_server_refuses_is_a_refusal(db):
    db.write("CREATE TABLE things (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    assert error(db.write("INSERT INTO things VALUES (1), (1)")) == "UPSTREAM_ERROR"
    assert db.ids() == []


def test_a_default_fills_a_placeholder(db):
    query = "SELECT 'all' AS a WHERE 'x' = :city OR :city IS NULL"
    city = schema(city={"type": ["string", "null"], "default": None})
    reply = db.world.call(capability(db.world, query=query, input_schema=city))
    assert reply["data"]["rows"] == [{"a": "all"}]


def test_many_calls_share_a_few_connections(db):
    name = capability(db.world, query="SELECT :n AS n LIMIT :n", input_schema=schema(n="integer"))
    with ThreadPoolExecutor(16) as callers:
        replies = callers.map(lambda n: db.world.call(name, {"n": n}), range(1, 33))
    assert [reply["data"]["rows"] for reply in replies] == [[{"n": n}] for n in range(1, 33)]


@on_mariadb
def test_a_write_that_cannot_be_rolled_back_is_unknown(db):
    db.write("CREATE TABLE things (id int PRIMARY KEY) ENGINE = MyISAM")
    assert error(db.write("INSERT INTO things VALUES (1), (1)")) == "OUTCOME_UNKNOWN"
    assert db.ids() == [1]


@on_mariadb
@pytest.mark.parametrize("engine", ["MyISAM", "Aria", "MEMORY"])
def test_a_write_cut_off_on_a_table_without_rollback_is_unknown(db, relay, engine):
    db.write(f"ALTER TABLE things ENGINE = {engine}")
    relay.cut_after = b"EXECUTE"
    assert error(db.write("DELETE FROM things")) == "OUTCOME_UNKNOWN"


@on_mariadb
@pytest.mark.parametrize("target", ["things", "things_view"])
def test_a_trigger_or_a_view_may_lead_to_a_table_without_rollback(db, relay, target):
    db.write("CREATE TABLE things_log (id int) ENGINE = MyISAM")
    db.write("CREATE VIEW things_view AS SELECT id FROM things_log")
    db.write("CREATE TRIGGER things_t AFTER INSERT ON things FOR EACH ROW DELETE FROM things_log")
    relay.cut_after = b"EXECUTE"
    assert error(db.write(f"INSERT INTO {target} (id) VALUES (9)")) == "OUTCOME_UNKNOWN"


@on_mariadb
def test_a_failed_write_whose_rollback_is_cut_off_is_unknown(db, relay):
    db.write("ALTER TABLE things ENGINE = MyISAM")
    relay.cut_after = b"ROLLBACK"
    assert error(db.write("INSERT INTO things (id) VALUES (4), (1)")) == "OUTCOME_UNKNOWN"
    assert db.ids() == [1, 2, 3, 4]


@on_mariadb
def test_a_late_write_on_a_table_without_rollback_is_unknown(db):
    db.write("CREATE TABLE things (id int) ENGINE = MyISAM")
    query = f"INSERT INTO things VALUES (1), ({SLOW['mariadb']})"
    assert error(db.write(query, timeout_ms=500)) == "OUTCOME_UNKNOWN"


@on_servers
def test_a_connection_lost_during_commit_is_unknown(db, relay):
    relay.cut_after = b"COMMIT"
    assert error(db.write("DELETE FROM things WHERE id = 1")) == "OUTCOME_UNKNOWN"
    eventually(lambda: db.ids() == [2, 3])


@on_servers
def test_a_connection_lost_before_commit_changes_nothing(db, relay):
    relay.cut_after = b"DELETE" if db.kind == "postgresql" else b"EXECUTE"
    assert error(db.write("DELETE FROM things")) == "UPSTREAM_ERROR"
    assert db.ids() == [1, 2, 3]


@on_servers
def test_a_stale_connection_is_replaced(db, relay):
    relay.cut()
    assert db.write("DELETE FROM things", retry={"max_attempts": 1})["code"] == 0


@on_servers
def test_tls_is_verified_against_the_name(db):
    trusted, options = {"ca": certificate()[0]}, "?sslmode=verify-full"
    db.aim(host="localhost", options=options, tls=trusted)
    assert db.rows("SELECT 1 AS a") == [{"a": 1}]
    for keys in {"host": "localhost"}, {"tls": trusted}:
        db.aim(options=options, **keys)
        assert "TLS" in db.read("SELECT 1")["message"]


@on_servers
def test_a_failed_login_sends_nothing_and_shows_nothing(db):
    for keys in {"password": "wr0ng"}, {"port": free_port()}:
        db.aim(**keys)
        reply = db.write("DELETE FROM things")
        assert (error(reply), reply["error"]["retryable"]) == ("UPSTREAM_ERROR", "port" in keys)
        assert "wr0ng" not in str(reply)
        assert "127.0.0.1" not in str(reply)


def probe(reveal=None, **config):
    async def once():
        connector = SqlConnector(SqlConfig.parse(config), reveal)
        try:
            await connector.probe()
        finally:
            await connector.close()
        return connector

    return asyncio.run(once())


def test_url_env_holds_the_password_too(postgresql):
    url = f"postgres://shop:{quote(PASSWORD, safe='')}@127.0.0.1:{postgresql.port}/shop"
    assert {url, PASSWORD} <= set(probe(lambda _: url, url_env="SHOP_URL").secrets)


def test_the_password_of_the_gateways_account_is_never_offered(postgresql, monkeypatch, tmp_path):
    (passfile := tmp_path / "pgpass").write_text(f"*:*:*:*:{PASSWORD.replace(':', chr(92) + ':')}")
    passfile.chmod(0o600)
    monkeypatch.setenv("PGPASSFILE", str(passfile))
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    with pytest.raises(NotSent, match="password"):
        probe(url=f"postgres://shop@127.0.0.1:{postgresql.port}/shop")


def test_a_server_outside_the_allowed_networks_is_not_dialled(postgresql):
    with override_settings(REACH_EGRESS_ALLOW=["db.test"]), pytest.raises(NotSent, match="EGRESS"):
        probe(url=f"postgres://shop@localhost:{postgresql.port}/shop")


def test_a_missing_file_is_not_created(tmp_path):
    with pytest.raises(NotSent):
        probe(url=f"sqlite:///{tmp_path}/shop.db")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://shop:secret@db.test/shop",
        "postgresql://shop:12/secret@db.test/shop",
        "postgresql://db.test/shop?password=secret",
        "postgresql://db.test/shop?hostaddr=127.0.0.1",
        "postgresql://db.test/shop?host=other.test",
        "postgresql://db.test/shop?sslkey=/srv/key",
        "mysql://db.test/shop?local_infile=1",
        "mysql://db.test:port/shop",
        "sqlite:///shop.db",
        "oracle://db.test/shop",
    ],
)
def test_a_url_names_a_server_and_no_more(url):
    with pytest.raises(ConfigError) as refusal:
        SqlConfig.parse({"url": url})
    assert "secret" not in str(refusal.value)


def test_tls_is_the_default_beyond_loopback():
    assert SqlConfig.parse_url("mysql://db.test/shop").tls == "verify-full"


@pytest.mark.parametrize("query", ["SELECT 1; SELECT 2", "SELECT 'open", "COMMIT", "-- nothing"])
def test_a_query_is_one_whole_statement(query):
    with pytest.raises(ConfigError):
        SqlOperation.parse({"query": query})


def test_no_driver_is_loaded_until_a_connector_sends():
    script = """
import sys, connectors.sql, connectors.queue, connectors.grpc
assert not {"asyncmy", "aiormq", "grpc", "google.protobuf", "sqlite3"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
