"""Searching by keywords, and the health of what is found."""

import pytest

from tests.harness.polling import eventually
from tests.harness.upstream import Reply
from tests.harness.world import schema

ONCE = {"max_attempts": 1}


def found(world, query, **options):
    listed = world.get("/capabilities", q=query, **options).raise_for_status().json()
    return [one["name"].split(".", 1)[1] for one in listed["capabilities"]]


def health(world, name):
    listed = world.get("/capabilities").json()["capabilities"]
    return next(one["health"] for one in listed if one["name"] == name)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("cancelling my subscriptions", ["cancel_subscription"]),
        ("postcode", ["locate"]),
        ("北京的天气怎么样", ["weather"]),
        ("ＣａｎｃｅｌSubscription", ["cancel_subscription"]),
        ("giraffe", []),
        ("\x00?!", []),
    ],
)
def test_words_are_matched_in_names_descriptions_and_arguments(world, query, expected):
    world.read("cancel_subscription")
    world.read("locate", input_schema=schema(postcode="string"))
    world.read("weather", description="查询城市天气")

    assert found(world, query) == expected


def test_a_change_is_searched_at_once(world):
    world.read("one", description="Apples.")
    assert found(world, "apples") == ["one"]

    world.read("one", description="Pears.")

    assert (found(world, "apples"), found(world, "pears")) == ([], ["one"])


def test_a_fixed_argument_cannot_be_found(world):
    world.read(input_schema=schema(backdoor="string"), fixed={"backdoor": "x"})

    assert found(world, "backdoor") == []


def test_a_whole_name_comes_first(world):
    world.read("order_get", description="Get an order, get any order.")
    name = world.read("get_order")

    assert found(world, name)[0] == found(world, name.replace(".", "__"))[0] == "get_order"


def test_what_is_hidden_has_no_bearing_on_the_order(world):
    world.read("a", description="Apples.")
    world.read("b", description="Pears.")
    world.rule("_hidden", role=["insider"], allow=[f"{world.name}.hidden*"])
    world.rule("_deny", deny=[f"{world.name}.hidden*"])
    hidden = [world.read(f"hidden{n}", description="Apples.") for n in range(4)]
    insider = world.other_key(roles=["insider"])
    assert len(found(world, "apples", key=insider)) == 4

    assert found(world, "apples pears") == ["a", "b"]
    assert found(world, hidden[0]) == ["a", "b"]


def test_health_counts_the_upstreams_failures_and_not_the_callers(world):
    name = world.read(input_schema=schema(n="integer"), retry=ONCE)
    world.upstream.reply(Reply(500), Reply(404), Reply(400), Reply(delay=0.05))
    for payload in ({}, {}, {}, {"n": "x"}, {}):
        world.call(name, payload)

    eventually(lambda: health(world, name)["success_rate"] == 0.5)

    seen = health(world, name)
    assert (seen["status"], seen["last_error"]) == ("ok", "UPSTREAM_ERROR")
    assert seen["latency_ms"] >= 50


def test_a_failing_tool_says_so_and_ranks_below_its_equal_until_it_recovers(world):
    name = world.read("a", description="Weather.", retry=ONCE)
    world.read("b", description="Weather.")
    assert found(world, "weather") == ["a", "b"]
    world.upstream.reply(*[Reply(500)] * 3, Reply())
    for _ in range(3):
        world.call(name)

    eventually(lambda: found(world, "weather") == ["b", "a"])

    listed = world.get("/tools", format="openai", builtins=False)
    descriptions = [tool["function"]["description"] for tool in listed.json()["tools"]]
    assert ["Failing" in text for text in descriptions] == [True, False]
    world.call(name)
    eventually(lambda: health(world, name)["success_rate"] == 0.25)
    assert (
        world.get("/tools", format="openai", builtins=False).headers["ETag"]
        == listed.headers["ETag"]
    )
    world.call(name)
    eventually(lambda: health(world, name)["status"] == "ok")
