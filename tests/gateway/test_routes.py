"""What an agent may register, and what stays the operator's."""

import uuid
from datetime import timedelta

import pytest
import yaml
from django.utils import timezone

from acl.actions import create_key, revoke_key
from acl.models import Agent
from audit.models import Event
from bench.installation import Command
from gateway.remote_agents.models import HeldOffer, Instance, Route
from manifests.apply import ManifestRun
from manifests.layout import export
from registry import actions
from registry.models import Capability, Connector
from runtime.actors import SystemActor
from runtime.errors import ConfigError
from runtime.models import Installation
from tests.harness import RESET, TESTER, Reply, Upstream, eventually, free_port
from tests.harness.agents import providers
from tests.harness.console import Visitor, page
from tests.harness.world import error, schema

DONE = Reply(json="done", headers={"Reach-Outcome": "ok"})


@pytest.fixture
def provider(world):
    yield from providers(world)


@pytest.fixture
def agent(provider, world):
    world.upstream.reply(DONE)
    agent = provider()
    agent.do = f"{agent.prefix}.do"
    return agent


@pytest.fixture
def apply(tmp_path):
    def run(manifest):
        (path := tmp_path / "manifest.yaml").write_text(yaml.dump(manifest))
        return ManifestRun([path], TESTER).apply(keep=lambda plan: True)

    return run


def stored(agent):
    return Capability.objects.get(name=agent.do)


def edit(agent, **keys):
    actions.save_entry(
        Capability, stored(agent).entry() | keys, actor=SystemActor("person"), manifest=None
    )


def test_a_registered_capability_is_callable_and_the_registration_audited(world, agent):
    assert agent.register()["data"]["capabilities"] == {agent.do: "serving"}
    assert world.call(agent.do)["data"] == "done"
    event = Event.objects.get(action="instance.register", subject=agent.name)
    assert event.details["url"] == world.upstream.url


def test_a_name_outside_the_route_is_refused_and_audited(world, agent):
    assert error(agent.register(name=f"{world.name}.elsewhere")) == "DENIED"
    assert Event.objects.filter(action="instance.refuse", subject=agent.name).exists()


def test_a_narrower_route_takes_its_names_from_a_wider_one(agent, provider):
    other = provider("b")
    other.route(pattern=f"{agent.prefix}.admin.*")
    assert error(agent.register(name=f"{agent.prefix}.admin.wipe")) == "DENIED"
    assert error(other.register(name=f"{agent.prefix}.admin.wipe")) is None


def test_the_url_must_be_among_the_routes_hosts(world, agent):
    agent.route(hosts=["127.0.0.1"])
    assert error(agent.register(f"http://localhost:{world.upstream.port}")) == "DENIED"
    assert error(agent.register()) is None


def test_the_request_must_come_from_the_routes_hosts_too(world, agent):
    agent.route(hosts=["127.0.0.2"])
    assert "came from 127.0.0.1" in agent.register("http://127.0.0.2:9")["message"]


def test_the_url_must_pass_the_egress_check_too(world, agent, monkeypatch):
    port = free_port()
    monkeypatch.setitem(world.gateway.env, "REACH_EGRESS_ALLOW", "api.example.com")
    monkeypatch.setattr(world.gateway.http, "base_url", f"http://127.0.0.1:{port}")
    strict = Command(
        world.gateway, "web", "--port", port, "--workers", 1, ready=world.gateway.is_ready
    )
    with strict:
        refused = agent.register()
    assert (error(refused), "REACH_EGRESS_ALLOW" in refused["message"]) == ("DENIED", True)
    assert not Instance.objects.filter(agent_name=agent.name).exists()


@pytest.mark.parametrize("url", ["ftp://127.0.0.1", "http://127.0.0.1:1/x", "http://[", "x"])
def test_a_bad_url_is_refused(agent, url):
    assert error(agent.register(url)) == "BAD_REQUEST"


@pytest.mark.parametrize(
    "offer", [{"sensitive": False}, {"cost": 0}, {"input_schema": {"type": 7}}, {"effect": "x"}]
)
def test_an_offer_says_nothing_that_is_the_operators_and_nothing_invalid(agent, offer):
    assert error(agent.register(**offer)) == "BAD_REQUEST"


def test_a_token_cannot_register(world, agent):
    token = world.token(client_id=agent.name, client_secret=agent.key)
    assert error(agent.register(key=token)) == "DENIED"


def test_registering_again_and_heartbeats_change_no_configuration(world, agent):
    agent.register(description="Does it.")
    before, instance = Installation.objects.get().generation, uuid.uuid4()

    agent.register(description="Does it.", instance=instance)
    beat = world.request("POST", f"/instances/{instance}/heartbeat", agent.key)

    assert (beat.status_code, Installation.objects.get().generation) == (200, before)
    agent.register(description="Does it better.")
    assert stored(agent).version == 2


def test_another_agent_cannot_touch_an_instance(world, agent):
    agent.register(instance=(instance := uuid.uuid4()))
    assert world.request("POST", f"/instances/{instance}/heartbeat").status_code == 404
    world.request("DELETE", f"/instances/{instance}")
    assert world.call(agent.do)["data"] == "done"


def test_an_operators_capability_is_never_replaced(world, agent):
    world.read("a.do")
    assert error(agent.register()) == "DENIED"
    assert stored(agent).connector.name == world.name


def test_an_operators_edits_outlast_a_new_registration(agent):
    agent.register(description="One.")
    edit(agent, description="Mine.", sensitive=True, cost=3)
    actions.switch(stored(agent), on=False, actor=SystemActor("person"))

    reply = agent.register(description="Two.", output_schema={"type": "string"})

    spec = stored(agent).spec()
    assert (spec.description, spec.sensitive, spec.cost) == ("Mine.", True, 3)
    assert spec.output_schema == {"type": "string"}
    assert stored(agent).edited_in_console
    assert reply["data"]["capabilities"] == {agent.do: "switched off"}


def test_offering_an_operators_edit_does_not_make_it_the_agents_to_loosen(agent):
    loose, tight = schema(n="integer"), schema(n={"type": "integer", "maximum": 5})
    agent.register(input_schema=loose)
    edit(agent, input_schema=tight)
    agent.register(input_schema=tight)
    agent.register(input_schema=loose)
    assert (stored(agent).spec().input_schema, stored(agent).version) == (tight, 2)


def test_a_write_becomes_a_read_only_once_an_operator_accepts(agent):
    agent.register()
    assert agent.register(effect="read")["data"]["capabilities"][agent.do] == "held for review"
    assert stored(agent).effect == "write"


def test_a_read_becomes_a_write_at_once_even_under_review(agent):
    agent.register(effect="read")
    agent.route(review=True)
    agent.register(description="Now it writes.")
    assert (stored(agent).effect, stored(agent).spec().description) == ("write", "")


def test_the_routes_approval_holds_at_once_for_what_is_registered(world, agent):
    agent.register()
    agent.route(approval={})
    waiting = world.call(agent.do)
    assert (waiting["status"], world.sent) == ("awaiting_approval", [])
    world.decide(waiting)
    assert world.follow(waiting)["data"] == "done"


def test_the_routes_timeout_holds(world, agent):
    agent.route(timeout_ms=100)
    agent.register(effect="read")
    world.upstream.reply(Reply(delay=5))
    assert error(world.call(agent.do)) == "TIMEOUT"


def test_under_review_nothing_is_callable_until_accepted_in_the_console(world, agent):
    page = f"agents/route/{agent.route(review=True).pk}/change/"
    agent.register(description="<b>Old</b>")
    seen = HeldOffer.objects.get(name=agent.do).pk
    operator = Visitor(world.gateway).become("operators")
    assert "&lt;b&gt;Old" in operator.get(page).text

    agent.register(description="Swapped in.")
    operator.post(page, {"_accept": seen})
    assert error(world.call(agent.do)) == "NOT_FOUND"

    operator.post(page, {"_accept": HeldOffer.objects.get(name=agent.do).pk})
    assert world.call(agent.do)["data"] == "done"
    assert agent.register(description="Swapped in.")["data"]["capabilities"][agent.do] == "serving"


def test_the_console_says_when_a_capability_has_lost_its_route(world, agent):
    agent.register()
    operator = Visitor(world.gateway).become("operators")
    page = f"registry/capability/{stored(agent).pk}/change/"
    assert "serves this under the route" in operator.get(page).text
    agent.route(enabled=False)
    assert "Nobody can call this" in operator.get(page).text


def test_a_route_can_be_added_in_the_console(world):
    form = {"pattern": f"{world.name}.*", "target": world.name}
    Visitor(world.gateway).become("operators").submit("agents/route/add/", form)
    assert Route.objects.get(name=f"{world.name}.*").spec().target == world.name


@pytest.mark.parametrize(
    "stop",
    [
        lambda agent: actions.remove(agent.route(), actor=TESTER),
        lambda agent: agent.route(enabled=False),
        lambda agent: agent.world.agent(name=agent.name, enabled=False),
    ],
)
def test_capabilities_stop_with_their_route_or_agent(world, agent, stop):
    agent.register()
    assert world.call(agent.do)["code"] == 0
    stop(agent)
    assert error(world.call(agent.do)) == "NOT_FOUND"
    assert world.get("/tools").json() == {"tools": []}


@pytest.mark.parametrize(
    "stop",
    [
        lambda agent: revoke_key(agent.key_record, actor=TESTER),
        lambda agent: agent.route(hosts=["127.0.0.2"]),
    ],
)
def test_an_instance_gets_no_call_after_losing_its_key_or_host(world, agent, stop):
    create_key(Agent.objects.get(name=agent.name), actor=TESTER)
    agent.register(effect="read")
    edit(agent, retry={"max_attempts": 1})
    world.call(agent.do)
    stop(agent)
    assert (error(world.call(agent.do)), len(world.sent)) == ("UPSTREAM_ERROR", 1)


def test_an_instance_whose_heartbeats_stopped_gets_no_call(world, agent):
    agent.register()
    edit(agent, retry={"max_attempts": 1})
    past = timezone.now() - timedelta(seconds=1)
    Instance.objects.filter(agent_name=agent.name).update(expires_at=past)
    assert "no instance" in world.call(agent.do)["message"]


def test_the_test_button_says_whether_an_instance_is_running(world, agent):
    agent.register(instance=(instance := uuid.uuid4()))
    operator = Visitor(world.gateway).become("operators")
    button = f"{page(stored(agent).connector).removesuffix('change/')}test/"
    assert "The upstream answers." in operator.post(button).text
    world.request("DELETE", f"/instances/{instance}", agent.key)
    assert "no instance of its agent is running" in operator.post(button).text


def test_calls_are_shared_between_instances_and_pass_over_a_dead_one(world, agent):
    with Upstream() as second:
        second.reply(DONE)
        for url in (f"http://127.0.0.1:{free_port()}", world.upstream.url, second.url):
            agent.register(url)
        assert [world.call(agent.do)["data"] for _ in range(8)] == ["done"] * 8
        assert min(len(world.sent), len(second.requests)) >= 3


def test_a_write_that_may_have_arrived_goes_to_no_other_instance(world, agent):
    with Upstream() as second:
        for server in (world.upstream, second):
            server.reply(Reply(reset=True))
            agent.register(server.url)
        assert error(world.call(agent.do)) == "OUTCOME_UNKNOWN"
        assert len(world.sent + second.requests) == 1


def test_calls_lost_with_one_instance_do_not_close_the_way_to_the_others(world, agent):
    agent.register()
    connector = stored(agent).connector
    world.declare(Connector, **connector.entry() | {"breaker": {"failures": 1}})
    with Upstream() as dying:
        dying.reply(RESET)
        agent.register(dying.url)
        eventually(lambda: error(world.call(agent.do, repeat=True)) == "OUTCOME_UNKNOWN")
        after = [error(world.call(agent.do, repeat=True)) for _ in range(6)]
    assert set(after) <= {None, "OUTCOME_UNKNOWN"}  # each web process learns of it for itself


def test_what_some_other_server_says_is_not_passed_on(world, agent):
    agent.register(effect="read")
    world.upstream.reply(Reply(json={"private": "thing"}))
    reply = world.call(agent.do)
    assert error(reply) == "UPSTREAM_ERROR"
    assert "private" not in str(reply)


def test_receiver_may_name_the_target_agent(world, agent):
    agent.register()
    assert world.call(agent.do, receiver=agent.name)["code"] == 0
    assert error(world.call(agent.do, receiver=world.name)) == "DENIED"


def test_a_manifest_lists_routes_and_its_export_changes_nothing(world, agent, apply):
    route = {"pattern": f"{world.name}.cal.*", "target": agent.name, "timeout_ms": 3000}
    agent.register()
    apply({"routes": [route]})

    exported = yaml.safe_load(export())

    assert {"name": route["pattern"], **route} in exported["routes"]
    kinds = ("connectors", "capabilities", "routes")
    own = {kind: [e for e in exported[kind] if world.name in e["name"]] for kind in kinds}
    assert not apply(own).changes_anything


def test_a_route_to_a_misspelt_agent_is_a_mistake(world, apply):
    with pytest.raises(ConfigError, match=f"Did you mean '{world.name}'"):
        apply({"routes": [{"pattern": "x.*", "target": world.name + "x"}]})
