import copy
import json

import pytest

from registry.arguments import ArgumentRules
from registry.schemas import check_schema, compile_schema
from registry.specs import CapabilitySpec
from registry.tool_formats import FORMATS, tool_definition

STRING = {"type": "string"}
STOCK = {"type": "object", "properties": {"sku": STRING}, "required": ["sku"]}
NAMED = {"name": "stock__get", "description": "Stock on hand."}


def define(vendor, schema=STOCK, effect="read", output_schema=None):
    spec = CapabilitySpec.model_construct(
        name="stock.get",
        description=NAMED["description"],
        input_schema=schema,
        effect=effect,
        output_schema=output_schema,
    )
    return tool_definition(vendor, spec, version=3)


def parameters(vendor, schema):
    tool = define(vendor, schema)
    tool = tool.get("function", tool)
    return tool.get("parameters") or tool.get("input_schema") or tool["inputSchema"]


def test_each_vendor_has_its_envelope():
    assert define("default") == {**NAMED, "parameters": STOCK, "version": 3}
    assert define("openai") == {"type": "function", "function": {**NAMED, "parameters": STOCK}}
    responses = {"type": "function", **NAMED, "parameters": STOCK, "strict": False}
    strict = {"parameters": STOCK | {"additionalProperties": False}, "strict": True}
    assert define("openai-responses") == responses
    assert define("openai-responses-strict") == responses | strict
    assert define("openai-strict") == {"type": "function", "function": NAMED | strict}
    assert define("anthropic") == {**NAMED, "input_schema": STOCK}
    assert define("gemini") == {**NAMED, "parameters": STOCK}
    assert define("mcp")["inputSchema"] == STOCK


def test_an_unknown_format_is_refused():
    with pytest.raises(ValueError, match="openai"):
        define("other")


@pytest.mark.parametrize(
    ("effect", "read_only", "idempotent"),
    [("read", True, True), ("idempotent_write", False, True), ("write", False, False)],
)
def test_mcp_annotations_follow_the_effect(effect, read_only, idempotent):
    assert define("mcp", effect=effect)["annotations"] == {
        "readOnlyHint": read_only,
        "destructiveHint": not read_only,
        "idempotentHint": idempotent,
    }


def test_mcp_shows_an_output_schema_only_for_an_object():
    assert define("mcp", output_schema=STOCK)["outputSchema"]["properties"] == {"sku": STRING}
    assert "outputSchema" not in define("mcp", output_schema={"type": "array"})


@pytest.mark.parametrize("vendor", FORMATS)
def test_marks_are_hidden_and_the_schema_is_left_alone(vendor):
    marked = {**STRING, "x-reach-kind": "path", "x-reach-sensitive": True}
    schema = {"properties": {"files": {"type": "array", "items": marked}}}
    before = copy.deepcopy(schema)
    assert "x-reach" not in json.dumps(define(vendor, schema, output_schema={**STOCK, **schema}))
    assert schema == before


@pytest.mark.parametrize("vendor", ["openai", "anthropic", "gemini", "mcp"])
def test_the_root_becomes_a_plain_object(vendor):
    schema = {
        "allOf": [{"$ref": "#/$defs/stock"}],
        "oneOf": [
            {"properties": {"site": STRING, "bin": STRING}, "required": ["site", "bin"]},
            {"properties": {"site": STRING}, "required": ["site"]},
        ],
        "not": {"required": ["other"]},
        "$defs": {"stock": STOCK},
    }
    assert parameters(vendor, schema) == {
        "type": "object",
        "properties": {"sku": STRING, "site": STRING, "bin": STRING},
        "required": ["sku", "site"],
    }


def test_no_arguments():
    assert parameters("openai", {}) == {"type": "object", "properties": {}}
    assert define("gemini", {}) == NAMED


def test_openai_gets_items_for_every_array_and_null_for_nullable():
    shown = parameters("openai", {"properties": {"x": {"type": "array", "nullable": True}}})
    assert shown["properties"]["x"] == {"type": ["array", "null"], "items": {}}


def test_an_older_draft_is_shown_as_the_current_one():
    pair = {"items": [STRING, {"minimum": 0, "exclusiveMinimum": True}]}
    schema = {"$schema": "http://json-schema.org/draft-04/schema#", "properties": {"x": pair}}
    assert parameters("anthropic", schema) == {
        "type": "object",
        "properties": {"x": {"prefixItems": [STRING, {"exclusiveMinimum": 0}], "items": {}}},
    }


def test_recursive_references_still_resolve():
    shown = parameters("anthropic", {"properties": {"sku": STRING, "parent": {"$ref": "#"}}})
    check_schema(shown)
    assert not compile_schema(shown).is_valid({"parent": {"parent": {"sku": 1}}})


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ({"type": ["string", "null"]}, {**STRING, "nullable": True}),
        ({"anyOf": [STRING, {"type": "null"}]}, {**STRING, "nullable": True}),
        ({"oneOf": [STRING, {"type": "integer"}]}, {"anyOf": [STRING, {"type": "integer"}]}),
        ({"const": "a"}, {**STRING, "enum": ["a"]}),
        ({"enum": [1, 2]}, {"type": "integer", "description": "One of 1, 2."}),
        ({**STRING, "format": "uri", "examples": ["a"]}, STRING),
        ({**STRING, "default": "a"}, {**STRING, "description": 'Default: "a".'}),
        ({"type": "array"}, {"type": "array", "items": STRING}),
        ({**STOCK, "additionalProperties": False}, STOCK),
        ({"type": "object"}, {**STRING, "description": "A JSON object, written as a string."}),
    ],
)
def test_gemini_gets_only_its_subset(schema, expected):
    assert parameters("gemini", {"properties": {"x": schema}})["properties"]["x"] == expected


def test_gemini_gets_a_bounded_copy_of_a_recursive_schema():
    schema = {"properties": {f"branch{number}": {"$ref": "#"} for number in range(12)}}
    text = json.dumps(parameters("gemini", schema))
    assert "$ref" not in text
    assert len(text) < 50_000


@pytest.mark.parametrize("vendor", ["anthropic", "gemini"])
def test_a_name_that_the_vendor_refuses_is_respelt_and_understood(vendor):
    schema = {"properties": {"page[size]": STRING}, "required": ["page[size]"]}
    shown = parameters(vendor, schema)
    assert list(shown["properties"]) == shown["required"] == ["page_size_"]
    rules = ArgumentRules(schema, {}, (), False)
    assert rules.prepare({"page_size_": "5"}) == ({"page[size]": "5"}, [])
