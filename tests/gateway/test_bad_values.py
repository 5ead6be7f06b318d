"""The reply to an argument that its connector cannot send with the same meaning."""

from tests.harness.world import error, schema


def test_it_is_the_callers_mistake_and_names_the_argument(world):
    reply = world.call(world.read(input_schema=schema("ids", ids="array")), {"ids": []})
    assert (error(reply), world.sent) == ("VALIDATION_ERROR", [])
    assert [problem["path"] for problem in reply["error"]["details"]["problems"]] == ["ids"]
