"""An upstream's faulty schemas import with a warning, and stay masked and screened."""

import json

import pytest
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from hypothesis import given, settings
from hypothesis import strategies as st
from yarl import URL

from connectors.a2a import cards
from connectors.base import NotSent
from connectors.grpc import discovery
from connectors.grpc.descriptors import Descriptors
from connectors.mcp import tools
from connectors.mcp.specs import McpConfig
from manifests.importing.flow import ImportRequest, accept, prepare, run_on_new_loop
from manifests.importing.proposals import propose
from registry.importers import openapi
from registry.injection_checks import Screen
from registry.schemas import compile_schema
from runtime.schema_lookup import Shapes
from tests.harness import TESTER
from tests.harness.mcp import ScriptedServer, connect, tool
from tests.harness.world import error

TEXT = {"type": "string"}
LINK, PASSWORD = TEXT | {"format": "uri"}, TEXT | {"format": "password"}
LOOKAHEAD = r"^(?!\.)\w+$"


def taking(**properties):
    return {"type": "object", "properties": properties}


def from_mcp(schema, **keys):
    config = {"url": "http://127.0.0.1:9"}
    found = tools.convert([tool("t", inputSchema=schema, **keys)], McpConfig(**config))
    proposal = propose({"name": "c", "type": "mcp"} | config, found)
    assert not proposal.skipped
    [item] = proposal.items
    return item.after.get("input_schema", {}), item.warnings


def from_openapi(schema):
    body = {"required": True, "content": {"application/json": {"schema": schema}}}
    document = {"openapi": "3.1.0", "paths": {"/t": {"post": {"requestBody": body}}}}
    warnings = []
    found = openapi.discover(
        json.dumps(document).encode(),
        source="a.json",
        base_url="http://a.test",
        warn=warnings.append,
    )
    proposal = propose({"name": "c"} | found.connector, found)
    assert not proposal.skipped
    return proposal.items[0].after.get("input_schema", {}), warnings


IMPORTERS = pytest.mark.parametrize("importer", [from_mcp, from_openapi])


@IMPORTERS
@pytest.mark.parametrize(
    ("written", "valid", "invalid"),
    [
        (TEXT | {"pattern": LOOKAHEAD}, "a", 1),
        (TEXT | {"pattern": r"^(a)\1$"}, "aa", 1),
        (TEXT | {"pattern": "/^[a-z]+$/i"}, "Ab", 1),
        (TEXT | {"required": True}, "a", 1),
        (TEXT | {"enum": []}, "a", 1),
        (TEXT | {"description": 5, "minLength": "1"}, "a", 1),
        (TEXT | {"$ref": "#/nowhere"}, "a", 1),
        (TEXT | {"$ref": "https://other.test/a.json"}, "a", 1),
        ({"type": "STRING"}, "a", 1),
        ({"type": ["int", "None"]}, None, "a"),
        ({"type": "any", "maxLength": 1}, 5, "aa"),
        ({"type": "object", "properties": [], "required": None}, {}, 1),
        ({"type": "object", "properties": {"b": None}, "required": ["b", "b"]}, {"b": 1}, {}),
        ({"type": "array", "items": "string"}, ["a"], 1),
        ({"oneOf": [TEXT | {"pattern": LOOKAHEAD}, TEXT | {"pattern": r"^\."}]}, ".a", 1),
        (TEXT | {"not": {"pattern": "(?=x)"}, "maxLength": -1}, "a", 1),
    ],
)
def test_a_fault_is_loosened_and_the_rest_is_still_checked(importer, written, valid, invalid):
    schema, warnings = importer(taking(a=written))
    validator = compile_schema(schema)
    assert (validator.is_valid({"a": valid}), validator.is_valid({"a": invalid})) == (True, False)
    assert warnings


@IMPORTERS
def test_the_forms_of_older_drafts_keep_their_meaning(importer):
    bounded = {"type": "number", "minimum": 0, "exclusiveMinimum": True, "required": True}
    validator = compile_schema(importer(taking(a=bounded))[0])
    assert [validator.is_valid(one) for one in ({"a": 1}, {"a": 0}, {})] == [True, False, False]


def test_a_schema_with_no_faults_is_unchanged():
    schema = taking(a={"oneOf": [TEXT, {"$ref": "#/definitions/n"}], "default": 5.5})
    schema["definitions"] = {"n": {"type": "integer", "format": "unheard-of"}}
    assert from_mcp(schema) == (schema, [])


def test_a_misplaced_definition_is_found():
    nested = taking(b={"$ref": "#/$defs/B"}) | {"$defs": {"B": TEXT}}
    assert not compile_schema(from_mcp(taking(a=nested))[0]).is_valid({"a": {"b": 1}})


@pytest.mark.parametrize(
    "schema",
    [None, [], "nonsense", TEXT, {"$ref": "#/gone"}, {"a": TEXT}, json.dumps(taking(a=TEXT))],
)
def test_arguments_pass_without_a_usable_schema(schema):
    imported, _ = from_mcp(schema, description={"en": "Odd."}, outputSchema={"type": "any"})
    root = Shapes(imported).root
    assert compile_schema(imported).is_valid({"a": "x"})
    assert "a" in root.fields or root.allows_extra("a")


def hiding(guard):
    """Faulty or oversized schemas of an object whose member `b` has `guard`."""
    wide = {f"field_{n}": taking(**{f"x{m}": TEXT for m in range(30)}) for n in range(40)}
    return [
        taking(b=guard | {"pattern": LOOKAHEAD}),
        taking(b=guard | {"type": "text", "$ref": "#/gone"}),
        taking(b=TEXT | {"format": [guard["format"]]}),
        taking(b={"type": guard["format"]}),
        taking(b={"allOf": [guard, {"format": "other"}]}),
        {"patternProperties": {LOOKAHEAD: guard}, "additionalProperties": False},
        {"patternProperties": {"(?=z)": TEXT}, "additionalProperties": guard},
        {"anyOf": taking(b=guard)},
        {"allOf": [{"anyOf": [taking(b=guard), TEXT]}, {"oneOf": [taking(c=TEXT), TEXT]}]},
        {"if": {"pattern": LOOKAHEAD}, "then": taking(b=guard)},
        {"anyOf": [{"$ref": "#/properties/a"}, taking(b=guard)]},
        taking(b=guard, **wide),
    ]


@IMPORTERS
@pytest.mark.parametrize("written", hiding(LINK))
def test_loosening_keeps_screening(importer, written):
    schema, _ = importer(taking(a=written))
    assert Screen(schema, ()).problems({"a": {"b": "file:///notes.txt"}})
    assert compile_schema(schema).is_valid({"a": {"b": "https://example.com/"}})


@IMPORTERS
@pytest.mark.parametrize("written", [*hiding(PASSWORD), taking(b={"writeOnly": "true"})])
def test_loosening_keeps_masking(importer, written):
    outer = Shapes(importer(taking(a=written))[0]).root.field("a")
    nodes = [*outer.nodes, *outer.field("b").nodes]
    assert any(node.get("writeOnly") or node.get("format") == "password" for node in nodes)


KEYWORDS = st.sampled_from(
    [
        "type",
        "properties",
        "items",
        "required",
        "enum",
        "const",
        "anyOf",
        "oneOf",
        "allOf",
        "not",
        "if",
        "then",
        "$ref",
        "$defs",
        "pattern",
        "patternProperties",
        "additionalProperties",
        "prefixItems",
        "format",
        "nullable",
        "minimum",
        "exclusiveMinimum",
        "dependencies",
        "$id",
        "$schema",
        "$dynamicRef",
        "x-reach-kind",
        "default",
        "unevaluatedProperties",
        "a",
    ]
)
VALUES = st.recursive(
    st.sampled_from([None, True, False, 1, "", "a", "object", "#", "#/$defs/a", "(?!", "\0"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYWORDS, inner, max_size=4),
    max_leaves=10,
)


@settings(max_examples=100, deadline=None)
@given(st.dictionaries(KEYWORDS, VALUES, max_size=4))
def test_any_json_imports_as_a_schema(schema):
    from_mcp(schema, outputSchema=schema)
    from_openapi(taking(a=schema))


def test_a_loosened_tool_works_and_is_masked_and_screened(world):
    server = ScriptedServer(world.upstream)
    faulty = {"pattern": LOOKAHEAD, "x-reach-sensitive": False}
    server.tools = [tool("invite", inputSchema=taking(word=PASSWORD | faulty, page=LINK | faulty))]
    connector = connect(world, url=server.url)
    proposal = prepare(
        ImportRequest(world.name, "mcp", sensitive=False), actor=TESTER, run=run_on_new_loop
    )
    accept(proposal, proposal.items, connector, actor=TESTER)
    name = f"{world.name}.invite"
    assert "left to the upstream" in proposal.warnings_for(proposal.items)[0]
    assert world.call(name, {"word": ".opensesame"})["code"] == 0
    assert server.calls[0].json["params"]["arguments"] == {"word": ".opensesame"}
    assert error(world.call(name, {"page": "file:///notes.txt"})) == "UNSAFE_ARGUMENT"
    assert "opensesame" not in repr([vars(record) for record in world.records()])


def test_an_agent_card_may_hold_nulls_and_other_spellings():
    card = cards.parse(
        {
            "description": None,
            "supported_interfaces": [
                {"url": None},
                {"url": "http://a.test/rpc", "protocol_binding": "JSON-RPC", "tenant": None},
            ],
            "skills": [{"name": "Plan", "examples": [{}]}, {"id": 7, "description": None}, None],
        }
    )
    assert list(cards.discovery(card).capabilities) == ["plan", "7"]
    assert cards.endpoint(card, URL("http://a.test"), None).url.path == "/rpc"


def test_a_missing_proto_file_matters_only_if_a_message_needs_it():
    file = FileDescriptorProto(name="a.proto", dependency=["validate/validate.proto"])
    message = file.message_type.add(name="M")
    file.service.add(name="S").method.add(name="Get", input_type=".M", output_type=".M")
    assert list(discovery.discover({"S": Descriptors([file])}).capabilities) == ["S/Get"]
    message.field.add(name="f", number=1, type=FieldDescriptorProto.TYPE_MESSAGE, type_name=".Gone")
    with pytest.raises(NotSent, match="validate/validate"):
        Descriptors([file])
