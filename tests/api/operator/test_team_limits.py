"""What the console hides from a team, or refuses it, stays so through the API."""

import pytest

from registry.models import Capability, Connector
from tests.harness.world import World, call_id

WRITE = "tools: [{name: %s, connector: NS, endpoint: /, method: POST, confirm: %s}]"


@pytest.fixture
def hidden(world):
    """Another team's read, which confirms that team's write."""
    other = World(world.gateway, world.upstream)
    read = other.read("private_lookup")
    return read, other.write(confirm={"capability": read, "expect": "a"})


def test_dropping_a_hidden_entry_does_not_name_it(apply, manager, world, hidden):
    Capability.objects.filter(name=hidden[0]).update(owner=world.name)
    reply = apply(manager, "name: NS", dry_run=True)
    assert "private_lookup" not in reply.text
    assert reply.status_code == 403


def test_listing_a_hidden_entry_does_not_show_what_it_names(apply, manager, hidden):
    read, write = hidden
    reply = apply(manager, WRITE % (write, f"{{capability: {read[:-3]}, expect: a}}"), dry_run=True)
    assert "private_lookup" not in reply.text
    assert (reply.status_code, reply.json()["errors"][0]["line"]) == (403, 1)


def test_a_manager_cannot_describe_a_connector_to_the_leak_check(manager, operator, world):
    path = f"connectors/{world.name}/"
    flow = {"private": False, "untrusted": False, "sends": "writes"}
    assert manager.patch(path, data_flow=flow).status_code == 403
    assert operator.patch(path, data_flow=flow).status_code == 200
    assert manager.patch(path, data_flow=None).status_code == 403
    assert manager.patch(path, description="Ours.").status_code == 200


def test_a_manager_cannot_change_a_connectors_type(manager, world):
    url = world.upstream.url
    world.declare(Connector, name=world.name, type="mcp", url=url)
    assert manager.put(f"connectors/{world.name}/", type="a2a", url=url).status_code == 403


def test_deciding_a_hidden_ticket_shows_nothing_of_it(manager, world):
    other = World(world.gateway, world.upstream)
    ticket = call_id(other.call(other.write(approval={"groups": [other.name]})))
    reply = manager.post(f"tickets/{ticket}/approve/")
    assert other.name not in reply.text
    assert reply.status_code == 404
