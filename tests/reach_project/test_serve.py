import os
import shlex
import signal
import socket
import stat
import subprocess
import sys

import psycopg
import pytest

from reach_project import home
from tests.harness import Installation, eventually, free_port
from tests.harness.installation import REACH, ROOT

pytestmark = pytest.mark.slow

PARTS = "postgres", "redis", "web", "worker"
MANAGE = ROOT / "manage.py"


@pytest.fixture(scope="module")
def site():
    """An installation to stop and crash, in a folder whose path is too awkward for a socket."""
    with Installation(folder="état, 100% " + "long " * 20 + "home") as installation:
        installation.reach("migrate")
        yield installation


@pytest.fixture
def running(site):
    return site if site.server.pid else site.start()


@pytest.fixture
def stopped(site):
    site.stop()
    return site


def pid_of(site, part):
    return int((site.home / "pids" / part).read_text() or 0)


def ps(*options):
    return subprocess.run(["ps", *options], capture_output=True, text=True).stdout.split()


def is_alive(pid):
    return any(not state.startswith("Z") for state in ps("-o", "stat=", "-p", str(pid)))


def children_of(pid):
    numbers = [int(number) for number in ps("-A", "-o", "pid=", "-o", "ppid=")]
    return [
        child for child, parent in zip(numbers[::2], numbers[1::2], strict=True) if parent == pid
    ]


def descendants_of(pid):
    return [each for child in children_of(pid) for each in (child, *descendants_of(child))]


def sql(site, statement):
    host = str(home.postgres_socket_folder(site.home))
    with psycopg.connect(host=host, port=5432, user="reach", dbname="reach") as connection:
        cursor = connection.execute(statement)
        return cursor.description and cursor.fetchone()[0]


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("fsync", "on"),
        ("synchronous_commit", "on"),
        ("server_encoding", "UTF8"),
        ("listen_addresses", ""),
    ],
)
def test_postgres_is_durable_unicode_and_off_the_network(running, setting, value):
    assert sql(running, f"SHOW {setting}") == value


def test_state_and_sockets_are_closed_to_other_users(running):
    for path in running.home, running.home / "secret_key", home.run_folder(running.home):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


def test_a_second_server_on_the_same_folder_is_refused(running):
    result = running.reach("serve", "--port", free_port(), check=False)
    assert result.returncode == 1
    assert "already running" in result.stderr
    assert running.is_ready()


@pytest.mark.parametrize("part", PARTS)
def test_a_part_that_dies_is_restarted(running, part):
    victim = pid_of(running, part)
    os.kill(victim, signal.SIGKILL)
    eventually(lambda: pid_of(running, part) not in (0, victim))
    assert eventually(running.is_ready, timeout=60)


def test_ctrl_c_leaves_no_process(running):
    processes = descendants_of(running.server.pid)
    os.killpg(running.server.pid, signal.SIGINT)
    assert running.server.process.wait(60) == 0
    assert eventually(lambda: not any(map(is_alive, processes)), timeout=2)


def test_killing_the_supervisor_leaves_no_process(running):
    processes = descendants_of(running.server.pid)
    running.server.kill()
    assert eventually(lambda: not any(map(is_alive, processes)), timeout=60)


def test_data_survives_the_killing_of_everything(running):
    sql(running, "CREATE TABLE keepsake AS SELECT '库存' AS word")
    os.kill(running.server.pid, signal.SIGSTOP)
    for pid in descendants_of(running.server.pid):
        subprocess.run(["kill", "-KILL", str(pid)], capture_output=True)
    running.server.kill()
    assert sql(running.start(), "SELECT word FROM keepsake") == "库存"


def test_a_start_ends_the_orphans_of_an_earlier_one(running):
    orphans = [pid_of(running, part) for part in PARTS]
    for watchdog in set(children_of(running.server.pid)) - set(orphans):
        os.kill(watchdog, signal.SIGKILL)
    running.server.kill()
    assert running.start().is_ready()
    assert not any(map(is_alive, orphans))


def test_a_command_starts_the_services_for_its_duration(stopped):
    shown = subprocess.check_output([sys.executable, MANAGE, "showmigrations"], env=stopped.env)
    assert b"[X] 0001_initial" in shown
    assert not is_alive(pid_of(stopped, "postgres"))


@pytest.mark.parametrize("pipeline", ["(sleep 2; {0}) | {1}", "{0} | (sleep 0.5; {1})"])
def test_commands_in_a_pipeline_share_the_services(stopped, pipeline):
    script = pipeline.format(shlex.join([*REACH, "export"]), shlex.join([*REACH, "apply", "-"]))
    result = subprocess.run(script, shell=True, env=stopped.env, capture_output=True, timeout=60)
    assert result.returncode == 0, result.stderr
    assert not is_alive(pid_of(stopped, "postgres"))


def test_a_wrong_secret_key_is_refused(stopped):
    result = stopped.reach("migrate", env={"REACH_SECRET_KEY": "another" * 8}, check=False)
    assert result.returncode == 1
    assert "REACH_SECRET_KEY" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_taken_port_is_explained(stopped):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = stopped.reach("serve", "--port", port, check=False)
    assert result.returncode == 1
    assert f"Cannot listen on port {port}" in result.stderr


def test_an_unreachable_database_is_explained(stopped):
    url = f"postgresql://reach:hunter2@127.0.0.1:{free_port()}/reach"
    result = stopped.reach("migrate", env={"DATABASE_URL": url}, check=False)
    assert result.returncode == 1
    assert result.stderr.startswith("Cannot use the database")
    assert "hunter2" not in result.stderr


def test_the_parts_run_apart_and_outlast_a_crash_of_postgres(stopped):
    stopped.start_parts()
    stopped.postgres.kill()
    eventually(lambda: not stopped.is_ready())
    stopped.postgres.start()
    assert eventually(stopped.is_ready, timeout=30)
    assert stopped.worker.pid
    stopped.stop()


def test_help_loads_nothing_heavy(site):
    imports = site.reach("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"django", "psycopg", "pydantic", "aiohttp", "rattler"}
