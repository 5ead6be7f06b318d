"""Short-lived tokens, and what a host application narrows them to."""

import json
import time

import jwt
import pytest
from authlib.integrations.httpx_client import OAuth2Client
from cryptography.hazmat.primitives.asymmetric import ec

from acl.actions import revoke_key, rotate_signing_key
from acl.policy import ACCESS_TOKEN
from acl.signing import Signer
from audit.models import Event
from tests.harness import TESTER
from tests.harness.world import error, schema

SITES = {"site": ["WH-01", "WH-02"]}


def claims_of(token):
    return jwt.decode(token, options={"verify_signature": False})


@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post"])
def test_a_stock_client_finds_the_endpoint_and_gets_a_token(world, method):
    http, name = world.gateway.http, world.read()
    challenge = http.post("/reach").headers["WWW-Authenticate"]
    [issuer] = http.get(challenge.split('"')[1]).json()["authorization_servers"]
    server = http.get(f"{issuer}/.well-known/oauth-authorization-server").json()

    with OAuth2Client(world.name, world.key, method, trust_env=False) as client:
        client.fetch_token(server["token_endpoint"], grant_type="client_credentials")
        assert client.post(f"{issuer}/reach", json={"reach_name": name}).json()["code"] == 0


def test_a_token_carries_the_agents_rights_and_verifies_against_the_key_set(world):
    world.agent(profile={"type": "assistant"}, resource_hint=SITES, cost_budget={"per_day": 9})
    token, url = world.token(user="u-7"), world.gateway.url

    keys = jwt.PyJWKSet.from_dict(world.gateway.http.get("/.well-known/jwks.json").json())
    claims = jwt.decode(token, keys[jwt.get_unverified_header(token)["kid"]], audience=url)

    assert (claims["sub"], claims["user"], claims["exp"] - claims["iat"]) == (
        world.name,
        "u-7",
        900,
    )
    assert claims["agent_profile"] == {"type": "assistant"}
    assert claims["capability_scopes"] == [f"{world.name}.*"]
    assert (claims["resource_hint"], claims["cost_budget"]) == (SITES, {"per_day": 9})
    assert Event.objects.get(subject=claims["jti"]).actor == world.name


@pytest.mark.parametrize(
    ("form", "refusal"),
    [
        ({"client_secret": "rk_wrong"}, "invalid_client"),
        ({"client_id": "someone_else"}, "invalid_client"),
        ({"grant_type": "password"}, "unsupported_grant_type"),
        ({"scope": "other.*"}, "invalid_scope"),
        ({"scope": "a,b"}, "invalid_scope"),
        ({"user": ""}, "invalid_request"),
        ({"scopes": "a"}, "invalid_request"),
        ({"capability_scopes": "a"}, "invalid_request"),
        ({"cost_budget": '{"per_day": null}'}, "invalid_request"),
        ({"user": ["one", "two"]}, "invalid_request"),
        ({"user": "a\0b"}, "invalid_request"),
        ({"resource_hint": '{"site": ["WH-03"]}'}, "invalid_request"),
        ({"resource_hint": '{"site": "*"}'}, "invalid_request"),
        ({"resource_hint": '{"region": ["eu"]}'}, "invalid_request"),
        ({"resource_hint": "{"}, "invalid_request"),
        ({"cost_budget": "11"}, "invalid_request"),
        ({"cost_budget": "-1"}, "invalid_request"),
        ({"expires_in": "86400"}, "invalid_request"),
    ],
)
def test_a_request_that_is_wrong_or_would_widen_is_refused(world, form, refusal):
    world.agent(resource_hint=SITES, cost_budget={"per_session": 10})
    response = world.ask_token(**form)
    assert response.json()["error"] == refusal
    assert response.status_code == (401 if refusal == "invalid_client" else 400)


def test_a_token_cannot_be_traded_for_a_wider_one(world):
    assert world.ask_token(client_secret=world.token()).status_code == 401


def test_a_scope_narrows_calls_and_listings(world):
    kept, dropped = world.read("kept"), world.read("dropped")
    token = world.token(scope="*.kept")

    assert [world.call(name, key=token)["code"] for name in (kept, dropped)] == [0, 403]
    assert len(world.get("/tools", token, builtins=False).json()["tools"]) == 1


def test_a_wide_scope_grants_only_what_the_rules_allow(world):
    granted = world.ask_token(scope="*").json()
    assert granted["scope"] == f"{world.name}.*"
    assert error(world.call("elsewhere.read", key=granted["access_token"])) == "DENIED"


def test_a_change_of_rules_holds_for_a_token_already_issued(world):
    name, token = world.read(), world.token()
    world.rule(allow=["nothing"])
    assert error(world.call(name, key=token)) == "DENIED"


def test_a_narrowed_hint_binds(world):
    world.agent(resource_hint=SITES)
    name = world.read(input_schema=schema(site="string"), resources={"site": "site"})
    token = world.token(resource_hint=json.dumps({"site": ["WH-02"]}))
    assert [world.call(name, {"site": s}, key=token)["code"] for s in SITES["site"]] == [403, 0]


def test_a_narrowed_budget_holds_whatever_session_the_model_names(world):
    name, token = world.read(cost=1), world.token(cost_budget="2")
    replies = [world.call(name, key=token, metadata={"session_id": n}) for n in range(3)]
    assert [reply["code"] for reply in replies] == [0, 0, 402]
    assert world.call(name)["code"] == 0


def test_a_call_cannot_override_what_is_bound(world):
    token = world.token(user="u-7", session_id="s-1")
    world.call(world.read(), key=token, metadata={"user_hint": "boss", "session_id": "s-2"})
    assert (world.records()[0].user_id, world.records()[0].session_id) == ("u-7", "s-1")


def test_each_tenant_has_its_own_bucket(world):
    world.agent(tenant_rate_limit={"capacity": 1, "refill_per_second": 0.01})
    name = world.read()
    assert [world.call(name, key=world.token(tenant=t))["code"] for t in "aab"] == [0, 429, 0]


def test_calls_and_message_ids_belong_to_the_bound_user(world):
    name, (kim, lee) = world.write(), (world.token(user=user) for user in ("kim", "lee"))
    kims = world.call(name, key=kim, message_id="m-1")

    assert "replayed" not in world.call(name, key=lee, message_id="m-1")["metadata"]
    assert [world.follow(kims, key=key)["code"] for key in (kim, lee, world.key)] == [0, 404, 404]


def test_an_approved_call_outlives_its_token_and_keeps_its_bound_user(world):
    name = world.write(sensitive=True, fixed={"requester": {"$from": "user"}})
    waiting = world.call(name, key=world.token(user="kim", expires_in=2))
    time.sleep(2)

    world.decide(waiting)

    assert world.follow(waiting, key=world.token(user="kim"))["code"] == 0
    assert world.sent[0].json == {"requester": "kim"}


def test_a_token_dies_with_its_key(world):
    name, token = world.read(), world.token()
    assert world.call(name, key=token)["code"] == 0
    revoke_key(world.key_record, actor=TESTER)
    assert error(world.call(name, key=token)) == "UNAUTHENTICATED"


def resigned(token, key, algorithm):
    headers = jwt.get_unverified_header(token) | {"alg": algorithm}
    return jwt.encode(claims_of(token), key, algorithm, headers)


def signed(token, kind=ACCESS_TOKEN, **changes):
    return Signer.load().sign(kind, "", claims_of(token) | changes)


FORGERIES = {
    "another key": lambda t: resigned(t, ec.generate_private_key(ec.SECP256R1()), "ES256"),
    "alg none": lambda t: resigned(t, None, "none"),
    "a shared secret": lambda t: resigned(t, "x" * 32, "HS256"),
    "other claims": lambda t: signed(t, user="boss").rpartition(".")[0] + t[t.rindex(".") :],
    "expired": lambda t: signed(t, exp=int(time.time()) - 1),
    "another audience": lambda t: signed(t, aud="https://other.example"),
    "another issuer": lambda t: signed(t, iss="https://other.example"),
    "another use": lambda t: signed(t, kind="JWT"),
    "not a token": lambda t: "a.b.c",
}


@pytest.mark.parametrize("kind", FORGERIES)
def test_only_the_gateways_own_current_tokens_are_accepted(world, kind):
    name, token = world.read(), world.token()
    assert world.call(name, key=signed(token))["code"] == 0
    assert error(world.call(name, key=FORGERIES[kind](token))) == "UNAUTHENTICATED"


def test_rotating_the_signing_key_keeps_tokens_unless_told_to_revoke(world):
    name, old = world.read(), world.token()
    world.gateway.reach("rotate", "signing-key")
    new = world.token()

    assert jwt.get_unverified_header(old)["kid"] != jwt.get_unverified_header(new)["kid"]
    assert [world.call(name, key=token)["code"] for token in (old, new)] == [0, 0]
    rotate_signing_key(revoke=True, actor=TESTER)
    assert [world.call(name, key=token)["code"] for token in (old, new)] == [401, 401]


def test_a_narrowing_in_the_url_is_refused_not_ignored(world):
    form, client = {"grant_type": "client_credentials"}, (world.name, world.key)
    response = world.gateway.http.post("/oauth/token?scope=nothing", data=form, auth=client)
    assert response.json()["error"] == "invalid_request"


MISSPELT = """
    scop socpe Scope usr user_id userId tennant tenat session sesion_id budget cost_bugdet max_cost
    expires expiry ttl resources resource-hint hints role
"""


@pytest.mark.parametrize("name", MISSPELT.split())
def test_a_misspelt_narrowing_is_refused_not_ignored(world, name):
    assert world.ask_token(**{name: "1"}).json()["error"] == "invalid_request"


def test_an_empty_scope_and_the_extras_of_stock_libraries_are_ignored(world):
    extras = ["client_info", "x-client-SKU", "client-request-id", "claims", "state", "login_hint"]
    form = {"grant_type": "client_credentials", "scope": "", "resource": ["https://a", "https://b"]}
    reply = world.gateway.http.post(
        "/oauth/token?client-request-id=1",
        data=form | dict.fromkeys(extras, "1"),
        auth=(world.name, world.key),
    ).json()
    assert (reply["scope"], "refresh_token" in reply) == (f"{world.name}.*", False)
