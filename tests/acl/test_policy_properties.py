"""Over random rules, tokens and narrowings, every way of asking gives one answer."""

import json
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from itertools import combinations, product
from random import Random

import pytest
from django.contrib.auth.models import Group
from msgspec.structs import replace

from acl import tokens
from acl.actions import grant_role
from acl.callers import Caller, SignIn, TokenRestrictions
from acl.models import Rule
from gateway import snapshot
from gateway.checks import sequence
from gateway.checks.visibility import visible_tools
from gateway.invocation import Invocation, Request
from gateway.simulation import effective_access, evaluate, explain, history, replay
from registry.actions import remove
from tests.harness import TESTER
from tests.harness.world import call_id, schema

pytestmark = pytest.mark.slow

TOOLS = {
    "stock.get": {"method": "GET"},
    "stock.count": {"method": "GET", "resources": {"site": "at"}},
    "stock.set": {"method": "PUT", "effect": "idempotent_write", "resources": {"site": "at"}},
    "order.get": {"method": "GET", "fixed": {"by": {"$from": "user"}}},
    "order.refund": {"method": "POST", "approval": {"when": "args.n > 5"}},
    "order.off": {"method": "GET", "enabled": False},
}
NAMES = [*TOOLS, "order.absent"]
PATTERNS = ["*", "*", "stock.*", "order.*", "*.get", "s*t", *NAMES]
ROLES = ["a", "b", "c"]
SITES = ["A", "B", "C"]
GROUPS = ["blue", "green", "red"]
MEMBERSHIPS = [groups for size in (1, 2, 3) for groups in combinations(GROUPS, size)]
# Each with what it means, for a model of the rules that shares no code with them.
CONDITIONS = {
    "args.n > 3": lambda args, caller: args["n"] > 3 if "n" in args else None,
    "args.n < 8": lambda args, caller: args["n"] < 8 if "n" in args else None,
    "has(args.at)": lambda args, caller: "at" in args,
    "user == 'ann'": lambda args, caller: caller.user and caller.user == "ann",
    "'red' in groups": lambda args, caller: "red" in groups_of(caller),
    "size(groups) < 2": lambda args, caller: len(groups_of(caller)) < 2,
}
STATUSES = {0: "allowed", 202: "needs approval", 403: "denied", 404: "absent"}
RANK = {"denied": 0, "absent": 1, "needs approval": 2, "allowed": 3}


def groups_of(narrowing):
    return narrowing.sign_in.groups if narrowing.sign_in else ()


class Scene:
    """Random rules for a world's agent. Roles and names all start with the world's name."""

    def __init__(self, world, seed, *, people=False):
        self.world, self.random = world, Random(seed)
        self.sign_in = {"groups": self.some(GROUPS)} if people else None

    def named(self, names):
        return [f"{self.world.name}.{name}" for name in names]

    def some(self, choices, least=1, most=2):
        return self.random.sample(choices, self.random.randint(least, most))

    def maybe(self, value, chance=0.5):
        return value if self.random.random() < chance else None

    def declare(self):
        self.roles, self.sites = self.named(self.some(ROLES)), self.some([*SITES, "*"], 0, 3)
        hint = {"site": self.sites}
        agent = self.world.agent(roles=self.roles, resource_hint=hint, sign_in=self.sign_in)
        self.granted, until = self.named(["c"])[0], datetime.now(UTC) + timedelta(hours=1)
        grant_role(agent, self.granted, until, reason="why", session_id="s-1", actor=TESTER)
        self.rules = [self.rule(allows=number < 4) for number in range(6)]
        for number, rule in enumerate(self.rules):
            self.world.rule(f"_{number}", **rule)

    def rule(self, allows):
        return {
            "role": self.named(self.some(ROLES)),
            "allow": self.named(self.some(PATTERNS)) if allows else [],
            "deny": self.maybe(self.named(self.some(PATTERNS[2:], 1, 1)), 0.2 if allows else 1)
            or [],
            "effect": self.maybe(self.some(["read", "write", "idempotent_write"]), 0.3 * allows),
            "groups": self.maybe(self.some(GROUPS), 0.6 if self.sign_in else 0.2),
            "when": self.maybe(self.random.choice(list(CONDITIONS))),
        }

    def narrowing(self):
        return TokenRestrictions(
            scopes=self.maybe(tuple(self.named(self.some(PATTERNS))), 0.4),
            resource_hint=self.maybe({"site": self.some([*SITES, "*"])}, 0.4),
            role=self.maybe(self.named(self.some(ROLES))[0], 0.3),
            user=self.random.choice([None, "ann", "bob"]),
            session_id=self.random.choice([None, "s-1", "s-2"]),
        )

    def person(self, groups):
        return TokenRestrictions(
            role=self.maybe(self.named(self.some(ROLES))[0], 0.2),
            user=self.random.choice(["ann", "bob"]),
            session_id=self.random.choice([None, "s-1"]),
            sign_in=SignIn("", groups),
        )

    def admits(self, narrowing):
        return not self.sign_in or bool({*groups_of(narrowing)} & {*self.sign_in["groups"]})

    def calls(self):
        for name in NAMES:
            at = self.random.choice([*SITES, self.some(SITES, 0)])
            given = {"n": self.maybe(self.random.randrange(10), 0.8), "at": self.maybe(at, 0.8)}
            yield self.named([name])[0], {k: v for k, v in given.items() if v is not None}

    def expected(self, narrowing, name, args):
        """The verdict, as docs/rules.md describes it."""
        tool = TOOLS.get(name.partition(".")[2])
        tool = tool if tool and tool.get("enabled", True) else None
        effect = tool and tool.get("effect", "read" if tool["method"] == "GET" else "write")
        held = {*self.roles, *[self.granted] * (narrowing.session_id == "s-1")}
        using = held if narrowing.role is None else held & {narrowing.role}

        def covers(patterns):
            return any(fnmatchcase(name, pattern) for pattern in patterns)

        def holds(rule, when_absent):
            if not rule["when"]:
                return True
            return CONDITIONS[rule["when"]](args, narrowing) if tool else when_absent

        groups = {*groups_of(narrowing)}
        rules = [r for r in self.rules if not r["groups"] or groups & {*r["groups"]}]
        denies = [r for r in rules if held & {*r["role"]} and covers(r["deny"])]
        allows = [r for r in rules if using & {*r["role"]} and covers(r["allow"])]
        allows = [r for r in allows if not r["effect"] or effect in r["effect"]]
        if (
            not self.admits(narrowing)
            or any(holds(rule, False) is not False for rule in denies)
            or not any(holds(rule, True) for rule in allows)
            or not covers(narrowing.scopes or "*")
        ):
            return "denied"
        if not tool:
            return "absent"
        at = args.get("at", [])
        at = {at} if isinstance(at, str) else set(at)
        hints = self.sites, (narrowing.resource_hint or {}).get("site", "*")
        if "resources" in tool and not all("*" in h or (at and at <= set(h)) for h in hints):
            return "denied"
        if "fixed" in tool and not narrowing.user:
            return "denied"
        return "needs approval" if "approval" in tool and args.get("n", 9) > 5 else "allowed"


@pytest.fixture
def stocked(world):
    for name, keys in TOOLS.items():
        world.read(name, input_schema=schema(n="integer", at={}), **keys)
    yield world
    # A condition that counts groups would keep other tests from deleting any group.
    for rule in Rule.objects.filter(name__startswith=world.name):
        remove(rule, actor=TESTER)


def enforced(now, caller, name, args):
    """The verdict, and whether the call got as far as its arguments."""
    checks = sequence.run(Invocation.start(now, caller, Request("reach", name, args)))
    if checks.failure:
        return STATUSES[checks.failure.code.status], checks.tool is not None
    return "needs approval" if checks.requirements else "allowed", True


def holder_of(now, key, narrowing):
    """Through a real token if one is issued; a narrowing that is refused must be harmless too."""
    holder = now.policy.by_key(key)
    with suppress(tokens.Widens):
        token = tokens.issue(now.policy, holder, replace(narrowing, role=None), 60)
        return now.policy.by_token(token.text).in_role(narrowing.role)
    return Caller(holder.agent, holder.key_id, narrowing)


def test_listing_explain_and_enforcement_agree_and_narrowing_never_widens(stocked):
    known, seen = snapshot.load(), Counter()
    for seed in range(80):
        scene = Scene(stocked, seed)
        _, known, now = replay.load_draft(scene.declare, known)
        agent = now.policy.agents[stocked.name]
        reach = {found.tool.name for found in effective_access.of_agent(now, agent)}
        for narrowing in (scene.narrowing() for _ in range(12)):
            caller = holder_of(now, stocked.key, narrowing)
            whole = Caller(
                agent, "", replace(narrowing, scopes=None, resource_hint=None, role=None)
            )
            listed = {tool.name for tool in visible_tools(now, caller)}
            assert listed <= {tool.name for tool in visible_tools(now, whole)} <= reach, seed
            for name, args in scene.calls():
                case = seed, narrowing, name, args
                verdict, reached = enforced(now, caller, name, args)
                assert verdict == scene.expected(narrowing, name, args), case
                assert verdict == explain.explain(now, caller, name, args).verdict, case
                assert reached == (name in listed), case
                assert RANK[verdict] <= RANK[enforced(now, whole, name, args)[0]], case
                seen[verdict] += 1
    assert min(seen[verdict] for verdict in RANK) > 30, seen


@pytest.mark.parametrize("seed", [0, 2, 4])
def test_the_endpoints_and_replay_agree_with_them(stocked, seed):
    scene, began, verdicts = Scene(stocked, seed), datetime.now(UTC), {}
    scene.declare()
    for narrowing in (scene.narrowing() for _ in range(8)):
        asked = {
            "scope": " ".join(narrowing.scopes or ()),
            "resource_hint": narrowing.resource_hint and json.dumps(narrowing.resource_hint),
            "user": narrowing.user,
            "session_id": narrowing.session_id,
        }
        issued = stocked.ask_token(**{key: value for key, value in asked.items() if value})
        if not (token := issued.json().get("access_token")):
            continue
        listing = stocked.get("/capabilities", token, role=narrowing.role or "").json()
        listed = {one["name"] for one in listing.get("capabilities", ())}
        for name, args in scene.calls():
            reply = stocked.call(
                name, args, key=token, metadata={"role": narrowing.role}, repeat=True
            )
            verdict = STATUSES[reply["code"]]
            assert verdict == scene.expected(narrowing, name, args)
            assert name in listed or verdict in ("denied", "absent")
            verdicts[call_id(reply)] = verdict

    assert replayed(scene, began) == verdicts
    assert "allowed" in verdicts.values()


def replayed(scene, began):
    now, pairs = snapshot.load(), [(scene.world.name, name) for name in scene.named(NAMES)]
    return {
        call.id: evaluate.evaluate_call(call, evaluate.evaluate_signature(now, call.signature))[0]
        for call in history.calls(history.Period(began, datetime.now(UTC)), pairs)
    }


def test_listing_explain_enforcement_and_effective_access_agree_on_groups(stocked):
    known, seen = snapshot.load(), Counter()
    for name in GROUPS:
        Group.objects.get_or_create(name=name)
    for seed in range(50):
        scene = Scene(stocked, seed, people=True)
        _, known, now = replay.load_draft(scene.declare, known)
        agent, reached_by = now.policy.agents[stocked.name], set()
        for groups in MEMBERSHIPS:
            narrowing = scene.person(groups)
            caller = Caller(agent, "client:", narrowing)
            listed = {tool.name for tool in visible_tools(now, caller)}
            for name, args in scene.calls():
                case, verdict = (seed, narrowing, name, args), scene.expected(narrowing, name, args)
                assert explain.explain(now, caller, name, args).verdict == verdict, case
                if scene.admits(narrowing):
                    assert enforced(now, caller, name, args) == (verdict, name in listed), case
                    seen[verdict] += 1
            for session in ("", "s-1") if scene.admits(narrowing) else ():
                whole = caller.restricted(role=None, session_id=session)
                reached_by |= {(tool.name, groups) for tool in visible_tools(now, whole)}

        reach = list(effective_access.of_agent(now, agent))
        assert {found.tool.name for found in reach} == {name for name, _ in reached_by}, seed
        for found in reach:
            pairs = product(found.further_groups, found.other_sign_in_groups)
            ways = [*([group] for group in found.groups), *pairs, found.example_groups]
            assert {(found.tool.name, tuple(sorted(way))) for way in ways} <= reached_by, seed
            seen["two groups"] += bool(found.further_groups)
    assert min(seen[key] for key in [*RANK, "two groups"]) > 10, seen


@pytest.mark.parametrize("seed", [0, 1])
def test_the_endpoints_and_replay_agree_on_groups(stocked, seed):
    scene, began, verdicts = Scene(stocked, seed, people=True), datetime.now(UTC), {}
    scene.declare()
    for groups in MEMBERSHIPS:
        person = stocked.person(*groups)
        token, narrowing = stocked.sign_in(person), replace(scene.person(groups), user="someone")
        metadata = {"role": narrowing.role, "session_id": narrowing.session_id}
        for name, args in scene.calls():
            reply = stocked.call(name, args, key=token, metadata=metadata, repeat=True)
            if not scene.admits(narrowing):
                assert reply["code"] == 401
                continue
            verdicts[call_id(reply)] = STATUSES[reply["code"]]
            assert verdicts[call_id(reply)] == scene.expected(narrowing, name, args)
        person.groups.clear()
    assert replayed(scene, began) == verdicts
    assert {"allowed", "denied"} <= set(verdicts.values())
