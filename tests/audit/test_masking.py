import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from audit.masking import CUT, MASK, Masker, is_masked, mask_text

PLAIN = Masker(None, None, fields_only=False)
PRIVATE = [
    "ann.lee+work@example.com",
    "13812345678",
    "+86 138 1234 5678",
    "+44 20 7946 0000",
    "(212) 555-0100",
    "010-12345678",
    "11010119900307123X",
    "123-45-6789",
    "4111111111111111",
    "4111 1111 1111 1111",
    "3782-822463-10005",
    "Bearer abc123def456",
    "eyJhbGciOiJub25lIn0.eyJzdWIiOiJhIn0.c2ln",
    "rk_0a1b2c3d_made-up-for-this-test",
]
MARKED = {
    "type": "object",
    "properties": {
        "diagnosis": {"type": "string", "x-reach-sensitive": True},
        "vault": {"$ref": "#/$defs/vault"},
        "codes": {"type": "array", "items": {"format": "password"}},
        "ward": {"type": "string"},
    },
    "$defs": {
        "vault": {
            "type": "object",
            "properties": {
                "dial": {"anyOf": [{"writeOnly": True}, {"type": "null"}]},
                "inner": {"$ref": "#/$defs/vault"},
            },
        }
    },
}


def stored(masker, value):
    return json.dumps(masker.arguments(value), ensure_ascii=False) + masker.summary(value)


@pytest.mark.parametrize("private", PRIVATE)
@pytest.mark.parametrize("sentence", ["{}", "Use {}, please.", "请使用{}谢谢"])
def test_private_data_is_found_by_its_pattern(private, sentence):
    assert mask_text(sentence.format(private)) == sentence.format(MASK)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://a.test/?password=hunter2&page=2", "https://a.test/?password=[masked]&page=2"),
        ("postgres://app:hunter2@db/shop", "postgres://[masked]@db/shop"),
        ('{"apiKey": "a \\" b", "n": 1', '{"apiKey": "[masked]", "n": 1'),
        ('{\\"token\\": \\"a b\\"}', '{\\"token\\": \\"[masked]\\"}'),
        ('{"name": "Ann Lee', '{"name": "[masked]'),
        ('{"address": {"city": "Leeds"', '{"address": [masked]'),
        ("Authorization: Basic YTpi\nAccept: text", "Authorization: [masked]\nAccept: text"),
        ("我的密码是abc123，谢谢", "我的密码是[masked]，谢谢"),
        ("a\0b", "a[masked]b"),
    ],
)
def test_labelled_values_are_masked_in_text(text, expected):
    assert mask_text(text) == expected


@pytest.mark.parametrize(
    "value",
    [
        *("SKU-10086", "ORD-20260102-0001", "2026-01-02T09:16:17.123+08:00", "1,299.50", "v1.2.3"),
        *("123e4567-e89b-12d3-a456-426614174000", "4111111111111112", "202601021234567890"),
        *("the bearer of news", "max_tokens=100", "work_order_assignment_list", "lodash@4.17.21"),
        *("Basic Information", '{"sku": "A",  "n": 1.50}', "[draft] plan", "杭州仓"),
        *(0, -7, 19.99, 1e300, 1767345377, 1767345377123, 2**63 + 1, 0.13812345678, True, None),
    ],
)
def test_ordinary_values_stay_exactly_as_they_were(value):
    masked = PLAIN.arguments({"x": [value]})
    assert json.dumps(masked) == json.dumps({"x": [value]})
    assert not is_masked(masked)


@pytest.mark.parametrize("number", [13812345678, 4111111111111111, 110101199003071234, 1.38e10])
def test_long_numbers_are_masked_by_pattern(number):
    assert PLAIN.arguments({"x": number}) == {"x": MASK}


def test_keys_are_masked_and_stay_distinct():
    masked = PLAIN.arguments({"a@example.com": 1, "b@example.com": 2})
    assert masked == {MASK: 1, f"{MASK} 1": 2}


@pytest.mark.parametrize(
    "name",
    [
        *("password", "newPassWord", "PASSWD", "db_pwd", "userPin", "access_token", "X-API-Key"),
        *("client_secret", "firstName", "customer_name", "name", "shipping_address", "tel"),
        *("address_line_1", "phoneNumber", "id_card_no", "密码", "收货地址", "姓名", "手机号码"),
    ],
)
def test_fields_are_masked_by_name(name):
    assert PLAIN.arguments({"x": [{name: {"any": "thing"}}]}) == {"x": [{name: MASK}]}


@pytest.mark.parametrize(
    "name",
    ["max_tokens", "city_name", "sku", "hotel", "address_id", "sort_key", "secretary", "商品名称"],
)
def test_fields_that_only_look_sensitive_are_kept(name):
    assert PLAIN.arguments({name: "a"}) == {name: "a"}


def test_the_name_of_a_thing_is_kept():
    things = {"products": [{"name": "Kettle"}], "x": {"name": "Kettle", "sku": "K-1"}}
    assert PLAIN.arguments(things) == things
    assert PLAIN.arguments({"customer": {"name": "Ann", "sku": "K-1"}})["customer"]["name"] == MASK


def test_marks_mask_their_own_place_only():
    value = {"diagnosis": "flu", "vault": {"inner": {"dial": 7}}, "codes": ["a"], "ward": "B"}
    assert Masker(MARKED, None, False).arguments(value) == {
        "diagnosis": MASK,
        "vault": {"inner": {"dial": MASK}},
        "codes": [MASK],
        "ward": "B",
    }


@pytest.mark.parametrize(
    "value",
    [
        {"Diagnosis": "hidden"},
        {"diagnossis": "hidden"},
        {"illNess": "hidden"},
        {"arguments": {"diagnosis": "hidden"}},
        {"valut": {"dial": "hidden"}},
        {"vault": '{"dial": "hidden"}'},
        {"vault": [{"dial": "hidden"}]},
        {"codes": "hidden"},
        {"codes": {"first": "hidden"}},
        '{"diagnosis": "hidden"}',
        '{"diagnosis": "hidden',
        "hidden",
        ["hidden"],
    ],
)
def test_a_marked_value_is_masked_however_wrongly_it_is_given(value):
    assert "hidden" not in stored(Masker(MARKED, MARKED, False, {"diagnosis": ["illness"]}), value)


def test_a_result_that_echoes_a_marked_argument_is_masked():
    assert Masker(MARKED, None, False).summary({"diagnosis": "flu"}) == '{"diagnosis":"[masked]"}'


def test_fields_only_keeps_names_alone():
    masker = Masker(None, None, True)
    assert masker.arguments({"sku": "A", "rush": True}) == {"sku": MASK, "rush": MASK}
    assert masker.summary({"stock": 5}) == '{"stock":"[masked]"}'
    assert masker.arguments("text") == masker.summary([1]) == MASK


@pytest.mark.parametrize(
    "big",
    [
        "a" * 100_000,
        "字" * 100_000,
        "\x01" * 100_000,
        [[]] * 100_000,
        list(range(100_000)),
        {f"k{number}": None for number in range(10_000)},
        {"k" * 100_000: 1},
        10**200,
    ],
    ids=lambda big: type(big).__name__,
)
def test_large_values_are_cut_and_later_arguments_survive(big):
    masked = PLAIN.arguments({"big": big, "amount": 900})
    assert len(json.dumps(masked, ensure_ascii=False, separators=(",", ":")).encode()) < 9000
    assert masked["amount"] == 900
    assert is_masked(masked)
    assert len(PLAIN.summary(big)) <= 500
    assert CUT in PLAIN.summary(big)


@pytest.mark.parametrize("private", PRIVATE)
def test_a_cut_never_leaves_part_of_a_private_value(private):
    for padding in range(400, 500):
        summary = PLAIN.summary(f"{'~' * padding} {private} {'~' * 100}")
        assert summary.replace(MASK, "").replace(CUT, "").strip("~ ") == ""


@pytest.mark.parametrize("times_encoded", [1, 2])
@pytest.mark.parametrize(
    ("value", "private"),
    [
        ({"密码": ["zqplanted"]}, "zqplanted"),
        ({"收货地址": "zqplanted"}, "zqplanted"),
        *(({"note": f"{start}{one}"}, one) for start in ("见", "a\n") for one in PRIVATE),
    ],
)
def test_escapes_hide_nothing_in_json_text_that_is_too_long_to_parse(value, private, times_encoded):
    text = json.dumps([value, "~" * 10_000])
    if times_encoded == 2:
        text = json.dumps([text])
    assert private not in stored(PLAIN, text)


PLANTED = st.one_of(
    st.builds("{} zqplanted@example.com {}".format, st.text(), st.text()),
    st.builds("{} Bearer zqplanted-1 {}".format, st.text(), st.text()),
    st.sampled_from(
        [{"password": "zqplanted"}, {"zqplanted@example.com": 1}, {"密码": ["zqplanted"]}]
    ),
)
HOLDERS = st.recursive(
    PLANTED,
    lambda inner: st.one_of(
        st.lists(inner | st.text() | st.integers(), min_size=1, max_size=3),
        st.dictionaries(st.text(max_size=5), inner, min_size=1, max_size=3),
        inner.filter(lambda value: not isinstance(value, str)).map(json.dumps),
    ),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(HOLDERS)
def test_planted_secrets_never_survive(value):
    before = copy.deepcopy(value)
    assert "zqplanted" not in stored(PLAIN, value)
    assert "\0" not in PLAIN.summary(value)
    assert "\\u0000" not in json.dumps(PLAIN.arguments(value)).replace("\\\\", "")
    assert value == before


@settings(derandomize=True, max_examples=500, deadline=None)
@given(
    st.lists(
        st.sampled_from([*PRIVATE, "pwd=1", "a%40b.co", "\0", "\\n", "密码是1"])
        | st.text(max_size=4),
        max_size=3,
    )
)
def test_a_short_argument_is_masked_as_any_text_is(pieces):
    text = "- " + " ".join(pieces)
    assert PLAIN.arguments({"note": text}) == {"note": mask_text(text)}
