"""What redaction finds in values, texts and files, and that its fast search misses nothing."""

import asyncio
import json
import random
import re
import time
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from typing import get_args

import pytest

from acl.specs import PrivateData
from gateway.models import Blob
from gateway.outcomes import Handling
from gateway.results import storage
from gateway.results.redaction import files, values
from gateway.results.redaction.chunks import SplitValues, without_split_values
from gateway.results.redaction.detectors import Detectors, detectors_for

EVERYTHING = Handling(
    redact=frozenset(get_args(PrivateData)),
    redact_fields=frozenset({"salary", "home_town", "工资", "Зарплата", "bp"}),
)
ALL = detectors_for(EVERYTHING)
KEY = "-----BEGIN RSA PRIVATE KEY-----\nMIIEow\nAQAB\n-----END RSA PRIVATE KEY-----"
VALUES = {
    "email": ["ann.o'neil@example.com", "ann%40example.com", "张三@example.cn"],
    "phone": ["+44 20 7946 0958", "(415) 555-0132", "13812345678", "１３８１２３４５６７８"],
    "card": ["4111 1111 1111 1111", "378282246310005"],
    "national_id": ["078-05-1120", "11010519491231002X"],
    "credential": ["ghp_" + "a1" * 18, "Bearer abc123.def456", "eyJ" + "hbGc" * 600, KEY],
}
# In each, `¤` stands for the value and then for its replacement.
LABELLED = [
    '{"salary": "¤", "n": 1}',
    "{'HomeTown': '¤', 'n': 1}",
    "Home town: ¤\nnext: 1",
    "**Salary:** ¤\nnext",
    "/find?salary=¤&page=2",
    '<p><x:salary unit="a">¤</x:salary></p>',
    "<password>¤</password>",
    "员工工资：¤\n",
    "зарплата: ¤\n",
    "BP = ¤\n",
    "API key: ¤\n",
    "db_password='¤' more",
    "the password is ¤\n",
    "密码是¤\n",
    '{"Card Number": "¤"}',
    '{"ssn": "¤", "tel": "¤"}',
    "postgres://¤@localhost/db",
    '{"note": "salary: ¤", "link": "/a?token=¤", "n": 1}',
    "| name | Salary |\n|---|---|\n| a |¤|\n| b |¤|\n\nend | x | y",
]
FILLER = "Nothing private is in this sentence.\n"


def hidden(text, detectors=ALL):
    """The same, whether it is searched whole or as a part of a long text."""
    short, long = (detectors.redacted([text, more])[0] for more in ("", FILLER * 100))
    assert short == long
    return short


def finished(work):
    with ThreadPoolExecutor() as thread:
        return thread.submit(asyncio.run, work).result()


def stored(content, kind="text/plain", demanded=EVERYTHING):
    async def chunks():
        yield content if isinstance(content, bytes) else content.encode()

    async def run():
        pieces = files.redacted(demanded, Blob(content_type=kind), chunks())
        return b"".join([piece async for piece in pieces]).decode()

    return finished(run())


def streamed(chunks, broken=False):
    async def run():
        stream = SplitValues(EVERYTHING)
        for chunk in chunks:
            await stream.add(chunk)
        stream.end(broken=broken)
        return [values.redacted(ALL, chunk) for chunk in stream.ready]

    return finished(run())


@pytest.mark.parametrize("kind", VALUES)
def test_a_kind_hides_its_own_values_and_no_others(kind):
    detectors = Detectors(frozenset([kind]), frozenset())
    for other, examples in VALUES.items():
        for value in examples:
            expected = "[redacted]" if other == kind else value
            assert hidden(f"See {value}, then", detectors) == f"See {expected}, then"


@pytest.mark.parametrize("form", LABELLED)
def test_a_named_value_is_hidden_in_text(form):
    assert hidden(form.replace("¤", "kim:x9")) == form.replace("¤", "[redacted]")


@pytest.mark.parametrize(
    "text",
    [
        "2026-01-15 10:30:00 +01:00, order 1234567890123, version 1.2.3",
        "3f2b8c1e-1381-2345-6789-4111111111aa",
        "3f2b8c1e-0381-7345-8789-a111111111aa",
        "reach-file:a110105194912310021bcdefabcdefab",
        '{"next_page_token": "abc", "base_salary": 1, "salary": null, "has_password": true}',
        '{"prompt": "Enter your password:", "n": 1}',
        "Send Bearer <token> with each request, as the salary page says.",
    ],
)
def test_other_text_is_left_alone(text):
    assert hidden(text) == text


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize("indent", [None, 2])
def test_json_in_text_stays_json_at_any_depth(depth, indent):
    data = {
        "salary": {"base": [1, "}"], "note": 'a "b" \\'},
        "工资": 9.5,
        "homeTown": 'St "Ives" \\',
        "bp": True,
        "paid_with": 4111111111111111,
        "numbers": [13812345678, 5],
        "note": "line\nann@example.com 联系 张三@example.cn",
    }
    for _ in range(depth):
        data = json.dumps(data, indent=indent)
    data = hidden(data)
    for _ in range(depth):
        data = json.loads(data)
    assert data == dict.fromkeys(
        ["salary", "工资", "homeTown", "bp", "paid_with"], "[redacted]"
    ) | {
        "numbers": [None, 5],
        "note": "line\n[redacted] 联系 [redacted]",
    }


def test_escapes_hide_nothing():
    text = r'{"s\u0061lary": "a\u0022b", "to": "ann\u0040example.com", "t": "\u002B442079460958"}'
    assert set(json.loads(hidden(text)).values()) == {"[redacted]"}


def test_a_yaml_block_goes_with_its_key():
    text = "kim:\n  salary:\n    base: 1\n    bonus: 2\n  team: x\n"
    assert hidden(text) == "kim:\n  salary:\n    [redacted]\n  team: x\n"


def test_keys_and_numbers_are_redacted_in_a_copy():
    data = {"a@example.com": 1, "b@example.com": [4111111111111111, 13812345678.0, 12]}
    before = json.dumps(data)
    assert values.redacted(ALL, data) == {
        "[redacted]": 1,
        "[redacted] 2": ["[redacted]", "[redacted]", 12],
    }
    assert json.dumps(data) == before


def test_a_value_that_never_ends_stays_inside_its_own_string():
    data = ['"salary": {"a', KEY[:40], "<salary>", "plain", "ann@example.com"]
    assert values.redacted(ALL, data)[3:] == ["plain", "[redacted]"]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_columns_are_hidden_in_a_text_and_in_a_file(delimiter):
    table = 'name,"Salary",note,password\r\nann,"¤","two\nlines, ""quoted""",¤\r\nbob,¤,salary up,¤'
    table = table.replace(",", delimiter)
    expected = table.replace('"¤"', "¤").replace("¤", "[redacted]")
    assert hidden(table.replace("¤", "90")) == stored(table.replace("¤", "90")) == expected


def test_a_file_in_pieces_is_redacted_as_it_would_be_whole(monkeypatch):
    rng, examples = random.Random(1), [value for kind in VALUES.values() for value in kind]
    rows = [
        {"salary": {"parts": list(range(rng.choice([1, 2000])))}, "about": rng.choice(examples)}
        for _ in range(120)
    ]
    text = json.dumps(rows, ensure_ascii=False)
    table = "n,salary,note\n" + "".join(f'{n},{n},"é\nann@example.com"\n' for n in range(2000))
    for frame in (1501, 4099):
        monkeypatch.setattr(storage, "FRAME", frame)
        assert json.loads(stored(text)) == [{"salary": "[redacted]", "about": "[redacted]"}] * 120
        assert stored(table) == ALL.redacted([table])[0]


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (b"plain", "image/png"),
        (b"\x1f\x8b\x08", "application/octet-stream"),
        (b"%PDF-1.7 plain", "application/octet-stream"),
        ("ann@example.com".encode("utf-16-le"), "text/plain"),
        ("电话".encode("gbk"), "text/plain"),
        ("<th>Salary</th><td>90</td>", "text/html"),
        ("Report\nname,salary\nann,90", "text/csv"),
        ("name,salary\nann,90\nsalary,name\n90,bob", "text/csv"),
    ],
)
def test_a_file_that_cannot_be_searched_is_refused(content, kind):
    with pytest.raises(files.Unsearchable):
        stored(content, kind)


def test_a_file_is_never_held_whole(monkeypatch):
    monkeypatch.setattr(files, "MAX_HELD", 100_000)
    assert stored(FILLER * 30_000) == FILLER * 30_000
    with pytest.raises(files.Unsearchable, match="too long"):
        stored('{"salary": "' + "x" * 1_000_000)


@pytest.mark.parametrize("size", [1, 3, 7])
def test_a_value_that_is_split_across_chunks_is_hidden(size):
    secrets = [value[:80] for kind in VALUES.values() for value in kind]
    text = "".join(f"so {value} ~ " for value in secrets) + '{"salary": {"x": 90}} ~'
    pieces = [text[n : n + size] for n in range(0, len(text), size)]
    chunks = [{"id": "run-7", "delta": {"text": piece}} for piece in pieces]
    listed = values.redacted(ALL, without_split_values(ALL, chunks))
    for result in (listed, streamed(chunks)):
        assert [chunk["id"] for chunk in result] == ["run-7"] * len(pieces)
        joined = "".join(chunk["delta"]["text"] for chunk in result).replace("[redacted]", "")
        # The words that introduce a token or a key may have left before it was recognised.
        joined = re.sub('"|Bearer ?(?= ~)|-----BEGIN[A-Z ]*?(?= ~)', "", joined)
        assert joined == "so  ~ " * len(secrets) + "{salary: } ~"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (("ann@example.com",), ["[redacted]"]),
        ({"a": OrderedDict(salary=1)}, {"a": {"salary": "[redacted]"}}),
        ([Decimal("4111111111111111")], ["[redacted]"]),
        ({13812345678: 1}, {"[redacted]": 1}),
    ],
)
def test_other_types_than_jsons_are_searched_as_they_would_be_sent(value, expected):
    assert values.redacted(ALL, value) == expected


def test_items_that_are_whole_values_do_not_take_their_neighbours():
    items, expected = ["bob", "ann@example.com", "kim"], ["bob", "[redacted]", "kim"]
    assert values.redacted(ALL, without_split_values(ALL, items)) == streamed(items) == expected


def test_a_stream_that_breaks_hides_its_last_word():
    assert streamed(["pay 4111 11", "11 11"], broken=True) == ["pay [redacted]", ""]


def test_values_at_the_edges_of_blocks_are_found():
    for shift in range(0, 40, 3):
        start = "x " * (64 * 1024 - 20) + " " * shift
        [text] = ALL.redacted([f'{start}ann@example.com "salary": 90, 4111 1111 1111 1111.'])
        assert text == f'{start}[redacted] "salary": "[redacted]", [redacted].'


@pytest.mark.parametrize(
    "unit",
    [
        *("a", "1", "1 ", "@", "a@", "a@a.", "\\", '\\"', "\\u0041", "://", "://a:", "eyJ", "<"),
        *("salary", "salary:", '"salary":[', 'salary:"', "<salary>", "<pin>a b", "<pin ", "pin"),
        *("-----BEGIN ", "密码", "pin,", "\n|-", "pin|\n|-|\n", "salary: \\ ", "salary:\n", " "),
    ],
)
def test_time_is_linear(unit):
    def seconds(size):
        text, began = unit * (size // len(unit)), time.process_time()
        ALL.redacted([f"{text}\n,"])
        return time.process_time() - began

    # The faster of two runs counts, since one may include a full garbage collection.
    assert min(seconds(80_000), seconds(80_000)) < 20 * seconds(10_000) + 0.05
