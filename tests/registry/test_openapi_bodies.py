"""Which fields of an imported body become arguments, and how they are sent."""

import base64
import json
from urllib.parse import parse_qsl

import httpx
import pytest

from manifests.importing.flow import ImportRequest, accept, prepare
from registry.actions import set_secret
from tests.harness import TESTER
from tests.harness.gitea import gitea
from tests.harness.world import error
from tests.registry.test_openapi import NUMBER, TEXT, call, imported, ref, sent, taking, thing

NOTE = thing("body", body=TEXT, n=NUMBER)


@pytest.mark.parametrize(
    "schema",
    [
        NOTE,
        NOTE | {"minProperties": 1},
        NOTE | {"additionalProperties": True},
        NOTE | {"oneOf": [{"required": ["body"]}, {"required": ["n"]}]},
        {"anyOf": [ref("Note"), {"type": "null"}]},
    ],
)
def test_a_bodys_fields_are_arguments_and_the_required_ones_are_required(world, schema):
    def found():
        return imported({"/a": {"post": taking(schema, required=False)}}, {"Note": NOTE})

    assert sent(world, found(), {"body": "Hi"}).json == {"body": "Hi"}
    assert "body: is required" in call(world, found(), {"n": 1})["message"]


def test_an_open_body_takes_other_fields(world):
    found = imported({"/a": {"post": taking(NOTE | {"additionalProperties": NUMBER})}})
    assert sent(world, found, {"body": "Hi", "more": "2"}).json == {"body": "Hi", "more": 2}


def test_a_union_whose_forms_all_have_required_fields_is_required(world):
    either = {"oneOf": [NOTE, thing("id", id=NUMBER)]}
    found = imported({"/a": {"post": taking(either, required=False)}})
    assert "body: is required" in call(world, found, {})["message"]


@pytest.mark.parametrize(
    ("encoding", "fields"),
    [
        ({}, [("to", '{"city":"Oslo"}')]),
        ({"style": "deepObject"}, [("to[city]", "Oslo")]),
        ({"explode": True}, [("city", "Oslo")]),
    ],
)
def test_an_object_in_a_form_follows_its_encoding(world, encoding, fields):
    media = {"schema": thing(to=thing(city=TEXT)), "encoding": {"to": encoding}}
    body = {"requestBody": {"content": {"application/x-www-form-urlencoded": media}}}
    request = sent(world, imported({"/a": {"post": body}}), {"to": {"city": "Oslo"}})
    assert parse_qsl(request.body.decode()) == fields


def test_a_list_as_an_xml_body_has_one_root(world):
    notes = {"type": "array", "items": ref("Note"), "xml": {"name": "notes", "wrapped": True}}
    found = imported({"/a": {"post": taking(notes, "application/xml")}}, {"Note": thing(n=NUMBER)})
    request = sent(world, found, {"body": {"Note": [{"n": 1}, {"n": 2}]}})
    assert request.body.endswith(b"<notes><Note><n>1</n></Note><Note><n>2</n></Note></notes>")


def test_giteas_issues_comments_and_merges_work_as_imported(world):
    server = gitea()
    owner = server.user()
    place = {"owner": owner, "repo": server.repository(owner)}
    path = "/repos/{owner}/{repo}".format(**place)
    content = base64.b64encode(b"text").decode()
    server.api("POST", f"{path}/contents/a", content=content)
    server.api("POST", f"{path}/contents/b", content=content, new_branch="topic")
    pull = server.api("POST", f"{path}/pulls", head="topic", base="main", title="Add b")["number"]

    description = httpx.get(f"{server.url}/swagger.v1.json", trust_env=False).json()
    wanted = ("issues", "issues/{index}", "issues/{index}/comments", "pulls/{index}/merge")
    paths = [f"/repos/{{owner}}/{{repo}}/{ending}" for ending in wanted]
    description["paths"] = {path: description["paths"][path] for path in paths}
    connector = world.connector(
        base_url=server.api_url, auth={"type": "bearer", "secret": world.name}
    )
    set_secret(world.name, server.token(owner), [connector], actor=TESTER)
    request = ImportRequest(world.name, "http", "gitea.json", json.dumps(description).encode())
    proposal = prepare(request, actor=TESTER)
    accept(proposal, proposal.items, connector, actor=TESTER)

    def approved(operation, **arguments):
        ticket = world.call(f"{world.name}.{operation}", place | arguments)
        assert ticket["code"] == 202, ticket
        world.decide(ticket)
        reply = world.follow(ticket)
        assert reply["code"] == 0, reply
        return reply["data"]

    index = approved("issue_create_issue", title="One", body="Text", due_date="", milestone="")[
        "number"
    ]
    edited = approved("issue_edit_issue", index=float(index), state="closed")
    assert (edited["title"], edited["body"], edited["state"]) == ("One", "Text", "closed")
    approved("issue_create_comment", index=index, body="Done")
    assert server.comments(*place.values(), index) == [(owner, "Done")]

    refusal = world.call(f"{world.name}.repo_merge_pull_request", place | {"index": pull})
    assert (error(refusal), "Do: is required" in refusal["message"]) == ("VALIDATION_ERROR", True)
    approved("repo_merge_pull_request", index=pull, Do="squash")
    assert server.api("GET", f"{path}/pulls/{pull}")["merged"]
