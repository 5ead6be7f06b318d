"""Calls that go out with a person's own account, or with a shared one."""

import json
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest
from agent_reach import ConnectRequired, ReachClient
from django.contrib.auth.models import User

from accounts.connected.models import ConnectedAccount
from approvals.models import Ticket
from audit.models import CallRecord
from registry.models import Connector
from runtime.errors import ConfigError
from search.models import CapabilityHealth
from tests.harness import Reply, Upstream, eventually
from tests.harness.accounts import bearers, give_account, give_allowance
from tests.harness.agents import providers
from tests.harness.world import call_id, error

PASTED = {"type": "user_token"}
OAUTH = {
    "type": "user_oauth",
    "authorize_url": "https://login.example.com/authorize",
    "token_url": "https://login.example.com/token",
    "client_id": "reach",
}


@pytest.fixture
def kim(world):
    world.connector(auth=PASTED)
    return world.member()


@pytest.fixture
def key(world, kim):
    """The token of Kim's own client."""
    world.open_to_people()
    return world.sign_in(kim)


@pytest.fixture
def provider(world):
    yield from providers(world)


def link(world, **query):
    return f"{world.gateway.url}/me/connect/{world.name}/?{urlencode(query)}".rstrip("?")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"auth": PASTED | {"secret": "s"}}, "remove 'secret'"),
        ({"auth": {"type": "user_oauth"}}, "needs 'authorize_url'"),
        ({"auth": OAUTH | {"header": "X-Key"}}, "'header' goes with"),
        ({"auth": {"type": "bearer"}}, "either 'secret' or 'key_env'"),
        ({"auth": {"type": "bearer", "secret": "s", "shared": True}}, "'shared' goes with"),
        ({"type": "mcp", "auth": {"type": "user_oauth", "secret": "s"}}, "needs 'authorize_url'"),
        ({"type": "mcp", "user_token_env": "TOKEN"}, "goes with 'command'"),
        ({"type": "a2a", "auth": PASTED}, "Only http and mcp"),
        ({"type": "grpc", "auth": PASTED}, "'bearer' or 'api_key'"),
    ],
)
def test_keys_that_cannot_work_are_refused(gateway, keys, words):
    address = {"url" if "type" in keys else "base_url": "https://api.example.com"}
    with pytest.raises(ConfigError, match=words):
        Connector.parse({"name": "c", **address, **keys})


def test_the_origin_covers_wherever_tokens_go(gateway):
    http = {"base_url": "https://api.example.com"}
    stdio = {"type": "mcp", "command": "server", "user_token_env": "TOKEN"}
    entries = [
        http | {"auth": OAUTH},
        http | {"auth": OAUTH | {"token_url": "https://login.example.com/other"}},
        http | {"auth": OAUTH | {"authorize_url": "https://other.example.com/authorize"}},
        stdio | {"env": {"HOST": "a.example.com"}},
        stdio | {"env": {"HOST": "b.example.com"}},
    ]
    assert len({Connector.parse({"name": "c", **entry}).origin() for entry in entries}) == 5


def test_concurrent_calls_each_go_out_with_their_own_persons_token(world, kim, key):
    lee, name = world.member(), world.read()
    tokens = {key: give_account(world, kim), world.sign_in(lee): give_account(world, lee)}
    world.upstream.reply(lambda sent: Reply(headers={"Set-Cookie": f"login={bearers([sent])[0]}"}))
    keys = list(tokens) * 10
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: world.call(name, {"n": n}, key=keys[n]), range(20)))
    in_order = sorted(world.sent, key=lambda request: int(request.query["n"]))
    assert bearers(in_order) == [tokens[one] for one in keys]
    returned = [request for request in world.sent if "Cookie" in request.headers]
    assert returned
    assert [r.headers["Cookie"] for r in returned] == [f"login={t}" for t in bearers(returned)]


@pytest.mark.parametrize("place", ["header", "query", "cookie"])
def test_a_pasted_token_goes_where_the_connector_says(world, kim, key, place):
    world.connector(auth=PASTED | {place: "key"})
    token = give_account(world, kim)
    world.call(world.read(), key=key)
    [sent] = world.sent
    cookie = sent.headers.get("Cookie", "").removeprefix("key=")
    found = {"header": sent.headers.get("key"), "query": sent.query.get("key"), "cookie": cookie}
    assert found[place] == token
    assert "Authorization" not in sent.headers


def test_without_an_account_nothing_is_sent_or_used_up(world, kim, key):
    world.open_to_people(cost_budget={"per_day": 1})
    give_account(world, world.member())
    give_account(world, None)
    name = world.write(
        sensitive=True, cost=1, rate_limit={"capacity": 1, "refill_per_second": 0.01}
    )

    refused = world.call(name, key=key, message_id="m")

    url = link(world, agent=world.name, user=kim.username)
    assert (refused["code"], error(refused)) == (428, "CONNECT_REQUIRED")
    assert refused["error"]["details"]["url"] == url
    assert refused["message"].endswith(url)
    assert not Ticket.objects.filter(agent_name=world.name).exists()
    token = give_account(world, kim)
    world.decide(waiting := world.call(name, key=key, message_id="m"))
    assert world.follow(waiting, key=key)["code"] == 0
    assert bearers(world.sent) == [token]


def test_a_program_needs_an_allowance_for_its_agent_tenant_and_connector(world, kim):
    token, name = give_account(world, kim), world.read()
    bound, at_acme = world.token(user=kim.username), world.token(user=kim.username, tenant="acme")
    world.other_key()
    give_allowance(world, kim, agent=f"{world.name}_other")
    give_allowance(world, kim, tenant="globex")
    elsewhere = world.connector(name=f"{world.name}_2", auth=PASTED)
    kim.allowances.create(agent=world.agent(), tenant="", connector=elsewhere)
    assert error(world.call(name, key=bound)) == "CONNECT_REQUIRED"

    allowance = give_allowance(world, kim)
    assert world.call(name, key=bound)["code"] == 0
    details = world.call(name, key=at_acme)["error"]["details"]
    assert details["url"] == link(world, agent=world.name, user=kim.username, tenant="acme")
    hinted = world.call(name, metadata={"user_hint": kim.username})
    assert hinted["error"]["details"]["needs"] == "bound_user"

    allowance.delete()
    assert error(world.call(name, key=bound)) == "CONNECT_REQUIRED"
    assert bearers(world.sent) == [token]


def test_an_allowance_holds_only_while_its_person_may_log_in(world, kim):
    give_account(world, kim), give_allowance(world, kim)
    bound, name = world.token(user=kim.username), world.read()
    assert world.call(name, key=bound)["code"] == 0
    User.objects.filter(pk=kim.pk).update(is_staff=False)
    assert error(world.call(name, key=bound)) == "CONNECT_REQUIRED"


def test_the_reply_does_not_show_whether_a_user_exists(world, kim):
    give_account(world, kim)
    name, said = world.read(), set()
    for user in kim.username, world.person().username, "nobody_at_all":
        reply = world.call(name, key=world.token(user=user))
        said.add(json.dumps([reply["message"], reply["error"]]).replace(user, ""))
    assert len(said) == 1


def test_a_nested_agent_needs_its_own_allowance(world, kim, key, provider):
    token, read, agent = give_account(world, kim), world.read(), provider()
    give_allowance(world, kim)

    def relay():
        try:
            return agent.client.invoke(read).status
        except ConnectRequired as refusal:
            return refusal.url

    name = agent.serve(relay, effect="read")
    assert world.call(name, key=key)["data"] == link(world, agent=agent.name, user=kim.username)
    give_allowance(world, kim, agent=agent.name)
    assert world.call(name, key=key)["data"] == "ok"
    assert bearers(world.sent) == [token]


def test_a_shared_account_serves_every_caller(world, kim):
    give_account(world, kim), give_allowance(world, kim)
    world.connector(auth=PASTED | {"shared": True})
    name, bound = world.read(), world.token(user=kim.username)
    refused = world.call(name, key=bound)
    assert refused["error"]["details"]["url"] == link(world)
    assert "an operator" in refused["message"]
    token = give_account(world, None)
    world.call(name), world.call(name, key=bound)
    assert bearers(world.sent) == [token, token]


def test_a_token_never_follows_its_connector_to_another_origin(world, kim, key):
    give_account(world, kim)
    name = world.read()
    assert world.call(name, key=key)["code"] == 0
    with Upstream() as elsewhere:
        world.connector(auth=PASTED, base_url=elsewhere.url)
        assert error(world.call(name, key=key)) == "CONNECT_REQUIRED"
        assert elsewhere.requests == []


def test_making_an_account_shared_ends_waiting_calls(world, kim, key):
    give_account(world, kim), give_account(world, None)
    waiting = world.call(world.write(sensitive=True), key=key)
    world.connector(auth=PASTED | {"shared": True})
    world.decide(waiting)
    assert error(world.follow(waiting, key=key)) == "SUPERSEDED"


def test_an_approved_call_uses_its_makers_token_as_it_is_then(world, kim, key):
    give_account(world, kim)
    give_account(world, approver := world.member("approvers"))
    waiting = world.call(world.write(sensitive=True), key=key)
    newer = give_account(world, kim)
    world.decide(waiting, person=approver)
    assert world.follow(waiting, key=key)["code"] == 0
    assert bearers(world.sent) == [newer]


def test_an_approved_call_whose_account_is_gone_can_be_made_again(world, kim, key):
    give_account(world, kim)
    body = {"tool_name": world.write(sensitive=True), "message_id": "m"}

    def send():
        return world.request("POST", "/execute", key, json=body).json()

    waiting = send()
    kim.connected_accounts.all().delete()
    world.decide(waiting)
    assert error(world.follow(waiting, key=key)) == "CONNECT_REQUIRED"
    give_account(world, kim)
    assert (send()["status"], world.sent) == ("awaiting_approval", [])


def test_queued_repeated_and_confirming_calls_use_their_makers_token(world, kim, key):
    first = give_account(world, kim)
    confirm = {"capability": world.read(), "arguments": {"id": "call_id"}, "expect": "ok"}
    queued = world.call(world.write(confirm=confirm, mode="async"), key=key)
    assert world.follow(queued, key=key)["metadata"]["confirmed_by"]
    second = give_account(world, kim)
    body = {"tool_name": "reach-repeat", "arguments": {"call_id": call_id(queued)}}
    world.follow(world.request("POST", "/execute", key, json=body).json(), key=key)
    assert bearers(world.sent) == [first, first, second, second]


def test_a_write_is_not_sent_if_its_check_would_lack_an_account(world, kim, key):
    plain = world.connector(name=f"{world.name}_2").name
    confirm = {"capability": world.read(), "arguments": {"id": "call_id"}, "expect": "ok"}
    reply = world.call(world.write(connector=plain, confirm=confirm), key=key)
    assert (error(reply), world.sent) == ("CONNECT_REQUIRED", [])


def test_a_late_check_stops_using_the_account_when_the_client_is_revoked(world, kim, key):
    give_account(world, kim)
    confirm = {"capability": world.read(), "arguments": {"id": "call_id"}, "expect": "found"}
    assert world.call(world.write(confirm=confirm), key=key)["status"] == "unknown"
    kim.client_connections.all().delete()
    eventually(lambda: world.records()[-1].error_code == "CONNECT_REQUIRED")


def test_a_rejected_pasted_token_must_be_connected_again(world, kim, key):
    first, name = give_account(world, kim), world.write()
    world.upstream.reply(Reply(401), Reply())
    assert error(world.call(name, key=key, message_id="m")) == "CONNECT_REQUIRED"
    assert error(world.call(name, key=key, message_id="m")) == "CONNECT_REQUIRED"
    assert not ConnectedAccount.objects.filter(person=kim).exists()
    second = give_account(world, kim)
    assert world.call(name, key=key, message_id="m")["code"] == 0
    assert bearers(world.sent) == [first, second]


def test_a_401_does_not_hide_that_an_earlier_attempt_may_have_applied(world, kim, key):
    give_account(world, kim)
    world.upstream.reply(Reply(500), Reply(401))
    name = world.write(effect="idempotent_write", retry={"backoff_base_ms": 0})
    assert error(world.call(name, key=key)) == "OUTCOME_UNKNOWN"


def test_current_and_replaced_tokens_are_redacted_on_every_way_out(world, kim, key):
    name, old = world.read(), give_account(world, kim)
    world.call(name, key=key)
    new = give_account(world, kim, refresh_token="refresh-0123456789")
    tokens = [old, new, "refresh-0123456789", b64encode(new.encode()).decode()]
    echo, halves = " ".join(tokens), (new[:15], new[15:])
    events = "".join(f"data: {half}\n\n" for half in halves)
    world.upstream.reply(
        Reply(json={"echo": echo}, headers={"Link": f"<?key={new}>"}),
        Reply(400, {"echo": echo}),
        Reply(body=f"\0{echo}", headers={"Content-Type": "application/octet-stream"}),
        Reply(body=events, headers={"Content-Type": "text/event-stream"}),
    )
    replies = [world.call(name, key=key) for _ in range(3)]
    file = world.get(f"/results/{replies[2]['data']['file'].partition(':')[2]}", key)
    accept = {"Accept": "text/event-stream"}
    stream = world.request("POST", "/reach", key, accept, json={"reach_name": name})

    for text in json.dumps(replies[0]), json.dumps(replies[1]), file.text, stream.text:
        assert "[secret]" in text
        assert not any(token in text for token in [*tokens, *halves])
    audited = str(list(CallRecord.objects.filter(agent_name=world.name).values()))
    assert not any(token in audited for token in tokens)


@pytest.mark.parametrize("status", [403, 429])
def test_one_persons_refusals_change_nothing_for_the_others(world, kim, key, status):
    world.connector(auth=PASTED, breaker={"failures": 2})
    lee, name, other = world.member(), world.read(), world.read("other")
    refused = give_account(world, kim)
    give_account(world, lee)
    world.upstream.reply(
        lambda request: (
            Reply(status, headers={"Retry-After": "3"})
            if bearers([request]) == [refused]
            else Reply()
        )
    )
    for _ in range(4):
        assert world.call(name, key=key)["error"]["details"]["upstream_status"] == status
    assert world.call(other, key=world.sign_in(lee))["code"] == 0
    assert len(world.sent) == 5
    eventually(CapabilityHealth.objects.filter(capability=other).exists)
    assert not CapabilityHealth.objects.filter(capability=name).exists()


def test_an_upstream_that_is_down_still_opens_the_breaker(world, kim, key):
    world.connector(auth=PASTED, breaker={"failures": 2})
    give_account(world, kim)
    world.upstream.reply(Reply(500))
    name = world.read(retry={"max_attempts": 1})
    assert [error(world.call(name, key=key)) for _ in range(3)][-1] == "CIRCUIT_OPEN"


def test_the_sdk_raises_an_error_that_holds_the_link(world, kim):
    client = ReachClient(world.gateway.url, world.token(user=kim.username))
    with client, pytest.raises(ConnectRequired) as raised:
        client.invoke(world.read())
    assert raised.value.url == link(world, agent=world.name, user=kim.username)
