import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from accounts.providers.models import IdentityProvider
from acl.models import Agent, Hook, HookSecret
from audit.models import Event
from bench.installation import free_port
from registry import entry_secrets
from registry.models import Capability
from runtime.models import Installation
from tests.harness.operator_api import Operator
from tests.harness.world import error

WEBHOOK_SECRET = "whsec_" + "A" * 32


def entries(world):
    url = world.upstream.url
    return {
        "connectors": {"base_url": url},
        "capabilities": {"connector": world.name, "endpoint": "/things"},
        "agents": {"roles": ["a"]},
        "rules": {"role": [world.name], "allow": ["nothing.*"]},
        "routes": {"pattern": f"{world.name}.remote.*", "target": world.name},
        "channels": {"type": "slack", "groups": [world.name]},
        "hooks": {"url": url, "stage": "call"},
        "identity-providers": {"issuer": url, "client_id": "reach", "enabled": False},
    }


def generation():
    return Installation.objects.get().generation


def test_each_kind_is_added_read_replaced_patched_and_deleted(world, admin):
    for kind, keys in entries(world).items():
        name, path = f"{world.name}.new", f"{kind}/{world.name}.new/"
        created = admin.post(f"{kind}/", name=name, **keys)
        assert created.status_code == 201, created.text
        assert admin.get(path).json() == created.json()
        assert created.json() in admin.all(f"{kind}/", q=world.name)
        assert admin.post(f"{kind}/", name=name, **keys).status_code == 409

        described = created.json() | {"description": "Described"}
        assert admin.put(path, **described).json() == described
        assert admin.patch(path, description=None).json() == created.json()
        assert admin.delete(path).status_code == 204
        assert admin.get(path).status_code == 404


def test_a_new_capability_serves_calls_and_the_log_names_the_token(world, operator):
    entry = {"name": f"{world.name}.find", "connector": world.name, "endpoint": "/things"}
    operator.post("capabilities/", **entry, parameters=[{"name": "sku", "type": "string"}])
    assert world.call(entry["name"], {"sku": "A1"})["code"] == 0
    event = Event.objects.get(action="capability.create", subject=entry["name"])
    assert event.actor == operator.person.username
    assert event.details["via"] == f"token {operator.row.id}"

    assert (
        operator.patch(f"capabilities/{entry['name']}/", enabled=False).json()["enabled"] is False
    )
    assert error(world.call(entry["name"], {"sku": "A1"}))
    assert Capability.objects.get(name=entry["name"]).switched_off


def test_a_patch_merges_nested_keys(world, operator):
    path = f"agents/{world.name}/"
    operator.patch(path, profile={"a": 1, "b": 2})
    assert operator.patch(path, profile={"a": None, "c": 3}).json()["profile"] == {"b": 2, "c": 3}


def test_a_stale_if_match_changes_nothing(world, operator):
    path = f"agents/{world.name}/"
    first = {"If-Match": operator.get(path).headers["ETag"]}
    second = operator.request("PATCH", path, first, json={"description": "One"}).headers["ETag"]
    before = generation()
    for method, body in (("PUT", {}), ("PATCH", {"enabled": False}), ("DELETE", None)):
        refused = operator.request(method, path, first, json=body)
        assert refused.json()["error"]["code"] == "PRECONDITION_FAILED"
    assert generation() == before
    assert operator.request("DELETE", path, {"If-Match": f"W/{second}"}).status_code == 204

    world.agent()
    assert operator.request("DELETE", path, first).status_code == 412


def test_of_several_changes_with_one_etag_only_one_is_made(world, operator):
    path = f"agents/{world.name}/"
    etag = {"If-Match": operator.get(path).headers["ETag"]}

    def change(number):
        return operator.request("PATCH", path, etag, json={"description": f"{number}"}).status_code

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(change, range(4))) == [200, 412, 412, 412]


def test_an_entry_in_use_is_not_deleted(world, operator):
    name = world.read()
    refused = operator.delete(f"connectors/{world.name}/")
    assert refused.status_code == 409
    assert name in refused.json()["error"]["message"]


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"{", 400),
        (b"[]", 400),
        (b"", 400),
        (b'{"name": "a\\u0000"}', 400),
        (b'{"name": "\\ud800"}', 400),
        (b'{"name": ["a"], "connector": {}, "parameters": 1}', 400),
        pytest.param(b'{"a":' * 500 + b"1" + b"}" * 500, 400, id="deep"),
        pytest.param(b'{"name": "%s"}' % (b"a" * 5_000_000), 413, id="large"),
    ],
)
def test_a_malformed_body_changes_nothing(operator, body, status):
    before, headers = generation(), {"Content-Type": "application/json"}
    for kind in ("agents", "capabilities", "keys"):
        assert operator.request("POST", f"{kind}/", headers, content=body).status_code == status
    assert generation() == before


def test_errors_give_the_place_of_each_problem(world, operator):
    refused = operator.put(f"agents/{world.name}/", rols=["a"], tool_mode="none").json()["error"]
    assert {tuple(one["place"]) for one in refused["problems"]} == {("rols",), ("tool_mode",)}
    assert "Did you mean 'roles'?" in refused["message"]
    assert operator.patch(f"agents/{world.name}/", name="other").status_code == 400
    assert operator.request("PUT", f"agents/{world.name}/").status_code == 400
    assert operator.request("POST", "agents/", data={"name": "a"}).status_code == 415


def test_a_body_may_come_in_chunks(world, operator):
    chunks, headers = iter([b'{"description":', b'"Sent"}']), {"Content-Type": "application/json"}
    operator.request("PATCH", f"agents/{world.name}/", headers, content=chunks)
    assert Agent.objects.get(name=world.name).settings["description"] == "Sent"


def test_a_change_warns_of_the_waiting_calls_that_it_stops(world, operator):
    world.call(name := world.write(sensitive=True))
    changed = operator.patch(f"capabilities/{name}/", endpoint="/other")
    assert any("will not be sent" in one for one in json.loads(changed.headers["Reach-Warnings"]))


def test_lists_are_filtered_and_paged(world, operator):
    names = [world.read(f"r{number}") for number in range(5)]
    write = world.write()
    listed = operator.all("capabilities/", connector=world.name, effect="read", limit=2)
    assert [one["name"] for one in listed] == names
    assert operator.all("capabilities/", q=write, approval="false")[0]["name"] == write
    for query in ({"conector": "a"}, {"enabled": "no"}, {"cursor": "x"}, {"q": "\0"}):
        assert operator.get("capabilities/", **query).status_code == 400


def test_a_hooks_secret_is_entered_and_never_read(world, operator):
    operator.post("hooks/", name=world.name, **entries(world)["hooks"])
    assert operator.put(f"hooks/{world.name}/secret/", secret="short").status_code == 400
    assert operator.put(f"hooks/{world.name}/secret/", secret=WEBHOOK_SECRET).status_code == 204
    assert (
        entry_secrets.load(HookSecret, Hook.objects.get(name=world.name)).decode() == WEBHOOK_SECRET
    )
    assert WEBHOOK_SECRET not in operator.get(f"hooks/{world.name}/").text
    assert operator.get(f"hooks/{world.name}/secret/").status_code == 405


def test_the_host_is_used_only_by_a_superuser_and_only_with_the_setting(
    world, admin, operator, tmp_path
):
    auth = {"type": "bearer", "key_env": "UNSET_IN_TESTS"}
    entry = {"name": f"{world.name}_env", "base_url": world.upstream.url, "auth": auth}
    path, elsewhere = f"connectors/{entry['name']}/", {"base_url": "http://127.0.0.1:1"}
    refused = admin.post("connectors/", **entry)
    assert (refused.status_code, "REACH_API_HOST_ACCESS" in refused.text) == (403, True)

    with world.gateway.another_web(free_port(), {"REACH_API_HOST_ACCESS": "true"}) as allowing:
        root, other = Operator(allowing, admin.person), Operator(allowing, operator.person)
        assert other.post("connectors/", **entry).status_code == 403
        assert root.post("connectors/", **entry).status_code == 201
        assert other.patch(path, **elsewhere).status_code == 403

        command = {"connector": "mcp", "command": ["touch", str(tmp_path / "ran")], "tool": "a"}
        text = json.dumps({"tools": [{"name": f"{world.name}.run", **command}]})
        reader, files = Operator(allowing, admin.person, "read"), [{"name": "m", "text": text}]
        assert reader.post("apply/", files=files, dry_run=True).json()["steps"]
        assert reader.post("check/", files=files).status_code == 200
        assert not (tmp_path / "ran").exists()
        assert root.get(f"capabilities/{world.name}.run/").status_code == 404

    assert admin.patch(path, description="Fine").status_code == 200
    assert admin.patch(path, **elsewhere).status_code == 403


@pytest.mark.parametrize("scope", ["read", "write", "approve", "admin"])
def test_each_request_needs_its_own_scope(world, scope):
    operator = Operator(world.gateway, world.person(is_superuser=True), scope)
    unknown = "0" * 8 + "-0000" * 3 + "-" + "0" * 12
    needs = {
        "read": [operator.get(f"{path}/") for path in ("agents", "users", "calls/export")],
        "write": [operator.post(f"{path}/") for path in ("agents", "keys", "secrets", "grants")],
        "approve": [
            operator.post(path)
            for path in (f"tickets/{unknown}/reject/", f"calls/{unknown}/resolve/")
        ],
        "admin": [operator.post(f"{path}/") for path in ("users", "groups", "identity-providers")],
    }
    for needed, replies in needs.items():
        assert {reply.status_code == 403 for reply in replies} == {needed != scope}


def test_apply_does_not_get_round_the_scopes(world, with_token):
    person = world.person(is_superuser=True)
    provider = {"name": world.name, "issuer": world.upstream.url, "client_id": "reach"}
    files = [{"name": "people.json", "text": json.dumps({"identity_providers": [provider]})}]
    assert with_token(person, "read").post("apply/", files=files, dry_run=True).status_code == 200
    assert with_token(person, "write", "approve").post("apply/", files=files).status_code == 403
    assert not IdentityProvider.objects.filter(name=world.name).exists()
