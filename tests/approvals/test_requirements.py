"""A ticket with several requirements."""

import pytest
from guardian.shortcuts import assign_perm

from accounts.actors import PersonActor
from accounts.team_rights import Right
from approvals.models import Ticket
from approvals.quorum import ticket_shortfall
from gateway.queues import waiting_tickets
from registry.actions import save_entry
from registry.models import Capability, Connector
from runtime.actors import Forbidden
from tests.harness.console import Visitor, page
from tests.harness.world import ANYTHING, call_id, error, schema


@pytest.fixture
def held(world):
    """A call that needs one person of the group `world.own`, and two of `world.finance`."""
    world.own, world.finance = f"{world.name}_own", f"{world.name}_finance"
    name = world.write(approval={"groups": world.own})
    world.rule("_big", match=name, require_approval={"groups": world.finance, "quorum": 2})
    return world.call(name)


def waits_for(person, reply):
    return waiting_tickets(PersonActor(person)).filter(pk=call_id(reply)).exists()


@pytest.mark.parametrize("own_turn", [0, 1, 2])
def test_every_requirement_must_be_met_in_any_order(world, held, own_turn):
    groups = [world.finance] * 2
    groups.insert(own_turn, world.own)
    for group in groups:
        assert world.follow(held, wait=0)["message"] == held["message"]
        world.decide(held, person=world.person(group))
    assert (world.follow(held)["code"], len(world.sent)) == (0, 1)


def test_the_message_names_the_groups_and_no_rule(world, held):
    assert f"(from {world.own}, and from {world.finance})" in held["message"]
    assert "_big" not in str(held)


def test_more_votes_for_one_requirement_do_not_meet_another(world, held):
    states = {world.decide(held, person=world.person(world.own)).state for _ in range(3)}
    assert states == {"open"}


def test_a_vote_counts_for_each_requirement_that_its_person_is_eligible_for(world, held):
    assert world.decide(held, person=world.person(world.own, world.finance)).state == "open"
    assert world.decide(held, person=world.person(world.finance)).state == "approved"


def test_one_rejection_by_anyone_eligible_rejects(world, held):
    world.decide(held, person=world.person(world.own))
    with pytest.raises(Forbidden, match=f"{world.own} or {world.finance}"):
        world.decide(held, approve=False)
    world.decide(held, approve=False, person=world.person(world.finance))
    assert (error(world.follow(held)), world.sent) == ("REJECTED", [])


def test_a_ticket_leaves_the_inbox_of_those_whose_requirement_is_met(world, held):
    colleague, accountant = world.person(world.own), world.person(world.finance)
    assert (waits_for(colleague, held), waits_for(accountant, held)) == (True, True)
    world.decide(held, person=world.person(world.own))
    assert (waits_for(colleague, held), waits_for(accountant, held)) == (False, True)


def test_the_page_shows_each_requirement_and_warns_of_the_short_one(world, held, gateway):
    visitor, ticket = Visitor(gateway).become(world.own), Ticket.objects.get(pk=call_id(held))
    world.person(world.finance)
    html = visitor.get(page(ticket)).text
    assert f"One person from: {world.own}" in html
    assert f"2 different people from: {world.finance}" in html
    assert f"the quorum is 2, and {world.finance} can give 1" in html
    world.person(world.finance)
    assert ticket_shortfall(ticket) is None


def test_a_team_approves_for_its_capability_and_not_for_an_operators_rule(world):
    member, name = world.person(world.name), world.write(sensitive=True)
    assign_perm(Right.APPROVE, member.groups.get(), Connector.objects.get(name=world.name))
    world.rule("_hold", match=name, require_approval=True)
    held = world.call(name)
    assert world.decide(held, person=member).state == "open"
    assert world.decide(held).state == "approved"


@pytest.fixture
def manager(world):
    member = world.person(world.name)
    assign_perm(Right.MANAGE, member.groups.get(), Connector.objects.get(name=world.name))

    def save(name, **keys):
        entry = {"name": f"{world.name}.{name}", "connector": world.name, "method": "POST"}
        entry |= {"endpoint": "/things", "input_schema": ANYTHING} | keys
        return save_entry(Capability, entry, actor=PersonActor(member), manifest="")

    return save


def test_a_manager_cannot_do_the_same_under_a_name_that_a_rule_misses(world, manager):
    world.write("other", endpoint="/other")
    world.rule("_hold", match=f"{world.name}.send*", require_approval=True)
    for name in ("post", "other"):
        with pytest.raises(Forbidden, match="might miss"):
            manager(name)
    manager("other", endpoint="/other", description="Reworded.")
    manager("send_more")
    assert world.call(f"{world.name}.send_more")["status"] == "awaiting_approval"


def test_a_manager_cannot_change_what_a_rules_condition_reads(world, manager):
    world.rule("_big", match=world.write(), when="args.amount > 500", require_approval=True)
    with pytest.raises(Forbidden, match="might miss"):
        manager(
            "write",
            endpoint="/things/{sum}",
            fixed={"amount": 1},
            input_schema=schema("sum", sum="integer"),
        )
