"""`reach backup` and `reach restore`, from one installation into another."""

import json
import stat
import zipfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.harness import HANG, Installation, Reply, Upstream, eventually
from tests.harness.world import ANYTHING, call_id, error, shaped

pytestmark = pytest.mark.slow

SECRET = "s3cret-of-the-shop"
UNFINISHED = "running", "queued", "ticket"


def manifest(upstream):
    tool = {"connector": "shop", "input_schema": ANYTHING, "method": "POST", "endpoint": "/write"}
    auth = {"type": "bearer", "secret": "SHOP"}
    return {
        "connectors": [{"name": "shop", "base_url": upstream.url, "auth": auth}],
        "capabilities": [
            tool | {"name": "shop.read", "method": "GET", "endpoint": "/read"},
            tool | {"name": "shop.write", "timeout_ms": 100_000},
            tool | {"name": "shop.ask", "sensitive": True},
        ],
        "agents": [{"name": "bot", "roles": ["clerk"]}],
        "acl": {"rules": [{"name": "all", "role": ["clerk"], "allow": ["shop.*"]}]},
    }


def call(site, name, **fields):
    return shaped(site.http.post("/reach", json={"reach_name": name, **fields}))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A backup made while one write ran, one was queued and one awaited approval."""
    path = tmp_path_factory.mktemp("backups") / "reach.zip"
    with Upstream() as upstream, ThreadPoolExecutor() as pool, Installation() as site:
        site.start_parts()
        site.reach("apply", "-", input=json.dumps(manifest(upstream)))
        site.reach("secret", "set", "SHOP", input=SECRET)
        site.http.headers["Authorization"] = (
            f"Bearer {site.reach('key', 'create', 'bot').stdout.strip()}"
        )
        upload = site.http.post("/files", content=b"an invoice").json()["data"]["file"]
        eventually(lambda: site.rows("SELECT FROM audit_seal"), timeout=30)
        site.worker.kill()
        upstream.reply(HANG)
        pool.submit(call, site, "shop.write", message_id="running")
        eventually(lambda: upstream.requests)
        ids = {
            "running": upstream.requests[0].headers["Idempotency-Key"],
            "queued": call_id(call(site, "shop.write", payload={"n": 2}, expects_response=False)),
            "ticket": call_id(call(site, "shop.ask")),
            "read": call_id(call(site, "shop.read", expects_response=False)),
        }
        site.reach("backup", path)
        site.web.kill()
        site.stop()
        upstream.requests.clear()
        upstream.reply(Reply())
        yield SimpleNamespace(path=path, site=site, upstream=upstream, ids=ids, upload=upload)


@pytest.fixture(scope="module")
def restored(saved):
    with Installation() as site:
        site.reach("restore", saved.path)
        site.http.headers = saved.site.http.headers
        yield site.start()


def contents(folder):
    kept = [folder / "secret_key", folder / "postgres/global/pg_control"]
    names = {path.name for path in folder.iterdir()}
    return names, [path.read_bytes() for path in kept]


def test_a_backup_and_the_key_from_it_are_closed_to_other_users(saved, restored):
    for path in saved.path, restored.home / "secret_key":
        assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_keys_and_secrets_work_after_a_restore(saved, restored):
    assert call(restored, "shop.read")["code"] == 0
    assert saved.upstream.requests[-1].headers["Authorization"] == f"Bearer {SECRET}"


def test_stored_files_come_back(saved, restored):
    assert restored.http.get(f"/results/{saved.upload}").content == b"an invoice"


@pytest.mark.parametrize("kind", UNFINISHED)
def test_an_unfinished_write_is_unknown_and_audited(saved, restored, kind):
    reply = shaped(restored.http.get(f"/calls/{saved.ids[kind]}"))
    assert error(reply) == "OUTCOME_UNKNOWN"
    assert "may have run" in reply["message"]
    sql = "SELECT status FROM audit_callrecord WHERE call_id = %s ORDER BY id"
    assert restored.rows(sql, saved.ids[kind])[-1] == ("unknown",)


def test_only_the_queued_read_runs(saved, restored):
    assert shaped(restored.http.get(f"/calls/{saved.ids['read']}?wait=20"))["code"] == 0
    assert call(restored, "shop.write", message_id="running")["status"] == "unknown"
    assert {request.path for request in saved.upstream.requests} == {"/read"}


def test_open_tickets_are_closed_and_audited(restored):
    assert restored.rows("SELECT state FROM approvals_ticket") == [("cancelled",)]
    events = dict(restored.rows("SELECT action, details FROM audit_event"))
    assert "ticket.cancel" in events
    assert events["backup.restore"] == {"unknown": 3, "tickets_closed": 1}


def test_the_audit_chain_goes_on_and_verifies(restored):
    last = "SELECT max(id) FROM audit_event WHERE action = 'backup.restore'"
    eventually(
        lambda: restored.rows(
            f"SELECT FROM audit_seal WHERE log = 'events' AND last_id >= ({last})"
        ),
        30,
    )
    assert restored.reach("audit", "verify", check=False).returncode == 0


def test_a_running_server_is_not_restored_over(saved, restored):
    result = restored.reach("restore", "--yes", saved.path, check=False)
    assert "already running" in result.stderr
    assert restored.is_ready()


def refusal(saved, *args, **options):
    before = contents(saved.site.home)
    result = saved.site.reach(*args, check=False, **options)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert contents(saved.site.home) == before
    return result.stderr


def test_an_installation_is_not_replaced_unasked(saved):
    assert "--yes" in refusal(saved, "restore", saved.path)


def test_a_backup_overwrites_no_file(saved):
    assert "exists already" in refusal(saved, "backup", saved.path)


@pytest.mark.parametrize("damage", ["cut short", "one bit", "foreign"])
def test_a_broken_or_foreign_archive_changes_nothing(saved, tmp_path, damage):
    data, path = bytearray(saved.path.read_bytes()), tmp_path / "bad.zip"
    data[len(data) // 2] ^= 1
    path.write_bytes(data[:-100] if damage == "cut short" else data)
    if damage == "foreign":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("holiday.jpg", "")
    assert "not a backup" in refusal(saved, "restore", "--yes", path)


def test_the_wrong_master_key_changes_nothing(saved):
    env = {"REACH_SECRET_KEY": "another" * 8}
    assert "not the key" in refusal(saved, "restore", "--yes", saved.path, env=env)


def test_what_a_restore_replaces_is_set_aside(saved):
    _, before = contents(saved.site.home)
    result = saved.site.reach("restore", "--yes", saved.path)
    assert "revoked after the backup now works again" in result.stderr
    [aside] = saved.site.home.glob("replaced-*")
    assert contents(aside)[1] == before != contents(saved.site.home)[1]
