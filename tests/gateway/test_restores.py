"""A database that is restored with Postgres's own tools never runs a stored write twice."""

import json
import os
import secrets
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest
import redis

from reach_project import home
from tests.harness import Installation, Upstream, eventually
from tests.harness.fronts import PgBouncer
from tests.harness.world import ANYTHING, call_id, shaped

pytestmark = pytest.mark.slow

COPIES = {"memory", "state folder", "redis"}
PASSWORD = {"REACH_PASSWORD": "a long password for Ann"}


class Site(Installation):
    """Its gateway connects as a role that is no superuser."""

    def set_up(self, upstream):
        self.upstream = upstream
        self.execute("CREATE ROLE gateway LOGIN; GRANT CREATE ON SCHEMA public TO gateway")
        sockets = home.postgres_socket_folder(self.home)
        self.env["DATABASE_URL"] = f"postgresql://gateway@{str(sockets).replace('/', '%2F')}/reach"
        self.start_parts()
        read = {"connector": "shop", "input_schema": ANYTHING, "endpoint": "/"}
        manifest = {
            "connectors": [{"name": "shop", "base_url": upstream.url}],
            "capabilities": [
                read | {"name": "read"},
                read | {"name": "write", "method": "POST"},
                read | {"name": "ask", "method": "POST", "sensitive": True},
            ],
            "agents": [{"name": "bot", "roles": ["bot"]}],
            "acl": {"rules": [{"name": "all", "role": "bot", "allow": "*"}]},
        }
        *_, key = self.reach_each(
            ("apply", "-"),
            ("user", "create", "ann", "--group", "approvers"),
            ("key", "create", "bot"),
            stdin=json.dumps(manifest),
            env=PASSWORD,
        )
        self.http.headers["Authorization"] = f"Bearer {key.strip()}"

    def queue(self, name):
        payload = {"n": secrets.token_hex(4)}
        body = {"reach_name": name, "payload": payload, "expects_response": False}
        return call_id(shaped(self.http.post("/reach", json=body)))

    def status(self, call, wait=20):
        return shaped(self.http.get(f"/calls/{call}", params={"wait": wait}))["status"]

    def times_sent(self, call):
        return [sent.headers.get("Idempotency-Key") for sent in self.upstream.requests].count(call)

    def restores_audited(self):
        return self.rows("SELECT id, subject FROM audit_event WHERE action = 'backup.restore'")

    def redis_client(self):
        return redis.Redis(unix_socket_path=str(home.redis_socket(self.home)))

    def wait_until_watermark_advances(self):
        client = self.redis_client()
        [key] = client.keys("watermark-*")
        before = client.zscore(key, "counter")
        eventually(lambda: client.zscore(key, "counter") > before)

    def tool(self, program, *options):
        command = self.postgres.client(program, *map(str, options))
        if program == "pg_basebackup":
            command.remove("--dbname=reach")
        subprocess.run(command, check=True, capture_output=True, timeout=60)

    def disconnect_clients(self):
        """A paused worker may hold locks."""
        self.rows(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            "WHERE datname = 'reach' AND pid <> pg_backend_pid()"
        )

    def replace_data_folder(self, source, standby=False):
        owner = self.postgres.data.stat()
        self.postgres.kill()
        shutil.rmtree(self.postgres.data)
        source.rename(self.postgres.data)
        for path in self.postgres.data.rglob("*"):
            os.chown(path, owner.st_uid, owner.st_gid)
        self.start_as_promoted_standby() if standby else self.postgres.start()

    def start_as_promoted_standby(self):
        (self.postgres.data / "standby.signal").touch()
        self.postgres.begin()
        ready = self.postgres.client("pg_isready", "--quiet")
        eventually(lambda: subprocess.run(ready).returncode == 0, timeout=30)
        assert self.rows("SELECT pg_promote()") == [(True,)]

    @contextmanager
    def worker_paused(self, keeping=COPIES):
        """Afterwards, only these copies of the watermark are left."""
        if "memory" in keeping:
            os.killpg(self.worker.pid, signal.SIGSTOP)
        else:
            self.worker.kill()
        self.disconnect_clients()
        if "redis" not in keeping:
            self.redis_client().flushall()
        if "state folder" not in keeping:
            for path in self.home.glob("watermark-*"):
                path.unlink()
        try:
            yield
        finally:
            if "memory" in keeping:
                os.killpg(self.worker.pid, signal.SIGCONT)
            else:
                self.worker.start()


@pytest.fixture(scope="module")
def site():
    with Site({"REACH_SEARCH_MODEL": "none"}) as site, Upstream() as upstream, site.postgres:
        site.set_up(upstream)
        yield site
        site.stop()


def dump(site, path):
    site.tool("pg_dump", "--format=custom", "--file", path)


def base_backup(site, path):
    site.tool("pg_basebackup", "--checkpoint=fast", "--no-sync", "--pgdata", path)


def copy_folder(site, path):
    site.postgres.stop()
    shutil.copytree(site.postgres.data, path)
    site.postgres.start()


def load_into_same_database(site, path):
    site.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public AUTHORIZATION gateway")
    site.tool("pg_restore", "--single-transaction", path)


def load_into_new_cluster(site, path):
    site.postgres.kill()
    shutil.rmtree(site.postgres.data)
    site.postgres.start()
    site.execute("CREATE ROLE gateway LOGIN; GRANT CREATE ON SCHEMA public TO gateway")
    site.tool("pg_restore", "--single-transaction", path)


def recover_to_point_in_time(site, path):
    (path / "recovery.signal").touch()
    (path / "postgresql.auto.conf").write_text(
        "restore_command = 'false'\n"
        "recovery_target = 'immediate'\n"
        "recovery_target_action = 'promote'\n"
        "hot_standby = off\n"
    )
    site.replace_data_folder(path)
    site.execute("ALTER SYSTEM RESET ALL")


def promote_replica(site, path):
    site.replace_data_folder(path, standby=True)


def back_up_then_run(site, back_up, path):
    """Gives a write that is queued in the backup and has run since, a ticket, and a queued read."""
    with site.worker_paused():
        calls = site.queue("write"), site.queue("ask"), site.queue("read")
        back_up(site, path)
    assert site.status(calls[0]) == "ok"
    return calls


def assert_held(site, write, ticket, read):
    assert [site.status(call) for call in (write, ticket, read)] == ["unknown", "unknown", "ok"]
    assert site.times_sent(write) == 1
    assert site.rows("SELECT state FROM approvals_ticket WHERE id = %s", ticket) == [("cancelled",)]
    assert site.status(site.queue("write")) == "ok"


@pytest.mark.parametrize(
    ("back_up", "restore", "copy"),
    [
        (dump, load_into_same_database, "memory"),
        (base_backup, promote_replica, "memory"),
        (copy_folder, Site.replace_data_folder, "memory"),
        (copy_folder, Site.replace_data_folder, "state folder"),
        (base_backup, Site.replace_data_folder, "redis"),
    ],
)
def test_any_one_copy_shows_a_restore_and_spares_newer_calls(site, back_up, restore, copy):
    calls = back_up_then_run(site, back_up, path := site.scratch / secrets.token_hex(4))
    with site.worker_paused(keeping={copy}):
        restore(site, path)
        audited = site.restores_audited()
        newer_write, newer_ticket = site.queue("write"), site.queue("ask")

    assert_held(site, *calls)
    assert site.status(newer_write) == "ok"
    assert site.status(newer_ticket, wait=0) == "awaiting_approval"
    assert len(site.restores_audited()) == len(audited) + 1
    assert "The database seems to have been restored" in site.worker.log()


@pytest.mark.parametrize(
    ("back_up", "restore"), [(dump, load_into_new_cluster), (base_backup, recover_to_point_in_time)]
)
def test_the_database_alone_shows_a_dump_or_a_recovery(site, back_up, restore):
    calls = back_up_then_run(site, back_up, path := site.scratch / secrets.token_hex(4))
    with site.worker_paused(keeping=()):
        restore(site, path)
    assert_held(site, *calls)


def test_an_approved_ticket_is_not_approved_again_and_migrate_spares_newer_calls(site, tmp_path):
    def approve():
        return site.reach("ticket", "approve", ticket, "--as", "ann", env=PASSWORD, check=False)

    ticket = site.queue("ask")
    dump(site, tmp_path / "dump")
    assert (approve().returncode, site.status(ticket)) == (0, "ok")
    with site.worker_paused(keeping=()):
        load_into_same_database(site, tmp_path / "dump")
        assert "it was loaded from a dump" in site.reach("migrate").stderr
        assert "already cancelled" in approve().stderr
        newer = site.queue("write")

    assert (site.status(newer), site.status(ticket)) == ("ok", "unknown")
    assert site.times_sent(ticket) == 1


def test_calls_that_are_loaded_last_are_held_too_behind_pgbouncer(site, tmp_path):
    calls = back_up_then_run(site, dump, tmp_path / "dump")
    with PgBouncer(site, site.scratch) as pooler:
        site.worker.env["DATABASE_URL"] = pooler.url
        with site.worker_paused(keeping={"redis"}):
            site.execute("TRUNCATE runtime_watermark, gateway_call, approvals_ticket CASCADE")
            audited = site.restores_audited()
            site.tool("pg_restore", "--data-only", "--table=runtime_watermark", tmp_path / "dump")
        eventually(lambda: site.restores_audited() != audited)
        tables = "--table=gateway_call", "--table=approvals_ticket"
        site.tool("pg_restore", "--data-only", "--single-transaction", *tables, tmp_path / "dump")

        assert_held(site, *calls)
        del site.worker.env["DATABASE_URL"]
        site.worker.kill()
    site.worker.start()


def test_an_operator_holds_calls_after_a_restore_that_left_no_sign(site):
    calls = back_up_then_run(site, copy_folder, path := site.scratch / "no sign")
    with site.worker_paused(keeping=()):
        site.replace_data_folder(path)
        assert "Calls now unknown" in site.reach("call", "hold").stderr
    assert_held(site, *calls)


def restart(site):
    site.postgres.start()


def crash(site):
    site.postgres.kill()
    site.postgres.start()


def vacuum(site):
    site.execute("VACUUM (FULL, FREEZE) runtime_watermark, gateway_call")


def fail_over_without_loss(site):
    site.postgres.stop()
    site.start_as_promoted_standby()


@pytest.mark.parametrize("event", [restart, crash, vacuum, fail_over_without_loss])
def test_nothing_is_held_when_nothing_was_lost(site, event):
    audited = site.restores_audited()
    site.wait_until_watermark_advances()  # so that the pause does not cut the next advance in two
    with site.worker_paused():
        write, ticket = site.queue("write"), site.queue("ask")
        event(site)

    assert (site.status(write), site.status(ticket, wait=0)) == ("ok", "awaiting_approval")
    assert site.restores_audited() == audited


def test_the_queue_runs_on_a_server_that_hides_its_timeline(site):
    site.execute("REVOKE EXECUTE ON FUNCTION pg_walfile_name FROM PUBLIC")
    assert site.status(site.queue("write")) == "ok"
    assert site.rows("SELECT timeline FROM runtime_watermark") == [(0,)]
