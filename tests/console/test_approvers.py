"""What an approver is shown, and their job in a real Chromium at a phone's width."""

import pytest

from accounts.people import create_person
from gateway.models import Call
from registry.models import Capability
from tests.harness import TESTER
from tests.harness.console import Visitor
from tests.harness.world import call_id, error, schema

pytestmark = pytest.mark.slow

HOSTILE = "<img src=x onerror=alert(1)></script>{{ 7 * 7 }} pay \u202egpj.exe\u200b " + "W" * 300


@pytest.fixture
def approver(gateway, world):
    return Visitor(gateway).become(world.name)


def page_of(visitor, reply):
    return visitor.get(f"approvals/ticket/{call_id(reply)}/change/").raise_for_status().text


def test_a_ticket_says_when_an_identical_call_ran_lately(world, approver):
    refund = world.write(approval={"groups": world.name})
    first = world.call(refund, {"amount": 5})
    world.decide(first, person=approver.person)
    world.follow(first)

    assert "An identical call ran lately" in page_of(approver, world.call(refund, {"amount": 5}))
    assert "identical call ran" not in page_of(approver, world.call(refund, {"amount": 6}))


def test_a_ticket_counts_an_identical_call_that_failed_but_may_have_applied(world, approver):
    refund = world.write(approval={"groups": world.name})
    first = world.call(refund)
    world.decide(first, person=approver.person)
    world.follow(first)
    Call.objects.filter(pk=call_id(first)).update(state="failed", may_have_applied=True)

    assert "An identical call ran lately" in page_of(approver, world.call(refund))


def test_a_ticket_says_when_its_capability_has_changed_and_drops_the_new_labels(world, approver):
    approval = {"groups": world.name}
    reply = world.call(world.write(approval=approval), {"amount": 5})
    world.write(approval=approval, description="Reworded.")
    assert "has been changed" not in page_of(approver, reply)

    world.write(approval=approval, input_schema=schema(amount={"title": "In cents"}))
    html = page_of(approver, reply)
    assert ("has been changed" in html, "In cents" in html) == (True, False)


def test_a_ticket_shows_its_own_agents_earlier_calls_and_more_to_a_reader_of_the_log(
    world, approver, gateway
):
    trace = {"trace_id": world.name}
    world.call(world.read("own_lookup"), {"order": "O-771"}, **trace)
    world.call(world.read("strangers_lookup"), key=world.other_key(), **trace)
    reply = world.call(world.write(approval={"groups": world.name}), **trace)
    world.call(world.read("later_lookup"), **trace)

    def seen_by(visitor):
        html = page_of(visitor, reply)
        return [word in html for word in ("own_lookup", "O-771", "strangers_", "later_lookup")]

    assert seen_by(approver) == [True, False, False, False]
    assert seen_by(Visitor(gateway).become(world.name, "auditors")) == [True, True, True, False]


def test_a_group_too_small_for_the_quorum_is_warned_of(world, approver, gateway):
    refund = world.write(approval={"groups": world.name, "quorum": 2})
    reply, operator = world.call(refund), Visitor(gateway).become("operators")
    form = f"registry/capability/{Capability.objects.get(name=refund).pk}/change/"
    assert "Too few people" in page_of(approver, reply)
    assert "Too few people" in operator.get(form).text

    second = world.person(world.name)
    assert "Too few people" not in page_of(approver, reply) + operator.get(form).text
    for_second = world.call(refund, {"n": 2}, metadata={"user_hint": second.username})
    assert "Too few people" in page_of(approver, for_second)


def test_approving_a_ticket_whose_capability_changed_ends_it_as_superseded(world, approver):
    approval = {"groups": world.name}
    reply = world.call(world.write(approval=approval))
    world.write(approval=approval, endpoint="/other")

    html = approver.submit(
        f"approvals/ticket/{call_id(reply)}/change/", {"decision": "approve"}
    ).text
    assert ("Approved." in html, "was not approved" in html) == (False, True)
    assert (error(world.follow(reply)), world.sent) == ("SUPERSEDED", [])


def test_a_ticket_cannot_be_approved_while_its_agent_is_denied(world, approver):
    reply = world.call(world.write(approval={"groups": world.name}))
    page = f"approvals/ticket/{call_id(reply)}/change/"
    world.agent(roles=[])
    assert "may no longer make this call" in page_of(approver, reply)
    assert "Approved." not in approver.submit(page, {"decision": "approve"}).text

    world.agent()
    assert "Approved." in approver.submit(page, {"decision": "approve"}).text
    assert world.follow(reply)["code"] == 0


def test_the_command_does_not_call_a_void_ticket_approved(world):
    password = {"REACH_PASSWORD": "correct horse battery"}
    create_person(world.name, password["REACH_PASSWORD"], ["approvers"], actor=TESTER)
    reply = world.call(world.write(sensitive=True))
    world.write(sensitive=True, fixed={"a": 1})

    command = "ticket", "approve", call_id(reply), "--as", world.name
    result = world.gateway.reach(*command, env=password, check=False)
    assert (result.returncode, "was not approved" in result.stderr) == (1, True)
    assert error(world.follow(reply)) == "SUPERSEDED"


def test_saving_a_capability_says_which_waiting_calls_it_stops(world):
    name = world.write(sensitive=True)
    world.call(name)
    form = f"registry/capability/{Capability.objects.get(name=name).pk}/change/"
    operator = Visitor(world.gateway).become("operators")
    assert "will not be sent" not in operator.submit(form, {"description": "Reworded."}).text
    assert "will not be sent" in operator.submit(form, {"endpoint": "/other"}).text
