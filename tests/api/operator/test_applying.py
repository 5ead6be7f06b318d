"""`apply/`, `export/`, `import/`, `explain/` and `check/` act with the person's own rights."""

from base64 import b64encode

import pytest

from acl.models import Agent
from audit.models import Event
from registry.models import Capability, Connector
from runtime import yamltext
from tests.harness.operator_api import Operator
from tests.harness.world import World

HOST_ENTRIES = [
    "connectors: [{name: NS_new, type: mcp, command: 'true'}]",
    "connectors: [{name: NS_new, type: python}]",
    "connectors: [{name: NS_new, type: sql, url: 'sqlite:////NS.db'}]",
    "connectors: [{name: NS_new, type: grpc, url: 'grpc://127.0.0.1:9', descriptor_set: /a}]",
    "connectors: [{name: NS_new, base_url: 'http://a.test', auth: {type: bearer, key_env: A}}]",
    "tools: [{name: NS.new, connector: python, handler: shop.count}]",
    "channels: [{name: NS_new, type: slack, url_env: A}]",
    "hooks: [{name: NS_new, url: 'http://127.0.0.1:9', secret_env: A}]",
    "identity_providers: [{name: NS, issuer: 'https://a.test', client_id: a, secret_env: A}]",
]


def test_a_change_is_logged_with_the_person_and_the_token(apply, operator, world):
    reply = apply(operator, "agents: [{name: NS_new}]").json()
    assert (reply["applied"], reply["plan"][0]) == (True, f"+ agent {world.name}_new")
    event = Event.objects.get(subject=f"{world.name}_new")
    assert (event.actor, event.details["via"]) == (str(operator.person), f"token {operator.row.id}")


@pytest.mark.parametrize("padding", [0, 3_000_000])
def test_errors_have_their_lines_in_a_file_of_any_size(apply, operator, padding):
    reply = apply(operator, "agents:\n- name: NS\n  role: a\n#" + "x" * padding)
    message = "Unknown key 'role'. Did you mean 'roles'?"
    assert reply.status_code == 400
    assert reply.json()["errors"] == [{"file": "m.yaml", "line": 3, "message": message}]


def test_a_files_name_is_never_opened(operator, tmp_path):
    (path := tmp_path / "m.yaml").write_text("agents: []")
    reply = operator.post("apply/", files=[{"name": str(path), "text": ""}])
    assert "This manifest is empty" in reply.json()["error"]["message"]


def test_a_token_that_reads_can_plan_and_cannot_apply(apply, world):
    reader = Operator(world.gateway, world.person("operators"), "read")
    assert apply(reader, "agents: [{name: NS_new}]", dry_run=True).json()["steps"]
    assert apply(reader, "agents: [{name: NS_new}]").status_code == 403
    assert not Agent.objects.filter(name=f"{world.name}_new").exists()


def test_consent_holds_for_one_plan_of_one_text(apply, operator, world):
    apply(operator, "name: NS\nagents: [{name: NS_old}]")
    asked = apply(operator, text := "name: NS\nagents: [{name: NS_new, roles: a}]")
    assert (asked.status_code, asked.json()["applied"]) == (409, False)
    agreed = {"plan_id": asked.json()["plan_id"]}
    assert apply(operator, text.replace("a}", "b}"), yes=True, **agreed).status_code == 409
    assert Agent.objects.get(owner=world.name).name.endswith("_old")
    assert apply(operator, text, **agreed).status_code == 200
    assert Agent.objects.get(owner=world.name).name.endswith("_new")


def test_only_a_change_to_an_identity_provider_needs_admin(apply, world):
    root = world.person(is_superuser=True)
    writer, admin = Operator(world.gateway, root, "write"), Operator(world.gateway, root)
    text = "name: NS\nidentity_providers: [{name: NS, issuer: 'https://NS.test', client_id: a}]"
    assert apply(writer, text).status_code == 403
    assert apply(admin, text).status_code == 200
    assert apply(writer, text).json()["steps"] == []
    assert apply(writer, "name: NS", yes=True).status_code == 403
    assert apply(admin, "name: NS", yes=True).status_code == 200


@pytest.mark.parametrize("text", HOST_ENTRIES)
def test_even_a_superuser_cannot_use_the_host_by_default(apply, world, text):
    reply = apply(Operator(world.gateway, world.person(is_superuser=True)), text)
    assert reply.status_code == 403, reply.text
    assert reply.json()["errors"][0]["line"] == 1
    assert "REACH_API_HOST_ACCESS" in reply.text


def test_an_entry_that_uses_the_host_takes_what_the_console_allows(apply, operator, world):
    entry = world.connector(auth={"type": "bearer", "key_env": "A"}).entry()
    for change, status in ({"description": "New."}, 200), ({"base_url": "http://a.test"}, 403):
        text = yamltext.dumps({"connectors": [entry | change]}).decode()
        assert apply(operator, text).status_code == status


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"type": "mcp", "source": "true"}, 403),
        ({"type": "mcp", "settings": {"command": "true"}}, 403),
        ({"type": "mcp", "source": "http://127.0.0.1:9", "key_env": "A"}, 403),
        ({"type": "http", "source": __file__}, 400),
    ],
)
def test_an_import_cannot_use_the_host_by_default(world, body, status):
    root = Operator(world.gateway, world.person(is_superuser=True))
    assert root.post("import/", connector=f"{world.name}_new", **body).status_code == status


def test_an_upload_reads_none_of_the_servers_files(operator, world, tmp_path):
    (tmp_path / "path.yaml").write_text("get: {operationId: from_the_server}")
    text = b"{openapi: 3.0.0, paths: {/a: {$ref: path.yaml}, /b: {$ref: sent.yaml}}}"
    reply = operator.post(
        "import/",
        connector=world.name,
        type="http",
        source=str(tmp_path / "api.yaml"),
        document=b64encode(text).decode(),
        files={"sent.yaml": b64encode(b"get: {operationId: sent}").decode()},
    )
    assert [item["operation"] for item in reply.json()["items"]] == ["GET /b"]


def test_a_manager_applies_and_exports_only_their_teams_entries(apply, manager, world):
    other = World(world.gateway, world.upstream)
    assert apply(manager, "tools: [{name: NS.get, connector: NS, endpoint: /}]").status_code == 200
    exported = manager.get("export/").text
    names = {k: [e["name"] for e in v] for k, v in yamltext.loads(exported).items() if k != "acl"}
    assert names["connectors"] + names["capabilities"] == [world.name, f"{world.name}.get"]
    assert (names["agents"], other.name in exported) == ([], False)
    assert apply(manager, exported).json()["steps"] == []
    foreign = yamltext.dumps({"connectors": [Connector.objects.get(name=other.name).entry()]})
    for text in ("agents: [{name: NS}]", foreign.decode()):
        assert apply(manager, text, dry_run=True).status_code == 403


def test_a_managers_errors_and_warnings_name_nothing_hidden(apply, manager, world):
    other = World(world.gateway, world.upstream)
    hidden, near = other.read(), other.name[:-1]
    other.write(confirm={"capability": world.read(), "expect": "a"})
    Capability.objects.filter(name=hidden).update(owner=f"{world.name}_theirs")
    other.rule("_all", role="*", match=f"{world.name}.*", label="private", enabled=False)
    write = "tools: [{name: NS.%s, connector: NS, endpoint: /, method: POST, %s}]"
    for text, status in [
        (f"tools: [{{name: NS.a, connector: {near}, endpoint: /}}]", 400),
        (write % ("b", f"confirm: {{capability: {near}.read, expect: a}}"), 400),
        (write % ("read", "cost: 1"), 400),
        ("name: NS_theirs", 403),
        (write % ("c", "approval: {when: \"'privat' in session.labels\"}"), 200),
    ]:
        reply = apply(manager, text, dry_run=True)
        assert reply.status_code == status, reply.text
        assert other.name not in reply.text
        assert reply.json().get("warnings", []) == []


def test_what_shows_every_teams_rules_needs_the_right_to_see_them(apply, manager, operator, world):
    call = {"agent": world.name, "capability": world.read()}
    replay = {"dry_run": True, "replay": "2020-01-01T00:00:00Z"}
    for who, status in (manager, 403), (operator, 200):
        assert who.post("explain/", **call).status_code == status
        assert who.post("check/").status_code == status
        assert apply(who, "name: NS", **replay).status_code == status


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("apply/", '{"files": []}'),
        ("apply/", '{"files": [{"name": "a", "text": "name: a"}], "dryrun": true}'),
        ("apply/", '{"files": [{"name": "a", "text": "name: a"}], "vars": {"A": ["b"]}}'),
        ("apply/", r'{"files": [{"name": "a", "text": "\ud800"}]}'),
        ("apply/", r'{"files": [{"name": "a", "text": "name: \u0000"}]}'),
        ("apply/", r'{"files": [{"name": "a", "text": "agents: [{name: \"\\0\"}]"}]}'),
        ("apply/", '{"files": [{"name": "a", "text": "name: a"}], "replay": "2026-01-01"}'),
        ("check/", '{"files": [{"name": "a", "text": "["}]}'),
        ("explain/", '{"agent": "a"}'),
        ("import/", '{"connector": "a", "type": "http", "document": "not Base64"}'),
        ("import/", '{"connector": "a", "type": "http", "source": "a", "document": "AA=="}'),
        ("import/", '{"connector": "a", "type": "mcp", "settings": {"type": "python"}}'),
    ],
)
def test_a_malformed_body_gets_a_clear_refusal(operator, path, body):
    reply = operator.request("POST", path, {"Content-Type": "application/json"}, content=body)
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "BAD_REQUEST")
