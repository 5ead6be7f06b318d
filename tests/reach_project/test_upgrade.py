"""What release 0.1.0 stored opens whole with today's code, as a state folder and as a backup.

The release's own code writes the data. Both versions are used only through commands, HTTP and SQL.
"""

import json
import subprocess
import sys
import tomllib
from types import SimpleNamespace

import pytest
import yaml

from tests.harness import RESET, Installation, Reply, Upstream, eventually
from tests.harness.installation import ROOT
from tests.harness.requirements import require, require_program

pytestmark = pytest.mark.slow

RELEASE = "19378c0"
SECRET, PASSWORD = "s3cret-of-the-shop", "a long password for Ann"
SETTINGS = {
    "REACH_PASSWORD": PASSWORD,
    "REACH_PUBLIC_URL": "http://127.0.0.1:8710",  # tokens name it, so it must not change
    "REACH_SEARCH_MODEL": "none",
}
LARGE_RESULT = {"rows": [f"row {number} of the report" for number in range(2000)]}
GIVE_TEAM_RIGHTS = """
from django.contrib.auth.models import Group, User
from guardian.shortcuts import assign_perm
from registry.models import Connector

team = Group.objects.create(name="shop_team")
User.objects.get(username="ann").groups.add(team)
assign_perm("change_connector", team, Connector.objects.get(name="shop"))
"""


def manifest(url):
    arguments = {"type": "object", "additionalProperties": True}
    read = {"connector": "shop", "input_schema": arguments}
    write = read | {"method": "POST", "endpoint": "/write"}
    breaker = {"failures": 1, "open_seconds": 3600}
    return {
        "name": "shop",
        "connectors": [
            {"name": "shop", "base_url": url, "auth": {"type": "bearer", "secret": "SHOP"}},
            {"name": "depot", "base_url": url, "breaker": breaker},
        ],
        "capabilities": [
            read | {"name": "shop.report", "endpoint": "/report"},
            write | {"name": "shop.write"},
            write | {"name": "shop.erase"},
            write | {"name": "shop.refund", "approval": {"groups": ["finance"]}},
            write | {"name": "shop.flaky", "endpoint": "/reset"},
            write | {"name": "depot.flaky", "endpoint": "/reset", "connector": "depot"},
            write | {"name": "depot.write", "connector": "depot"},
        ],
        "agents": [{"name": "bot", "roles": ["clerk"]}, {"name": "planner"}],
        "acl": {
            "rules": [
                {"name": "work", "role": ["clerk"], "allow": ["shop.*", "depot.*"]},
                {"name": "keep", "role": ["clerk"], "deny": ["shop.erase"]},
            ]
        },
        "routes": [{"pattern": "calendar.*", "target": "planner"}],
        "channels": [{"name": "chat", "type": "slack", "url_env": "CHAT", "enabled": False}],
    }


def answer(request):
    if request.path == "/reset":
        return RESET
    return Reply(json=LARGE_RESULT if request.path == "/report" else {"done": request.json["n"]})


class Client:
    def __init__(self, site, credential):
        self.http, self.headers = site.http, {"Authorization": f"Bearer {credential}"}

    def post(self, path, **options):
        return self.http.post(path, headers=self.headers, **options).json()

    def get(self, path):
        return self.http.get(path, headers=self.headers)

    def call(self, name, label, **fields):
        """The label is both the call's argument and its message id."""
        body = {"reach_name": name, "payload": {"n": label}, "message_id": label, **fields}
        return self.post("/reach", json=body)

    def follow(self, reply, wait=20):
        return self.get(f"/calls/{call_id(reply)}?wait={wait}").json()


def call_id(reply):
    return reply["metadata"]["call_id"]


def wait_until_sealed(site):
    for log, table in ("calls", "audit_callrecord"), ("events", "audit_event"):
        sql = f"SELECT FROM audit_seal WHERE log = %s AND last_id >= (SELECT max(id) FROM {table})"
        eventually(lambda sql=sql, log=log: site.rows(sql, log), timeout=30)


def unpack_release(folder):
    """Gives the variables with which Python imports the release, and its entry points."""
    command = [require_program("git"), "archive", RELEASE]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    require(archive.returncode == 0, f"the released commit {RELEASE} (`git fetch --unshallow`)")
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    name, version = project["name"], project["version"]
    info = folder / f"{name.replace('-', '_')}-{version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    with (info / "entry_points.txt").open("w") as file:
        for group, entries in project["entry-points"].items():
            print(f"[{group}]", *map(" = ".join, entries.items()), sep="\n", file=file)
    return {"PYTHONPATH": str(folder)}


def store_calls(site, bot, kim):
    """Leave a call in each state, and give their first replies."""
    replies = {
        "key": bot.call("shop.write", "key"),
        "token": kim.call("shop.write", "token"),
        **{label: bot.call("shop.refund", label) for label in ("open", "approved", "rejected")},
        **{label: bot.call("shop.flaky", label) for label in ("unknown", "settled")},
    }
    site.reach_each(
        ("ticket", "approve", call_id(replies["approved"]), "--as", "ann", "--comment", "Fine."),
        ("ticket", "reject", call_id(replies["rejected"]), "--as", "ann", "--comment", "No."),
        ("call", "resolve", call_id(replies["settled"]), "succeeded", "--as", "ann"),
    )
    assert bot.follow(replies["approved"])["code"] == 0
    # This failure opens the breaker, so the next call stays queued for as long as this worker runs.
    bot.follow(bot.call("depot.flaky", "failure", expects_response=False))
    return replies | {"queued": bot.call("depot.write", "queued", expects_response=False)}


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """A stopped installation of the release, its backup, and what its users kept."""
    code, kept = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("kept")
    with Upstream() as upstream, Installation(SETTINGS | unpack_release(code)) as site:
        upstream.reply(answer)
        site.cwd = code
        site.start()
        (kept / "shop.json").write_text(json.dumps(manifest(upstream.url)))
        _, key, export, *_ = site.reach_each(
            ("apply", kept / "shop.json"),
            ("key", "create", "bot"),
            ("export",),
            ("user", "create", "ann", "--group", "finance"),
            ("secret", "set", "SHOP"),
            stdin=SECRET,
        )
        script = f"{GIVE_TEAM_RIGHTS}\nimport registry; print(registry.__file__)"
        shell = [sys.executable, code / "manage.py", "shell", "--command", script]
        assert str(code) in subprocess.check_output(shell, env=site.env, text=True)
        key = key.strip()
        form = {"grant_type": "client_credentials", "user": "kim", "tenant": "acme"}
        issued = site.http.post("/oauth/token", auth=("bot", key), data=form).json()
        credentials = {"key": key, "token": issued["access_token"]}
        clients = {owner: Client(site, credential) for owner, credential in credentials.items()}
        files, results = {}, {}
        for owner, client in clients.items():
            files[owner] = client.post("/files", content=f"A file of the {owner}")["data"]["file"]
            summary = client.post("/execute", json={"tool_name": "shop.report"})
            results[owner] = summary["metadata"]["result_ref"]
        replies = store_calls(site, *clients.values())
        wait_until_sealed(site)
        seals, _ = site.reach_each(("audit", "seals"), ("backup", kept / "backup.zip"))
        (kept / "seals.jsonl").write_text(seals)
        assert clients["key"].follow(replies["queued"], wait=0)["status"] == "queued"
        site.stop()
        yield SimpleNamespace(
            home=site.home,
            kept=kept,
            upstream=upstream,
            export=yaml.safe_load(export),
            credentials=credentials,
            files=files,
            results=results,
            replies=replies,
        )


@pytest.fixture(scope="module", params=["state folder", "backup"])
def new(request, old):
    """Today's code, serving what the release stored."""
    old.upstream.requests.clear()
    with Installation(SETTINGS) as site:
        if restored := request.param == "backup":
            site.reach("restore", old.kept / "backup.zip")
        else:
            old.home.rename(site.home)
            site.reach("migrate")
        first_check = verify(site, old)  # before a worker seals any new row
        site.start()
        clients = {owner: Client(site, credential) for owner, credential in old.credentials.items()}
        yield SimpleNamespace(
            site=site,
            restored=restored,
            first_check=first_check,
            clients=clients,
            bot=clients["key"],
        )


def verify(site, old):
    return site.reach("audit", "verify", "--seals", old.kept / "seals.jsonl", check=False)


def times_sent(old, label):
    return sum(request.json == {"n": label} for request in old.upstream.requests if request.body)


def test_the_configuration_is_whole(old, new):
    export = yaml.safe_load(new.site.reach("export").stdout)
    assert {"connectors", "capabilities", "agents", "acl", "routes", "channels"} <= export.keys()
    assert export == old.export


def test_rules_and_the_stored_secret_are_in_force(old, new):
    assert new.bot.call("shop.erase", "denied")["error"]["code"] == "DENIED"
    assert new.bot.call("shop.write", "fresh")["data"] == {"done": "fresh"}
    [sent] = [request for request in old.upstream.requests if b"fresh" in request.body]
    assert sent.headers["Authorization"] == f"Bearer {SECRET}"


@pytest.mark.parametrize("owner", ["key", "token"])
def test_an_old_message_id_is_replayed_and_not_sent_again(old, new, owner):
    reply = new.clients[owner].call("shop.write", owner)
    assert times_sent(old, owner) == 0
    assert (reply["data"], reply["metadata"]["replayed"]) == ({"done": owner}, True)
    assert call_id(reply) == call_id(old.replies[owner])
    assert new.clients[owner].follow(old.replies[owner])["data"] == {"done": owner}


@pytest.mark.parametrize("owner", ["key", "token"])
def test_files_and_large_results_read_back(old, new, owner):
    client = new.clients[owner]
    assert client.get(f"/results/{old.files[owner]}").text == f"A file of the {owner}"
    assert client.get(f"/results/{old.results[owner]}").json()["data"] == LARGE_RESULT


def test_what_a_token_stored_stays_closed_to_the_key(old, new):
    assert new.bot.follow(old.replies["token"])["code"] == 404
    assert new.bot.get(f"/results/{old.files['token']}").status_code == 404


def test_decided_and_settled_calls_keep_their_outcomes(old, new):
    approved, rejected, settled = (
        new.bot.follow(old.replies[label]) for label in ("approved", "rejected", "settled")
    )
    assert approved["data"] == {"done": "approved"}
    assert approved["metadata"]["approvals"] == [{"by": "ann", "comment": "Fine."}]
    assert rejected["error"]["code"] == "REJECTED"
    assert rejected["error"]["details"]["comment"] == "No."
    assert (settled["code"], settled["metadata"]["confirmed_by"]) == (0, "ann")


def test_a_queued_write_runs_once_unless_it_comes_from_a_backup(old, new):
    status = new.bot.follow(old.replies["queued"])["status"]
    assert (status, times_sent(old, "queued")) == (("unknown", 0) if new.restored else ("ok", 1))


def test_a_person_approves_by_their_group_and_settles_by_their_teams_right(old, new):
    ticket, unknown = old.replies["open"], old.replies["unknown"]
    assert new.bot.call("shop.flaky", "unknown")["status"] == "unknown"
    if new.restored:  # the old ticket may have been approved since the backup, so it is closed
        assert new.bot.follow(ticket)["status"] == "unknown"
        ticket = new.bot.call("shop.refund", "new ticket")
    new.site.reach_each(
        ("ticket", "approve", call_id(ticket), "--as", "ann"),
        ("call", "resolve", call_id(unknown), "succeeded", "--as", "ann"),
    )
    assert new.bot.follow(ticket)["data"] == {"done": "new ticket" if new.restored else "open"}
    assert (new.bot.follow(unknown)["code"], times_sent(old, "unknown")) == (0, 0)


def test_the_audit_log_verifies_across_the_upgrade_and_shows_an_edited_old_row(old, new):
    assert new.first_check.returncode == 0, new.first_check
    assert new.bot.call("shop.write", "sealed today")["code"] == 0
    wait_until_sealed(new.site)
    new.site.reach_each(
        ("audit", "verify"), ("audit", "verify", "--seals", old.kept / "seals.jsonl")
    )

    [(row,)] = new.site.rows("SELECT min(id) FROM audit_callrecord")
    new.site.execute(
        "ALTER TABLE audit_callrecord DISABLE TRIGGER USER;"
        f"UPDATE audit_callrecord SET agent_name = 'someone else' WHERE id = {row}"
    )

    check = verify(new.site, old)
    assert check.returncode == 1
    assert f"calls row {row} was edited" in check.stdout
