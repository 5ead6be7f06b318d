"""Rights that depend on the arguments, the effect, the user or the time."""

import time
from datetime import timedelta

import pytest
from django.utils import timezone

from acl.actions import end_grant, grant_role
from acl.models import Rule
from acl.specs import RuleSpec
from registry import conditions
from runtime.actors import SystemActor
from runtime.errors import ConfigError
from tests.harness import eventually
from tests.harness.world import error, schema

AMOUNT = schema(amount="number")


def visible(world, key=None):
    return [c["name"] for c in world.get("/capabilities", key).json()["capabilities"]]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [({"amount": 2000}, 0), ({"amount": 2000.5}, 403), ({"Amount": "3000"}, 403), ({}, 403)],
)
@pytest.mark.parametrize("kind", ["allow", "deny"])
def test_a_condition_sees_the_final_arguments_and_fails_closed(world, kind, arguments, code):
    name = world.write(input_schema=AMOUNT)
    if kind == "allow":
        world.rule(allow=[name], when="args.amount <= 2000")
    else:
        world.rule("_no", deny=[name], when="args.amount > 2000")

    assert world.call(name, arguments)["code"] == code
    assert visible(world) == [name]


@pytest.mark.parametrize(
    ("arguments", "code"), [({"amount": 5}, 0), ({"amount": 501}, 202), ({"amount": 10**30}, 202)]
)
def test_approval_is_asked_when_its_condition_holds_or_fails(world, arguments, code):
    name = world.write(input_schema=AMOUNT, approval={"when": "args.amount > 500"})
    assert world.call(name, arguments)["code"] == code


def test_a_condition_sees_the_agent_the_capability_and_the_time(world):
    world.agent(profile={"tier": "gold"})
    facts = (
        "agent.profile.tier == 'gold' && capability.effect == 'read' && now.getFullYear() > 2000"
    )
    world.rule(allow=[f"{world.name}.*"], when=facts)
    assert [world.call(name)["code"] for name in (world.read(), world.write())] == [0, 403]


def test_a_condition_sees_a_bound_user_and_never_a_hint(world):
    name = world.read()
    world.rule(allow=[name], when="user == 'kim'")
    assert world.call(name, metadata={"user_hint": "kim"})["code"] == 403
    assert world.call(name, key=world.token(user="kim"))["code"] == 0


@pytest.mark.parametrize("condition", ["args.amount >", "arg.amount > 1", "1 + 1"])
def test_a_condition_is_checked_when_saved(condition):
    with pytest.raises(ConfigError, match="when"):
        Rule.parse({"name": "any", "role": "any", "allow": "*", "when": condition})


def test_a_rule_confined_to_reads_hides_writes_as_if_they_were_absent(world):
    read, write = world.read(), world.write()
    world.rule(allow=[f"{world.name}.*"], effect=["read"])

    assert [world.call(name)["code"] for name in (read, write, write + "_absent")] == [0, 403, 403]
    assert visible(world) == [read]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"site": "WH-01"}, 0),
        ({"site": ["WH-01", "WH-02"]}, 0),
        ({"site": "WH-03"}, 403),
        ({"depot": "WH-03"}, 403),
        ({"site": ["WH-01", "WH-03"]}, 403),
        ({"site": "*"}, 403),
        ({"site": []}, 403),
        ({"site": None}, 403),
        ({}, 403),
    ],
)
def test_a_resource_hint_bounds_its_argument(world, arguments, code):
    world.agent(resource_hint={"site": ["WH-01", "WH-02"]})
    keys = {"resources": {"site": "site"}, "aliases": {"site": ["depot"]}}
    assert world.call(world.read(input_schema=schema(site={}), **keys), arguments)["code"] == code


@pytest.mark.parametrize(
    ("hint", "code"), [({}, 403), ({"site": "WH-02"}, 403), ({"site": "*"}, 0)]
)
def test_a_default_is_bounded_too_and_no_hint_means_no_access(world, hint, code):
    world.agent(resource_hint=hint)
    name = world.read(input_schema=schema(site={"default": "WH-01"}), resources={"site": "site"})
    assert (world.call(name)["code"], bool(visible(world))) == (code, bool(hint))


def test_a_fixed_argument_that_takes_the_user_needs_a_bound_one(world):
    name = world.write(fixed={"requester": {"$from": "user"}})

    assert error(world.call(name, metadata={"user_hint": "kim"})) == "DENIED"
    assert world.call(name, key=world.token(user="kim"))["code"] == 0
    assert [request.json for request in world.sent] == [{"requester": "kim"}]


def grant(world, seconds, **terms):
    end = timezone.now() + timedelta(seconds=seconds)
    return grant_role(
        world.agent(roles=[]), world.name, end, reason="Test.", actor=SystemActor("kim"), **terms
    )


def test_a_temporary_role_lapses_by_itself(world):
    name, granted = world.read(), grant(world, 1.5)
    assert world.call(name)["code"] == 0
    eventually(lambda: world.call(name)["code"] == 403)
    assert timezone.now() >= granted.expires_at


def test_a_temporary_role_may_be_for_one_session_and_can_be_ended(world):
    name, granted = world.read(), grant(world, 600, session_id="s-1")
    token = world.token(session_id="s-1")

    assert [world.call(name, key=key)["code"] for key in (token, world.key)] == [0, 403]
    assert (visible(world, token), visible(world)) == ([name], [])
    end_grant(granted, actor=SystemActor("kim"))
    assert world.call(name, key=token)["code"] == 403


INSIDE_PRIVATE = [
    "/srv/public/../private/a",
    "/srv/public\\..\\private/a",
    "/srv/public/%2e%2E/private/a",
    "/srv/public/%252e%252e%252fprivate/a",
    "/srv/public/..;x/private/a",
    "/srv/public/.\t./private/a",
    "/srv//private/a",
    "/srv/./private/a",
    "/srv/%70rivate/a",
    "/srv/private/%2e%2e/public/a",
]


@pytest.mark.parametrize("test", ["args.path.startsWith('%s/')", "within(args.path, '%s')"])
@pytest.mark.parametrize("kind", ["allow", "deny", "approval"])
def test_no_spelling_of_a_path_passes_a_condition_on_its_folder(world, kind, test):
    private = test % "/srv/private"
    name = world.read(**({"approval": {"when": private}} if kind == "approval" else {}))
    if kind == "allow":
        world.rule(allow=[name], when=test % "/srv/public")
    elif kind == "deny":
        world.rule("_no", deny=[name], when=private)

    codes = {path: world.call(name, {"path": path})["code"] for path in INSIDE_PRIVATE}
    assert codes == dict.fromkeys(INSIDE_PRIVATE, 202 if kind == "approval" else 403)
    assert world.call(name, {"path": "/srv/public/a..b/50%"})["code"] == 0


@pytest.mark.parametrize(
    ("path", "folder", "expected"),
    [
        ("/srv/public", "/srv/public/", True),
        ("/srv//public/./a/../b", "/srv/public", True),
        ("/a", "/", True),
        ("./notes/a", "notes", True),
        ("C:\\data\\a", "C:\\data", True),
        ("https://a.test/x/y", "https://a.test/x", True),
        ("/srv/public-2/a", "/srv/public", False),
        ("/srv/public/../private", "/srv/public", False),
        ("https://a.test.b.test/x", "https://a.test", False),
        ("https://a.test/../b.test/x", "https://b.test", None),
        ("private/a", "/srv/private", None),
        ("~/a", "/home/kim", None),
        ("../srv/private", "private", None),
        ("/srv/PRIVATE/a", "/srv/private", None),
        ("/srv%2Fpublic/a", "/srv/public", None),
        ("/srv/private?/../public/a", "/srv/public", None),
        (5, "/srv", None),
    ],
)
def test_within_answers_only_when_every_reading_of_the_path_agrees(path, folder, expected):
    facts = {"args": {"path": path, "folder": folder}}
    assert conditions.evaluate("within(args.path, args.folder)", facts) is expected


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("args.text == 'a.startsWith(b)'", True),
        ("args.text.startsWith('a.startsWith(')", True),
        ("args.startsWith == 1", True),
        ("args.paths.all(p, p // it's a path\n . startsWith // of text\n ('/a'))", None),
        ("args.paths[0].lowerAscii().startsWith('/a')", None),
    ],
)
def test_starts_with_is_guarded_wherever_it_is_called_and_nowhere_else(condition, expected):
    arguments = {"text": "a.startsWith(b)", "startsWith": 1, "paths": ["/a/../b"]}
    assert conditions.evaluate(condition, {"args": arguments}) is expected


@pytest.mark.parametrize(("text", "expected"), [("%25", None), ("5% é", True)])
def test_a_huge_text_is_not_decoded(text, expected):
    facts, started = {"args": {"p": "/a/" + text * 500_000}}, time.process_time()
    assert (
        conditions.evaluate("args.p.startsWith('/a/') || within(args.p, '/a')", facts) is expected
    )
    assert time.process_time() - started < 1


def test_explain_says_why_a_path_cannot_be_judged(world):
    name = world.read()
    world.rule("_no", deny=[name], when="args.path.startsWith('/srv/private/')")
    said = world.gateway.reach("explain", world.name, name, '{"path": "/srv/a/../b"}', check=False)
    assert "denied" in said.stdout
    assert "use within(path, folder)" in said.stdout


@pytest.mark.parametrize("held", [[], ["staff"]])
@pytest.mark.parametrize(
    ("condition", "items"),
    [
        ("args.items.all(groups, groups > 3)", ([4], [3])),
        ("args.items.exists(groups, groups.name == 'a')", ([{"name": "a"}], [{"name": "b"}])),
        ("args.items.exists(groups, 'staff' in groups)", ([["staff"]], [[]])),
        ("args.items.map(groups, size(groups)) == [2]", (["ab"], ["a"])),
    ],
)
def test_a_macros_own_variable_may_be_named_groups(condition, items, held):
    RuleSpec.parse({"name": "old", "role": "*", "allow": "*", "when": condition})
    facts = ({"args": {"items": one}, "groups": held} for one in items)
    assert [conditions.evaluate(condition, one) for one in facts] == [True, False]
