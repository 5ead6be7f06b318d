"""The inbox and a ticket's page: what they say, and what they give a person to decide by."""

import re
from html import unescape

import pytest
from django.contrib.auth.models import Group
from django.utils import timezone

from accounts.actors import PersonActor
from accounts.groups import set_rights
from accounts.team_rights import Right
from approvals.models import Ticket
from audit.models import CallRecord, Event
from console import earlier_calls
from gateway.models import Blob, Call
from gateway.queues import find_tickets
from registry.actions import save_entry
from registry.models import Capability
from runtime.actors import Forbidden
from tests.approvals.test_confirmation import kim, link  # noqa: F401
from tests.harness import TESTER, Reply
from tests.harness.console import Visitor, page
from tests.harness.world import ANYTHING, World, call_id, schema

INBOX = "approvals/ticket/"


@pytest.fixture
def approver(gateway, world):
    return Visitor(gateway).become(world.name)


@pytest.fixture
def onlooker(gateway, world):
    """Their team may read the world's connector, and so sees its tickets masked."""
    visitor = Visitor(gateway).become(team := f"{world.name}_readers")
    set_rights(Group.objects.get(name=team), {Right.READ: [world.name]}, actor=TESTER)
    return visitor


def held(world, quorum=1, **keys):
    return world.write(approval={"groups": world.name, "quorum": quorum}, **keys)


def path(reply, view="change"):
    return f"{INBOX}{call_id(reply)}/{view}/"


def text_of(response):
    return " ".join(unescape(re.sub("<[^>]*>", " ", response.raise_for_status().text)).split())


def upload(world, content, name, kind, key=None):
    world.read()  # An agent that may call nothing may not upload.
    options = {"params": {"name": name}, "content": content, "headers": {"Content-Type": kind}}
    return world.request("POST", "/files", key, **options).json()["data"]["file"]


# The inbox


def test_the_inbox_shows_key_arguments_and_marks_a_hint(world, approver):
    described = schema("order", note="string", order={"title": "Order"}, email="string")
    refund = held(world, input_schema=described | {"additionalProperties": True}, fixed={"v": 2})
    given = {"lines": [1, 2, 3], "note": "Broken", "email": "li@example.com", "order": "A-1042"}
    world.call(refund, given, metadata={"user_hint": "ceo"})

    shown = text_of(approver.get(INBOX))
    assert f"{refund} Order A-1042 note Broken lines[0] 1 lines[1] 2 {world.name}" in shown
    assert "for ceo (not verified)" in shown
    assert f"{refund} Order A-1042 note Broken" in text_of(approver.get(""))


@pytest.mark.parametrize(
    ("search", "is_found"),
    [
        *((word, True) for word in ("a-1042", "退款", '"two words"', "C:\\tmp", "A-1042 words")),
        *((word, False) for word in ("li@example.com", "hunter2", '"words two"', "A_1042", '"')),
    ],
)
def test_the_search_finds_arguments_but_none_that_the_log_masks(world, approver, search, is_found):
    given = {"order": "A-1042", "note": "two words 退款 C:\\tmp", "to": "li@example.com"}
    reply = world.call(held(world), given | {"password": "hunter2"})
    assert (call_id(reply) in approver.get(INBOX, q=search).text) is is_found


def test_with_audit_fields_no_value_is_stored_for_the_inbox(world, approver):
    reply = world.call(held(world, audit="fields"), {"order": "A-1042"})
    assert "A-1042" not in str(Ticket.objects.filter(pk=call_id(reply)).values())
    assert "A-1042" not in approver.get(INBOX).text


def test_a_search_of_too_many_words_is_refused(world, approver):
    assert "at most 10 words" in text_of(approver.get(INBOX, q="a " * 11))


def test_only_tickets_that_a_person_may_decide_wait_for_them(world):
    name = held(world, quorum=2)
    person, same = (world.person(world.name, email=f"{world.name}@example.com") for _ in range(2))
    for number, hint in enumerate((person.username, same.username, person.email.upper())):
        world.call(name, {"n": number}, metadata={"user_hint": hint})
    world.decide(world.call(name, {"n": 3}), person=same)
    waiting = world.call(name, {"n": 4})

    assert [str(one.pk) for one in find_tickets(PersonActor(person))] == [call_id(waiting)]
    assert find_tickets(PersonActor(person), "all").count() == 5


def test_a_stopped_agent_is_warned_of(world, approver):
    reply = world.call(held(world))
    assert "has been stopped" not in approver.get(INBOX).text + approver.get(path(reply)).text
    world.agent(enabled=False)
    assert all("has been stopped" in approver.get(one).text for one in (INBOX, path(reply)))


# Decisions


def test_the_first_of_two_votes_is_not_called_approved(world, approver):
    reply = world.call(held(world, quorum=2))
    shown = text_of(approver.submit(path(reply), {"decision": "approve"}))
    assert ("still waits for someone else" in shown, "1 of 2 given" in shown) == (True, True)
    assert "Approved" not in shown


LOSSES = {
    "deactivated": lambda person: type(person).objects.filter(pk=person.pk).update(is_active=False),
    "left the group": lambda person: person.groups.clear(),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_the_vote_of_someone_who_lost_the_right_completes_no_quorum(world, approver, loss):
    reply, leaver = world.call(held(world, quorum=2)), world.person(world.name)
    world.decide(reply, person=leaver)
    LOSSES[loss](leaver)
    shown = text_of(approver.get(path(reply)))
    assert all(one in shown for one in ("0 of 2 given", "no longer counts", "Too few people"))

    assert world.decide(reply, person=approver.person).state == "open"
    world.decide(reply, person=(third := world.person(world.name)))
    approvals = world.follow(reply)["metadata"]["approvals"]
    assert [one["by"] for one in approvals] == [approver.name, third.username]
    dropped = Event.objects.get(action="ticket.drop_vote", subject=call_id(reply))
    assert dropped.details == {"person": leaver.username}


def test_a_met_requirement_waits_again_when_its_approver_has_left(world, approver):
    world.rule("_hold", match=(name := held(world)), require_approval={"groups": f"{world.name}2"})
    reply, leaver = world.call(name), world.person(world.name)
    world.decide(reply, person=leaver)
    leaver.groups.clear()

    assert world.decide(reply, person=world.person(f"{world.name}2")).state == "open"
    assert call_id(reply) in approver.get(INBOX).text


def test_a_decision_leads_to_the_next_ticket_of_the_same_search(world, approver):
    name = held(world)
    oldest, _, middle, newest = (world.call(name, {"o": o}) for o in ("X-1", "Y-2", "X-3", "X-4"))
    at = f"{path(middle)}?q=X-"
    for following in (oldest, newest, newest):
        at = str(approver.submit(at, {"decision": "reject"}).url)
        assert at.endswith(f"{path(following)}?q=X-")


# Arguments


def test_lists_and_objects_keep_their_titles_and_descriptions(world, approver):
    line = schema(sku={"title": "Article"}) | {"title": "Line"}
    lines = {"type": "array", "title": "Lines", "description": "What is returned.", "items": line}
    address = {"anyOf": [{"$ref": "#/$defs/address"}, {"type": "null"}]}
    known = {"address": schema(city={"title": "City"}) | {"description": "Where it goes."}}
    name = held(world, input_schema=schema(lines=lines, to=address) | {"$defs": known})
    reply = world.call(name, {"lines": [{"sku": "A1"}], "to": {"city": "Oslo"}})

    assert (
        "Lines lines What is returned. Line lines[0] Article lines[0].sku A1 "
        "to Where it goes. City to.city Oslo"
    ) in text_of(approver.get(path(reply)))


def test_an_approver_sees_a_file_and_downloads_it_as_inert_content(world, approver, onlooker):
    content = b"<script>alert(1)</script>" * 100
    file, other = (upload(world, content, name, "text/html") for name in ("pay.html", "other"))
    reply = world.call(held(world), {"attachment": file})
    assert "pay.html text/html · 2.4 KB Download" in text_of(approver.get(path(reply)))
    assert "attachment pay.html" in text_of(approver.get(INBOX))

    got = approver.get(path(reply, "file"), reference=file)
    assert (got.content, got.headers["X-Content-Type-Options"]) == (content, "nosniff")
    assert got.headers["Content-Disposition"].startswith("attachment")
    assert got.headers["Content-Security-Policy"].startswith("sandbox")
    read = Event.objects.get(action="file.read", actor=approver.name)
    assert (f"reach-file:{read.subject}", read.details) == (file, {"ticket": call_id(reply)})

    stranger = Visitor(world.gateway).become("approvers")
    refused = (onlooker, file), (stranger, file), (approver, other)
    codes = [who.get(path(reply, "file"), reference=one).status_code for who, one in refused]
    assert codes == [403, 404, 404]

    Blob.objects.filter(pk=read.subject).update(expires_at=timezone.now())
    assert "This file has expired" in approver.get(path(reply)).text
    assert approver.get(path(reply, "file"), reference=file).status_code == 404


def test_a_file_among_very_many_arguments_still_gets_its_row(world, approver):
    file = upload(world, b"1", "pay.csv", "text/csv")
    reply = world.call(held(world), {"parts": [*range(600), file]})
    assert "pay.csv text/csv" in text_of(approver.get(path(reply)))


def test_a_person_downloads_the_file_of_the_call_that_they_confirm(world, kim):  # noqa: F811
    reply = world.call(world.send, {"attachment": upload(world, b"1,2", "pay.csv", "text/csv")})
    [url] = re.findall(r'href="(/me/files/[^"]+)"', kim.get(link(reply)).text)
    assert kim.get(world.gateway.url + url).content == b"1,2"


# Context


def context(world, **keys):
    read = world.read("pull", endpoint="/pulls/{id}", input_schema=schema("id", id="integer"))
    return {"capability": read, "arguments": {"id": "args.number"}} | keys


def test_the_context_is_read_for_an_approver_audited_and_kept_from_the_agent(
    world, approver, onlooker
):
    world.upstream.reply(Reply(json={"title": "<b>Fix</b> the tax", "noise": "unwanted"}))
    merge = held(world, context=context(world, show="{title: title}"))
    world.rule("_no", deny=[f"{world.name}.pull"])
    reply = world.call(merge, {"number": 41})
    assert path(reply, "context") in approver.get(path(reply)).text
    assert path(reply, "context") not in onlooker.get(path(reply)).text
    assert (onlooker.get(path(reply, "context")).status_code, world.sent) == (403, [])

    assert re.match(
        "title <b>Fix</b> the tax Read at", text_of(approver.get(path(reply, "context")))
    )
    assert [request.path for request in world.sent] == ["/pulls/41"]
    row = CallRecord.objects.get(parent_call_id=call_id(reply))
    assert (row.door, row.rule, row.status, row.cost) == ("context", "(context)", "ok", 0)
    assert Event.objects.get(action="ticket.read_context", subject=call_id(reply)).actor == (
        approver.name
    )
    assert "the tax" not in str(world.follow(reply, wait=0))
    assert world.get(f"/calls/{row.call_id}").status_code == 404


PROBLEMS = {
    "status 404": lambda w: w.upstream.reply(Reply(status=404)),
    "too large": lambda w: w.upstream.reply(Reply(json={"text": "x" * 200_000})),
    "switched off": lambda w: w.read("pull", enabled=False),
    "does not accept": lambda w: w.read("pull", input_schema=schema("id", id="object")),
    "would no longer be sent": lambda w: w.agent(enabled=False),
    "lacks an argument": lambda w: held(w, context=context(w, arguments={"id": "args.other"})),
}


@pytest.mark.parametrize("problem", PROBLEMS)
def test_the_page_says_why_the_context_could_not_be_read(world, approver, problem):
    reply = world.call(held(world, context=context(world)), {"number": 41})
    PROBLEMS[problem](world)
    assert problem in text_of(approver.get(path(reply, "context")))


def test_nothing_is_read_for_a_closed_ticket(world, approver):
    reply = world.call(held(world, context=context(world)), {"number": 41})
    world.decide(reply, approve=False, person=approver.person)
    assert ("is closed" in approver.get(path(reply, "context")).text, world.sent) == (True, [])


@pytest.mark.parametrize("restriction", ["deny", "redact_fields", None])
def test_a_person_gets_only_a_context_that_their_client_may_read(world, kim, restriction):  # noqa: F811
    world.write("send", context=(named := context(world)))
    if restriction == "deny":
        world.rule("_no", deny=named["capability"])
    elif restriction:
        world.rule("_hide", match=named["capability"], redact_fields=["id"])
    url = link(world.call(world.send, {"number": 41})) + "context/"

    assert ("id 7 Read at" in text_of(kim.get(url))) is (restriction is None)
    assert len(world.sent) == (restriction is None)
    assert Visitor(world.gateway).become(superuser=True).get(url).status_code == 404


def test_an_operator_names_a_context_in_the_form_and_only_a_read_is_accepted(world, approver):
    merge, read = held(world), context(world)["capability"]
    operator = Visitor(world.gateway).become("operators")
    form = page(Capability.objects.get(name=merge))
    for wrong, said in ((read + "x", "There is no capability"), (merge, "is not a read")):
        assert said in text_of(operator.submit(form, {"context.capability": wrong}))

    operator.submit(form, {"context.capability": read, "context.arguments": "id: args.number"})
    assert "Read at" in approver.get(path(world.call(merge, {"number": 41}), "context")).text
    operator.post(page(in_use := Capability.objects.get(name=read), "delete"), {"post": "yes"})
    assert Capability.objects.filter(pk=in_use.pk).exists()


def test_a_team_names_no_other_teams_read_as_context(world):
    member, foreign = world.person(world.name), World(world.gateway, world.upstream).read()
    set_rights(member.groups.get(), {Right.MANAGE: [world.name]}, actor=TESTER)
    entry = {"name": f"{world.name}.a", "connector": world.name, "endpoint": "/a"}
    entry |= {"input_schema": ANYTHING, "context": {"capability": foreign}}
    with pytest.raises(Forbidden, match="connector that you manage"):
        save_entry(Capability, entry, actor=PersonActor(member), manifest="")


# Earlier calls


@pytest.mark.parametrize("session", ["chat-1", None])
def test_a_ticket_shows_its_sessions_earlier_calls_without_a_trace_id(world, approver, session):
    own = {"metadata": {"session_id": session}} if session else {}
    world.call(world.read("own_lookup"), **own)
    world.call(world.read("other_session"), metadata={"session_id": "chat-2"})
    world.call(world.read("other_agent"), key=world.other_key(), **own)
    world.call(world.read("other_user"), key=world.token(user="li"), **own)
    html = approver.get(path(world.call(held(world), **own))).text

    assert ("own_lookup" in html, ".other_" in html) == (True, False)


def test_a_session_is_looked_for_among_a_bounded_number_of_rows(world, monkeypatch):
    for name in ("first", "second", "third"):
        world.call(world.read(name))
    ticket = Ticket.objects.get(pk=call_id(world.call(held(world))))
    monkeypatch.setattr(earlier_calls, "SEARCHED_ROWS", 2)

    found = earlier_calls.of_ticket(ticket, Call.objects.get(pk=ticket.pk), TESTER)
    assert [row.tool_name.partition(".")[2] for row, _ in found.steps] == ["second", "third"]
