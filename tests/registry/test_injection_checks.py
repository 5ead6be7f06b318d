import pytest

from registry.injection_checks import Screen
from registry.schemas import check_schema

PATH = {"x-reach-kind": "path"}
URL = {"x-reach-kind": "url"}
SHELL_WORD = {"x-reach-kind": "shell_word"}
URI = {"format": "uri"}


def refused(screen, arguments):
    return [problem["path"] for problem in screen.problems(arguments)]


@pytest.mark.parametrize(
    "value",
    [
        *("", ".", "..", "a/../b", "a\\..\\b", "a/./b", "/a", "a//b", "..;x", "a/.. ", "..?x"),
        *("%2e%2E", "a%2F..%5Cb", "%252e%252e", "%252525252525252e", "．．／a"),
        *("a\nb", "a%0d%0ab", "a%00", "a" * 9000, None, [], ["a", ".."]),
    ],
)
def test_a_url_segment_cannot_leave_its_place(value):
    assert refused(Screen({}, ["id"]), {"id": value}) == ["id"]


@pytest.mark.parametrize(
    "value", ["SKU-1", "a/b", "50%", "what?", "a..b", "...", ".env", "a;b", "仓库 1", 0, [1, "a"]]
)
def test_an_ordinary_url_segment_passes(value):
    assert refused(Screen({}, ["id"]), {"id": value}) == []


@pytest.mark.parametrize(
    ("mark", "safe", "unsafe"),
    [
        (
            PATH,
            ["notes/2026 plan.txt", "./a", "a..b/", "报告.pdf", ""],
            ["../a", "a/..", "a\\..\\b", "%2e%2e/a", "/srv/a", "C:\\a", "~/a", "a\nb", "file:/a"],
        ),
        (
            PATH | {"x-reach-root": "/srv/files"},
            ["/srv/files", "/srv/files/2026 plan.txt"],
            ["/etc/a", "/srv/files-2/a", "/srv/files/../a", "/srv/files/%2e%2e/a", "a", "~/a"],
        ),
        (PATH | {"x-reach-root": "/"}, ["/etc/a"], ["/etc/../a", "file:/a", "/a\nb"]),
        (
            URL,
            ["https://example.com", "http://example.com:8080/a/@b?up=../c#d"],
            ["ftp://example.com", "//example.com", "https://a@example.com", "http://a.test/../b"],
        ),
        (
            URI,
            ["mailto:a@example.com", "s3://bucket/a b", "urn:isbn:1", "data:,a", "not a URL"],
            ["file:///a", " JavaScript:a()", "java\tscript:a()", "http://a.test/%2e%2e/b"],
        ),
        (
            SHELL_WORD,
            ["main", "feature/a-1.2", "key=value", "a..b", "报告", 5],
            ["a b", "a;b", "a|b", "$(a)", "`a`", "a>b", "*", "--force", "a\n", "", "../a", -9],
        ),
    ],
)
def test_a_marked_argument_is_screened_as_what_it_is(mark, safe, unsafe):
    screen = Screen({"properties": {"x": mark}}, [])
    assert [value for value in [*safe, *unsafe] if screen.problems({"x": value})] == unsafe


def test_marks_hold_at_any_depth():
    folder = {
        "properties": {
            "name": {"anyOf": [PATH, {"type": "null"}]},
            "folders": {"items": {"$ref": "#/$defs/folder"}},
        }
    }
    schema = {
        "properties": {
            "tree": {"$ref": "#/$defs/folder"},
            "argv": {"type": "array", **SHELL_WORD},
            "links": {"additionalProperties": URL},
        },
        "$defs": {"folder": folder},
    }
    arguments = {
        "tree": {"name": None, "folders": [{"name": "a"}, {"name": ".."}]},
        "argv": ["a", "b;c"],
        "links": {"home": "nowhere"},
    }
    assert refused(Screen(schema, []), arguments) == [
        "tree.folders[1].name",
        "argv[1]",
        "links.home",
    ]


def test_unmarked_arguments_pass_whatever_their_name_or_content():
    schema = {"properties": {"file": PATH, "path": {}, "command": {}, "url": {}}}
    arguments = {"path": "../a", "command": "make && echo $(date); SELECT 1 --", "url": "file:///a"}
    assert refused(Screen(schema, []), arguments) == []


def test_problems_are_bounded():
    assert len(Screen({"properties": {"x": PATH}}, []).problems({"x": [".."] * 10_000})) == 50


@pytest.mark.parametrize(
    "mark", [{"x-reach-root": "/srv"}, *(PATH | {"x-reach-root": one} for one in ("srv", "/..", 5))]
)
def test_a_root_is_an_absolute_folder_beside_the_kind_path(mark):
    check_schema({"properties": {"x": PATH | {"x-reach-root": "/srv"}}})
    with pytest.raises(ValueError, match="x-reach-root"):
        check_schema({"properties": {"x": mark}})
