"""The row that every call leaves."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import DatabaseError, connection

from accounts.actors import PersonActor
from audit import export
from audit.filters import UNFINISHED, latest_rows
from audit.models import CONFIGURATION, CallRecord, Event
from audit.writer import event, record_events
from gateway.calls.actions import resolve
from tests.harness import RESET, TESTER, Reply
from tests.harness.world import call_id, schema

PRIVATE = {"password": "hunter22", "note": "mail kim@example.com", "pin": "4711", "sku": "A-1"}
MARKED = schema(
    password="string",
    note="string",
    sku="string",
    pin={"x-reach-sensitive": True, "type": "string"},
)


def stored(world):
    return str([vars(record) for record in world.records()])


@pytest.mark.parametrize("kind", ["read", "write"])
def test_a_row_is_committed_by_the_time_the_reply_arrives(world, kind):
    name = getattr(world, kind)(cost=2)
    metadata = {"trace_id": "t-1", "session_id": "s-1", "user_hint": "u-7"}

    reply = world.call(name, {"sku": "A-1"}, metadata=metadata)

    [row] = world.records()
    assert (str(row.call_id), row.tool_name, row.version) == (call_id(reply), name, 1)
    assert (row.trace_id, row.session_id, row.user_id) == ("t-1", "s-1", "u-7")
    assert (row.status, row.rule, row.attempts, row.cost) == ("ok", world.name, 1, 2)
    assert (row.key_id, row.input_args) == (world.key_record.pk, {"sku": "A-1"})
    assert row.output_summary == '{"ok":true}'


def test_concurrent_calls_each_get_their_own_row(world):
    name = world.read()
    with ThreadPoolExecutor(16) as callers:
        replies = list(callers.map(lambda n: world.call(name, {"n": n}), range(64)))
    rows = {str(row.call_id): row.input_args for row in world.records()}
    assert rows == {call_id(reply): {"n": n} for n, reply in enumerate(replies)}


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize("kind", ["read", "write"])
def test_private_values_are_masked_on_the_way_in_and_out(world, kind, status):
    world.upstream.reply(Reply(status, PRIVATE))
    world.call(getattr(world, kind)(input_schema=MARKED), PRIVATE)

    assert world.records()[0].input_args["sku"] == "A-1"
    for private in ("hunter22", "kim@example.com", "'4711'", '"4711"'):
        assert private not in stored(world)


def test_a_refused_call_is_masked_too(world):
    name = world.read(input_schema=MARKED)
    world.call(name + "s", {"pin": "secret-pin"})
    world.call(name, {"pin": ["secret-pin"]})
    world.call(name, '{"pin": "secret-pin"')
    world.agent(roles=[])
    world.call(name, {"pin": "secret-pin"})

    assert len(world.records()) == 4
    assert "secret-pin" not in stored(world)


def test_audit_fields_keeps_names_alone(world):
    world.upstream.reply(Reply(json={"diagnosis": "influenza"}))
    world.call(world.read(audit="fields"), {"symptom": "a fever"})

    assert ("symptom" in stored(world), "diagnosis" in stored(world)) == (True, True)
    assert ("fever" in stored(world), "influenza" in stored(world)) == (False, False)


def test_the_digest_tells_apart_arguments_that_mask_alike(world):
    name = world.read()
    for password in ("one", "two", "one"):
        world.call(name, {"password": password})
    first, second, third = (row.args_digest for row in world.records())
    assert first == third != second


def test_a_change_is_audited_with_before_and_after(world):
    name = world.read()
    world.read(description="New.")

    change = Event.objects.get(subject=name, action="capability.update")

    assert (change.actor, change.details["after"]["description"]) == ("test", "New.")
    assert "description" not in change.details["before"]


def test_the_database_refuses_to_change_the_log(world):
    world.call(world.read())
    rows = CallRecord.objects.filter(agent_name=world.name)
    for tamper in (lambda: rows.update(status="error"), rows.delete):
        with pytest.raises(DatabaseError, match="append-only"):
            tamper()


def report(view, condition, *values):
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT to_jsonb(v)::text FROM {view} AS v WHERE {condition}", values)
        return [json.loads(row) for (row,) in cursor.fetchall()]


def test_the_views_count_an_approved_call_once(world):
    name = world.write(sensitive=True, cost=3)
    waiting = world.call(name)
    world.decide(waiting, comment="Fine")
    world.follow(waiting)

    [usage] = report("report_daily_usage", "agent_name = %s", world.name)
    [decision] = report("report_decisions", "call_id = %s", call_id(waiting))
    [change] = report("report_changes", "subject = %s", name)
    assert (usage["calls"], usage["errors"], usage["cost"]) == (1, 0, 3)
    assert (decision["approved"], decision["comment"]) == (True, "Fine")
    assert (change["before"], change["after"]["cost"]) == (None, 3)


def test_an_export_loses_no_row_between_batches_of_one_moment(world, monkeypatch):
    monkeypatch.setattr(export, "BATCH", 2)
    row = event(world.name, "test", "")
    record_events(row | {"subject": str(n)} for n in range(5))
    text = b"".join(export.export(Event.objects.filter(actor=world.name), "jsonl", actor=TESTER))
    assert [json.loads(line)["subject"] for line in text.splitlines()] == list("01234")


def exported(world, *, every_row=False):
    rows = CallRecord.objects.filter(agent_name=world.name)
    finished = latest_rows(rows).exclude(status__in=UNFINISHED)
    chunks = export.export(rows if every_row else finished, "jsonl", actor=TESTER)
    return [json.loads(line) for line in b"".join(chunks).splitlines()]


def test_a_row_says_which_tenant_called_and_whether_its_user_is_verified(world):
    name = world.read()
    world.call(name, key=world.token(tenant="acme", user="kim"))
    world.call(name, metadata={"user_hint": "kim"})
    assert [(row["tenant"], row["user_id"], row["user_verified"]) for row in exported(world)] == [
        ("acme", "kim", True),
        ("", "kim", False),
    ]


def test_a_person_who_rejected_is_not_listed_as_an_approver(world):
    waiting = world.call(world.write(approval={"quorum": 2}))
    first, second = world.person("approvers"), world.person("approvers")
    world.decide(waiting, person=first)
    world.decide(waiting, approve=False, person=second)

    for row in (*exported(world), *report("report_calls", "agent_name = %s", world.name)):
        assert (row["approvers"], row["rejected_by"]) == ([first.username], second.username)


def test_a_settled_calls_cost_is_counted_once(world):
    world.upstream.reply(RESET)
    operator = world.person("operators")
    resolve(call_id(world.call(world.write(cost=3))), succeeded=True, actor=PersonActor(operator))

    assert [row["cost"] for row in exported(world, every_row=True)] == [3, 0]
    for [row] in (exported(world), report("report_calls", "agent_name = %s", world.name)):
        assert (row["status"], row["cost"], row["settled_by"]) == ("ok", 3, operator.username)


def test_a_streamed_call_is_reported_once(world):
    world.upstream.reply(Reply(body="data: 1\n\n", headers={"Content-Type": "text/event-stream"}))
    body, headers = {"reach_name": world.read()}, {"Accept": "text/event-stream"}
    world.request("POST", "/reach", json=body, headers=headers)

    assert [row.status for row in world.records()] == ["running", "ok"]
    assert len(exported(world)) == len(report("report_calls", "agent_name = %s", world.name)) == 1


def test_only_changes_count_as_configuration_history(world):
    uses = ["mcp.tool", "instance.register", "secret.withhold", "backup.create", "ticket.expire"]
    changes = ["rule.update", "key.revoke", "secret.set", "grant.end", "person.password"]
    record_events(event(world.name, action, "") for action in uses + changes)

    listed = Event.objects.filter(CONFIGURATION, actor=world.name).order_by("pk")
    reported = report("report_changes", "actor = %s", world.name)
    assert [row.action for row in listed] == changes
    assert {row["action"] for row in reported} == set(changes)
