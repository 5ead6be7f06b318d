"""Reading a URI by a template, and writing it again."""

import time

import pytest

from connectors.mcp.uri_templates import parse

CONTENTS = "repo://{owner}/{repo}/contents{/path*}"


@pytest.mark.parametrize(
    ("template", "uri", "values"),
    [
        ("t://notes/{id}/data", "t://notes/12/data", {"id": "12"}),
        ("t://notes/{id}", "t://notes/a%2Fb%20%E5%BA%93", {"id": "a/b 库"}),
        ("t://notes/{id}", "t://notes/10:30@home", {"id": "10:30@home"}),
        ("urn:{kind}:{id}", "urn:a%3Ab:c", {"kind": "a:b", "id": "c"}),
        ("t://{name}.{type}", "t://a.tar.gz", {"name": "a", "type": "tar.gz"}),
        ("file:///{+path}/{name}", "file:///a/b/c", {"path": "a/b", "name": "c"}),
        ("file://{+path}", "file:///etc/motd", {"path": "/etc/motd"}),
        ("t://docs/{path*}", "t://docs/a/b", {"path": "a/b"}),
        (CONTENTS, "repo://o/r/contents/a/b.md", {"owner": "o", "repo": "r", "path": "a/b.md"}),
        (CONTENTS, "repo://o/r/contents", {"owner": "o", "repo": "r"}),
        ("t://{app}{?since,level}", "t://api?level=a%26b", {"app": "api", "level": "a&b"}),
        ("t://find?q={q}{&page}", "t://find?q=a%2Fb&page=2", {"q": "a/b", "page": "2"}),
        ("t://f/{a}{.b}{;c}{#d}", "t://f/x.y;c=1#top", {"a": "x", "b": "y", "c": "1", "d": "top"}),
        ("t://{a,b}", "t://1,2", {"a": "1", "b": "2"}),
    ],
)
def test_a_uri_is_read_and_written_again(template, uri, values):
    assert parse(template).match(uri) == values
    assert parse(template).expand(values) == uri


@pytest.mark.parametrize(
    ("template", "uri"),
    [
        ("t://notes/{id}", "t://notes/1/secret"),
        ("t://notes/{id}", "t://notes/"),
        ("t://notes/{id}", "t://notes/1?admin=1"),
        ("t://notes/{+path}", "t://notes/1#x"),
        ("t://{app}{?level}", "t://api?level=a&admin=1"),
        ("t://{app}{?level}", "t://api?level=a&level=b"),
        ("t://{a}/{a}", "t://1/2"),
        ("https://example.com{+path}", "https://example.com.example.org/a"),
        ("t://{id}", "t://" + "a" * 3000),
    ],
)
def test_a_uri_that_holds_more_than_the_template_does_not_fit(template, uri):
    assert parse(template).match(uri) is None


@pytest.mark.parametrize(
    ("template", "value", "uri"),
    [
        ("t://a/{+x}", "b?c=1#d%2e", "t://a/b%3Fc=1%23d%252e"),
        ("https://example.com{+x}", "@example.org", "https://example.com/@example.org"),
        ("https://example.com:{x}/", "1@example.org", "https://example.com:1%40example.org/"),
    ],
)
def test_a_value_stays_in_its_place(template, value, uri):
    assert parse(template).expand({"x": value}) == uri


def test_a_uri_that_nearly_fits_is_refused_quickly():
    template, began = parse("t://{+a}-{b}-{c}-{+d}-{e}.x"), time.process_time()
    assert template.match("t://" + "-" * 2000) is None
    assert time.process_time() - began < 0.5
