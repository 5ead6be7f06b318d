"""Large or costly input gets the same answers as small input, and its cost has a bound."""

import json
import socket
import time
from contextlib import ExitStack

import pytest

from gateway.checks.rate_limits import KEY_PREFIX
from registry import conditions
from runtime import redis
from tests.harness import Reply
from tests.harness.agents import Provider
from tests.harness.world import error, schema, shaped

ROWS = [{"id": number} for number in range(15_000)]
WITH_ROWS = schema(
    rows={"type": "array", "items": schema("id", id="integer")},
    count="integer",
    unit={"default": "kg"},
)
# Each step doubles the work, and needs almost no memory.
ENDLESS = "rows" + "|[@,@]" * 40 + "|" + "[*]" * 40 + ".id|length(@)"


def stored_result(world):
    world.upstream.reply(Reply(json={"rows": ROWS[:300]}))
    return world.call(world.read(), max_result_chars=2000)["metadata"]["result_ref"]


def mcp(world, method, params):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return world.request("POST", "/mcp", json=body).json()


def test_arguments_with_many_values_are_repaired_and_validated(world):
    name = world.write(input_schema=WITH_ROWS)
    assert world.call(name, {"Rows": ROWS, "count": "3"})["code"] == 0
    assert world.sent[0].json == {"rows": ROWS, "count": 3, "unit": "kg"}
    refused = world.call(name, {"rows": [*ROWS, {"id": "x"}]})
    assert refused["error"]["details"]["problems"][0]["path"] == "rows[15000].id"
    sent = mcp(world, "tools/call", {"name": name, "arguments": {"rows": ROWS}})
    assert not sent["result"]["isError"]


def test_many_keys_are_the_same_message_in_any_order_and_too_many_for_a_query(world):
    keys, name = [(f"k{number}", 1) for number in range(25_000)], world.write()
    world.call(name, dict(keys), message_id="m")
    assert world.call(name, dict(keys[::-1]), message_id="m")["metadata"]["replayed"]
    assert error(world.call(name, dict(keys[1:]), message_id="m")) == "IDEMPOTENCY_MISMATCH"
    assert "20000 values" in world.call(world.read(), dict(keys))["message"]
    assert len(world.sent) == 1


@pytest.mark.parametrize(
    ("tail", "code"),
    [
        ("[" * 70 + "]" * 70, "TOO_LARGE"),
        ("0.12345678901234567890123", "BAD_REQUEST"),
        ("]", "BAD_REQUEST"),
    ],
)
def test_a_body_with_many_values_is_held_to_the_same_limits(world, tail, code):
    body = json.dumps({"reach_name": world.write(), "payload": {"rows": ROWS, "tail": "TAIL"}})
    reply = shaped(world.request("POST", "/reach", content=body.replace('"TAIL"', tail)))
    assert error(reply) == code


@pytest.mark.parametrize("waits", [True, False])
def test_conditions_read_arguments_with_many_values(world, waits):
    name = world.write(input_schema=WITH_ROWS)
    when = "size(args.rows) > args.count && now > timestamp(0)"
    world.rule("_long", deny=[name], when=when)
    assert error(world.call(name, {"rows": ROWS, "count": 5}, expects_response=waits)) == "DENIED"
    reply = world.call(name, {"rows": ROWS, "count": 15_000}, expects_response=waits)
    assert world.follow(reply)["code"] == 0


@pytest.mark.parametrize(
    ("condition", "names"),
    [
        ("args.a > 1 && has(args.b.c) && args.d.startsWith('x')", {"a", "b", "d"}),
        ("user == 'kim'", set()),
        ("args.a > 1 && 'b' in args", None),
        ("args['a'] > 1", None),
        ("args . a > 1", None),
        ("args.size () > 1", None),
        ("args.all // why\n (key, key != 'a')", None),
    ],
)
def test_a_condition_is_given_only_the_arguments_that_it_can_read(condition, names):
    assert conditions.arguments_read(condition) == names


def test_mcp_refuses_many_values_outside_the_arguments(world):
    assert mcp(world, "initialize", {"capabilities": ROWS})["error"]["code"] == -32602


def test_a_path_whose_value_doubles_at_each_step_is_refused(world):
    path = "to_string([" * 21 + "rows[:9]" + "])" * 21
    reference = stored_result(world)
    assert error(shaped(world.get(f"/results/{reference}", path=path))) == "TOO_LARGE"
    assert shaped(world.get(f"/results/{reference}", path="rows[2].id"))["data"] == 2


def test_many_keys_in_another_order_are_the_same_write(world):
    name, keys = world.write(), [f"k{number}" for number in range(25_000)]
    first = world.call(name, dict.fromkeys(keys, 1), message_id="m")
    again = world.call(name, dict.fromkeys(reversed(keys), 1), message_id="m")
    assert again["metadata"]["replayed"]
    assert (first["code"], len(world.sent)) == (0, 1)


def test_an_offer_has_a_size_limit(world):
    with ExitStack() as stack:
        huge = schema(**{f"name{number}": "string" for number in range(5000)})
        assert "larger than" in Provider(world, stack, "a").register(input_schema=huge)["message"]


def test_a_query_stops_when_its_caller_leaves(world):
    reference, url = stored_result(world), world.gateway.http.base_url
    with socket.create_connection((url.host, url.port)) as leaving:
        leaving.sendall(
            f"GET /results/{reference}?path={ENDLESS} HTTP/1.1\r\nHost: {url.host}\r\n"
            f"Authorization: Bearer {world.key}\r\n\r\n".encode()
        )
        leaving.settimeout(0.5)
        with pytest.raises(TimeoutError):
            leaving.recv(1)
    # An agent has one child process, so this would wait for the first query's limits.
    started = time.monotonic()
    assert shaped(world.get(f"/results/{reference}", path="rows[2].id"))["data"] == 2
    assert time.monotonic() - started < 4


def test_work_that_is_not_a_call_has_a_rate_limit_for_each_agent(world):
    reference, other = stored_result(world), world.other_key()
    for work in ("search", "routing", "uploads", "result queries"):
        empty = {"tokens": 0, "at": time.time() + 60}
        redis.blocking_client().hset(f"{KEY_PREFIX}{work}:{world.name}:", mapping=empty)
    for response in (
        world.get("/tools", q="things"),
        world.get("/capabilities", q="things"),
        world.request("POST", "/route", json={"intent": "things"}),
        world.request("POST", "/files", content=b"text"),
        world.get(f"/results/{reference}", path="rows[0]"),
    ):
        assert error(shaped(response)) == "RATE_LIMITED"
        assert response.headers["Retry-After"] == "1"
    for name, arguments in (
        ("reach-find-tools", {"query": "things"}),
        ("reach-read-result", {"result_ref": reference}),
    ):
        assert "RATE_LIMITED" in str(
            mcp(world, "tools/call", {"name": name, "arguments": arguments})
        )
    assert world.get("/tools", other, q="things").status_code == 200
    assert world.get("/tools").status_code == 200
    assert world.call(f"{world.name}.read")["code"] == 0
