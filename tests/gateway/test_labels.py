"""Rules that require or waive approval, and the labels that they read."""

import secrets
from datetime import timedelta

import pytest
from django.db.models import F

from gateway.checks import labels
from gateway.models import SessionLabel
from registry.models import Connector
from runtime.errors import ConfigError
from runtime.orm_threads import execute
from tests.api.test_streaming import Fountain, stream
from tests.console.test_operators import try_it
from tests.harness import Reply, free_port, mcp, mcp_endpoint
from tests.harness.console import Visitor
from tests.harness.mcp_sessions import through
from tests.harness.world import call_id, error

FILE = Reply(body=b"\0\1", headers={"Content-Type": "application/zip"})


@pytest.fixture
def secret(world):
    """A read whose data is private. `send` is held in a session that has seen such data."""
    name, world.send = world.read("secret"), world.write("send", repeatable=True)
    world.rule("_label", match=name, label="private")
    world.rule("_hold", match=world.send, when="'private' in session.labels", require_approval=True)
    return name


def session(name):
    return {"metadata": {"session_id": name}}


def is_held(world, name=None, **options):
    reply = world.call(world.send, {"n": secrets.token_hex(4)}, **(session(name) | options))
    assert reply["status"] in ("ok", "awaiting_approval"), reply
    return reply["status"] != "ok"


def named(world, path, name):
    return world.request("GET", path, headers={"Reach-Session-Id": name.encode()})


def test_a_label_holds_from_the_next_call_in_every_process(world, secret, second_web):
    other = through(second_web, world)
    assert not is_held(other, "chat")
    assert "handling" not in world.call(secret, **session("chat"))
    assert is_held(other, "chat")


def test_no_other_session_or_owner_is_held(world, secret):
    world.call(secret, **session("chat"))
    assert not is_held(world, "other")
    assert not is_held(world)
    assert not is_held(world, "chat", key=world.token(user="kim"))
    assert not is_held(world, "chat", key=world.token(tenant="acme"))


def test_a_persons_client_cannot_leave_its_labels_behind(world, secret):
    world.open_to_people()
    first, second = (world.sign_in(kim) for kim in [world.member()] * 2)
    world.call(secret, key=first, **session("one"))
    assert is_held(world, "two", key=first)
    assert not is_held(world, "one", key=second)


@pytest.mark.parametrize(
    ("reply", "held"),
    [
        (Reply(json={"restricted": False}), False),
        (Reply(json={"restricted": True}), True),
        (Reply(json={}), True),
        (Reply(404, json={"restricted": False}), True),
    ],
)
def test_a_label_that_reads_the_result_applies_unless_it_is_false(world, secret, reply, held):
    world.rule("_label", match=secret, when="result.restricted", label="private")
    world.upstream.reply(reply)
    world.call(secret)
    world.upstream.reply(Reply(json={}))
    assert is_held(world) is held


def test_a_call_that_gets_no_data_adds_no_label(world, secret):
    assert error(world.call(secret, "not an object")) == "VALIDATION_ERROR"
    assert not is_held(world)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_an_upstream_that_cannot_be_reached_adds_no_label(world, secret, mode):
    world.connector(base_url=f"http://127.0.0.1:{free_port()}")
    reply = world.call(world.read("secret", mode=mode, retry={"max_attempts": 1}))
    reply = world.follow(reply) if mode == "async" else reply
    assert (error(reply), reply["error"]["details"]) == ("UPSTREAM_ERROR", {"unreachable": True})
    world.connector()
    assert not is_held(world)


def test_a_trial_in_the_console_labels_no_session_of_the_agent(world, secret, gateway):
    try_it(Visitor(gateway).become("operators"), world, secret)
    assert world.records()[0].data_labels == ["private"]
    assert not is_held(world)


def test_the_header_names_the_session_of_a_call(world, secret):
    def sent_in(name, file):
        body = {"reach_name": world.send, "payload": {"f": file}}
        return world.request("POST", "/reach", json=body, headers={"Reach-Session-Id": name})

    world.upstream.reply(FILE)
    file = world.call(secret, **session("a"))["data"]["file"]
    assert sent_in("b", file).json()["status"] == "awaiting_approval"
    assert (is_held(world, "b"), is_held(world)) == (True, False)
    assert error(sent_in("b" * 1000, file).json()) == "BAD_REQUEST"


def test_a_repeat_labels_the_session_that_asked_for_it(world, secret):
    first = world.call(world.write("secret"), **session("a"))
    assert not is_held(world)
    assert world.call("reach-repeat", {"call_id": call_id(first)}, path="/execute")["code"] == 0
    assert is_held(world)


def test_a_poll_labels_the_session_that_reads_it(world, secret):
    queued = world.call(world.read("secret", mode="async"), **session("a"))
    named(world, f"/calls/{call_id(queued)}?wait=10", "b").raise_for_status()
    assert (is_held(world, "a"), is_held(world, "b")) == (False, True)
    world.follow(queued)
    assert is_held(world, "a")


def test_a_replay_labels_its_session(world, secret):
    write = world.write("secret")
    world.call(write, message_id="m", **session("a"))
    assert world.call(write, message_id="m", **session("b"))["metadata"]["replayed"]
    assert is_held(world, "b")


def test_a_stored_result_labels_the_session_that_reads_it(world, secret):
    world.upstream.reply(Reply(json=["x" * 20_000]))
    summary = world.call(secret, path="/execute", **session("a"))
    named(world, f"/results/{summary['metadata']['result_ref']}", "会话").raise_for_status()
    assert is_held(world, "会话")


def test_a_file_in_the_arguments_holds_that_very_call(world, secret):
    world.upstream.reply(FILE)
    file = world.call(secret, **session("a"))["data"]["file"]
    assert world.call(world.send, {"f": file}, **session("b"))["status"] == "awaiting_approval"


def test_an_approval_does_not_cover_a_rule_that_applied_later(world, secret):
    world.write("send", sensitive=True)
    waiting = world.call(world.send)
    world.call(secret)
    world.decide(waiting)
    assert error(world.follow(waiting)) == "SUPERSEDED"
    assert [request.method for request in world.sent] == ["GET"]


def test_a_new_label_leaves_other_agents_sessions_in_the_cache(world, secret):
    other = world.other_key()
    world.call(secret)
    assert is_held(world)
    # This change is not counted, so the label holds for as long as it is cached.
    SessionLabel.objects.filter(capability=secret).delete()
    world.call(secret, key=other)
    assert is_held(world)
    world.call(secret, **session("another"))
    assert not is_held(world)


def test_labels_lapse_after_seven_days_without_a_call(world, secret):
    def age(days):
        mine = SessionLabel.objects.filter(capability=secret)
        mine.update(last_call_at=F("last_call_at") - timedelta(days=days))
        execute(labels.COUNT_CHANGE, [[labels.ALL_AGENTS]])

    world.call(secret)
    for _ in range(2):
        age(6.9)
        assert is_held(world)
    age(7.1)
    assert not is_held(world)
    world.call(secret)
    assert is_held(world)


def test_a_waiver_lifts_only_sensitive(world):
    world.rule("_free", match=f"{world.name}.*", when="args.free", waive_approval=True)
    sensitive, own = world.write(sensitive=True), world.write("own", approval={"quorum": 1})
    assert world.call(sensitive, {"free": True})["status"] == "ok"
    held = [
        world.call(sensitive, {"free": False}),
        world.call(sensitive),
        world.call(own, {"free": True}),
    ]
    world.rule("_hold", match=sensitive, require_approval=True)
    held.append(world.call(sensitive, {"free": True}))
    assert {reply["status"] for reply in held} == {"awaiting_approval"}


def test_narrowing_to_a_role_keeps_restrictions_and_drops_waivers(world):
    world.agent(roles=[world.name, other := f"{world.name}_b"])
    free, held = world.write("free", sensitive=True), world.write("held")
    world.rule("_free", role=other, match=free, waive_approval=True)
    world.rule("_hold", role=other, match=held, require_approval=True)
    for name in (free, held):
        assert world.call(name, metadata={"role": world.name})["status"] == "awaiting_approval"


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"match": "a.*"}, "needs one of"),
        ({"label": "private"}, "in 'match'"),
        ({"match": "a.*", "require_approval": True, "waive_approval": True}, "both"),
        ({"match": "a.*", "require_approval": True, "when": "result.big"}, "may read result"),
        ({"deny": "a.*", "when": "result.big"}, "may read result"),
    ],
)
def test_a_rule_that_makes_no_sense_is_refused(world, keys, cause):
    with pytest.raises(ConfigError, match=cause):
        world.rule("_bad", **keys)


def test_a_label_is_committed_before_the_first_chunk(world, secret):
    fountain = Fountain(world, 10)
    with stream(world, secret) as events:
        assert next(events)[0] == "chunk"
        assert is_held(world)
        fountain.stop = True


def test_a_label_is_committed_before_a_servers_question(world, secret):
    form = {"message": "Who?", "requestedSchema": {"type": "object", "properties": {}}}
    asking = {"who": {"method": "elicitation/create", "params": form}}
    server, connector = mcp.ScriptedServer(world.upstream), f"{world.name}_mcp"
    server.on_call = lambda _: {"resultType": "input_required", "inputRequests": asking}
    world.declare(Connector, name=connector, type="mcp", url=server.url)
    name = mcp.offer(world, connector=connector, effect="read")
    world.rule("_label", match=name, label="private")
    asked = mcp_endpoint.call(world, name, client={"elicitation": {"form": {}}})
    assert asked["resultType"] == "input_required"
    assert is_held(world)
