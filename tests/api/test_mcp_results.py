"""What `/mcp` gives for a success is accepted by every client, and its files can be fetched."""

import json
from base64 import b64decode

import httpx
import jsonschema_rs
import pytest

from acl.sign_in.models import ClientConnection
from audit.models import Event
from registry.output_schemas import listed_output_schema
from tests.api.test_mcp import officially
from tests.harness import Reply
from tests.harness import mcp as scripted
from tests.harness.console import session_of
from tests.harness.mcp_endpoint import call, post, spelled, words
from tests.harness.world import schema

STOCK = schema("count", count="integer") | {"additionalProperties": False}
LINK = {"type": "resource_link", "uri": "file:///manual", "name": "manual", "size": 3}
HINTS = {"audience": ["user"], "priority": 0.5, "lastModified": "2027-01-04T10:00:00Z"}
BROWSER = {"Accept": "text/html,*/*"}


def fetch_file(world, body, kind="text/csv", **options):
    """The result of a call that gives this file, and the file's reference."""
    headers = {"Content-Type": kind, "Content-Disposition": "attachment; filename=a.dat"}
    world.upstream.reply(Reply(body=body, headers=headers))
    result = call(world, world.read(output_schema=STOCK), **options)
    return result, json.loads(result["content"][0]["text"])["file"]


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (Reply(json={"count": "many"}), '"count": "many"'),
        (Reply(json=[1, 2]), "[1, 2]"),
        (Reply(204, body=""), "The call succeeded"),
        (Reply(json={"count": 1, "notes": "x" * 26_000}), "reach-read-result"),
        (Reply(json={"count": 1}, headers={"Link": "</p2>; rel=next"}), "/p2"),
    ],
)
def test_a_success_is_no_error_and_its_structured_content_says_it_all(world, reply, told):
    name = spelled(world.read(output_schema=STOCK))
    world.upstream.reply(reply)

    result = officially(world, lambda client: client.call_tool(name))

    assert (result.is_error, result.structured_content["agent-reach"]["status"]) == (False, "ok")
    assert told in json.dumps(result.structured_content)


def test_data_that_fits_the_listed_schema_is_given_as_it_is(world):
    world.upstream.reply(Reply(json={"other": 1}))
    result = call(world, world.read(output_schema=STOCK))
    assert result["structuredContent"] == {"other": 1}
    assert "output_mismatch" in result["_meta"]["agent-reach/call"]


def test_the_listed_schema_keeps_only_what_all_validators_agree_on():
    odd = {"type": "string", "format": "date-time", "pattern": "(?i)a", "description": "When."}
    properties = {
        "at": odd,
        "pattern": {"$ref": "#/definitions/when"},
        "either": {"oneOf": [{"const": 1}, {"type": "number", "multipleOf": 0.1}]},
        "pair": {"prefixItems": [{"type": "string"}], "items": {"type": "integer"}},
        "constructor": {"type": "string"},
    }
    declared = STOCK | {"properties": properties, "definitions": {"when": odd}, "minProperties": 3}

    listed = listed_output_schema(declared)

    plain = {"type": "string", "description": "When."}
    assert listed == {
        "type": "object",
        "properties": {
            "at": plain,
            "pattern": {"$ref": "#/$defs/when"},
            "either": {"anyOf": [{"enum": [1]}, {"type": "number"}]},
            "pair": {},
        },
        "$defs": {"when": plain},
    }


@pytest.mark.parametrize(
    "root",
    [
        {"$ref": "#/$defs/stock", "$defs": {"stock": STOCK}},
        {"allOf": [STOCK, {"minProperties": 2}]},
        {"oneOf": [STOCK, schema("name", name="string")]},
        {"type": "object", "const": {"count": 1}},
        {"type": "object", "additionalProperties": {"type": "integer"}},
    ],
)
def test_the_gateways_own_member_fits_any_listed_schema(root):
    assert jsonschema_rs.is_valid(listed_output_schema(root), {"agent-reach": {"status": "queued"}})


@pytest.mark.parametrize(
    ("sent", "given"),
    [
        (LINK | {"annotations": HINTS}, LINK | {"annotations": HINTS}),
        (LINK | {"title": None}, LINK),
        (LINK | {"annotations": {"priority": 7}}, LINK),
        (LINK | {"annotations": {"lastModified": "2027-01-04 10:00"}}, LINK),
        (LINK | {"annotations": {"lastModified": "2027-13-04T10:00:00Z"}}, LINK),
        (LINK | {"name": 5}, None),
        (LINK | {"uri": "not a uri"}, None),
        ({"type": "hologram"}, None),
    ],
)
def test_an_upstreams_block_passes_as_far_as_clients_accept_it(world, sent, given):
    server = scripted.ScriptedServer(world.upstream)
    scripted.connect(world, url=server.url)
    server.on_call = lambda _: {"content": [{"type": "text", "text": "Here."}, sent]}

    first, second = call(world, scripted.offer(world))["content"]

    assert first == {"type": "text", "text": "Here."}
    assert (second if given else json.loads(second["text"])) == (given or sent)


@pytest.mark.parametrize("kind", ["application/pdf", "audio/wav"])
@pytest.mark.parametrize(
    "options",
    [
        {"path": "/mcp?links=text"},
        {
            "client": {"elicitation": {}},
            "meta": {"io.modelcontextprotocol/clientInfo": {"name": "fastmcp"}},
        },
    ],
)
def test_a_client_that_fails_on_links_and_audio_gets_text(world, kind, options):
    result, reference = fetch_file(world, b"\xff", kind, **options)
    assert {block["type"] for block in result["content"]} == {"text"}
    assert f"/results/{reference.removeprefix('reach-file:')}" in words(result)


def test_a_small_text_file_is_given_inline(world):
    result, reference = fetch_file(world, "名,数\n甲,1\n")
    assert "名,数\n甲,1\n" in words(result)
    assert result["structuredContent"]["agent-reach"]["files"] == {reference: "名,数\n甲,1\n"}


def test_a_long_text_file_is_read_in_pieces(world):
    whole = "".join(f"{number},数据\n" for number in range(25_000))  # It spans two frames.
    result, reference = fetch_file(world, whole)
    assert ("reach-read-result" in words(result), "数据" in words(result)) == (True, False)

    offset, pieces = 0, []
    while offset is not None:
        piece = call(world, "reach-read-result", {"result_ref": reference, "offset": offset})
        pieces.append(piece["content"][0]["text"])
        offset = piece["_meta"]["agent-reach/call"].get("next_offset")

    assert "".join(pieces) == whole


@pytest.mark.parametrize(
    ("body", "kind", "path", "told"),
    [
        (b'{"rows": [7, 8]}', "application/json", "rows[-1]", "8"),
        (b"plain", "application/octet-stream", "", "plain"),
        (b"a,b", "text/csv", "rows", "not JSON"),
        (b"%PDF-1.4", "application/pdf", "", "not UTF-8 text"),
        (b"cut \xe6", "text/plain", "", "not UTF-8 text"),
        (b"a\0b", "application/octet-stream", "", "not UTF-8 text"),
    ],
)
def test_only_text_is_read_from_a_file(world, body, kind, path, told):
    world.read()
    reference = world.request("POST", "/files", content=body, headers={"Content-Type": kind})
    asked = {"result_ref": reference.json()["data"]["file"], "path": path}
    result = call(world, "reach-read-result", asked)
    assert (told in words(result), result["isError"]) == (True, told.startswith("not"))


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_files_link_is_read_as_a_resource_by_its_owner_alone(world, mode):
    scan = fetch_file(world, b"%PDF\xff", "application/pdf")[0]["content"][1]["uri"]
    table = fetch_file(world, "a,b")[0]["content"][1]["uri"]

    async def use(client):
        return [(await client.read_resource(uri)).contents[0] for uri in (scan, table)]

    binary, text = officially(world, use, mode)
    other = {"revision": "2025-11-25", "key": world.other_key()}
    foreign = post(world, "resources/read", {"uri": scan}, **other)

    assert (b64decode(binary.blob), text.text) == (b"%PDF\xff", "a,b")
    assert "no such file" in foreign.json()["error"]["message"]
    assert Event.objects.filter(action="file.read", subject=scan.rpartition("/")[2]).count() == 1


@pytest.fixture
def kims_file(world):
    """Kim, and the path of a page that her client fetched."""
    world.open_to_people()
    kim = world.member()
    result, _ = fetch_file(world, "<script>1</script>", "text/html", key=world.sign_in(kim))
    return kim, httpx.URL(result["content"][1]["uri"]).path


def browse(world, person, path):
    cookies = {"sessionid": session_of(person)} if person else {}
    with httpx.Client(cookies=cookies, trust_env=False, verify=False) as browser:
        return browser.get(world.gateway.url + path, headers=BROWSER, follow_redirects=True)


def test_a_person_logs_in_and_downloads_a_file_that_cannot_run(world, kims_file):
    kim, path = kims_file
    login, page = browse(world, None, path), browse(world, kim, path)
    download = browse(world, kim, f"{page.url.path}download")

    assert login.url.params["next"] == page.url.path
    assert f'href="{download.url.path}"' in page.text
    assert download.text == "<script>1</script>"
    assert download.headers["Content-Disposition"].startswith("attachment")
    assert "sandbox" in download.headers["Content-Security-Policy"]
    assert "no-store" in download.headers["Cache-Control"]
    assert Event.objects.filter(action="file.read", actor=kim.username).count() == 1


@pytest.mark.parametrize("change", ["colleague", "superuser", "rule", "group", "client", "scope"])
def test_a_browser_gets_no_file_that_the_persons_client_would_not(world, kims_file, change):
    person, path = kims_file
    clients = ClientConnection.objects.filter(person=person)
    match change:
        case "colleague" | "superuser":
            world.sign_in(person := world.member(is_superuser=change == "superuser"))
        case "rule":
            world.rule("_no", deny=[f"{world.name}.*"])
        case "group":
            person.groups.clear()
        case "client":
            clients.delete()
        case "scope":
            clients.update(scopes=["other.*"])

    page = browse(world, person, path)

    assert (page.status_code, browse(world, person, f"{page.url.path}download").status_code) == (
        404,
        404,
    )


def test_a_program_with_no_credential_still_gets_a_401(world, kims_file):
    assert world.gateway.http.get(kims_file[1]).status_code == 401
