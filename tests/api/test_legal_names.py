"""Names that model vendors and MCP clients accept, and OpenAI's strict mode."""

import json
import re

import jsonschema_rs
import pytest

from registry.tool_formats import FORMATS
from tests.harness import mcp_endpoint
from tests.harness.world import error, schema

ODD = [
    "$filter",
    "filter",
    "page[size]",
    "名称",
    "数量",
    "created>",
    "created<",
    "größe",
    "$",
    "2fa",
]
ODD += ["a.b", "a_b", "X-Id", "x" * 90 + "1", "x" * 90 + "2"]
TEXT = {"type": "string"}


def definition(world, vendor):
    tool = world.get("/tools", format=vendor).json()["tools"][0]
    return tool.get("function", tool)


def parameters(world, vendor):
    tool = definition(world, vendor)
    return tool.get("parameters") or tool.get("input_schema") or tool["inputSchema"]


def execute(world, name, arguments):
    return world.call(name, arguments, path="/execute", repeat=True)


def problems(reply):
    return reply["error"]["details"]["problems"]


def test_every_format_shows_legal_names_that_reach_the_upstream_as_the_real_ones(world):
    name = world.write(input_schema=schema(*ODD, **dict.fromkeys(ODD, "string")))
    real = {name: name for name in ODD}
    for vendor in FORMATS:
        legal = r"[A-Za-z_][A-Za-z0-9_]{0,63}" if vendor == "gemini" else r"[a-zA-Z0-9_.-]{1,64}"
        shown, arguments = parameters(world, vendor), {}
        for key, member in shown["properties"].items():
            assert re.fullmatch(legal, key)
            arguments[key] = member["description"].split('"')[1] if "description" in member else key
        assert set(shown["required"]) == arguments.keys()
        assert execute(world, name, arguments)["code"] == 0
    assert world.call(name, real)["code"] == 0
    assert [request.json for request in world.sent] == [real] * (len(FORMATS) + 1)


def test_names_behind_a_reference_keep_their_descriptions_and_earlier_spellings(world):
    members = schema("a.b[c]", **{"a.b[c]": {"$ref": "#/$defs/size"}})
    size = {"type": "integer", "description": "Rows."}
    name = world.write(
        input_schema={"$ref": "#/$defs/all", "$defs": {"all": members, "size": size}}
    )

    shown = parameters(world, "mcp")["properties"]

    assert shown["a_b_c_"]["description"] == 'Stands for "a.b[c]". Rows.'
    assert jsonschema_rs.is_valid(parameters(world, "default"), {"a_b_c_": 1})
    assert execute(world, name, {"a.b_c_": 1})["code"] == 0
    assert error(execute(world, name, {"a_b_c_": 1, "a.b[c]": 2})) == "VALIDATION_ERROR"


def test_nested_names_are_replaced_only_for_gemini(world):
    row = schema("名称", "unit-price", **{"名称": "string", "unit-price": "number"})
    name = world.write(input_schema=schema(rows={"type": "array", "items": row}))
    assert parameters(world, "anthropic")["properties"]["rows"]["items"] == row
    label, price = parameters(world, "gemini")["properties"]["rows"]["items"]["properties"]

    for rows in ([{label: "a", price: 2}], json.dumps([{label: "a", price: 2}])):
        execute(world, name, {"rows": rows})
    refused = execute(world, name, {"rows": [{price: 2}]})

    assert [sent.json for sent in world.sent] == [{"rows": [{"名称": "a", "unit-price": 2}]}] * 2
    assert problems(refused) == [{"path": f"rows[0].{label}", "message": "is required"}]


def test_an_error_names_what_the_caller_was_shown(world):
    name = world.write(input_schema=schema("名称", **{"名称": "string", "page[size]": "integer"}))
    label, size = parameters(world, "mcp")["properties"]

    said = mcp_endpoint.words(mcp_endpoint.call(world, name, {size: "x", "other": 1}))

    assert f"{label}: is required" in said
    assert f"{size}: must be" in said
    assert f'takes "{size}", "{label}"' in said
    assert "名称" not in said
    assert problems(world.call(name, {}))[0]["path"] == "名称"


def test_a_sensitive_argument_is_masked_under_its_substitute(world):
    name = world.write(input_schema=schema("id", id="integer", 暗号=TEXT | {"writeOnly": True}))
    _, secret = parameters(world, "openai")["properties"]

    assert error(execute(world, name, {secret: "open sesame"})) == "VALIDATION_ERROR"
    assert world.records()[-1].input_args == {secret: "[masked]"}


def test_a_long_tool_name_leaves_room_for_the_servers_name_in_cursor(world):
    names = [
        world.read(f"list_all_the_{kind}_comments_of_a_pull_request", endpoint=f"/{kind}")
        for kind in ("new", "old")
    ]
    tools = mcp_endpoint.ask(world, "tools/list")["tools"][:2]

    for name, tool in zip(names, tools, strict=True):
        assert len(f"agent-reach:{tool['name']}") <= 60
        assert name in tool["description"]
        assert not mcp_endpoint.call(world, tool["name"])["isError"]
        assert not mcp_endpoint.call(world, name)["isError"]

    assert [request.path for request in world.sent] == ["/new", "/new", "/old", "/old"]


def test_a_strict_tools_nulls_are_not_sent(world):
    row = schema("sku", sku="string", unit={"enum": ["kg", "t"]})
    members = {"$top": {"type": "integer", "default": 5}, "rows": {"type": "array", "items": row}}
    name = world.write(input_schema=schema("rows", note=TEXT | {"maxLength": 9}, **members))
    arguments = {"_top": None, "note": None, "rows": [{"sku": "A", "unit": None}]}

    tool = definition(world, "openai-responses-strict")

    assert (tool["strict"], "maxLength" in json.dumps(tool)) == (True, False)
    assert jsonschema_rs.is_valid(tool["parameters"], arguments)
    assert not jsonschema_rs.is_valid(tool["parameters"], arguments | {"rows": [{"sku": "A"}]})
    assert execute(world, name, arguments)["code"] == 0
    assert world.sent[0].json == {"$top": 5, "rows": [{"sku": "A"}]}


@pytest.mark.parametrize(
    "member",
    [
        {},
        {"type": "object"},
        {"type": "array"},
        {"type": ["string", "null"]},
        {"properties": {"a": TEXT}, "additionalProperties": TEXT},
        {"enum": list(range(1001))},
        {"$ref": "#"},
    ],
    ids=["any", "free-form", "any items", "null is a value", "map", "long enum", "recursive"],
)
def test_a_tool_that_cannot_be_strict_is_listed_as_it_is(world, member):
    world.write(input_schema=schema(x=member))
    assert definition(world, "openai-strict") == definition(world, "openai") | {"strict": False}
