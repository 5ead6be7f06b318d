"""What explain, listings, the log and the rule's pages show of rules that have `match`."""

import html
import re
from datetime import timedelta
from urllib.parse import parse_qsl

import pytest

from acl.models import Rule
from acl.sign_in.models import ClientConnection
from audit.models import CallRecord
from audit.writer import record_event
from console import session_timeline
from manifests import layout
from runtime import yamltext
from tests.gateway.test_explain import EXPLAIN, words
from tests.gateway.test_labels import named, session
from tests.gateway.test_replay import copy_of
from tests.gateway.test_replay_of_labels import PRIVATE, Story
from tests.harness.console import Form, Visitor, fresh, page
from tests.harness.world import call_id

pytestmark = pytest.mark.slow

TIMELINE = "audit/callrecord/session/"


@pytest.fixture
def story(world):
    story = Story(world)
    story.both()
    return story


@pytest.fixture
def admin(gateway):
    return Visitor(gateway).become("operators", "auditors")


def test_the_command_explains_a_call_in_a_real_session(story, world, gateway):
    world.write("send", sensitive=True)
    world.rule("_free", match=story.out, waive_approval=True)
    world.rule("_two", match=story.out, require_approval={"quorum": 2}, redact="card", label="a")
    world.rule("_may", match=story.out, when="result.x", label=["a", "b"])
    world.rule("_theirs", match=story.out, groups="hr", redact_fields="pay")
    read = story.read("chat")
    shown = gateway.reach("explain", world.name, story.out, "--session", "chat").stdout
    assert {
        "Decision: needs approval",
        f"Session label: private, from {story.secret} (call {call_id(read)})",
        f"Rule: {world.name}_hold has require_approval when {PRIVATE}: true",
        f"Rule: {world.name}_may has label when result.x: depends on the result",
        f"Skipped rule: {world.name}_theirs has redact_fields for members of hr: "
        "a program has no groups",
        f"Waived by: {world.name}_free",
        f"Approvers: 1 of approvers, for the rule {world.name}_hold",
        f"Approvers: 2 of approvers, for the rule {world.name}_two",
        "Adds labels: a",
        "May add labels: b",
        "Redacts: card",
    } <= {" ".join(line.split()) for line in shown.splitlines()}


def test_the_page_explains_with_given_labels_or_a_clients(story, world, admin):
    def explained(**asked):
        return words(admin.submit(EXPLAIN, {"agent": world.name, "capability": story.out} | asked))

    assert "Decision Allowed" in explained()
    assert f"1 of approvers Required by {world.name}_hold" in explained(labels="x, private")
    world.open_to_people()
    world.rule("_hold", match=story.out, when=PRIVATE, require_approval={"by": "user"})
    story.read(key=world.sign_in(kim := world.member()))
    shown = explained(person=kim.username, client=ClientConnection.objects.get(person=kim).pk)
    assert f"private from {story.secret}" in shown
    assert "Approvers The person who signed in" in shown


@pytest.mark.parametrize("payload", [None, {"n": 1}])
def test_routing_says_whether_this_session_needs_approval(story, world, payload):
    def needs_approval(name):
        body = {"intent": f"{world.name} send", "payload": payload, **session(name)}
        found = world.request("POST", "/route", json=body).json()["candidates"]
        return next(one["needs_approval"] for one in found if one["name"] == story.out)

    story.read("a")
    assert (needs_approval("a"), needs_approval("b")) == (True, False)


def test_capabilities_are_sensitive_for_this_caller_and_session(story, world):
    def sensitive(name):
        listed = named(world, "/capabilities", name).json()["capabilities"]
        return {one["name"] for one in listed if one["sensitive"]}

    waived, sometimes = world.write("waived", sensitive=True), world.write("part", sensitive=True)
    world.rule("_free", match=waived, waive_approval=True)
    world.rule("_part", match=sometimes, when="args.n < 5", waive_approval=True)
    world.rule("_hold", match=story.out, when=f"args.n > 5 && {PRIVATE}", require_approval=True)
    story.read("a")
    assert (sensitive("a"), sensitive("b")) == ({sometimes, story.out}, {sometimes})


def test_an_agents_reach_shows_requirements_waivers_and_labels(story, world, admin):
    world.rule("_free", match=world.write("waived", sensitive=True), waive_approval=True)
    shown = words(admin.get(f"acl/agent/{world.agent().pk}/reach/"))
    assert re.search(rf"{world.name}_label \( ?Label: private ?\) Never", shown)
    assert f"Required by {world.name}_hold when {PRIVATE}" in shown
    assert f"Never Waived by {world.name}_free" in shown


def test_a_timeline_has_a_clients_calls_labels_and_clearing(story, world, admin):
    world.open_to_people()
    key = world.sign_in(world.member())
    story.read("one", key=key)
    story.send("two", key=key)
    story.send("one", key=world.sign_in(world.member()))
    listed = admin.get("audit/callrecord/", agent=world.name)
    assert "+private" in words(listed)
    [session_key] = set(re.findall(r"session/\?key=(\w+)", listed.text))
    record_event("kim", "label.clear", session_key, labels=["private"])
    assert re.search(
        rf"Session client:\w+ .*{story.secret} ok .* Labels of the data: private "
        rf".* The session got the label private from {story.secret} "
        rf".* {story.out} awaiting approval .* Labels of the session: private "
        r".* kim cleared the labels",
        shown := words(admin.get(TIMELINE, key=session_key)),
    )
    assert shown.count(story.out) == 1


def test_a_timeline_is_paged_and_needs_the_right_to_the_log(story, world, admin, gateway):
    story.read()
    [first] = world.records()
    times = (first.timestamp + timedelta(seconds=n + 1) for n in range(session_timeline.PAGE_SIZE))
    CallRecord.objects.bulk_create(CallRecord(**copy_of(first) | {"timestamp": t}) for t in times)
    newest = admin.get(TIMELINE, key=first.session_key)
    query = html.unescape(re.search(r'href="\?(key=[^"]+)', newest.text)[1])
    earlier = admin.get(TIMELINE, **dict(parse_qsl(query)))
    counts = [one.text.count("Labels of the data") for one in (newest, earlier)]
    assert counts == [session_timeline.PAGE_SIZE, 1]
    assert "got the label" in earlier.text
    for bad in ({"key": "none"}, {}, {"key": first.session_key, "until": "x"}):
        assert admin.get(TIMELINE, **bad).status_code == 404
    outsider = Visitor(gateway).become("approvers")
    assert outsider.get(TIMELINE, key=first.session_key).status_code in (403, 404)


@pytest.mark.parametrize("approval", [{}, {"by": "user", "groups": ["hr"], "quorum": 2}])
def test_the_form_export_and_history_keep_every_key(world, admin, approval):
    keys = {"match": ["a.*"], "label": ["x", "y"], "redact": ["card"], "redact_fields": ["pay"]}
    rule = world.rule("_all", **keys, require_approval=approval or True)
    entry = {"name": rule.name, "role": [world.name], "require_approval": approval} | keys
    assert "Nothing changed" in admin.submit(page(rule)).text
    assert entry in yamltext.loads(layout.export())["acl"]["rules"]
    admin.submit(page(rule), {"require_approval": None, "waive_approval": "on", "label": ""})
    assert fresh(rule).spec().controls.keys() == {"waive_approval", "redact", "redact_fields"}
    admin.post(page(rule, "versions"), {"restore": 1, "current": 2})
    assert fresh(rule).entry() == entry
    listed = words(admin.get("acl/rule/", q=rule.name))
    assert "a.* Require approval · Label: x, y · Redact: card · Redact fields: pay" in listed


def test_the_form_adds_a_requirement_and_marks_a_missing_match(world, admin):
    given = {"name": f"{world.name}_new", "role": world.name, "require_approval": "on"}
    assert (
        "in 'match'" in Form(admin.submit("acl/rule/add/", given).text).errors["require_approval"]
    )
    admin.submit("acl/rule/add/", given | {"match": "a.*"})
    assert Rule.objects.get(name=given["name"]).spec().require_approval.quorum == 1
