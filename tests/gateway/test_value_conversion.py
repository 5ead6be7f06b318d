"""How a value that a model sends is written for an HTTP upstream, or why it is refused."""

import pytest

from tests.harness.world import error, schema

TEXT = {"type": "string"}


@pytest.mark.parametrize(
    "node",
    [
        {"type": "integer"},
        {"type": ["boolean", "null"]},
        {"type": "array"},
        TEXT | {"enum": ["short", "full"]},
        TEXT | {"minLength": 1},
        TEXT | {"pattern": "^[0-9]+$"},
        TEXT | {"format": "date-time"},
        {"anyOf": [TEXT | {"format": "uuid"}, {"type": "null"}]},
    ],
)
def test_an_empty_string_is_left_out_where_it_is_optional_and_cannot_be_a_value(world, node):
    name = world.write(input_schema=schema(a=node, inner=schema(b=node), note="string"))
    assert world.call(name, {"a": "", "inner": {"b": ""}, "note": ""})["code"] == 0
    assert world.sent[0].json == {"inner": {}, "note": ""}


def test_an_empty_string_is_kept_where_the_schema_admits_it(world):
    either = {"anyOf": [{"type": "integer"}, {"enum": [""]}]}
    name = world.write(input_schema=schema(a=either, mail=TEXT | {"format": "email"}, n="integer"))
    world.call(name, {"a": "", "mail": "", "n": ""})
    assert world.sent[0].json == {"a": "", "mail": ""}


def test_an_empty_string_takes_the_default_and_never_stands_for_a_required_value(world):
    day = TEXT | {"format": "date", "default": "2026-01-01"}
    name = world.read(input_schema=schema("id", id="integer", day=day))
    assert "id: must be of type integer" in world.call(name, {"id": ""})["message"]
    world.call(name, {"id": 1, "day": ""})
    assert [request.query_string for request in world.sent] == ["id=1&day=2026-01-01"]


def test_numbers_and_null_written_as_text_are_read(world):
    name = world.write(input_schema=schema(a="integer", b={"type": ["integer", "null"]}))
    world.call(name, {"a": "42.0", "b": "null"})
    assert world.sent[0].body == b'{"a":42,"b":null}'


@pytest.mark.parametrize(
    ("kind", "value", "text"),
    [
        ("integer", 42.0, "42"),
        ("integer", 1e6, "1000000"),
        ("number", 1e-7, "0.0000001"),
        ("number", -1.5e21, "-1500000000000000000000"),
        ("number", 19.9, "19.9"),
        ("boolean", False, "false"),
    ],
)
@pytest.mark.parametrize("body", ["form", "multipart", "xml"])
def test_a_scalar_is_written_alike_in_every_place(world, body, kind, value, text):
    send = {"q": {"to": "query"}, "h": {"to": "header"}, "c": {"to": "cookie"}}
    keys = {"send": send, "input_schema": schema(**dict.fromkeys("pqhcb", kind))}
    world.call(world.write(endpoint="/{p}", body=body, **keys), dict.fromkeys("pqhcb", value))
    [request] = world.sent
    assert (request.path, request.query_string) == (f"/{text}", f"q={text}")
    assert (request.headers["h"], request.headers["Cookie"]) == (text, f"c={text}")
    written = {"form": f"b={text}", "multipart": f"\r\n{text}\r\n", "xml": f"<b>{text}</b>"}
    assert written[body].encode() in request.body


def test_xml_leaves_out_a_null_and_keeps_an_empty_string(world):
    world.call(world.write(body="xml"), {"a": None, "b": "", "c": {"@id": None, "d": [1, None]}})
    assert world.sent[0].body.endswith(b"<xml><b></b><c><d>1</d></c></xml>")


@pytest.mark.parametrize(
    ("keys", "arguments", "cause"),
    [
        ({"send": {"v": {"to": "query", "style": "pipeDelimited"}}}, {"v": ["a|b"]}, "'|'"),
        ({"send": {"v": {"to": "query", "style": "spaceDelimited"}}}, {"v": ["a b"]}, "' '"),
        ({"send": {"v": {"to": "header"}}}, {"v": ["a,b", "c"]}, "','"),
        ({"body": "xml"}, {"v": [[1, 2]]}, "inside a list"),
        ({"body": "xml"}, {"v": {"@id": [1]}}, "single value"),
        ({"method": "DELETE"}, {"v": []}, "at least one item"),
    ],
)
def test_a_value_that_would_arrive_with_another_meaning_is_not_sent(world, keys, arguments, cause):
    reply = world.call(world.write(input_schema=schema("v", v={}), **keys), arguments)
    assert (error(reply) is not None, world.sent) == (True, [])
    assert cause in reply["message"]
