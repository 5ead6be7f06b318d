"""An MCP server's resources, templates and prompts, imported and read at `/mcp`."""

import json
from base64 import b64encode

import pytest

from connectors.mcp import discovery
from registry.actions import set_secret
from registry.models import Capability, Connector
from runtime.errors import ConfigError
from tests.harness import HANG, TESTER, Reply, Upstream
from tests.harness.mcp import connect, offer, tool
from tests.harness.mcp_endpoint import STATELESS, ask, call, data, listed, post, spelled
from tests.harness.mcp_library import Library, import_all, through_gateway
from tests.harness.world import schema

REVISIONS = [STATELESS, "2025-11-25", "2025-06-18", "2025-03-26"]
GUIDE = {"uri": "t://docs/guide.md", "name": "guide.md", "mimeType": "text/markdown"}
PAGES = {"uriTemplate": "t://docs/{+path}", "name": "Pages", "description": "Any page."}
REVIEW = {"name": "review", "arguments": [{"name": "code", "required": True}]}
BYTES = b64encode(bytes(range(256)) * 5000).decode()


@pytest.fixture
def library(world):
    library = Library(world.upstream)
    library.answers |= {
        "resources/list": {"resources": [GUIDE]},
        "resources/templates/list": {"resourceTemplates": [PAGES]},
        "prompts/list": {"prompts": [REVIEW]},
        "prompts/get": lambda params: {"messages": [said(params["arguments"]["code"])]},
    }
    return library


@pytest.fixture
def imported(world, library):
    import_all(world, url=library.url)
    return library


def said(words):
    return {"role": "user", "content": {"type": "text", "text": words}}


def read(world, uri, **options):
    reply = post(world, "resources/read", {"uri": uri}, headers={"Mcp-Name": uri}, **options).json()
    return reply["result"]["contents"] if "result" in reply else reply["error"]


def refusal(error):
    return error["data"]["agent-reach/call"]["error"]["code"]


def edit(world, name, **keys):
    entry = Capability.objects.get(name=f"{world.name}.{name}").entry()
    return world.declare(Capability, **entry | keys).name


@pytest.mark.parametrize("revision", REVISIONS)
def test_a_server_with_no_tools_is_imported_listed_and_read(world, imported, revision):
    prompt = f"{world.name}__prompt__review"

    def result(method, params=None):
        return ask(world, method, params, revision=revision)

    hello = result("server/discover" if revision == STATELESS else "initialize")
    assert {"resources", "prompts"} <= hello["capabilities"].keys()
    assert result("resources/list")["resources"] == [GUIDE]
    assert result("resources/templates/list")["resourceTemplates"] == [PAGES]
    assert result("prompts/list")["prompts"] == [REVIEW | {"name": prompt}]
    for uri in (GUIDE["uri"], "t://docs/a/b%20c.md"):
        assert read(world, uri, revision=revision) == [{"uri": uri, "text": "Words"}]
    got = result("prompts/get", {"name": prompt, "arguments": {"code": "x = 1"}})

    assert got["messages"] == [said("x = 1")]
    assert [(r.tool_name.partition(".")[2], r.input_args, r.status) for r in world.records()] == [
        ("resource.guide_md", {}, "ok"),
        ("resource.pages", {"path": "a/b c.md"}, "ok"),
        ("prompt.review", {"code": "x = 1"}, "ok"),
    ]


def test_they_are_not_tools_but_a_program_can_call_them(world, imported):
    assert listed(world) == []
    assert world.name not in world.get("/tools").text + world.get("/tools", q="guide").text
    reply = world.call(f"{world.name}.resource.pages", {"path": "a"})
    assert reply["data"] == {"contents": [{"uri": "t://docs/a", "text": "Words"}]}


@pytest.mark.parametrize(("revision", "code"), [(STATELESS, -32602), ("2025-11-25", -32002)])
def test_what_the_rules_deny_seems_not_to_exist(world, imported, revision, code):
    world.rule("_deny", deny=[f"{world.name}.*"])
    for kind in ("resources", "resources/templates", "prompts"):
        assert [] in ask(world, f"{kind}/list").values()

    hidden, absent = (read(world, uri, revision=revision) for uri in (GUIDE["uri"], "t://none"))
    prompt = post(world, "prompts/get", {"name": f"{world.name}__prompt__review"}).json()["error"]

    assert (hidden["code"], hidden["data"]["uri"]) == (code, GUIDE["uri"])
    assert hidden["message"].replace(GUIDE["uri"], "t://none") == absent["message"]
    assert refusal(hidden) == refusal(absent) == refusal(prompt) == "NOT_FOUND"
    assert [r.error_code for r in world.records()] == ["DENIED", "NOT_FOUND", "DENIED"]
    assert imported.asked == []


def test_a_tool_is_not_run_as_a_prompt(world, imported):
    reply = post(world, "prompts/get", {"name": spelled(offer(world))}).json()
    assert (refusal(reply["error"]), imported.asked) == ("NOT_FOUND", [])


def test_conditions_validation_and_limits_hold(world, imported):
    world.rule("_deny", deny=[f"{world.name}.resource.pages"], when="within(args.path, 'private')")
    edit(world, "resource.guide_md", rate_limit={"capacity": 1, "refill_per_second": 0.001})

    assert refusal(read(world, "t://docs/priv%61te/pay.md")) == "DENIED"
    incomplete = post(world, "prompts/get", {"name": f"{world.name}__prompt__review"}).json()
    assert (incomplete["error"]["code"], imported.asked) == (-32602, [])
    read(world, GUIDE["uri"])
    assert refusal(read(world, GUIDE["uri"])) == "RATE_LIMITED"


@pytest.mark.parametrize("path", ["../a", "a/%2e%2e/b", "%252e%252e/a", "/etc/a", "..%5Ca"])
def test_a_path_cannot_leave_its_template(world, imported, path):
    assert refusal(read(world, f"t://docs/{path}")) == "UNSAFE_ARGUMENT"
    assert imported.asked == []


def test_a_variable_that_starts_a_path_may_be_absolute(world, library):
    files = {"uriTemplate": "file://{+path}", "name": "files"}
    library.answers["resources/templates/list"] = {"resourceTemplates": [files]}
    import_all(world, url=library.url)

    assert read(world, "file:///srv/a")[0]["uri"] == "file:///srv/a"
    assert refusal(read(world, "file:///srv/../a")) == "UNSAFE_ARGUMENT"


def test_a_fixed_variable_fits_only_its_value(world, imported):
    keys = {"uri_template": "t://people/{who}", "input_schema": schema(who="string")}
    edit(world, "resource.pages", fixed={"who": {"$from": "agent"}}, **keys)

    assert read(world, f"t://people/{world.name}")[0]["text"] == "Words"
    assert refusal(read(world, "t://people/kim")) == "NOT_FOUND"


def test_long_text_and_blobs_come_whole(world, imported):
    contents = [
        {"uri": "t://docs/a", "mimeType": "text/plain", "text": "库" * 50_000},
        {"uri": "t://docs/b", "mimeType": "text/plain", "blob": BYTES},
    ]
    image = {
        "role": "assistant",
        "content": {"type": "image", "mimeType": "image/bmp", "data": BYTES},
    }
    prompt = {"description": "Look.", "messages": [said("a" * 50_000), image]}
    imported.answers |= {"resources/read": {"contents": contents}, "prompts/get": prompt}
    asked = {"name": f"{world.name}__prompt__review", "arguments": {"code": ""}}

    assert read(world, GUIDE["uri"]) == contents
    assert prompt.items() <= ask(world, "prompts/get", asked).items()


def test_a_queued_read_comes_whole_too(world, imported):
    contents = [{"uri": GUIDE["uri"], "text": "a" * 50_000}]
    imported.answers["resources/read"] = {"contents": contents}
    edit(world, "resource.guide_md", mode="async")
    assert read(world, GUIDE["uri"]) == contents


def test_a_read_that_awaits_approval_names_its_call(world, imported):
    edit(world, "resource.guide_md", sensitive=True)
    waiting = read(world, GUIDE["uri"])
    about = waiting["data"]["agent-reach/call"]
    assert (about["status"], imported.asked) == ("awaiting_approval", [])

    world.decide({"metadata": about})

    assert about["call_id"] in waiting["message"]
    result = call(world, "reach-wait", {"call_id": about["call_id"], "seconds": 20})
    assert data(result)["contents"][0]["text"] == "Words"


def test_secrets_are_redacted_and_the_log_is_masked(world, imported):
    key = "k-7f3a9c1e5b2d8046"
    keys = {"url": imported.url, "auth": {"type": "bearer", "secret": world.name}}
    set_secret(world.name, key, [connect(world, **keys)], actor=TESTER)
    text = {"uri": "t://a", "text": f"kim@example.com {key}"}
    blob = {"uri": "t://b", "blob": b64encode(key.encode()).decode()}
    imported.answers["resources/read"] = {"contents": [text, blob]}

    first, second = read(world, "t://docs/kim@example.com")

    assert first["text"].startswith("kim@example.com ")
    assert (key in first["text"], second["blob"] == blob["blob"]) == (False, False)
    [record] = world.records()
    assert "kim@" not in f"{record.input_args} {record.output_summary}"


def test_a_result_path_gives_one_text(world, imported):
    edit(world, "resource.guide_md", result="contents[0].text")
    assert read(world, GUIDE["uri"]) == [{"uri": GUIDE["uri"], "text": "Words"}]


def test_two_connectors_with_the_same_uri_and_prompt_are_kept_apart(world, imported):
    other = f"{world.name}_b"
    with Upstream() as upstream:
        second = Library(upstream)
        world.declare(Connector, name=other, type="mcp", url=second.url)
        for name, keys in {"guide": {"uri": GUIDE["uri"]}, "review": {"prompt": "review"}}.items():
            world.declare(Capability, name=f"{other}.{name}", connector=other, **keys)
        assert read(world, GUIDE["uri"])[0]["uri"] == GUIDE["uri"]  # The other is still hidden.
        world.rule("_b", allow=[f"{other}.*"])

        ours, theirs = (f"reach://{name}/{GUIDE['uri']}" for name in (world.name, other))
        assert {one["uri"] for one in ask(world, "resources/list")["resources"]} == {ours, theirs}
        [template] = ask(world, "resources/templates/list")["resourceTemplates"]
        assert template["uriTemplate"] == f"reach://{world.name}/t://docs/{{+path}}"
        assert len({one["name"] for one in ask(world, "prompts/list")["prompts"]}) == 2
        assert f"reach://{other}/" in read(world, GUIDE["uri"])["message"]
        assert read(world, theirs) == [{"uri": theirs, "text": "Words"}]
        assert (len(imported.asked), second.asked) == (1, [{"uri": GUIDE["uri"]}])


@pytest.mark.parametrize(
    "failure", [Reply(500), {"code": -32603, "message": "Broken"}, {"resources": 7}, HANG]
)
def test_a_list_that_fails_loses_nothing_else(world, imported, failure, monkeypatch):
    monkeypatch.setattr(discovery, "LIST_S", 0.5)
    imported.declares["tools"] = {}
    imported.answers |= {"resources/list": failure, "tools/list": {"tools": [tool("ping")]}}

    proposal = import_all(world, url=imported.url)

    assert list(proposal.skipped) == ["resource:*"]
    assert {item.operation: item.verb for item in proposal.items} == {
        "ping": "new",
        "template:t://docs/{+path}": "same",
        "prompt:review": "same",
    }


def test_odd_items_are_skipped_with_a_reason(world, library):
    odd = [
        {"uriTemplate": "t://{a:3}"},
        {"uriTemplate": "t://{a"},
        None,
        {"uriTemplate": "t://{a}"},
    ]
    library.answers |= {
        "resources/templates/list": {"resourceTemplates": odd},
        "prompts/list": {"prompts": None},
        "resources/list": {"code": -32601, "message": "Method not found"},
    }
    proposal = import_all(world, url=library.url)
    assert [item.name for item in proposal.items] == [f"{world.name}.resource.t_a"]
    assert list(proposal.skipped) == ["template:t://{a:3}", "template:t://{a", "template 3"]


@pytest.mark.parametrize(
    "keys", [{}, {"tool": "a", "uri": "t://a"}, {"uri_template": "t://{undeclared}"}]
)
def test_a_capability_names_one_thing_and_declares_its_variables(world, library, keys):
    connect(world, url=library.url)
    with pytest.raises(ConfigError):
        world.declare(Capability, name=f"{world.name}.odd", connector=world.name, **keys)


def test_a_link_to_the_gateways_own_file_is_read_by_its_owner_alone(world):
    world.upstream.reply(Reply(body=b"\x00\x01", headers={"Content-Type": "application/zip"}))
    reference = world.call(world.read())["data"]["file"]

    assert read(world, reference)[0]["blob"] == "AAE="
    assert refusal(read(world, reference, key=world.other_key())) == "NOT_FOUND"


def test_a_tools_link_leads_to_its_own_server(world, imported):
    link = {"type": "resource_link", "uri": "t://docs/new.md", "name": "new"}
    imported.answers["tools/call"] = {"content": [link]}
    name, other = offer(world, effect="read"), f"{world.name}_b"
    assert call(world, name)["content"] == [link]

    world.declare(Connector, name=other, type="mcp", url=imported.url)
    world.declare(Capability, name=f"{world.name}.same", connector=other, uri=link["uri"])
    [qualified] = call(world, name)["content"]

    assert read(world, qualified["uri"])[0]["text"] == "Words"
    assert world.records()[-1].tool_name == f"{world.name}.resource.pages"


def test_a_tools_blocks_are_redacted_and_a_program_gets_only_its_data(world, imported):
    key = "k-7f3a9c1e5b2d8046"
    connector = connect(world, url=imported.url, auth={"type": "bearer", "secret": world.name})
    set_secret(world.name, key, [connector], actor=TESTER)
    text = {"type": "text", "text": key, "annotations": {"priority": 1}}
    imported.answers["tools/call"] = {"content": [text], "structuredContent": {"key": key}}
    name = offer(world, effect="read")

    result = call(world, name)

    assert result["content"][0]["annotations"] == {"priority": 1}
    assert (list(result["structuredContent"]), key in str(result)) == (["key"], False)
    assert "original" not in world.call(name)


@pytest.mark.parametrize("uri", [GUIDE["uri"], "t://docs/guid%65.md"])
def test_a_template_does_not_read_a_resource_that_is_denied(world, imported, uri):
    world.rule("_deny", deny=[f"{world.name}.resource.guide_md"])

    assert refusal(read(world, uri)) == "DENIED"
    assert world.call(f"{world.name}.resource.pages", {"path": "guide.md"})["code"] == 403
    assert imported.asked == []


def test_a_tools_picture_keeps_its_place_and_has_a_reference(world, imported):
    picture = {"type": "image", "mimeType": "image/png", "data": "AAE="}
    content = [picture, {"type": "text", "text": "Above."}]
    imported.answers["tools/call"] = {"content": content}

    result = call(world, offer(world))

    assert result["content"] == content
    assert read(world, result["_meta"]["agent-reach/files"][0]["file"])[0]["blob"] == "AAE="


def test_a_model_that_can_upload_a_tools_picture_is_shown_its_reference(world, imported):
    picture = {"type": "image", "mimeType": "image/png", "data": "AAE="}
    imported.answers["tools/call"] = {"content": [picture]}
    with Upstream() as store:
        world.declare(Connector, name=f"{world.name}_store", base_url=store.url)
        upload = world.write(connector=f"{world.name}_store", body="multipart")

        described, shown = call(world, offer(world))["content"]
        call(world, upload, {"picture": json.loads(described["text"])["file"]})

    assert shown == picture
    assert b"image/png\r\n\r\n\0\1\r\n" in store.requests[0].body


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_server_may_ask_the_user_before_it_gives_a_prompt_or_a_resource(world, imported, mode):
    form = {"message": "Who?", "requestedSchema": {"type": "object", "properties": {}}}
    asking = {"who": {"method": "elicitation/create", "params": form}}

    def after_asking(result):
        def answer(params):
            if "inputResponses" not in params:
                return {"resultType": "input_required", "inputRequests": asking}
            return result(params["inputResponses"]["who"]["content"]["name"])

        return answer

    imported.answers |= {
        "resources/read": after_asking(lambda name: {"contents": [{"uri": "t://a", "text": name}]}),
        "prompts/get": after_asking(lambda name: {"messages": [said(name)]}),
    }

    async def use(client):
        resource = await client.read_resource(GUIDE["uri"])
        prompt = await client.get_prompt(f"{world.name}__prompt__review", {"code": ""})
        return resource.contents[0].text, prompt.messages[0].content.text

    assert through_gateway(world, use, mode) == ("Kim", "Kim")
    assert "cannot show" in read(world, GUIDE["uri"])["message"]


def test_the_servers_own_not_found_is_passed_on_and_not_retried(world, imported):
    imported.answers["resources/read"] = {"code": -32002, "message": "No such page"}
    failed = read(world, "t://docs/none", revision="2025-11-25")
    assert (failed["code"], "No such page" in failed["message"]) == (-32002, True)
    assert len(imported.asked) == 1
