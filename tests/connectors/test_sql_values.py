"""Values on their way into and out of real PostgreSQL, MariaDB and SQLite."""

import pytest

from tests.harness import databases
from tests.harness.databases import on_mariadb, on_postgresql, on_servers
from tests.harness.servers import capability
from tests.harness.world import error, schema

db = databases.db
TEXT = {"type": "string"}
BYTES = TEXT | {"contentEncoding": "base64"}
MOMENT = TEXT | {"format": "date-time"}


def declare(db, query, effect="read", **parameters):
    """Give a function that calls this query."""
    db.declared += 1
    keys = {"query": query.replace("things", db.world.name), "input_schema": schema(**parameters)}
    name = capability(db.world, f"q{db.declared}", effect=effect, **keys)
    return lambda **arguments: db.world.call(name, arguments)


def column(reply):
    assert reply["code"] == 0, reply["message"]
    return [value for row in reply["data"]["rows"] for value in row.values()]


def refused(reply, cause):
    return error(reply) is not None and cause in reply["message"]


def table(db, columns):
    assert db.write(f"CREATE TABLE things ({columns})")["code"] == 0


@pytest.mark.parametrize(
    ("condition", "keys"),
    [
        ("name = :name OR :name IS NULL", {"default": None}),
        (":name IS NULL OR name = :name", {}),
        ("name = COALESCE(:name, name)", {}),
    ],
)
def test_an_optional_parameter_is_null_when_it_is_left_out(db, condition, keys):
    db.fill()
    find = declare(db, f"SELECT id FROM things WHERE {condition} ORDER BY id", name=TEXT | keys)
    assert column(find()) == column(find(name=None)) == [1, 2, 3]
    assert column(find(name="b")) == [2]
    [listed] = [t for t in db.world.get("/tools").json()["tools"] if t["name"].endswith("q3")]
    assert not listed["parameters"].get("required")


def test_an_optional_list_or_number_may_be_left_out(db):
    db.fill()
    query = "SELECT id FROM things WHERE (:ids IS NULL OR id IN (:ids)) ORDER BY id LIMIT :n"
    find = declare(db, query, ids="array", n={"type": "integer", "default": 2})
    assert column(find(ids="", n=None)) == [1, 2]
    assert (column(find(ids=[3])), column(find(ids=[]))) == ([3], [])


def test_a_parameter_that_the_query_does_not_test_for_null_is_required(db):
    db.fill()
    reply = declare(db, "UPDATE things SET name = :name", "write", name="string")()
    assert refused(reply, "name: is required")


def test_numbers_and_booleans_keep_their_value(db):
    table(db, "f double precision, b boolean")
    numbers = [1e-300, 1.5e-20, 1e-7, 0.1, 1e16, 1.2345678901234567e25, 1e300]
    for number in numbers:
        db.write("INSERT INTO things VALUES (:f, :b)", {"f": number, "b": number < 1})
    assert column(db.read("SELECT f FROM things ORDER BY f")) == numbers
    assert column(
        db.read("SELECT f FROM things WHERE b = :b AND f > :f", {"b": True, "f": 1e-7})
    ) == [0.1]


def test_base64_is_stored_as_its_bytes(db):
    table(db, "b bytea" if db.kind == "postgresql" else "b blob")
    add = declare(db, "INSERT INTO things VALUES (:b)", "write", b=BYTES)
    assert add(b="AP_-")["code"] == 0
    assert refused(add(b="not base64!"), "'b' must be Base64")
    among = {"type": "array", "items": BYTES}
    find = declare(db, "SELECT b, length(b) FROM things WHERE b IN (:b)", b=among)
    assert column(find(b=["AP/+", "aGk"])) == ["AP/+", 3]


@on_servers
def test_a_query_may_decode_base64_itself(db):
    decoded = "decode(:b, 'base64')" if db.kind == "postgresql" else "FROM_BASE64(:b)"
    assert column(declare(db, f"SELECT {decoded}", b=BYTES)(b="AP/+")) == ["AP/+"]


def test_a_date_takes_midnight_and_no_other_time(db):
    table(db, "d date")
    add = declare(db, "INSERT INTO things VALUES (:d)", "write", d=TEXT | {"format": "date"})
    assert add(d="2026-03-01T00:00:00.000Z")["code"] == 0
    assert refused(add(d="2026-03-01T23:30:00-08:00"), "with no time")
    assert column(db.read("SELECT d FROM things")) == ["2026-03-01"]


@on_servers
@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("2026-03-01T09:30:00.250001Z", "2026-03-01T09:30:00.250001"),
        ("2026-03-01T01:30:00.250001+08:00", "2026-02-28T17:30:00.250001"),
        ("2099-03-01 01:30:00.250001-0130", "2099-03-01T03:00:00.250001"),
        ("2026-03-01T09:30:00.250001", "2026-03-01T09:30:00.250001"),
    ],
)
def test_an_offset_is_applied_for_a_column_that_has_no_zone(db, given, stored):
    table(db, "t timestamp" if db.kind == "postgresql" else "t datetime(6)")
    assert declare(db, "INSERT INTO things VALUES (:t)", "write", t=MOMENT)(t=given)["code"] == 0
    for declared in MOMENT, TEXT:
        find = declare(db, "SELECT t FROM things WHERE t = :t", t=declared)
        assert column(find(t=given)) == [stored]


@on_servers
def test_a_timestamp_becomes_the_databases_local_time(db):
    is_postgresql = db.kind == "postgresql"
    change = "ALTER ROLE shop SET TimeZone = %s" if is_postgresql else "EXECUTE IMMEDIATE %s"
    zones = "'Asia/Shanghai'", "DEFAULT"
    if not is_postgresql:
        change = "CALL things(%s)"
        zones = "'+08:00'", "'SYSTEM'"
        db.write("CREATE PROCEDURE things(zone varchar(9)) SET GLOBAL time_zone = zone")
    assert db.write(change % zones[0])["code"] == 0
    try:
        db.aim(host="localhost")  # The zone applies to new connections.
        query = f"SELECT CAST(:t AS {'timestamp' if is_postgresql else 'datetime'})"
        reply = declare(db, query, t=MOMENT)(t="2026-03-01T20:00:00Z")
        assert column(reply) == ["2026-03-02T04:00:00"]
    finally:
        db.write(change % zones[1])


def test_a_timestamp_for_a_text_column_stays_as_it_is(db):
    db.fill()
    given = {"name": "2026-03-01T01:30:00+08:00"}
    assert db.write("INSERT INTO things VALUES (4, :name)", given)["code"] == 0
    assert db.rows("SELECT name FROM things WHERE name = :name", given) == [given]


@on_mariadb
@pytest.mark.parametrize(
    "query", ["INSERT INTO things VALUES (:t)", "DELETE FROM things WHERE t < :t"]
)
def test_a_write_never_ignores_the_offset_of_an_undeclared_timestamp(db, query):
    table(db, "t datetime")
    db.write("INSERT INTO things VALUES ('2026-03-01 05:00:00')")
    assert refused(db.write(query, {"t": "2026-03-01T09:00:00+08:00"}), "format: date-time")
    assert column(db.read("SELECT t FROM things")) == ["2026-03-01T05:00:00"]


@on_mariadb
def test_mariadb_takes_bits_enums_json_and_any_collation(db):
    table(db, "b bit(9), e enum('s', 'm'), j json, c varchar(9) COLLATE utf8mb4_unicode_ci, t time")
    row = {"b": 257, "e": "m", "j": {"a": [1]}, "c": "库存", "t": "-30:00:01"}
    db.write("INSERT INTO things VALUES (:b, :e, :j, :c, :t)", row)
    query = "SELECT b, e, JSON_VALUE(j, '$.a[0]') AS j, c, t FROM things WHERE c = :c"
    assert db.rows(query, {"c": "库存"}) == [row | {"j": "1"}]


@on_postgresql
@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("text[]", ["a,b", 'say "hi"', "back\\slash", "NULL", "", None, "{}", "库存"]),
        ("int[]", [[1, 2], [3, None]]),
        ("int[]", []),
        ("boolean[]", [True, False]),
        ("uuid[]", ["123e4567-e89b-12d3-a456-426614174000"]),
        ("jsonb[]", [{"a": 1}, [2], "three"]),
        ("jsonb", [1, {"a": None}]),
        ("things_size[]", ["small", "extra large"]),
        ("things_tags", ["a", "b"]),
        ("interval", "P1DT2H"),
    ],
)
def test_postgresql_gives_back_what_it_was_given(db, kind, value):
    db.write("CREATE TYPE things_size AS ENUM ('small', 'extra large')")
    db.write("CREATE DOMAIN things_tags AS text[]")
    table(db, f"v {kind}")
    assert column(db.write("INSERT INTO things VALUES (:v) RETURNING v", {"v": value})) == [value]
    assert column(db.read("SELECT v FROM things WHERE v = :v", {"v": value})) == [value]


@on_postgresql
def test_a_list_fills_postgresqls_any(db):
    db.fill()
    query = "SELECT id FROM things WHERE id = ANY(:ids) AND name <> ALL(:names)"
    assert db.rows(query, {"ids": [1, 3], "names": ["a"]}) == [{"id": 3}]


@on_postgresql
def test_postgresql_is_not_given_an_offset_that_it_would_ignore(db):
    assert refused(db.read("SELECT :t::time", {"t": "09:00:00+02:00"}), "no Z or offset")
    moments = {"t": ["2026-03-01T09:00:00+02:00"]}
    assert column(db.read("SELECT :t::timestamp[]", moments)) == [["2026-03-01T07:00:00"]]


@on_postgresql
def test_an_operand_before_is_null_is_still_bound(db):
    query = """SELECT '{"a": 1}'::jsonb -> :key IS NULL"""
    assert [column(db.read(query, {"key": key})) for key in "ab"] == [[False], [True]]


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
def test_sqlite_is_not_given_an_integer_past_64_bits(db):
    assert refused(db.read("SELECT :n", {"n": 2**63}), "64 bits")
