"""A person confirms their own call, and clears their sessions' labels."""

import asyncio
import re
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from html import unescape

import httpx
import pytest
from django.db.models import F
from mcp import UrlElicitationRequiredError
from mcp_types import ElicitResult

from accounts.actors import PersonActor
from acl.allowances import allow
from approvals.models import Ticket
from audit.models import Event
from gateway.checks.actions import clear_labels
from gateway.models import Call, SessionLabel
from runtime.actors import GATEWAY, Forbidden
from tests.api.test_mcp_elicitation import URLS, officially
from tests.api.test_mcp_resources import GUIDE, imported, library  # noqa: F401
from tests.approvals.test_notifications import channels  # noqa: F401
from tests.harness import Reply, eventually
from tests.harness.console import Visitor, page
from tests.harness.mcp_endpoint import about, ask, call, post, spelled, words
from tests.harness.world import call_id, error

BOTH = "'private' in session.labels && 'untrusted' in session.labels"


@pytest.fixture
def kim(world, gateway):
    """A person whose client has the world's key, and who must confirm `world.send`."""
    world.open_to_people()
    visitor = Visitor(gateway).become(world.name)
    world.key, world.send = world.sign_in(visitor.person), world.write("send")
    world.rule("_ask", match=world.send, require_approval={"by": "user"})
    world.upstream.reply(Reply(json={"id": 7}))
    return visitor


def read_labelled(world, *labels, when=BOTH, **options):
    world.rule("_ask", match=world.send, when=when, require_approval={"by": "user"})
    for label in labels:
        world.rule(f"_{label}", match=(name := world.read(f"read_{label}")), label=label)
        world.call(name, {"topic": f"about {label}"}, **options)


def link(reply):
    return reply["metadata"]["confirm_url"]


def answer(visitor, reply, word="confirm"):
    return visitor.post(link(reply), {"answer": word})


def writes(world):
    return [request for request in world.sent if request.method == "POST"]


def reason(html):
    return unescape(re.search(r'id="reason">(.*?)</p>', html)[1])


def test_the_call_runs_once_its_person_has_confirmed(world, kim):
    held = world.call(world.send, {"password": "<b>exact\u202e"})
    assert (link(held) in held["message"], "_ask" in str(held)) == (True, False)
    assert world.follow(held, wait=0)["message"] == held["message"]
    assert link(held).removeprefix(world.gateway.url) in kim.get("../me/").text
    assert "&lt;b&gt;exact<mark" in kim.get(link(held)).text
    assert world.sent == []

    for _click in range(2):
        html = answer(kim, held).text
        assert ("You confirmed this call." in html, "notice bad" in html) == (True, False)

    done = world.follow(held)
    assert (done["data"], "confirm_url" in done["metadata"], len(world.sent)) == (
        {"id": 7},
        False,
        1,
    )
    assert 'id="confirmations"' not in kim.get("../me/").text


def test_a_refusal_sends_nothing_and_stands(world, kim):
    held = world.call(world.send)
    answer(kim, held, "refuse")
    assert "already rejected" in answer(kim, held).text
    for reply in (world.call(world.send), world.follow(held)):
        assert (error(reply), "The user refused" in reply["message"]) == ("REJECTED", True)
    assert world.sent == []


def test_nobody_else_confirms_or_refuses(world, kim, gateway):
    held, root = world.call(world.send), Visitor(gateway).become("approvers", superuser=True)
    for word in ("confirm", "refuse", "new_chat"):
        assert answer(root, held, word).status_code == 404
    for person in (root.person, kim.person):  # The console and `reach ticket` decide this way.
        for approve in (True, False):
            with pytest.raises(Forbidden, match="Only the person"):
                world.decide(held, approve, person=person)
    assert "login" in world.request("GET", link(held)).headers["Location"]
    assert world.request("POST", link(held), data={"answer": "confirm"}).status_code == 403
    assert answer(kim, held, "yes").status_code == 400
    assert call_id(held) not in root.get("approvals/ticket/").text
    assert Ticket.objects.get(pk=call_id(held)).state == "open"


@pytest.mark.parametrize("confirms_first", [True, False])
def test_a_confirmation_and_an_approval_do_not_stand_in_for_each_other(world, kim, confirms_first):
    world.write("send", approval={"groups": world.name})
    held, root = world.call(world.send), world.person(is_superuser=True)
    assert "the user's confirmation and a person's approval" in held["message"]
    with pytest.raises(Forbidden, match="on your behalf"):
        world.decide(held, person=kim.person)
    steps = [lambda: world.decide(held, person=root), lambda: answer(kim, held)]
    steps.pop(confirms_first)()
    assert world.follow(held, wait=0)["message"] == held["message"]
    steps.pop()()
    assert world.follow(held)["code"] == 0


def test_a_program_bound_to_the_name_goes_to_the_approvers(world, kim):
    secret = {"client_id": f"{world.name}_other", "client_secret": world.other_key()}
    held = world.call(world.send, key=(token := world.token(user=kim.name, **secret)))
    assert "confirm_url" not in held["metadata"]
    assert kim.get(f"../me/confirm/{call_id(held)}/").status_code == 404
    world.decide(held)
    assert world.follow(held, key=token)["code"] == 0


@pytest.mark.parametrize("path", ["/reach", "/execute"])
@pytest.mark.parametrize(("repeatable", "hours"), [(False, 0), (False, 3), (True, 0)])
def test_calling_again_gives_the_confirmed_calls_result(world, kim, path, repeatable, hours):
    world.write("send", repeatable=repeatable)
    held = world.call(world.send, path=path)
    answer(kim, held)
    stored, ago = Call.objects.filter(pk=call_id(held)), timedelta(hours=hours)
    eventually(stored.filter(state="succeeded").exists)
    stored.update(decided_at=F("decided_at") - ago, finished_at=F("finished_at") - ago)

    again = world.call(world.send, path=path)
    assert (again["data"], again["metadata"]["replayed"]) == ({"id": 7}, True)
    # Once it has the result, the usual five minutes decide whether it means a new call.
    is_new = repeatable or hours
    assert world.call(world.send, path=path)["status"] == ("awaiting_approval" if is_new else "ok")
    assert len(world.sent) == 1


def test_a_call_that_came_to_need_more_can_be_made_again_at_once(world, kim):
    held = world.call(world.send, path="/execute")
    world.rule("_late", match=world.send, when="'late' in session.labels", require_approval=True)
    world.rule("_label", match=world.read(), label="late")
    world.call(world.read())
    answer(kim, held)
    assert error(world.follow(held)) == "SUPERSEDED"
    assert world.call(world.send, path="/execute")["status"] == "awaiting_approval"


@pytest.mark.parametrize(
    ("labels", "when", "expected"),
    [
        (
            ["private", "untrusted", "aside"],
            BOTH,
            "W.read_untrusted brought in untrusted text, W.read_private brought in private data, "
            "and this call sends data to W (HOST).",
        ),
        (
            ["payroll"],
            "size(session.labels) > 0",
            "W.read_payroll brought in data labelled “payroll”, "
            "and this call sends data to W (HOST).",
        ),
        (["private"], None, "the rules require it before this call goes to W (HOST)."),
        ([], None, "the rules require it before this call goes to W (HOST)."),
    ],
)
def test_the_page_says_why_it_asks(world, kim, labels, when, expected):
    read_labelled(world, *labels, when=when)
    html = kim.get(link(world.call(world.send))).text
    expected = expected.replace("W", world.name).replace("HOST", world.upstream.url[7:])
    assert reason(html) == f"You are asked because {expected}"
    assert all(f"about {label}" in html for label in labels)
    assert ("I have started a new chat" in html) == bool(labels)


def test_an_approver_sees_the_labels_but_not_what_only_the_log_shows(world, kim, gateway):
    read_labelled(world, "private", "untrusted")
    world.rule("_ask", match=world.send, when=BOTH, require_approval=True)
    ticket = Ticket(pk=call_id(world.call(world.send)))
    html = Visitor(gateway).become("approvers").get(page(ticket)).text
    assert f"{world.name}.read_private brought in private data" in reason(html)
    assert f"{world.name}.read_untrusted" in html.partition('id="lead-up"')[2]
    assert "about private" not in html
    html = Visitor(gateway).become("approvers", "auditors").get(page(ticket)).text
    assert ("about private" in html, "/session/?key=" in html) == (True, True)


def test_an_upload_brings_its_labels_into_a_new_chat(world, kim):
    read_labelled(world, "private", "untrusted")
    file = world.request("POST", "/files", content="x").json()["data"]["file"]
    answer(kim, world.call(world.send), "new_chat")
    html = kim.get(link(world.call(world.send, {"f": file}))).text
    assert "an uploaded file brought in private data" in reason(html)


def test_a_new_chat_frees_new_calls_and_not_the_one_that_waits(world, kim):
    read_labelled(world, "private", "untrusted")
    held = world.call(world.send, {"from": "old chat"})
    assert "brought in private data" in reason(answer(kim, held, "new_chat").text)

    again = world.call(world.send, {"from": "old chat"})
    assert (call_id(again), again["message"]) == (call_id(held), held["message"])
    assert world.call(world.send, {"from": "new chat"})["code"] == 0
    assert [request.json for request in writes(world)] == [{"from": "new chat"}]
    answer(kim, held)
    assert world.follow(held)["code"] == 0


def test_a_person_clears_one_clients_labels_and_nobody_else_can(world, kim, gateway):
    second = world.sign_in(kim.person)
    read_labelled(world, "private", "untrusted")
    key = SessionLabel.objects.filter(user=kim.name).first().session_key
    read_labelled(world, "private", "untrusted", key=second)
    root = Visitor(gateway).become(superuser=True)
    root.post("../me/", {"session": key})
    for actor in (PersonActor(root.person), GATEWAY):
        with pytest.raises(Forbidden):
            clear_labels(key, actor=actor)
    assert key in kim.get("../me/").text

    assert key not in kim.post("../me/", {"session": key}).text

    assert [world.call(world.send, key=one)["code"] for one in (None, second)] == [0, 202]
    event = Event.objects.get(action="label.clear", subject=key)
    assert (event.actor, event.details["labels"]) == (kim.name, ["private", "untrusted"])


def test_a_programs_session_is_theirs_only_under_an_allowance(world, kim):
    secret = {"client_id": f"{world.name}_other", "client_secret": world.other_key()}
    token = world.token(user=kim.name, **secret)
    read_labelled(world, "private", "untrusted", key=token)
    key = SessionLabel.objects.filter(user=kim.name).first().session_key
    assert key not in kim.post("../me/", {"session": key}).text
    assert world.call(world.send, {"n": 1}, key=token)["code"] == 202

    program = world.agent(name=secret["client_id"])
    allow(world.connector(), program, None, actor=PersonActor(kim.person))
    assert key in kim.get("../me/").text
    kim.post("../me/", {"session": key})
    assert world.call(world.send, {"n": 2}, key=token)["code"] == 0


@pytest.mark.parametrize("word", ["confirm", "refuse"])
def test_the_python_client_opens_the_link_and_gets_the_outcome(world, kim, word):
    opened = []

    async def accept(context, params):
        opened.append(params.url)
        asyncio.get_running_loop().call_later(0.2, kim.post, params.url, {"answer": word})
        return ElicitResult(action="accept")

    result = officially(world, world.send, "auto", accept)
    confirmed = word == "confirm"
    assert (len(opened), result.is_error, len(world.sent)) == (1, not confirmed, int(confirmed))
    assert ('{"id":7}' if confirmed else "The user refused") in result.content[0].text


def test_the_python_client_of_2025_calls_again_and_gets_the_result(world, kim):
    async def unused(context, params):
        raise AssertionError

    refusal = officially(world, world.send, "legacy", unused)
    [asked] = UrlElicitationRequiredError.from_error(refusal.error).elicitations
    with ThreadPoolExecutor() as pool:
        early = pool.submit(officially, world, world.send, "legacy", unused)
        time.sleep(2.5)  # It is longer than an ordinary call is held.
        kim.post(asked.url, {"answer": "confirm"})
    for result in (early.result(), officially(world, world.send, "legacy", unused)):
        assert (result.is_error, result.content[0].text) == (False, '{"id":7}')
    assert len(world.sent) == 1


def test_accepting_the_elicitation_confirms_nothing(world, kim):
    asked = call(world, world.send, client=URLS)
    params = {"name": spelled(world.send), "requestState": asked["requestState"]}
    params["inputResponses"] = {key: {"action": "accept"} for key in asked["inputRequests"]}
    with pytest.raises(httpx.ReadTimeout):
        post(world, "tools/call", params, client=URLS, timeout=0.5)
    world.key = world.sign_in(world.member())
    assert "no such call" in words(ask(world, "tools/call", params, client=URLS))
    assert world.sent == []


def test_a_resource_is_read_once_its_person_has_confirmed(world, gateway, imported):  # noqa: F811
    world.open_to_people()
    kim = Visitor(gateway).become(world.name)
    world.key = world.sign_in(kim.person)
    world.rule("_ask", match=f"{world.name}.resource.*", require_approval={"by": "user"})
    params, options = {"uri": GUIDE["uri"]}, {"client": URLS, "headers": {"Mcp-Name": GUIDE["uri"]}}
    asked = ask(world, "resources/read", params, **options)
    [(key, request)] = asked["inputRequests"].items()
    kim.post(request["params"]["url"], {"answer": "confirm"})
    params |= {"requestState": asked["requestState"], "inputResponses": {key: {"action": "accept"}}}
    assert ask(world, "resources/read", params, **options)["contents"][0]["text"] == "Words"
    assert len(imported.asked) == 1


def test_a_client_without_elicitation_gets_the_link_as_text(world, kim):
    result = call(world, world.send)
    assert (result["isError"], link(about(result)) in words(result)) == (False, True)


@pytest.mark.parametrize("maker", [0, 1])
def test_a_download_in_the_browser_labels_no_other_client(world, kim, maker):
    keys = [world.key, world.sign_in(kim.person)]
    world.rule("_label", match=world.read(), label="private")
    world.upstream.reply(Reply(body=b"\0\1", headers={"Content-Type": "application/zip"}))
    file = world.call(world.read(), key=keys[maker])["data"]["file"]
    assert kim.get(f"../me/files/{file}/download").content == b"\0\1"
    assert SessionLabel.objects.filter(user=kim.name).count() == 1


def test_a_channel_hears_of_what_approvers_must_decide_and_of_no_confirmation(world, kim, channels):  # noqa: F811
    channels.add("webhook", groups=[world.name, "approvers"])
    own = world.call(world.send)
    world.write("send", approval={"groups": "finance", "quorum": 2})
    world.rule("_more", match=world.send, require_approval={"groups": world.name})
    held = world.call(world.send, {"n": 1})

    def heard():
        return {one.json["data"]["call_id"]: one.json["data"] for one in channels.got("webhook")}

    assert eventually(lambda: heard().get(call_id(held)))["requirements"] == [
        {"groups": ["finance"], "quorum": 2},
        {"groups": [world.name], "quorum": 1},
    ]
    assert call_id(own) not in heard()
