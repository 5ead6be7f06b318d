"""The call log, unknown outcomes, Try it, seals and time zones, over HTTP."""

import html
import json
import re
from datetime import timedelta

import pytest
from django.utils import timezone

from acl.actions import grant_role
from gateway.calls.actions import resolve
from registry.models import Capability
from tests.harness import RESET, TESTER, Reply, eventually
from tests.harness.console import Form, Visitor, page
from tests.harness.world import call_id, error, schema

LOG, SEALS = "audit/callrecord/", "audit/verificationrun/"


@pytest.fixture
def operator(gateway):
    return Visitor(gateway).become("operators")


@pytest.fixture
def auditor(gateway):
    return Visitor(gateway).become("auditors")


def text(reply):
    assert reply.status_code == 200
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", reply.text)).split())


def listed(person, world, **query):
    """The calls that the list shows, once the export is seen to have the same ones."""
    lines = person.get(LOG + "jsonl/", agent=world.name, **query).iter_lines()
    rows = list(map(json.loads, lines))
    shown = person.get(LOG, agent=world.name, **query).text
    assert shown.count("field-outcome") == len(rows)
    return rows


def page_of(person, world):
    return person.get(page(world.records()[0]))


def test_a_decided_call_has_one_row_and_no_longer_awaits_approval(world, auditor):
    name = world.write(sensitive=True)
    approved, rejected, waiting = (world.call(name, {"n": n}) for n in range(3))
    world.decide(approved), world.decide(rejected, approve=False), world.follow(approved)

    assert [row["status"] for row in listed(auditor, world)] == ["ok", "error", "awaiting_approval"]
    for outcome, reply in ("awaiting_approval", waiting), ("ok", approved), ("failed", rejected):
        assert [row["call_id"] for row in listed(auditor, world, outcome=outcome)] == [
            call_id(reply)
        ]


def test_an_approved_call_that_has_not_ended_is_running(world, auditor):
    world.upstream.reply(Reply(delay=3))
    world.decide(world.call(world.write(sensitive=True)))
    eventually(lambda: world.sent)
    assert [row["status"] for row in listed(auditor, world, outcome="running")] == ["running"]
    assert listed(auditor, world, outcome="awaiting_approval") == []
    assert listed(auditor, world, outcome="queued") == []


def test_a_settled_call_has_one_row_with_its_cost(world, auditor):
    world.upstream.reply(RESET)
    resolve(call_id(world.call(world.write(cost=3))), succeeded=True, actor=TESTER)
    [row] = listed(auditor, world)
    assert (row["status"], row["cost"], row["settled_by"]) == ("ok", 3, TESTER.name)
    assert listed(auditor, world, outcome="unknown") == []


def test_any_row_of_a_call_opens_its_whole_history(world, auditor, operator):
    world.upstream.reply(RESET)
    approver, waiting = world.person("approvers"), world.call(world.write(sensitive=True))
    world.decide(waiting, comment="Seems fine", person=approver)
    world.follow(waiting)
    operator.post(f"gateway/call/{call_id(waiting)}/change/", {"outcome": "succeeded"})

    history = f"awaiting .* {approver} approved it .* unknown .* Settled by {operator.name}"
    seen = [text(page_of(person, world)) for person in (auditor, operator)]
    assert all(re.search(history, one) for one in seen)
    assert ["Seems fine" in one for one in seen] == [True, False]


def test_a_calls_page_names_its_temporary_role_and_leads_to_explain(world, operator):
    until, agent = timezone.now() + timedelta(hours=1), world.agent()
    grant_role(agent, "on_call", until, reason="An outage", actor=TESTER)
    grant_role(agent, "elsewhere", until, reason="No", session_id="other", actor=TESTER)
    world.call(name := world.read(), {"sku": "A&1"})
    grant_role(agent, "later", until, reason="No", actor=TESTER)

    shown = page_of(operator, world)
    assert f"at the time on_call, granted by {TESTER.name}: An outage Attempts" in text(shown)
    url = html.unescape(re.search(r'href="/admin/([^"]*explain/\?[^"]*)"', shown.text)[1])
    asked = Form(operator.get(url).text).values
    assert (asked["capability"], json.loads(asked["arguments"])) == (name, {"sku": "A&1"})


def test_only_a_user_that_the_agent_named_is_marked(world, auditor):
    world.call(name := world.read(), metadata={"user_hint": "the_boss"}, trace_id=world.name)
    world.call(name, key=world.token(user="kim"), trace_id=world.name)
    for view in ("", "trace/"):
        shown = text(auditor.get(LOG + view, id=world.name))
        assert ("the_boss (not verified)" in shown, shown.count("not verified")) == (True, 1)
    assert "the_boss (not verified)" in text(page_of(auditor, world))


def test_a_failed_call_shows_the_request_of_that_time_with_no_secret(world, auditor):
    world.connector(base_url=f"{world.upstream.url}/v1/bot1234567AbCdEfGhIj")
    inputs = schema(order="string", pin={"type": "string", "x-reach-sensitive": True})
    name = world.write(endpoint="/orders/{order}/{pin}?k=hunter2", input_schema=inputs)
    world.upstream.reply(Reply(404))
    world.call(name, {"order": "A 1", "pin": "9876"})

    expected = "POST /v1/[masked]/orders/A%201/[masked] Upstream’s status 404"
    assert expected in text(page_of(auditor, world))
    world.connector(), world.write(endpoint="/moved", method="PUT")
    assert expected in text(page_of(auditor, world))


@pytest.mark.parametrize(
    ("reply", "keys", "expected"),
    [
        (Reply(502, json={"said": "pool full s3cr3t"}), {}, ["status 502", "pool full [masked]"]),
        (Reply(json={"said": "maybe s3cr3t"}), {"evidence": "id"}, ["lacks", "maybe [masked]"]),
        (RESET, {}, ["No usable answer", "the service was called, but"]),
    ],
)
def test_an_unknown_outcome_shows_what_is_known(world, operator, reply, keys, expected):
    world.upstream.reply(reply)
    unknown = world.call(world.write(**keys), {"password": "s3cr3t"})
    shown = text(operator.get(f"gateway/call/{call_id(unknown)}/change/"))
    assert [one for one in [*expected, "POST /things"] if one not in shown] == []
    assert "s3cr3t" not in shown


def test_after_it_did_not_the_agent_is_told_how_to_call_again(world, operator):
    world.upstream.reply(RESET, Reply())
    first = world.call(name := world.write(), message_id="m-1")
    operator.post(f"gateway/call/{call_id(first)}/change/", {"outcome": "failed"})

    again = world.call(name, message_id="m-1")
    assert ("new message_id" in again["message"], again["error"]["retryable"]) == (True, False)
    assert len(world.sent) == 1
    assert (world.call(name, message_id="m-2")["code"], len(world.sent)) == (0, 2)


@pytest.mark.parametrize(("succeeded", "expected"), [(False, None), (True, "DUPLICATE")])
def test_a_model_may_ask_again_for_an_approved_call_that_had_no_effect(world, succeeded, expected):
    def ask():
        return world.call(name, path="/execute")

    world.upstream.reply(RESET)
    name = world.write(sensitive=True)
    world.decide(first := ask())
    world.follow(first)
    resolve(call_id(first), succeeded=succeeded, actor=TESTER)
    assert (error(ask()), len(world.sent)) == (expected, 1)


def try_it(person, world, name, fields=None):
    path = page(Capability.objects.get(name=name), "try")
    return person.submit(path, {"agent": world.name, **(fields or {})})


@pytest.mark.parametrize("kind", ["string", {"type": ["string", "integer"]}, {}])
def test_a_trial_keeps_text_as_text(world, operator, kind):
    typed = dict(zip("abcde", ["Order #123", "0x1F", "Re: hi", "\n1\n\n2 ", "7"], strict=True))
    name = world.write(input_schema=schema(**dict.fromkeys(typed, kind)))
    fields = {f"arguments.{key}": value.replace("\n", "\r\n") for key, value in typed.items()}
    result = try_it(operator, world, name, fields)
    assert world.sent[0].json == typed
    assert 'Arguments sent { "a": "Order #123"' in text(result)
    assert Form(result.text).values.items() >= fields.items()


def test_a_trial_reads_json_where_it_is_asked_to_and_never_yaml(world, operator):
    name = world.write(input_schema=schema(any={}, tags="array") | {"additionalProperties": True})
    refused = try_it(operator, world, name, {"arguments.tags": "[0x1F]", "others": "a: Order #1"})
    assert (Form(refused.text).errors.keys(), world.sent) == ({"arguments.tags", "others"}, [])

    fields = {"arguments.any": "31", "is_json.any": "on", "others": '{"a": "Order #1"}'}
    result = try_it(operator, world, name, fields)
    operator.post(result.url, Form(result.text).values)
    assert [request.json for request in world.sent] == [{"any": 31, "a": "Order #1"}] * 2


@pytest.mark.parametrize("keys", [{}, {"mode": "async"}, {"sensitive": True}])
def test_a_trials_result_shows_the_reply_when_it_is_reloaded(world, operator, keys):
    world.upstream.reply(Reply(json={"id": "R-77"}))
    url = try_it(operator, world, world.write(**keys)).url
    reply = {"metadata": {"call_id": url.params["call"]}}
    if "sensitive" in keys:
        world.decide(reply)
    world.follow(reply)
    assert ('"R-77"' in text(operator.get(url)), len(world.sent)) == (True, 1)


def test_a_trials_result_is_only_for_its_own_person(world, operator):
    url = try_it(operator, world, name := world.write()).url
    assert Visitor(world.gateway).become("operators").get(url).status_code == 404
    for other in (call_id(world.call(name)), "nonsense"):
        assert operator.get(url.copy_set_param("call", other)).status_code == 404


def test_a_trials_reply_is_redacted_and_labels_only_its_own_session(world, operator):
    world.rule("_hide", match=f"{world.name}.*", redact_fields=["salary"], label="private")
    world.upstream.reply(Reply(json={"salary": 987654321}))
    shown = text(try_it(operator, world, world.write()))
    assert ("salary" in shown, "987654321" in shown) == (True, False)
    world.call(world.read())
    assert world.records()[-1].session_labels is None


def test_only_those_who_read_both_logs_verify_them(operator):
    replies = operator.get(SEALS), operator.post(SEALS), operator.get(SEALS + "seals/")
    assert [reply.status_code for reply in replies] == [403] * 3


@pytest.mark.parametrize(
    ("content", "expected"),
    [(b"\xff[]", "holds no seals"), (b" " * 2_200_000, "larger than")],
    ids=["other", "large"],
)
def test_a_wrong_file_of_seals_is_refused(auditor, content, expected):
    token = {"csrfmiddlewaretoken": auditor.http.cookies["csrftoken"]}
    assert expected in text(auditor.http.post(SEALS, data=token, files={"kept": content}))
