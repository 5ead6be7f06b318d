"""`reach` with REACH_URL and REACH_API_TOKEN, and that it prints what it does on the host."""

import json
import re
import sys
from copy import copy
from datetime import UTC, datetime
from importlib.metadata import version

import httpx
import pytest
from typer.testing import CliRunner

from accounts.groups import BUILT_IN
from accounts.models import PersonalToken, SecondFactorRequirement
from acl.models import Agent
from gateway.models import Call
from reach_project.cli import access, app, installation, tickets, tokens
from reach_project.cli import client as client_module
from runtime import yamltext
from runtime.errors import ConfigError
from tests.harness import Installation, Reply, eventually
from tests.harness.installation import ROOT
from tests.harness.operator_api import Operator
from tests.harness.world import call_id
from tests.manifests.test_importing_client_files import SERVER

pytestmark = pytest.mark.slow

PASSWORD = "a long and unusual password"
# Times, keys, and the ids of keys and calls.
CHANGING = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z|\S*_[0-9a-f]{48}\b|\b[0-9a-f]{12}\b")
MANIFEST = """
name: shop
connectors:
  - {name: shop, base_url: "${SHOP_URL}", auth: {type: bearer, secret: shop_token}}
capabilities:
  - {name: shop.refund, connector: shop, method: POST, endpoint: /refunds, sensitive: true}
agents:
  - {name: bot, roles: support}
acl:
  rules:
    - {name: support, role: support, allow: "shop.*"}
"""


@pytest.fixture
def reach(gateway, monkeypatch):
    """The command in this process. It gives the status, the output and the messages."""
    for module in (access, installation, tickets, tokens):
        monkeypatch.setattr(module, "connect", installation.require_local)
    monkeypatch.setenv("REACH_PUBLIC_URL", gateway.url)

    def reach(*args, **options):
        result = CliRunner().invoke(app, list(map(str, args)), **options)
        if isinstance(error := result.exception, ConfigError):
            return 1, result.stdout, f"{result.stderr}{error}"
        if not isinstance(error, SystemExit | None):
            raise error
        return result.exit_code, result.stdout, result.stderr

    return reach


@pytest.fixture
def remote(world):
    """The variables of a job that acts as a superuser."""
    token = Operator(world.gateway, world.person(is_superuser=True)).token
    return {"REACH_URL": world.gateway.url, "REACH_API_TOKEN": token, "no_proxy": "*"}


@pytest.fixture
def same(reach, remote):
    """Run a command on the host and then remotely, each time after `before`."""

    def same(*args, before=lambda: None, **options):
        results = []
        for env in ({}, remote):
            before()
            status, *texts = reach(*args, env=env, **options)
            results.append((status, *(CHANGING.sub("*", text) for text in texts)))
        assert results[0] == results[1]
        return results[0]

    return same


@pytest.fixture
def write(tmp_path, world):
    def write(text, name="m.yaml"):
        (path := tmp_path / name).write_text(text.replace("NS", world.name))
        return path

    return write


def test_plans_errors_and_drift_are_the_same(same, write, world):
    world.call(world.read(), {})
    draft = write("acl: {rules: [{name: NS, role: NS, deny: [NS.read, NS.raed]}]}")
    status, plan, messages = same("apply", draft, "--dry-run", "--exit-code", "--replay", "1h")
    assert (status, plan.splitlines()[0]) == (3, f"~ rule {world.name}: changes allow, deny")
    assert "1 denied" in plan
    assert "matches no capability" in messages
    unchanged = write("agents: [{name: NS, roles: NS}]")
    assert same("apply", unchanged, "--dry-run", "--exit-code")[0] == 0
    assert ":2: Unknown key" in same("apply", write("agents:\n- {name: a, role: b}"))[2]
    assert "${A} is not set" in same("apply", "-", input="hooks: [{name: a, url: '${A}'}]")[2]
    assert "NAME=VALUE" in same("apply", unchanged, "--var", "A")[2]


def test_applying_and_asking_for_consent_are_the_same(same, reach, write, world):
    def restore():
        reach("apply", write("name: NS\nagents: [{name: NS_old}]", "old.yaml"))

    emptied = write("name: NS")
    assert "Add --yes" in same("apply", emptied, before=restore)[2]
    assert Agent.objects.filter(owner=world.name).exists()
    assert same("apply", emptied, "--yes", before=restore)[::2] == (0, "Applied.\n")
    assert not Agent.objects.filter(owner=world.name).exists()


def test_export_explain_and_check_are_the_same(same, write, world):
    name = world.write(sensitive=True)
    assert name in same("export")[1]
    assert "Approvers:" in same("explain", world.name, name, '{"a": 1}', "--user", "kim")[1]
    assert "Did you mean" in same("explain", f"{world.name}x", name)[2]
    new = write("connectors: [{name: NS_new, base_url: '${URL}'}]")
    assert f"{world.name}_new is not" in same("check", new, "--var", "URL=http://a.test")[1]
    assert same("check", "--json")[0] == 1


def test_an_import_of_files_on_this_machine_is_the_same(same, write, world):
    write("get: {operationId: getThing}", "thing.yaml")
    source = write("{openapi: 3.0.0, paths: {/thing: {$ref: thing.yaml}}}")
    command = "import", "openapi", source, "--connector", f"{world.name}_new"
    manifest = same(*command, "--base-url", world.upstream.url, "--set", "description=${A}")[1]
    assert "get_thing" in manifest
    assert "$${A}" in manifest
    assert "Give its base URL" in same(*command)[2]


def test_the_steps_to_connect_an_account_are_the_same(same, world):
    command = "import", "mcp", world.upstream.url, "--connector", f"{world.name}_new"
    status, manifest, steps = same(*command, "--set", "auth={type: user_token}")
    assert (status, "user_token" in manifest, world.gateway.url in steps) == (1, True, True)


def test_keys_and_grants_are_the_same(same, reach, world, monkeypatch):
    monkeypatch.setattr(client_module, "PAGE_SIZE", 2)
    assert same("key", "create", world.name, "--expires", "1d")[:2] == (0, "*\n")
    assert same("key", "rotate", world.name)[0] == 0
    assert same("key", "list")[1].count(world.name) == 5
    assert world.name in {key["agent"] for key in json.loads(same("key", "list", "--json")[1])}
    reach("key", "revoke", world.name)
    revoked = same("key", "revoke", world.name, before=lambda: reach("key", "create", world.name))
    assert revoked[2] == "Revoked *.\n"
    unused_role = f"{world.name}_unused"
    assert "no rule names" in same("grant", world.name, unused_role, "--for=1m", "--reason=A")[2]


def test_secrets_are_the_same(same, reach, world):
    def store():
        reach("secret", "set", world.name, input="one")

    world.connector(auth={"type": "bearer", "secret": world.name})
    assert "Stored" in same("secret", "set", world.name, input="two")[2]
    assert world.name in same("secret", "list")[1]
    assert world.name in same("secret", "list", "--json")[1]
    assert same("secret", "remove", world.name, before=store)[0] == 0
    assert "There is no secret" in same("secret", "remove", world.name)[2]


def test_tickets_calls_and_the_log_are_the_same(same, reach, world, remote):
    person = world.person("operators", "approvers")
    person.set_password(PASSWORD)
    person.save()
    hers = remote | {"REACH_API_TOKEN": Operator(world.gateway, person).token}
    ways = [(["--as", person], {"REACH_PASSWORD": PASSWORD}), ([], hers)]
    name, began = world.write(sensitive=True), datetime.now(UTC).isoformat()
    ids = [call_id(world.call(name, {"n": n})) for n in range(4)]
    assert re.findall("|".join(ids), reach("ticket", "list")[1]) == ids
    assert name in same("ticket", "list")[1]
    assert name in same("ticket", "list", "--json")[1]

    def each_way(*command, ids, after=()):
        [result] = {
            reach(*command, one, *after, *options, env=env)
            for one, (options, env) in zip(ids, ways, strict=True)
        }
        return result

    world.upstream.reply(Reply(status=500))
    assert "is approved" in each_way("ticket", "approve", ids=ids[:2])[2]
    assert "is rejected" in each_way("ticket", "reject", ids=ids[2:])[2]
    eventually(lambda: Call.objects.filter(pk__in=ids, state="unknown").count() == 2)
    assert same("call", "list")[1].count(name) == 2
    assert "settled" in each_way("call", "resolve", ids=ids[:2], after=["failed"])[2]
    assert same("audit", "export", "--since", began, "--format", "csv")[1].count(f'"{name}"') == 4
    assert "cannot act as" in reach("ticket", "reject", ids[0], "--as", "kim", env=hers)[2]


def test_a_token_is_created_listed_and_revoked(reach, world):
    person = world.person("operators")
    token = reach("token", "create", person, "--scope", "read", "--expires", "1h")[1].strip()
    job = {"REACH_URL": world.gateway.url, "REACH_API_TOKEN": token}
    assert reach("key", "list", env=job)[0] == 0
    assert "scope 'write'" in reach("key", "create", world.name, env=job)[2]
    [row] = (r for r in json.loads(reach("token", "list", "--json")[1]) if r["user"] == str(person))
    assert row["scopes"] == ["read"]
    assert token not in reach("token", "list")[1]
    assert reach("token", "revoke", row["id"])[0] == 0
    assert "revoked" in reach("key", "list", env=job)[2]


def test_a_person_who_needs_a_second_factor_must_log_in_for_a_token(reach, world):
    person = world.member()
    SecondFactorRequirement.objects.create(group=person.groups.exclude(name__in=BUILT_IN).get())
    assert "REACH_PASSWORD" in reach("token", "create", person)[2]
    assert not PersonalToken.objects.filter(person=person).exists()


@pytest.mark.parametrize(
    "command",
    ["token create a", "user list", "audit verify", "migrate", "backup a", "restore a", "unused"],
)
def test_a_command_that_needs_the_host_says_so(reach, remote, command):
    assert "only on the gateway's host" in reach(*command.split(), env=remote)[2]


def test_only_the_token_makes_a_command_remote(reach, world):
    assert reach("key", "list", env={"REACH_URL": world.upstream.url})[0] == 0
    assert "set REACH_URL" in reach("key", "list", env={"REACH_API_TOKEN": "a"})[2]
    empty = {"REACH_URL": world.upstream.url, "REACH_API_TOKEN": ""}
    assert "holds no token" in reach("key", "list", env=empty)[2]
    assert not world.sent


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (Reply(status=307, headers={"Location": "/elsewhere"}), "the token is not sent there"),
        (Reply(status=502), "check whether it was made"),
        (Reply(headers={"Content-Type": "text/html"}), "not as the operator API does"),
    ],
)
def test_a_write_is_sent_once_and_follows_no_redirect(reach, remote, world, reply, message):
    world.upstream.reply(reply)
    status, _, said = reach("key", "create", "a", env=remote | {"REACH_URL": world.upstream.url})
    assert (status, len(world.sent)) == (1, 1)
    assert message in said


def test_the_version_is_printed(reach):
    assert reach("--version") == (0, f"reach {version('agent-reach-gateway')}\n", "")


def job_for(gateway, folder):
    """A CI job: it has the two variables, and a home folder that must stay empty."""
    scopes = [f"--scope={scope}" for scope in ("read", "write", "approve")]
    _, token = gateway.reach_each(
        ["user", "create", "ci", "--superuser"],
        ["token", "create", "ci", *scopes],
        env={"REACH_PASSWORD": PASSWORD},
    )
    job = copy(gateway)
    job.env = {"HOME": str(folder), "PYTHONPATH": str(ROOT)}
    job.env |= {"REACH_URL": gateway.url, "REACH_API_TOKEN": token.strip()}
    return job


@pytest.mark.parametrize(("stage", "host_access"), [("staging", "true"), ("production", "false")])
def test_a_job_takes_an_empty_installation_to_an_approved_call(
    upstream, tmp_path, stage, host_access
):
    (manifest := tmp_path / "reach.yaml").write_text(MANIFEST)
    (home := tmp_path / "home").mkdir()
    apply = ["apply", manifest, "--var", f"SHOP_URL={upstream.url}/{stage}"]
    settings = {"REACH_SEARCH_MODEL": "none", "REACH_API_HOST_ACCESS": host_access}
    with Installation(settings) as gateway:
        job = job_for(gateway.start(), home)
        *_, key = job.reach_each(
            apply,
            [*apply, "--dry-run", "--exit-code"],
            ["secret", "set", "shop_token"],
            ["key", "create", "bot"],
            stdin=f"{stage}-credential",
        )
        bearer = {"Authorization": f"Bearer {key.strip()}"}
        with httpx.Client(base_url=gateway.url, headers=bearer, trust_env=False) as agent:
            assert agent.post("/reach", json={"reach_name": "shop.refund"}).status_code == 202
            [ticket] = json.loads(job.reach("ticket", "list", "--json").stdout)
            job.reach("ticket", "approve", ticket["id"])
            assert agent.get(f"/calls/{ticket['id']}?wait=20", timeout=30).json()["code"] == 0
        [sent] = upstream.requests
        assert sent.path == f"/{stage}/refunds"
        assert sent.headers["Authorization"] == f"Bearer {stage}-credential"

        server = {"command": sys.executable, "args": ["-c", SERVER, "--word", "hello"]}
        (servers := tmp_path / "mcp.json").write_text(json.dumps({"servers": {"local": server}}))
        imported = job.reach("import", "mcp", servers, check=False)
        assert imported.returncode == (0 if host_access == "true" else 1), imported.stderr
        if host_access == "true":
            again = ["import", "mcp", servers]
            plan, manifest = job.reach_each(["apply", "-"], again, stdin=imported.stdout)
            assert "+ capability local.check" in plan
            assert yamltext.loads(manifest) == yamltext.loads(imported.stdout)
    assert not list(home.iterdir())
