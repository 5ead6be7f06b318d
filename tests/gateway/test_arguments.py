import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from registry.arguments import ArgumentRules, InvalidArguments, declared_names
from registry.schemas import compile_schema

INTEGER = {"type": "integer"}
NUMBER = {"type": "number"}
STRING = {"type": "string"}
NULL = {"type": "null"}


def obj(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def array(items):
    return {"type": "array", "items": items}


ORDER = {
    **obj(
        ["order_id"],
        order_id=STRING,
        limit={"type": "integer", "default": 10, "maximum": 100},
        unit={"enum": ["celsius", "fahrenheit"]},
        items=array({"$ref": "#/$defs/line"}),
    ),
    "$defs": {"line": obj(["item_sku"], item_sku=STRING, count=INTEGER)},
}


def prepare(schema, arguments, *, aliases=None, fixed=(), read=False):
    return ArgumentRules(schema, aliases or {}, fixed, read).prepare(arguments)


def final(schema, arguments, **options):
    return prepare(schema, arguments, **options)[0]


def problems(schema, arguments, **options):
    with pytest.raises(InvalidArguments) as refusal:
        prepare(schema, arguments, **options)
    return {each["path"]: each["message"] for each in refusal.value.problems}


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        (INTEGER, "5", 5),
        (INTEGER, "-12", -12),
        (INTEGER, "9007199254740993", 9007199254740993),
        (NUMBER, "9007199254740993", 9007199254740993),
        (NUMBER, "19.90", 19.9),
        ({"type": "boolean"}, "true", True),
        ({"type": "boolean"}, "False", False),
        ({"enum": [1, 2]}, "2", 2),
        (array(INTEGER), '[1, "2"]', [1, 2]),
        (obj(n=INTEGER, note=STRING), '{"n": "1", "note": null}', {"n": 1}),
        ({"allOf": [{"minimum": 1}, INTEGER]}, "5", 5),
        ({"anyOf": [obj(n=INTEGER), NULL]}, {"n": "1"}, {"n": 1}),
        ({"oneOf": [INTEGER, NULL]}, "5", 5),
        ({"oneOf": [obj(["n"], n=INTEGER), obj(["s"], s=STRING)]}, {"n": "1"}, {"n": 1}),
        ({"prefixItems": [STRING, INTEGER]}, ["1", "2"], ["1", 2]),
        ({"additionalProperties": INTEGER}, {"any": "1"}, {"any": 1}),
        (obj(["item_sku"], item_sku=STRING), {"itemSku": "A"}, {"item_sku": "A"}),
    ],
)
def test_repairs_without_loss(schema, value, expected):
    assert json.dumps(final(obj(x=schema), {"x": value})) == json.dumps({"x": expected})


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        *((INTEGER, text) for text in ("007", "5.5", "+5", " 5", "5\n", "-0", "1_0", "٥", "1.000")),
        *((NUMBER, text) for text in ("0.12345678901234567891", "1e999", "1e-999", "NaN")),
        (INTEGER, "9" * 5000),
        (INTEGER, True),
        (STRING, 5),
        ({"type": "boolean"}, "yes"),
        (array(STRING), "a"),
        ({"type": "object"}, "{broken"),
        ({"type": "object"}, '{"a": "\\u0000"}'),
        ({"type": "array"}, "[" * 64 + "]" * 64),
    ],
)
def test_refuses_what_it_would_have_to_guess(schema, value):
    assert "must be of type" in problems(obj(x=schema), {"x": value})["x"]


def test_null_is_dropped_only_where_it_is_optional_and_not_admitted():
    schema = obj(["a"], a=STRING, b=STRING, c={**STRING, "nullable": True}, d={"default": 1})
    given_ = {"a": "x", "b": None, "c": None, "d": None}
    assert final(schema, given_) == {"a": "x", "c": None, "d": None}
    assert problems(schema, {"a": None}) == {"a": "must be of type string, not null"}
    assert final(ORDER, {"order_id": "1", "limit": None})["limit"] == 10


def test_an_argument_valid_under_another_branch_survives_the_repair_of_its_neighbour():
    either = {"anyOf": [obj(n=INTEGER), {"type": "object"}]}
    schema = obj(x=either, y={"anyOf": [obj(["n"], n=INTEGER), obj(["s"])]})
    assert final(schema, {"x": {"n": "1"}, "y": {"n": "1"}}) == {"x": {"n": "1"}, "y": {"n": 1}}


@pytest.mark.parametrize("name", ["orderId", "OrderID", "order-id", "order_no", "orderNo"])
def test_spellings_and_aliases_are_renamed(name):
    arguments = final(ORDER, {name: "A"}, aliases={"order_id": ["order_no"]})
    assert arguments == {"order_id": "A", "limit": 10}


@pytest.mark.parametrize("extra", [{}, {"additionalProperties": True}])
@pytest.mark.parametrize("read", [True, False])
class TestAlwaysAnError:
    def test_two_spellings(self, extra, read):
        found = problems(ORDER | extra, {"order_id": "A", "orderId": "A"}, read=read)
        assert "same argument" in found["orderId"]

    @pytest.mark.parametrize("name", ["sales_channel", "salesChannel", "via"])
    def test_any_spelling_of_a_fixed_argument(self, extra, read, name):
        options = {"fixed": ["sales_channel"], "aliases": {"sales_channel": ["via"]}, "read": read}
        assert list(problems(ORDER | extra, {"order_id": "A", name: "web"}, **options)) == [name]


@pytest.mark.parametrize("extra", [{}, {"additionalProperties": False}])
def test_an_undeclared_argument_is_dropped_from_a_read_and_refused_in_a_write(extra):
    arguments = {"order_id": "A", "reason": "curious"}
    assert prepare(ORDER | extra, arguments, read=True) == (
        {"order_id": "A", "limit": 10},
        ["reason"],
    )
    assert '"order_id"' in problems(ORDER | extra, arguments)["reason"]


@pytest.mark.parametrize("slip", ["limt", "limits", "lmiit"])
def test_a_misspelling_is_refused_in_a_read_unless_the_argument_was_also_given(slip):
    assert '"limit"?' in problems(ORDER, {"order_id": "A", slip: 5}, read=True)[slip]
    assert prepare(ORDER, {"order_id": "A", "limit": 5, slip: 5}, read=True)[1] == [slip]


@pytest.mark.parametrize(
    "schema",
    [
        {"required": ["x_1"]},
        {"patternProperties": {"^x_": INTEGER}},
        {"additionalProperties": INTEGER},
        {"allOf": [obj(x_1=INTEGER)]},
        {"oneOf": [obj(["x_1"], x_1=INTEGER), obj(["y"])]},
        {"$ref": "#/$defs/body", "$defs": {"body": obj(x_1=INTEGER)}},
    ],
)
def test_ways_to_declare_an_argument(schema):
    assert prepare(schema, {"x_1": 1}) == ({"x_1": 1}, [])


def test_declared_names_look_through_combinators():
    schema = {"allOf": [obj(a=STRING)], "anyOf": [obj(b=obj(inner=STRING))], "required": ["c"]}
    assert declared_names(schema) == {"a", "b", "c"}


def test_only_valid_defaults_are_filled():
    schema = obj(["c"], a={**INTEGER, "default": "ten"}, b={"default": 1}, c={"default": 2})
    assert final(schema, {}) == {"b": 1, "c": 2}


def test_a_default_never_makes_a_valid_call_invalid():
    schema = obj(a={"default": 1}, b={}, c={"default": 3}) | {"not": {"required": ["a", "b"]}}
    assert final(schema, {"b": 2}) == {"b": 2, "c": 3}


def test_calls_do_not_share_a_default():
    rules = ArgumentRules(obj(tags={"default": [["a"]]}), {}, (), False)
    rules.prepare({})[0]["tags"][0].append("b")
    assert rules.prepare({})[0] == {"tags": [["a"]]}


def test_every_problem_has_a_path_and_a_way_forward():
    arguments = {"limit": 500, "unit": "celcius", "items": [{"item_sku": "A"}, {"count": "x"}]}
    assert problems(ORDER, arguments) == {
        "order_id": "is required",
        "limit": "must be at most 100",
        "unit": 'must be one of "celsius", "fahrenheit"; did you mean "celsius"?',
        "items[1].item_sku": "is required",
        "items[1].count": "must be of type integer, not string",
    }


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (1, {"x": "must be of type object or null, not integer"}),
        ({"kind": "cat"}, {"x.lives": "is required"}),
        ({}, {"x": "must fit one of several forms: lives is required; or breed is required"}),
    ],
)
def test_a_union_is_explained_by_the_branch_that_was_meant(value, expected):
    cat, dog = obj(["lives"], kind={"const": "cat"}), obj(["breed"], kind={"const": "dog"})
    assert problems(obj(x={"anyOf": [cat, dog, NULL]}), {"x": value}) == expected


@pytest.mark.parametrize(
    "arguments",
    [
        {"x": [1] * 900},
        {"x": [1] * 50_000},
        {"y": [1] * 50_000},
        {"k" * 100_000: 1, "x": "v" * 100_000},
        {f"unknown{number}": 1 for number in range(5000)},
    ],
)
def test_a_refusal_stays_short(arguments):
    schema = obj(x=array(STRING), y={"anyOf": [array(STRING), NULL]})
    assert 0 < len(json.dumps(problems(schema, arguments, read=True))) < 5000


def test_a_deep_value_under_a_recursive_union_is_refused_promptly():
    branches = [obj(arg={"$ref": "#/$defs/e"}, op={"const": op}) for op in ("not", "all")]
    schema = obj(x={"$ref": "#/$defs/e"}) | {"$defs": {"e": {"anyOf": branches}}}
    value = 1
    for _ in range(60):
        value = {"op": "all", "arg": value}
    assert list(problems(schema, {"x": value})) == ["x"]


NAMES = st.sampled_from(["a", "b_c", "bC"])
VALUES = st.recursive(
    st.sampled_from([None, True, 5, 1.5, "5", "1.5", "true", "x", "[5]", '{"a": "5"}']),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=4,
)
SCHEMAS = st.recursive(
    st.sampled_from([{}, INTEGER, NUMBER, STRING, NULL, {"type": "boolean"}, {"enum": [5, "x"]}]),
    lambda inner: st.one_of(
        st.builds(array, inner),
        st.builds(obj, st.sets(NAMES, max_size=1), a=inner, b_c=inner),
        st.builds(lambda schema, value: {**schema, "default": value}, inner, VALUES),
        st.dictionaries(
            st.sampled_from(["anyOf", "oneOf", "allOf"]),
            st.lists(inner, min_size=1, max_size=2),
            max_size=1,
        ),
    ),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(SCHEMAS, VALUES)
def test_what_comes_out_is_valid_and_what_was_valid_is_unaltered(member, value):
    schema = obj(x=member, y=INTEGER, z=member)
    arguments = {"x": value, "y": "1"}
    before = copy.deepcopy(arguments)
    was_valid = compile_schema(member).is_valid(value)
    try:
        result = final(schema, arguments)
    except InvalidArguments as refusal:
        result, found = None, refusal.problems
    assert arguments == before
    if result is None:
        assert found
        assert not was_valid
    else:
        assert compile_schema(schema).is_valid(result)
        assert not was_valid or json.dumps(result["x"]) == json.dumps(value)


@pytest.mark.parametrize(
    ("node", "value", "sent"),
    [
        (INTEGER, 42.0, "42"),
        (INTEGER, -0.0, "0"),
        (INTEGER, 1e15, "1000000000000000"),
        ({"enum": [1, 2]}, 2.0, "2"),
        ({"anyOf": [INTEGER, NULL]}, 2.0, "2"),
        ({"allOf": [NUMBER, INTEGER]}, 2.0, "2"),
        (array(obj(n=INTEGER, x=NUMBER)), [{"n": 1.0, "x": 1.0}], '[{"n": 1, "x": 1.0}]'),
        (array(INTEGER), "[1.0]", "[1]"),
        (NUMBER, 42.0, "42.0"),
        ({"type": ["integer", "number"]}, 1e300, "1e+300"),
        ({}, 42.0, "42.0"),
    ],
)
def test_a_whole_float_for_an_integer_is_sent_as_an_integer(node, value, sent):
    assert json.dumps(prepare(obj(v=node), {"v": value})[0]["v"]) == sent


def test_a_default_that_is_a_whole_float_is_sent_as_an_integer():
    assert json.dumps(prepare(obj(v=INTEGER | {"default": 10.0}), {})[0]) == '{"v": 10}'


def test_a_float_that_may_have_lost_digits_is_no_integer():
    with pytest.raises(InvalidArguments, match=r"ids\[1\] .*decimal point"):
        prepare(obj(ids=array(INTEGER)), {"ids": [1, json.loads("9007199254740993.0")]})
