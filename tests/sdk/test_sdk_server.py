"""Publishing functions with the SDK."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from typing import Annotated

import httpx
import pytest
from agent_reach import NonRetryableError, ReachClient, ReachServer, RetryableError, errors, handler
from agent_reach.errors import Denied
from agent_reach.schema import json_schema
from pydantic import BaseModel, Field

from acl.actions import rotate_signing_key
from gateway.remote_agents.models import Instance
from tests.harness import TESTER, Reply, eventually
from tests.harness.agents import providers
from tests.harness.world import error


@pytest.fixture
def provider(world):
    yield from providers(world)


@pytest.fixture
def agent(provider):
    return provider()


class Guest(BaseModel):
    name: str


def test_a_function_is_published_listed_and_called(world, agent, tmp_path):
    name = f"{agent.prefix}.create_event"

    @handler(
        name=name, description="Create.", input_schema=json_schema({"title": {"type": "string"}})
    )
    def create_event(title: str) -> dict:
        return {"created": title}

    config = tmp_path / "agent.yaml"
    config.write_text(f"endpoint: {world.gateway.url}\nkey: {agent.key}\n")
    server = ReachServer(config_file=config)
    server.register(create_event)

    with server, ReachClient(endpoint=world.gateway.url, key=world.key) as client:
        [tool, *_] = [t.to_openai_schema() for t in client.list_available_tools(role=world.name)]
        result = client.invoke(
            reach_name=name, payload={"title": "Review"}, metadata={"trace_id": "t-1"}
        )

    assert tool["function"]["parameters"]["required"] == ["title"]
    assert (result.data, result.trace_id) == ({"created": "Review"}, "t-1")
    assert not Instance.objects.filter(agent_name=agent.name).exists()


def test_type_hints_give_the_schemas_and_the_values(world, agent):
    async def book(
        day: date, guests: list[Guest], json: Annotated[int, Field(description="Rooms.")] = 1
    ) -> Guest:
        """Book a room."""
        return Guest(name=f"{guests[0].name} {day.year} {json}")

    name = agent.serve(book)

    [listed] = agent.client.search()
    assert (listed.description, listed.effect) == ("Book a room.", "write")
    assert listed.input_schema["required"] == ["day", "guests"]
    rooms = {"type": "integer", "description": "Rooms.", "default": 1}
    assert listed.input_schema["properties"]["json"] == rooms
    assert listed.output_schema["required"] == ["name"]
    reply = world.call(name, {"day": "2030-01-02", "guests": [{"name": "Li"}]})
    assert reply["data"] == {"name": "Li 2030 1"}


def test_a_field_given_as_a_default_describes_its_argument(world, agent):
    def book(guest: str = Field(description="Who."), notes: list = Field(default_factory=list)):  # noqa: B008
        return [guest, notes]

    name = agent.serve(book)

    [listed] = agent.client.search()
    assert listed.input_schema["properties"]["guest"]["description"] == "Who."
    assert world.call(name, {"guest": "Li"})["data"] == ["Li", []]
    assert error(world.call(name, {})) == "VALIDATION_ERROR"


def test_a_result_that_holds_nan_is_still_a_success(world, agent):
    assert world.call(agent.serve(lambda: {"mean": float("nan")}))["data"] == {"mean": None}


def test_arguments_that_the_hints_refuse_are_a_definite_failure(world, agent):
    def count(n: int): ...

    reply = world.call(agent.serve(count, input_schema=json_schema({"n": {}})), {"n": "many"})
    assert error(reply) == "UPSTREAM_ERROR"
    assert "n: Input should be a valid integer" in reply["message"]


@pytest.mark.parametrize(
    ("raised", "code", "runs"),
    [
        (RetryableError, None, 2),
        (NonRetryableError, "UPSTREAM_ERROR", 1),
        (KeyError, "OUTCOME_UNKNOWN", 1),
        (StopIteration, "OUTCOME_UNKNOWN", 1),
    ],
)
def test_what_a_handler_raises_decides_a_writes_fate(world, agent, raised, code, runs):
    attempts = []

    def fail_once():
        attempts.append(1)
        if len(attempts) == 1:
            raise raised("the particulars")

    reply = world.call(agent.serve(fail_once))
    assert (error(reply), len(attempts)) == (code, runs)
    assert ("the particulars" in str(reply)) == (raised is NonRetryableError)


def test_start_fails_clearly_without_a_route(world):
    server = ReachServer(world.gateway.url, world.key)
    server.register(handler(f"{world.name}.x")(lambda: 1))
    with pytest.raises(Denied, match="No route lets"):
        server.start()


def test_only_a_call_signed_for_this_instance_and_body_runs_and_only_once(world, provider):
    agent, runs = provider(), []
    name = agent.serve(lambda: runs.append(1))
    own, twin = agent.server.url, agent.serve(lambda: runs.append(2)) and agent.server.url
    other = provider("b")
    other.serve(lambda: runs.append(3))
    # Stand between the gateway and the first instance, to get a request that it has not seen.
    Instance.objects.filter(url=twin).delete()
    Instance.objects.filter(url=own).update(url=world.upstream.url)
    world.upstream.reply(Reply(headers={"Reach-Outcome": "ok"}))
    world.call(name)
    [sent] = world.sent
    signed = sent.headers["Reach-Context"]

    def status(url, body=sent.body, context=signed):
        with httpx.Client(trust_env=False, verify=False) as http:
            headers = {"Reach-Context": context}
            return http.post(f"{url}/reach/call", content=body, headers=headers).status_code

    assert status(own, context="") == status(own, context=world.token()) == 401
    assert status(own, json.dumps(sent.json | {"arguments": {"a": 1}})) == 401
    assert (status(other.server.url), status(twin), runs) == (401, 421, [])
    assert (status(own), status(own), runs) == (200, 409, [1])


def test_a_write_that_a_proxy_resends_is_unknown_and_runs_once(world, agent):
    runs = []
    name = agent.serve(lambda: runs.append(1))

    async def resend(request):
        url, headers = f"{agent.server.url}/reach/call", dict(request.headers)
        async with httpx.AsyncClient(trust_env=False, verify=False) as http:
            await http.post(url, content=request.body, headers=headers)
            again = await http.post(url, content=request.body, headers=headers)
        outcome = {"Reach-Outcome": again.headers["Reach-Outcome"]}
        return Reply(again.status_code, again.json(), headers=outcome)

    world.upstream.reply(resend)
    Instance.objects.filter(agent_name=agent.name).update(url=world.upstream.url)
    assert (error(world.call(name)), runs) == ("OUTCOME_UNKNOWN", [1])


def test_a_new_signing_key_is_taken_up_at_once(world, agent):
    name = agent.serve(lambda: 1)
    rotate_signing_key(actor=TESTER)
    assert world.call(name)["data"] == 1


def test_a_stop_lets_the_call_in_hand_finish(world, agent):
    began = threading.Event()

    def slow():
        began.set()
        time.sleep(0.4)
        return "finished"

    with ThreadPoolExecutor() as pool:
        reply = pool.submit(world.call, agent.serve(slow))
        began.wait(5)
        agent.server.stop()
        assert reply.result()["data"] == "finished"


def test_an_instance_that_was_forgotten_registers_again(world, agent, monkeypatch):
    monkeypatch.setattr("agent_reach.registration.LONGEST_INTERVAL_S", 0.05)
    agent.serve(lambda: 1)
    instances = Instance.objects.filter(agent_name=agent.name)
    instances.delete()
    eventually(instances.exists)


def test_a_write_whose_chain_is_cut_off_may_have_taken_effect(world, provider):
    def pay_and_call_onward():
        raise errors.local("CHAIN_TOO_DEEP", "Too deep.")

    reply = world.call(provider().serve(pay_and_call_onward, effect="write"))
    assert (error(reply), reply["error"]["details"]) == (
        "CHAIN_TOO_DEEP",
        {"may_have_applied": True},
    )
