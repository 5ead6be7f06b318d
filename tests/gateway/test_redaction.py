"""`redact` and `redact_fields` on every route by which data reaches a caller."""

import json
from base64 import b64encode

import pytest

from gateway.outcomes import Handling
from gateway.results.redaction import replies
from registry.models import Capability
from tests.api.test_streaming import EVENTS, stream
from tests.gateway.test_redaction_of_text import finished
from tests.harness import Reply, eventually, mcp, mcp_endpoint
from tests.harness.world import error
from tests.search.test_intents import offered, route

PERSON = {"name": "Ann", "contact": "ann@example.com", "salary": 91234}
REDACTED = {"name": "Ann", "contact": "[redacted]", "salary": "[redacted]"}
ATTACHED = {"Content-Disposition": 'attachment; filename="ann@example.com list.csv"'}


@pytest.fixture
def hiding(world):
    hide(world)
    world.upstream.reply(Reply(json=PERSON))
    return world


def hide(world, *fields):
    keys = {"redact": ["email", "card"], "redact_fields": ["salary", *fields]}
    world.rule("_hide", match=f"{world.name}.*", **keys)


def is_clean(reply):
    text = json.dumps(reply)
    return "[redacted]" in text and "ann@" not in text and "91234" not in text


def test_data_and_headers_are_redacted_where_the_rule_applies(world):
    world.rule(
        "_hide", match=world.read(), when="args.hide", redact="email", redact_fields="salary"
    )
    world.upstream.reply(Reply(json=PERSON, headers={"Link": "</p?after=ann%40example.com>"}))
    reply = world.call(world.read(), {"hide": True})
    assert (reply["data"], reply["headers"]) == (REDACTED, {"link": "</p?after=[redacted]>"})
    assert world.call(world.read(), {"hide": False})["data"] == PERSON


@pytest.mark.parametrize("padding", [0, 280, 1980])
def test_no_part_of_a_value_survives_the_cuts_of_an_error(hiding, padding):
    hiding.upstream.reply(
        Reply(400, json={"m": "." * padding + " ann@example.com", "salary": 91234})
    )
    reply = hiding.call(hiding.write())
    assert is_clean(reply)
    assert " ann" not in json.dumps(reply)
    assert reply["message"].endswith("Nothing was changed: tell the user so.")


def test_repeats_and_polls_are_redacted(hiding):
    write = hiding.write()
    first = hiding.call(write, path="/execute", message_id="m")
    duplicate = hiding.call(write, path="/execute")
    assert first["data"] == hiding.follow(first)["data"] == REDACTED
    assert hiding.call(write, path="/execute", message_id="m")["data"] == REDACTED
    assert duplicate["error"]["details"]["first_call"] == {
        "call_id": first["metadata"]["call_id"],
        "state": "succeeded",
        "data": REDACTED,
    }


def test_a_duplicate_of_a_failed_write_is_redacted(hiding):
    hiding.upstream.reply(Reply(json=PERSON))
    write = hiding.write(evidence="id")
    assert is_clean(unknown := hiding.call(write, path="/execute"))
    assert error(unknown) == "OUTCOME_UNKNOWN"
    assert is_clean(hiding.call(write, path="/execute"))


def test_a_callback_is_redacted(hiding):
    hiding.agent(callback_url=f"{hiding.upstream.url}/callback")
    hiding.call(hiding.read(mode="async"))
    [callback] = eventually(lambda: [one for one in hiding.sent if one.path == "/callback"])
    assert callback.json["data"] == REDACTED


def test_a_later_rule_covers_what_was_stored_before_it(world):
    world.upstream.reply(Reply(json=[PERSON] * 1000))
    reply = world.call(world.write(), path="/execute")
    hide(world)
    assert is_clean(world.follow(reply))
    assert world.get(f"/results/{reply['metadata']['result_ref']}").status_code == 404


def test_a_path_over_a_stored_result_has_nothing_to_find(hiding):
    hiding.upstream.reply(Reply(json=[PERSON] * 1000))
    summary = hiding.call(hiding.read(), path="/execute")
    assert is_clean(summary)
    url = f"/results/{summary['metadata']['result_ref']}"
    assert hiding.get(url).json()["data"] == [REDACTED] * 1000
    assert hiding.get(url, path="[?starts_with(contact, 'a')]").json()["data"] == []


def test_a_confirm_check_sees_the_real_result(hiding):
    check = {"capability": hiding.read(), "arguments": {"who": "result.contact"}}
    reply = hiding.call(hiding.write(confirm=check | {"expect": "salary == `91234`"}))
    assert (reply["data"], reply["metadata"]["confirmed_by"]) == (REDACTED, hiding.read())
    assert hiding.sent[-1].query["who"] == "ann@example.com"


def test_an_output_mismatch_names_no_key(hiding):
    hiding.upstream.reply(Reply(json={"ann@example.com": 1}))
    schema = {"type": "object", "additionalProperties": {"type": "string"}}
    reply = hiding.call(hiding.read(output_schema=schema))
    assert is_clean(reply)
    assert reply["metadata"]["output_mismatch"]


def test_chunks_are_redacted_live_and_as_a_list(hiding):
    pieces = [{"text": "Write to an"}, {"text": "n@exam"}, {"text": "ple.com now", "salary": 1}]
    body = "".join(f"data: {json.dumps(piece)}\n\n" for piece in pieces)
    hiding.upstream.reply(Reply(body=body, headers=EVENTS))
    expected = [
        {"text": "Write to [redacted]"},
        {"text": ""},
        {"text": " now", "salary": "[redacted]"},
    ]
    with stream(hiding, hiding.read()) as events:
        assert [data for kind, data in events if kind == "chunk"] == expected
    assert hiding.call(hiding.read())["data"] == expected


def test_a_streams_list_is_searched_across_its_items_however_they_differ(hiding):
    texts = enumerate(["an", "n@exam", "ple.com"])
    pieces = [{"id": f"e{n}", "at": f"t{n}", "text": text} for n, text in texts]
    body = "".join(f"data: {json.dumps(piece)}\n\n" for piece in pieces)
    hiding.upstream.reply(Reply(body=body, headers=EVENTS))
    reply = hiding.call(hiding.write())
    for data in (reply["data"], hiding.follow(reply)["data"]):
        assert "".join(piece["text"] for piece in data) == "[redacted]"


def test_a_documents_items_keep_the_words_next_to_a_value(hiding):
    hiding.upstream.reply(Reply(json=["Thanks", "ann@example.com wrote"]))
    assert hiding.call(hiding.read())["data"] == ["Thanks", "[redacted] wrote"]


def test_a_text_file_and_its_name_are_redacted_and_its_reference_is_kept(hiding):
    hide(hiding, "file")
    body = "who,salary\n" + "ann@example.com,91234\n" * 40_000
    hiding.upstream.reply(Reply(body=body, headers={"Content-Type": "text/csv"} | ATTACHED))
    file = hiding.call(hiding.read())["data"]
    assert file["name"] == "[redacted] list.csv"
    content = hiding.get(f"/results/{file['file']}").text
    assert content == "who,salary\n" + "[redacted],[redacted]\n" * 40_000


def test_a_write_whose_file_is_withheld_still_says_that_it_succeeded(hiding):
    hiding.upstream.reply(Reply(body=b"PK\3\4", headers={"Content-Type": "application/zip"}))
    reply = hiding.call(hiding.write())
    assert (reply["status"], reply["data"]["withheld"]) == ("ok", "It is not UTF-8 text.")
    assert "file" not in reply["data"]
    assert reply["message"].startswith("The call succeeded, but a file in its result is withheld")


def test_a_lesson_does_not_quote_the_upstream(hiding):
    name = hiding.read("sales_report")
    hiding.upstream.reply(Reply(400, json={"salary": 91234}))
    hiding.call(name, trace_id=route(hiding, "sales report for May")["trace_id"])
    lessons = eventually(lambda: offered(hiding, "sales report for June")[name]["lessons"])
    assert lessons == ["failed on a similar request: UPSTREAM_ERROR"]


@pytest.fixture
def server(hiding):
    server = mcp.ScriptedServer(hiding.upstream)
    mcp.connect(hiding, url=server.url)
    return server


def blob(kind, content):
    resource = {"uri": "file:///a", "mimeType": kind, "blob": b64encode(content).decode()}
    return {"type": "resource", "resource": resource}


def test_every_block_of_an_mcp_result_is_redacted(hiding, server):
    picture = {"type": "image", "mimeType": "image/png", "data": "cGljdHVyZQ=="}
    link = {"type": "resource_link", "uri": "mailto:ann@example.com", "name": "Ann"}
    text = mcp.text(json.dumps(PERSON, indent=1))["content"]
    content = [*text, link, picture, blob("text/plain", b"ann@example.com")]
    server.on_call = lambda _: {"content": content, "structuredContent": PERSON}
    name = mcp.offer(hiding, effect="read")

    result = mcp_endpoint.call(hiding, name)

    assert is_clean(result)
    assert is_clean(hiding.call(name))
    assert mcp_endpoint.data(result) == REDACTED
    assert result["content"][3] == blob("text/plain", b"[redacted]")
    assert picture["data"] not in json.dumps(result)


def test_resources_and_prompts_are_redacted(hiding, server):
    said = {"uri": "file:///a", "text": json.dumps(PERSON)}
    message = {"role": "user", "content": mcp.text("Ask ann@example.com")["content"][0]}
    server.on_call = lambda _: {"contents": [said], "messages": [message]}
    keys = {"connector": hiding.name, "effect": "read"}
    hiding.declare(Capability, name=f"{hiding.name}.page", uri="file:///a", **keys)
    hiding.declare(Capability, name=f"{hiding.name}.greet", prompt="greet", **keys)
    assert is_clean(hiding.call(f"{hiding.name}.page"))
    assert is_clean(mcp_endpoint.ask(hiding, "prompts/get", {"name": f"{hiding.name}__greet"}))


def test_a_question_keeps_its_form_but_shows_no_hidden_value():
    def asking(who, **salary):
        schema = {"type": "object", "properties": {"salary": {"type": "number", **salary}}}
        return {"message": f"Raise {who} now?", "requestedSchema": schema}

    demanded = Handling(redact=frozenset(["email"]), redact_fields=frozenset(["salary"]))
    asked = replies.question(demanded, asking("ann@example.com", default=91234))
    assert finished(asked) == asking("[redacted]")


def test_an_error_with_no_body_is_labelled(world):
    secret, send = world.read(), world.write()
    world.rule("_label", match=secret, label="private")
    world.rule("_hold", match=send, when="'private' in session.labels", require_approval=True)
    world.upstream.reply(Reply(body="{cut", headers={"Content-Type": "application/json"}))
    assert error(world.call(secret)) == "UPSTREAM_ERROR"
    assert world.call(send)["status"] == "awaiting_approval"


def test_an_upload_carries_the_labels_of_its_session(world):
    secret, send = world.read(), world.write(repeatable=True)
    world.rule("_label", match=secret, label="private")
    world.rule("_hold", match=send, when="'private' in session.labels", require_approval=True)
    world.call(secret, metadata={"session_id": "a"})
    for uploader, status in (("b", "ok"), ("a", "awaiting_approval")):
        upload = world.request(
            "POST", "/files", content="x", headers={"Reach-Session-Id": uploader}
        )
        arguments = {"f": upload.json()["data"]["file"]}
        assert world.call(send, arguments, metadata={"session_id": "c"})["status"] == status
