"""Replay works out each session's labels again, under today's rules and under the draft."""

import json
import secrets
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from acl.callers import Chain, Owner, TokenRestrictions
from acl.models import Agent
from audit.models import CallRecord
from audit.writer import record_event
from gateway import snapshot
from gateway.checks.labels import Session
from gateway.simulation import history, unused_grants
from gateway.simulation import replay as simulation
from gateway.simulation.history import Period
from runtime import yamltext
from tests.gateway.test_labels import named, session
from tests.gateway.test_replay import copy_of
from tests.harness import Reply
from tests.harness.world import call_id

HELD, FREED = ("allowed", "needs approval"), ("needs approval", "allowed")
PRIVATE = "'private' in session.labels"


class Story:
    """A read of private data, a write that sends, and the two rules that connect them."""

    def __init__(self, world):
        self.world, self.began = world, datetime.now(UTC)
        self.secret, self.out = world.read("secret"), world.write("send", repeatable=True)

    def read(self, name=None, **options):
        return self.world.call(self.secret, **session(name), **options)

    def send(self, name=None, **options):
        return self.world.call(self.out, {"n": secrets.token_hex(4)}, **session(name), **options)

    def label(self, **keys):
        self.world.rule("_label", **{"match": self.secret, "label": "private"} | keys)

    def hold(self):
        self.world.rule("_hold", match=self.out, when=PRIVATE, require_approval=True)

    def both(self, **keys):
        self.label(**keys)
        self.hold()

    def replay(self, change):
        _, today, draft = simulation.load_draft(change)
        return simulation.replay(today, draft, Period(self.began, datetime.now(UTC)))

    def moved(self, change):
        found = self.replay(change).differences
        mine = (one for one in found if one.agent.startswith(self.world.name))
        return {(one.today, one.draft): one.samples for one in mine}

    def copy(self, reply, **columns):
        """Another call like this one, written straight to the log."""
        record = CallRecord.objects.filter(call_id=call_id(reply)).earliest("pk")
        return str(CallRecord.objects.create(**copy_of(record) | columns).call_id)


@pytest.fixture
def story(world):
    return Story(world)


def test_only_a_later_call_of_the_same_session_and_owner_is_held(story, world):
    story.send("a")
    story.read("a")
    story.send("b")
    story.send("a", key=world.token(user="kim"))
    leak = story.send("a")
    assert story.moved(story.both) == {HELD: [call_id(leak)]}
    assert story.replay(story.both).differences[0].rule == f"{world.name}_hold"


def test_a_persons_client_is_one_session(story, world):
    world.open_to_people()
    first, second = (world.sign_in(kim) for kim in [world.member()] * 2)
    story.read("one", key=first)
    story.send("one", key=second)
    leak = story.send("two", key=first)
    assert story.moved(story.both) == {HELD: [call_id(leak)]}


def test_labels_pass_both_ways_along_a_chain(story, world):
    root = Agent.objects.get(name=world.name).pk
    nested = {
        "agent_name": world.agent(name=f"{world.name}_nested").name,
        "narrowing": msgspec.to_builtins(TokenRestrictions(chain=Chain(3, root_agent=root))),
    }
    read, sent = story.read("down"), story.send("none")
    down = story.copy(sent, **nested, session_id="down", timestamp=datetime.now(UTC))
    story.copy(read, **nested, session_id="up", timestamp=datetime.now(UTC), duration_ms=0)
    up = story.send("up")
    assert {one.samples[0] for one in story.replay(story.both).differences} == {down, call_id(up)}


def test_a_condition_on_the_result_or_a_masked_value_leaves_it_open(story, world):
    world.call(story.secret, {"password": "hunter22"})
    leak = [call_id(story.send())]
    for when in ("result.restricted", "args.password == 'x'"):
        assert story.moved(lambda when=when: story.both(when=when)) == {
            ("allowed", "may need approval"): leak
        }
    story.label(when="result.restricted")
    assert story.moved(lambda: world.rule("_no", deny=story.out, when=PRIVATE)) == {
        ("allowed", "may be denied"): leak
    }


def test_a_read_that_the_draft_denies_or_that_got_nothing_adds_no_label(story, world):
    world.call(story.secret, "not an object", **session("a"))
    story.send("a")
    assert story.moved(story.both) == {}
    read, _ = story.read("b"), story.send("b")
    moved = story.moved(lambda: (story.both(), world.rule("_no", deny=story.secret)))
    assert moved == {("allowed", "denied"): [call_id(read)]}


def test_an_error_and_an_approved_call_bring_their_labels(story, world):
    world.upstream.reply(Reply(404, json={"title": "secret"}))
    story.read("a")
    world.upstream.reply(Reply(json={}))
    world.read("secret", sensitive=True)
    waiting = story.read("b")
    story.send("b")
    world.decide(waiting)
    world.follow(waiting)
    late = story.send("b")
    assert story.moved(story.both) == {HELD: [call_id(late)]}
    world.read("secret")
    early = story.send("a")
    assert story.moved(story.both) == {HELD: [call_id(late), call_id(early)]}


def test_clearing_frees_the_session(story, world):
    story.read("a")
    leak = story.send("a")
    owner = Owner(Agent.objects.get(name=world.name).pk, None, None)
    record_event("kim", "label.clear", Session(owner, "a").key)
    story.send("a")
    assert story.moved(story.both) == {HELD: [call_id(leak)]}


def test_labels_lapse_unless_any_call_keeps_them(story, world):
    read, other, sent = story.read("x"), world.call(world.read("other")), story.send("y")
    story.began -= timedelta(days=13)

    def on(day, reply, name):
        return story.copy(reply, session_id=name, timestamp=story.began + timedelta(days=day))

    on(0, read, "idle"), on(8, sent, "idle")
    on(0, read, "busy"), on(6, other, "busy")
    kept = on(12, sent, "busy")
    assert story.moved(story.both) == {HELD: [kept]}


def test_a_session_keeps_what_it_had_before_the_period(story):
    story.label()
    story.read("a")
    story.began = datetime.now(UTC)
    leak = story.send("a")
    assert story.moved(story.hold) == {HELD: [call_id(leak)]}


def test_data_that_another_session_read_takes_its_new_labels_along(story, world):
    story.both()
    world.read("secret", mode="async")
    named(world, f"/calls/{call_id(story.read('a'))}?wait=10", "b").raise_for_status()
    held = story.send("b")
    assert story.moved(lambda: story.label(label="public")) == {FREED: [call_id(held)]}


def test_a_waiver_on_a_masked_value_cannot_be_told(story, world):
    world.write("send", sensitive=True)
    sent = [call_id(world.call(story.out, {"password": "hunter22", "n": 1}))]

    def waive(when):
        return story.moved(
            lambda: world.rule("_w", match=story.out, when=when, waive_approval=True)
        )

    assert waive("args.n == 1") == {FREED: sent}
    assert waive("args.password == 'x'") == {("needs approval", "cannot tell"): sent}


def test_calls_are_not_read_in_order_unless_the_change_concerns_labels(story, world, monkeypatch):
    story.both()
    story.read(), story.send()
    other = world.read("other")
    read = world.call(other)
    monkeypatch.delattr(history, "calls_in_order")
    moved = story.moved(lambda: world.rule("_no", deny=other))
    assert moved == {("allowed", "denied"): [call_id(read)]}


def test_the_plan_and_its_replay_show_what_is_lifted(story, world, gateway):
    story.label(redact=["card", "email"])
    story.read()
    rule = {"name": f"{world.name}_label", "role": world.name, "match": story.secret}
    manifest = json.dumps({"acl": {"rules": [rule | {"redact": ["card", "phone"]}]}})
    since = story.began.isoformat()
    shown = gateway.reach("apply", "-", "--dry-run", "--replay", since, input=manifest).stdout
    assert "may lift 'label: private', 'redact: email'" in shown
    assert shown.splitlines()[-3:] == [
        "'label: private' is lifted from 1 of them.",
        "'redact: email' is lifted from 1 of them.",
        "'redact: phone' is added to 1 of them.",
    ]


def test_an_unused_allow_does_not_take_its_rules_restriction_with_it(story, world):
    world.rule("_both", allow=story.out, match=story.secret, redact="card")
    now = snapshot.load()
    period = Period(story.began, datetime.now(UTC))
    proposal = unused_grants.review(now, period, [now.policy.agents[world.name]]).proposal
    rules = {rule.pop("name"): rule for rule in yamltext.loads(proposal)["acl"]["rules"]}
    assert rules[f"{world.name}_both"] == {
        "role": [world.name],
        "match": [story.secret],
        "redact": ["card"],
    }
