"""The envelope, names and arguments, through /reach and /execute."""

import json

import pytest

from tests.harness import Reply
from tests.harness.world import error, schema, shaped

STOCK = schema("sku", sku="string", limit="integer", site={"type": "string", "default": "WH-01"})


def post(world, body, path="/reach", **options):
    return shaped(world.request("POST", path, content=body, **options))


def test_a_read_returns_the_upstreams_data_in_the_one_shape(world):
    name = world.read(endpoint="/stock/{sku}", input_schema=STOCK)
    world.upstream.reply(Reply(json={"quantity": 42}))

    reply = world.call(name, {"sku": "A-1"}, metadata={"trace_id": "t-1"})

    assert (reply["code"], reply["status"], reply["data"]) == (0, "ok", {"quantity": 42})
    assert reply["metadata"].keys() == {
        "call_id",
        "trace_id",
        "duration_ms",
        "source_connector",
        "version",
    }
    assert (reply["metadata"]["trace_id"], reply["metadata"]["version"]) == ("t-1", 1)
    assert (world.sent[0].path, world.sent[0].query_string) == ("/stock/A-1", "site=WH-01")


def test_execute_takes_a_models_tool_call_as_it_came(world):
    world.read("query_stock", input_schema=STOCK)
    body = {"tool_name": f"{world.name}__query_stock", "arguments": '{"sku": "A-1"}'}

    assert post(world, json.dumps(body), "/execute")["code"] == 0
    assert world.sent[0].query["sku"] == "A-1"


@pytest.mark.parametrize("spelling", ["queryStock", "QUERY_STOCK", "query__stock", "Query-Stock "])
def test_a_name_is_forgiven_its_case_and_separators(world, spelling):
    world.read("query_stock")
    assert world.call(f"{world.name}.{spelling}")["code"] == 0


def test_a_near_miss_is_suggested_and_never_run(world):
    name = world.read("query_stock")

    reply = world.call(f"{world.name}.query_stok")

    assert (error(reply), reply["error"]["details"]["suggestions"]) == ("NOT_FOUND", [name])
    assert name in reply["message"]
    assert not world.sent


def test_a_long_name_has_a_short_tool_name_that_every_endpoint_accepts(world):
    world.read("very_long_" * 8 + "one", endpoint="/one")
    world.read("very_long_" * 8 + "two", endpoint="/two")

    tool_names = [tool["name"] for tool in world.get("/tools", builtins=False).json()["tools"]]

    assert all(len(name) == 64 for name in tool_names)
    assert [world.call(name)["code"] for name in tool_names] == [0, 0]
    assert [request.path for request in world.sent] == ["/one", "/two"]


def test_arguments_are_repaired_before_they_are_sent(world):
    name = world.write(input_schema=STOCK, aliases={"sku": ["item_no"]})
    world.call(name, {"item_no": "A-1", "Limit": "5"})
    assert world.sent[0].json == {"sku": "A-1", "limit": 5, "site": "WH-01"}


def test_every_problem_with_the_arguments_is_listed(world):
    reply = world.call(world.read(input_schema=STOCK), {"limit": "many"})

    assert error(reply) == "VALIDATION_ERROR"
    assert {p["path"] for p in reply["error"]["details"]["problems"]} == {"sku", "limit"}
    assert "sku" in reply["message"]
    assert not world.sent


def test_an_undeclared_argument_is_dropped_from_a_read_and_refused_in_a_write(world):
    given = {"sku": "A-1", "colour": "red"}

    read = world.call(world.read(input_schema=STOCK), given)
    write = world.call(world.write(input_schema=STOCK), given)

    assert read["metadata"]["dropped"] == ["colour"]
    assert "colour" in read["message"]
    assert error(write) == "VALIDATION_ERROR"
    assert [request.query_string for request in world.sent] == ["sku=A-1&site=WH-01"]


def test_an_argument_of_the_endpoint_is_required_even_if_the_schema_forgets(world):
    name = world.read(endpoint="/stock/{sku}", input_schema=schema(sku="string"))
    assert error(world.call(name)) == "VALIDATION_ERROR"


def test_a_fixed_argument_is_always_sent_never_shown_and_cannot_be_overridden(world):
    name = world.write(input_schema=schema(channel="string"), fixed={"channel": "agent"})

    assert error(world.call(name, {"Channel": "human"})) == "VALIDATION_ERROR"
    assert world.call(name)["code"] == 0
    assert [request.json for request in world.sent] == [{"channel": "agent"}]
    assert "channel" not in world.get("/tools").text


@pytest.mark.parametrize("arguments", ['{"sku": ', "[1]", [1], 7])
def test_arguments_that_are_not_an_object_are_the_models_to_correct(world, arguments):
    assert error(world.call(world.read(), arguments)) == "VALIDATION_ERROR"


def test_the_other_spellings_of_the_envelope_are_understood(world):
    body = {"action": world.write(), "idempotency_key": 7, "max_depth": 2, "trace_id": "t-9"}
    body |= {"sender": world.name, "receiver": world.name}

    first, again = (post(world, json.dumps(body)) for _ in range(2))

    assert (first["code"], first["metadata"]["trace_id"]) == (0, "t-9")
    assert again["metadata"]["replayed"] is True


def test_a_traceparent_header_gives_the_trace_id(world):
    headers = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
    reply = post(world, json.dumps({"reach_name": world.read()}), headers=headers)
    assert reply["metadata"]["trace_id"] == "ab" * 16


@pytest.mark.parametrize("field", ["sender", "receiver"])
def test_a_sender_or_receiver_must_be_the_true_one(world, field):
    assert error(world.call(world.read(), **{field: "someone_else"})) == "DENIED"


def test_a_body_saved_with_a_byte_order_mark_is_read(world):
    assert post(world, json.dumps({"reach_name": world.read()}).encode("utf-8-sig"))["code"] == 0


BAD_BODIES = {
    "empty": (b"", "BAD_REQUEST"),
    "cut short": (b'{"reach_name": "NAME"', "BAD_REQUEST"),
    "not an object": (b'["NAME"]', "BAD_REQUEST"),
    "no name": (b"{}", "BAD_REQUEST"),
    "two names": (b'{"reach_name": "NAME", "action": "other"}', "BAD_REQUEST"),
    "a misspelt field": (b'{"reach_name": "NAME", "mesage_id": "1"}', "BAD_REQUEST"),
    "a wrong type": (b'{"reach_name": "NAME", "ttl": "soon"}', "BAD_REQUEST"),
    "a huge id": (b'{"reach_name": "NAME", "trace_id": "%s"}' % (b"x" * 9000), "BAD_REQUEST"),
    "not UTF-8": (b'{"reach_name": "NAME", "payload": {"a": "\xff"}}', "BAD_REQUEST"),
    "NaN": (b'{"reach_name": "NAME", "payload": {"a": NaN}}', "BAD_REQUEST"),
    "a huge number": (b'{"reach_name": "NAME", "payload": {"a": 1e999}}', "BAD_REQUEST"),
    "a number that would lose digits": (
        b'{"reach_name": "NAME", "payload": {"a": 12345678901234567.89}}',
        "BAD_REQUEST",
    ),
    "NUL": (rb'{"reach_name": "NAME", "payload": {"a": "\u0000"}}', "BAD_REQUEST"),
    "NUL in a string of arguments": (
        rb'{"reach_name": "NAME", "payload": "{\"a\": \"\\u0000\"}"}',
        "BAD_REQUEST",
    ),
    "a lone surrogate": (rb'{"reach_name": "NAME", "payload": {"a": "\ud800"}}', "BAD_REQUEST"),
    "deep": (b'{"reach_name": "NAME", "payload": %s}' % (b"[" * 64 + b"]" * 64), "TOO_LARGE"),
    "very deep": (b"[" * 1_000_000, "TOO_LARGE"),
    "huge": (b'{"reach_name": "NAME", "payload": {"a": "%s"}}' % (b"x" * 5_000_000), "TOO_LARGE"),
}


@pytest.mark.parametrize("kind", BAD_BODIES)
def test_a_bad_body_is_refused_audited_and_changes_nothing(world, kind):
    body, code = BAD_BODIES[kind]

    assert error(post(world, body.replace(b"NAME", world.write().encode()))) == code
    assert [record.error_code for record in world.records()] == [code]
    assert not world.sent


def test_a_backslash_before_u0000_is_only_text(world):
    world.call(world.write(), {"code": r"\u0000"})
    assert world.sent[0].json == {"code": r"\u0000"}


def test_a_double_spelled_in_full_is_passed_on(world):
    post(world, f'{{"reach_name": "{world.write()}", "payload": {{"a": 0.10000000000000001}}}}')
    assert world.sent[0].json == {"a": 0.1}


def test_a_header_that_cannot_be_parsed_is_refused(world):
    headers = {"Content-Type": "a/b; x*=bogus''%41"}
    assert error(post(world, b"{}", headers=headers)) == "BAD_REQUEST"


def test_a_wrong_method_gets_the_one_shape_too(world):
    response = world.get("/reach")
    assert (shaped(response)["code"], response.headers["Allow"]) == (405, "POST")


def test_large_arguments_are_repaired_and_refused_as_small_ones_are(world):
    counts = {"type": "array", "items": {"type": "integer"}}
    name = world.write(input_schema={"type": "object", "properties": {"counts": counts}})
    assert error(world.call(name, {"counts": ["5"] * 30_000 + ["x"]})) == "VALIDATION_ERROR"
    assert world.call(name, {"counts": ["5"] * 30_000})["code"] == 0
    assert [request.json for request in world.sent] == [{"counts": [5] * 30_000}]
