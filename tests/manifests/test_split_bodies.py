"""Importing again a capability whose body was one argument, and is now its fields."""

import pytest

from connectors.base import Discovery
from manifests.importing.proposals import propose
from tests.harness.world import schema

NOTE = schema("body", body="string", pinned="boolean")
OPERATION = {"name": "note", "method": "POST", "endpoint": "/notes"}
WHOLE = OPERATION | {"body_from": "body", "input_schema": schema(body=NOTE)}


def import_again(world, **edits):
    connector = {"name": world.name, "base_url": world.upstream.url}
    [item] = propose(connector, Discovery({"op": WHOLE}), sensitive=False).items
    offered = Discovery({"op": OPERATION | {"input_schema": NOTE}})
    return propose(connector, offered, [item.after | edits], [item.name])


def test_the_fields_replace_the_body(world):
    [item] = import_again(world, description="Mine.").items
    assert ("body_from" in item.after, item.after["input_schema"]) == (False, NOTE)
    assert item.after["description"] == "Mine."


@pytest.mark.parametrize(
    "edits",
    [
        {"fixed": {"body": {"body": "Seen."}}},
        {"approval": {"when": "has(args.body.pinned)"}},
        {"approval": {"when": '"pinned" in args["body"]'}},
        {"input_schema": schema("body", body=NOTE)},
    ],
)
def test_an_edit_that_relies_on_the_body_keeps_the_capability_as_it_is(world, edits):
    proposal = import_again(world, **edits)
    assert proposal.items == []
    assert f"'{next(iter(edits))}'" in proposal.skipped["op"]


def test_so_does_a_rule(world):
    world.rule("_pins", deny=[f"{world.name}.note"], when="has(args.body.pinned)")
    assert f"the rule '{world.name}_pins'" in import_again(world).skipped["op"]
