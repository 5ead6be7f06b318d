import csv
import io
import json
import subprocess
from datetime import timedelta
from uuid import uuid4

import pytest
from django.contrib.auth.models import User
from django.utils import timezone
from typer.testing import CliRunner

from accounts.people import create_person
from acl.actions import create_key
from acl.callers import key_digest
from acl.models import Agent, Key, Rule
from approvals.models import Ticket
from audit.models import CallRecord, Event
from reach_project.cli import access, app, audit, installation, secrets, tickets
from registry.actions import save_entry
from registry.models import Capability, Connector, Secret
from runtime import keyring
from runtime.actors import SystemActor
from runtime.errors import ConfigError
from tests.harness import TESTER, eventually
from tests.harness.installation import REACH

PASSWORD = {"REACH_PASSWORD": "a long and unusual password"}


@pytest.fixture
def reach(gateway, monkeypatch):
    """The command, in this process, which is already connected."""
    for module in (access, audit, installation, secrets, tickets):
        monkeypatch.setattr(module, "connect", lambda: None)

    def reach(*args, **options):
        return CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False, **options)

    return reach


@pytest.fixture
def name():
    return f"c{uuid4().hex[:10]}"


def add(model, **entry):
    return save_entry(model, entry, actor=TESTER, manifest="").target


@pytest.fixture
def agent(gateway, name):
    return add(Agent, name=name, roles=name)


def seconds_until(moment):
    return pytest.approx((moment - timezone.now()).total_seconds(), abs=30)


def test_key_create_prints_the_key_alone(gateway, agent):
    printed = gateway.reach("key", "create", agent, "--expires", "90d").stdout
    key = agent.keys.get(digest=key_digest(printed.removesuffix("\n")))
    assert seconds_until(key.expires_at) == 90 * 86400


def test_key_list_shows_ids_and_never_keys(reach, agent):
    key, text = create_key(agent, actor=TESTER)
    listing = reach("key", "list").stdout
    assert [key.id, agent.name, "active"] in [line.split()[:3] for line in listing.splitlines()]
    assert text not in listing


def test_key_revoke_takes_one_key_or_all_of_an_agents(reach, agent):
    first, _ = (create_key(agent, actor=TESTER)[0] for _ in range(2))
    reach("key", "revoke", first.id)
    assert [key.state for key in agent.keys.all()] == ["revoked", "active"]
    reach("key", "revoke", agent)
    assert [key.state for key in agent.keys.all()] == ["revoked", "revoked"]


def test_key_rotate_gives_the_old_key_an_hour(reach, agent):
    old, _ = create_key(agent, actor=TESTER)
    new = reach("key", "rotate", agent).stdout.strip()
    assert agent.keys.get(digest=key_digest(new)).expires_at is None
    assert seconds_until(Key.objects.get(pk=old.pk).expires_at) == 3600


@pytest.mark.parametrize("verb", ["create", "revoke", "rotate"])
def test_a_misspelt_agent_gets_a_suggestion(reach, agent, verb):
    with pytest.raises(ConfigError, match=f"Did you mean '{agent}'"):
        reach("key", verb, f"{agent}x")


def test_an_argument_that_is_not_text_gets_a_message(gateway):
    result = gateway.reach("key", "create", "\udcff", check=False)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)


def test_grant_gives_a_role_for_a_time(reach, agent):
    reach("grant", agent, "oncall", "--for", "30m", "--session", "s-1", "--reason", "An outage")
    grant = agent.grants.get(role="oncall", session_id="s-1", reason="An outage")
    assert seconds_until(grant.expires_at) == 1800


def test_a_duration_needs_a_unit(reach, agent):
    assert "such as 30m" in reach("grant", agent, "a", "--for", "30", "--reason", "b").stderr
    assert not agent.grants.exists()


def test_user_create_reads_the_password_from_the_environment(reach, name):
    reach("user", "create", name, "--group", "auditors", "--email", "a@example.com", env=PASSWORD)
    user = User.objects.get(username=name, groups__name="auditors", email="a@example.com")
    assert user.check_password(PASSWORD["REACH_PASSWORD"])


def test_with_no_terminal_the_password_variable_is_named(reach, name):
    with pytest.raises(ConfigError, match="REACH_PASSWORD"):
        reach("user", "create", name)


def aim(name, port):
    auth = {"type": "bearer", "secret": name}
    return add(Connector, name=name, base_url=f"http://127.0.0.1:{port}", auth=auth)


def test_a_new_secret_goes_to_the_connectors_that_name_it(gateway, name):
    connector = aim(name, 9)
    result = gateway.reach("secret", "set", name, input="hunter2\r\n")
    assert f"For {name}, toward http://127.0.0.1:9" in result.stderr
    assert keyring.current().decrypt(connector.secrets.get().encrypted_value) == b"hunter2"


def test_a_secret_follows_a_moved_connector_only_when_told_to(reach, name):
    aim(name, 9)
    reach("secret", "set", name, input="one")
    aim(name, 10)
    with pytest.raises(ConfigError, match=f"--connector {name}"):
        reach("secret", "set", name, input="two")
    reach("secret", "set", name, "--connector", name, input="two")
    assert Secret.objects.get(name=name).origin == "http://127.0.0.1:10"


def test_a_secret_is_never_an_argument(reach, name):
    with pytest.raises(ConfigError, match="never an argument"):
        reach("secret", "set", name, "hunter2")


def test_a_secret_is_listed_until_it_is_removed(reach, name):
    aim(name, 9)
    reach("secret", "set", name, input="hunter2")
    assert name in reach("secret", "list").stdout
    reach("secret", "remove", name)
    assert name not in reach("secret", "list").stdout


@pytest.fixture
def ticket(gateway, upstream, agent, name):
    add(Connector, name=name, base_url=upstream.url)
    schema = {"type": "object", "properties": {"note": {}, "password": {}}}
    operation = {"connector": name, "method": "POST", "endpoint": "/", "input_schema": schema}
    add(Capability, name=name, sensitive=True, **operation)
    add(Rule, name=name, role=name, allow=name)
    create_person(name, PASSWORD["REACH_PASSWORD"], ["approvers"], actor=TESTER)
    reply = gateway.http.post(
        "/reach",
        json={"reach_name": name, "payload": {"note": "\x1b[2J\x9b[red]", "password": "hunter2"}},
        headers={"Authorization": f"Bearer {create_key(agent, actor=SystemActor('test'))[1]}"},
    )
    return reply.json()["metadata"]["call_id"]


def test_ticket_list_shows_masked_arguments_as_plain_text(reach, ticket):
    (line,) = (line for line in reach("ticket", "list").stdout.splitlines() if ticket in line)
    assert line.endswith(r'{"note": "\u001b[2J\x9b[red]", "password": "[masked]"}')


def test_an_approved_call_is_sent(gateway, upstream, ticket, name):
    gateway.reach("ticket", "approve", ticket, "--as", name, env=PASSWORD)
    assert len(eventually(lambda: upstream.requests)) == 1


def test_a_rejected_ticket_leaves_the_list(reach, ticket, name):
    reach("ticket", "reject", ticket, "--as", name, "--comment", "No", env=PASSWORD)
    assert Ticket.objects.get(pk=ticket).state == "rejected"
    assert ticket not in reach("ticket", "list").stdout


def test_a_wrong_password_decides_nothing(reach, ticket, name):
    with pytest.raises(ConfigError, match="Wrong user name or password"):
        reach("ticket", "approve", ticket, "--as", name, env={"REACH_PASSWORD": "a guess"})
    assert Ticket.objects.get(pk=ticket).state == "open"


def record(trace, *statuses, days_ago=0, **columns):
    """The rows of one call."""
    call = {"call_id": uuid4(), "trace_id": trace, "attempts": 1, "cost": 0, "duration_ms": 1}
    timestamp = timezone.now() - timedelta(days=days_ago)
    for status in statuses:
        CallRecord.objects.create(
            status=status, timestamp=timestamp, approvers=[], **call, **columns
        )


def exported(reach, *options):
    return [json.loads(line) for line in reach("audit", "export", *options).stdout.splitlines()]


def test_the_export_has_each_finished_call_once_oldest_first(reach, name):
    record(name, "awaiting_approval")
    record(name, "queued", "unknown", "ok")
    record(name, "unknown")
    record(name, "error", days_ago=1)
    assert [row["status"] for row in exported(reach, "--trace", name)] == ["error", "ok", "unknown"]


def test_the_export_has_every_column_and_times_in_utc(reach, name):
    record(name, "ok")
    (row,) = exported(reach, "--trace", name)
    assert row.keys() == {field.name for field in CallRecord._meta.fields} - {"id"}
    assert row["timestamp"].endswith("Z")


def test_since_takes_a_duration_or_a_date(reach, name):
    record(name, "error", days_ago=9)
    record(name, "ok")
    for since in ("7d", (timezone.now() - timedelta(days=7)).date()):
        assert len(exported(reach, "--trace", name, "--since", since)) == 1


def test_csv_is_safe_in_a_spreadsheet(reach, name):
    record(name, "ok", user_id="=1+1", output_summary='库存,"4"\n\x1b[2J')
    raw = reach("audit", "export", "--trace", name, "--format", "csv").stdout_bytes
    (row,) = csv.DictReader(io.StringIO(raw.decode("utf-8-sig")))
    assert raw.startswith(b"\xef\xbb\xbf")
    assert (row["user_id"], row["output_summary"]) == ("'=1+1", r'库存,"4"\n\x1b[2J')


def test_json_lines_hold_no_control_character_and_lose_none(reach, name):
    record(name, "ok", output_summary="\x1b\x9b\u2028\u202e")
    line = reach("audit", "export", "--trace", name).stdout.strip()
    assert line.isprintable()
    assert json.loads(line)["output_summary"] == "\x1b\x9b\u2028\u202e"


def test_an_export_is_among_the_events(reach, name):
    exported(reach, "--trace", name)
    events = exported(reach, "--events", "--since", "10s")
    assert ("audit.export", name) in [
        (e["action"], e["details"].get("filter", {}).get("trace")) for e in events
    ]


def test_a_closed_pipe_is_quiet(gateway, name):
    record(name, "ok", output_summary="x" * 100_000)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [*REACH, "audit", "export", "--trace", name]
    with subprocess.Popen(command, env=gateway.env, **pipes) as export:
        export.stdout.close()
        assert export.stderr.read() == b""
    assert Event.objects.filter(details__filter__trace=name).exists()
