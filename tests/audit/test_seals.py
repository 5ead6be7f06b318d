"""Tamper evidence and retention. A test that harms the log has a database of its own."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from functools import partial
from uuid import uuid4

import psycopg
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from django.conf import settings
from django.db import DatabaseError, connection
from django.utils import timezone

from audit import partitions, seals, verification, verification_runs
from audit.lag import lag
from audit.models import LOGS, CallRecord, Event, Seal, VerificationRun
from audit.retention import rotate_partitions
from audit.seals import Sealer
from audit.verification import Verification, against_kept_seals, seal_state
from audit.writer import record_event
from reach_project.server.embedded import programs
from registry.actions import rotate_master_key
from runtime import keyring
from runtime.errors import ConfigError
from tests.harness import TESTER, eventually
from tests.harness.installation import REACH

CAPTURED = {"capture_output": True, "text": True}
LONG_AGO = datetime(2020, 3, 15, tzinfo=UTC)
LATE_EVENT = """
    INSERT INTO audit_event (timestamp, actor, action, subject, details)
    VALUES (now(), 'test', 'late', '', '{}') RETURNING id
"""


def sql(statement, *values):
    with connection.cursor() as cursor:
        cursor.execute(statement, values or None)


def connect(**options):
    return psycopg.connect(settings.DATABASE_URL, **options)


@pytest.fixture(scope="module")
def template(gateway):
    """An empty database of this installation, which no worker looks after."""
    with connect(autocommit=True) as admin:
        admin.execute("CREATE DATABASE sealed_template")
        restore(settings.DATABASE_URL, "sealed_template", "--exclude-table-data=audit_*")
        yield admin
        admin.execute("DROP DATABASE sealed_template")


@pytest.fixture
def database(template):
    """Points this process's Django at a copy of it, and gives the copy's URL."""
    name, usual = f"sealed_{uuid4().hex}", connection.settings_dict["NAME"]
    template.execute(f"CREATE DATABASE {name} TEMPLATE sealed_template")
    keyring.current()
    use(name)
    yield url_of(name)
    use(usual)
    template.execute(f"DROP DATABASE {name} WITH (FORCE)")


def use(name):
    connection.close()
    connection.settings_dict["NAME"] = name


def url_of(name):
    return f"{settings.DATABASE_URL.rpartition('/')[0]}/{name}"


def restore(source, name, *options):
    folder = programs.postgres_folder(connection.pg_version // 10000)
    dump = subprocess.check_output([folder / "pg_dump", "--format=custom", *options, source])
    subprocess.run([folder / "pg_restore", "--dbname", url_of(name)], input=dump, check=True)


def add(moment=None, **columns):
    return CallRecord.objects.create(
        **{"call_id": uuid4(), "attempts": 1, "cost": 0.1, "duration_ms": 1, "approvers": []}
        | {"timestamp": moment or timezone.now(), "input_args": {"名": 1.50, "a": [None]}}
        | columns
    ).pk


def seal():
    for log in LOGS:
        while Sealer(log)():
            pass


def add_sealed(count, moment=None):
    """Rows under a seal each."""
    return [(add(moment), seal())[0] for _ in range(count)]


def errors():
    return [str(error) for log in LOGS for error in Verification(log).errors()]


def this_month():
    return f"audit_callrecord_{timezone.now():%Y_%m}"


def tamper(statement, *values, table=None):
    table = table or this_month()
    with partitions.allow_changes(table):
        sql(statement.format(table), *values)


def exported():
    return list(seals.export(latest=False, actor=TESTER))


def retain(settings, days=365):
    settings.REACH_AUDIT_RETENTION_DAYS = days
    rotate_partitions()


# The database's own guard


@pytest.mark.parametrize("statement", ["UPDATE {} SET id = 1", "DELETE FROM {}", "TRUNCATE {}"])
def test_every_table_and_partition_refuses_changes(gateway, statement):
    logs = "audit_callrecord", "audit_event", "audit_event_spare", "audit_seal"
    for table in (*logs, this_month()):
        with pytest.raises(DatabaseError, match="append-only"):
            sql(statement.format(table))


def test_a_row_of_a_month_with_no_partition_is_kept_and_sealed(database):
    add(LONG_AGO)
    partitions.create(CallRecord, date(2020, 3, 1))
    seal()
    assert (CallRecord.objects.count(), lag().unsealed_s, errors()) == (1, 0, [])


# Sealing


def test_the_worker_seals_a_call_within_seconds(world):
    world.call(world.read())
    [row] = world.records()
    eventually(lambda: seals.sealed_up_to("calls") >= row.pk, timeout=5)
    calls, _events = world.gateway.reach("audit", "seals", "--latest").stdout.splitlines()
    assert json.loads(calls)["seal"]["last_id"] >= row.pk


def test_a_row_that_commits_after_a_later_one_is_sealed(database):
    sealer = Sealer("events")
    with psycopg.connect(database) as slow:
        [(late,)] = slow.execute(LATE_EVENT)
        record_event("test", "early", "")
        sealer()
        assert seals.sealed_up_to("events") < late
    sealer()
    assert (seals.row_count(seals.head("events")), errors()) == (2, [])


def test_many_workers_make_one_chain(database):
    def work(_):
        add_sealed(10)
        connection.close()

    with ThreadPoolExecutor(4) as workers:
        list(workers.map(work, range(4)))
    seal()
    assert (sum(map(seals.row_count, seals.chain("calls"))), errors()) == (40, [])


def test_lag_counts_from_when_a_row_was_written(database):
    add(timezone.now() - timedelta(days=2, seconds=60), duration_ms=2 * 86_400_000)
    assert 60 <= lag().unsealed_s < 70


# Verifying


def test_verify_names_the_rows_that_were_edited_removed_and_inserted(database):
    edited, removed, _ = add(), add(), add()
    sql("SELECT nextval('audit_callrecord_id_seq')")
    gap = add() - 1
    seal()
    tamper("UPDATE {} SET input_args = '[]' WHERE id = %s", edited)
    tamper("DELETE FROM {} WHERE id = %s", removed)
    add(id=gap), add(id=-1), add(id=10**12)

    result = subprocess.run(
        [*REACH, "audit", "verify"], env=os.environ | {"DATABASE_URL": database}, **CAPTURED
    )

    assert result.returncode == 1
    assert [line.partition(" (")[0] for line in result.stdout.splitlines()] == [
        f"calls row {edited} was edited",
        f"calls row {removed} was removed",
        *(f"calls row {pk} was inserted" for pk in (gap, -1, 10**12)),
    ]


def test_a_seal_rewritten_to_match_is_found_even_once_others_follow_it(database):
    _, last = add_sealed(2)
    tamper("DELETE FROM {} WHERE id = %s", last)
    tamper("UPDATE {} SET entries = '' WHERE number = 2", table="audit_seal")
    add_sealed(2)
    assert "calls seal 2 was edited or forged" in errors()


@pytest.mark.parametrize("number", [1, 2])
def test_a_seal_removed_with_its_rows_is_found(database, number):
    tamper("DELETE FROM {} WHERE id = %s", add_sealed(3)[number - 1])
    tamper("DELETE FROM {} WHERE number = %s", number, table="audit_seal")
    assert errors() == [f"calls seals {number} to {number} were removed"]


def test_kept_seals_show_a_tail_that_was_cut_off(database):
    _, last = add_sealed(2)
    kept = exported()
    assert list(against_kept_seals(kept)) == []
    tamper("DELETE FROM {} WHERE id = %s", last)
    tamper("DELETE FROM {} WHERE number = 2", table="audit_seal")
    assert "cut off after row" in str(next(against_kept_seals(kept)))
    add_sealed(2)
    assert "cut off and resealed" in str(next(against_kept_seals(kept)))


def test_one_row_is_checked_against_its_seal(database):
    rows = edited, _intact, _forged, _bare, _last = add_sealed(5)
    rows += [add(), add(id=-1), add(id=10**12)]
    tamper("UPDATE {} SET cost = 9 WHERE id = %s", edited)
    tamper("UPDATE {} SET month = '2001-01-01' WHERE number = 3", table="audit_seal")
    tamper("DELETE FROM {} WHERE number = 4", table="audit_seal")

    assert [seal_state("calls", CallRecord.objects.get(pk=pk)) for pk in rows] == [
        *("edited", "intact", "unsealed", "unsealed", "intact"),
        *("not sealed yet", "unsealed", "unsealed"),
    ]


@pytest.fixture
def one_seal_a_step(monkeypatch):
    monkeypatch.setattr(verification, "ROWS_PER_QUERY", 1)
    monkeypatch.setattr(verification_runs, "STEP_S", 0)


def finished_run():
    while verification_runs.advance():
        pass
    return verification_runs.latest()


def test_a_run_in_steps_finds_what_one_pass_finds(database, one_seal_a_step):
    edited, removed, *_ = add_sealed(5)
    tamper("UPDATE {} SET cost = 9 WHERE id = %s", edited)
    tamper("DELETE FROM {} WHERE id = %s", removed)
    tamper("DELETE FROM {} WHERE number = 4", table="audit_seal")

    verification_runs.start(actor=TESTER)
    assert verification_runs.advance()
    assert verification_runs.latest().totals["calls"].rows == 1
    report = finished_run()

    assert (list(map(str, report.faults)), report.fault_count) == (errors(), 4)
    assert Event.objects.get(action="audit.verify").details == {"faults": 4}


def test_retention_between_two_steps_is_no_fault(database, one_seal_a_step, settings):
    add_sealed(3, LONG_AGO), add_sealed(2)
    verification_runs.start(actor=TESTER)
    verification_runs.advance()
    retain(settings)
    report = finished_run()
    assert (report.faults, report.totals["calls"].dropped_before > "2020") == ([], True)


def test_an_edited_report_is_not_believed(database):
    verification_runs.start(actor=TESTER)
    VerificationRun.objects.update(encrypted_report="AAAA" * 20)
    assert finished_run() is None


def test_a_file_without_seals_proves_nothing(gateway):
    with pytest.raises(ConfigError, match="holds no seals"):
        list(against_kept_seals([b"\xff", b"[]", b'{"seal": 1}']))


def test_anyone_can_check_an_exported_seal(database):
    add_sealed(1)
    line = json.loads(exported()[0])
    said = json.dumps(line["seal"], sort_keys=True, separators=(",", ":")).encode()
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(line["key"]))
    key.verify(bytes.fromhex(line["signature"]), said)
    assert line["seal"]["rows"] == 1


def test_the_chain_outlives_a_dump_a_new_master_key_and_another_time_zone(database, template):
    add_sealed(2)
    rotate_master_key(new_key := "k" * 32, actor=TESTER)
    template.execute("CREATE DATABASE sealed_restored")
    restore(database, "sealed_restored")
    moved = {"DATABASE_URL": url_of("sealed_restored"), "REACH_SECRET_KEY": new_key}
    moved["PGOPTIONS"] = "-c timezone=Asia/Shanghai -c extra_float_digits=-3"

    result = subprocess.run([*REACH, "audit", "verify"], env=os.environ | moved, **CAPTURED)

    template.execute("DROP DATABASE sealed_restored WITH (FORCE)")
    assert (result.returncode, "2 rows under 2 seals" in result.stderr) == (0, True), result


# Retention


def test_by_default_everything_is_kept(database):
    add_sealed(1, LONG_AGO)
    rotate_partitions()
    assert CallRecord.objects.count() == 1


def test_retention_drops_old_months_and_the_chain_still_verifies(database, settings):
    partitions.create(CallRecord, date(2020, 3, 1))
    add_sealed(2, LONG_AGO)
    kept_seals = exported()
    recent = add_sealed(1)
    add_sealed(1, LONG_AGO - timedelta(days=99))  # late, and in the spare partition

    retain(settings)

    recent += add_sealed(1)
    assert sorted(CallRecord.objects.values_list("pk", flat=True)) == recent
    assert [seal.number for seal in seals.chain("calls")] == [3, 4, 5, 6]
    assert (errors(), list(against_kept_seals(kept_seals))) == ([], [])
    assert Event.objects.filter(action="audit.drop").count() == 1


def test_retention_waits_for_sealing_and_shipping(database, settings):
    add_sealed(1), add(LONG_AGO)
    retain(settings)
    seal()
    settings.REACH_AUDIT_URL = "http://127.0.0.1/never_called"
    retain(settings)
    assert CallRecord.objects.count() == 2


def test_retention_gives_way_to_a_reader(database, settings):
    add_sealed(1, LONG_AGO)
    with psycopg.connect(database) as reader:
        reader.execute("SELECT FROM audit_callrecord")
        retain(settings)
    assert (CallRecord.objects.count(), seals.retention_notes("calls")) == (1, [])


def test_a_forged_note_excuses_nothing(database):
    [pk] = add_sealed(1)
    tamper("DELETE FROM {}")
    note = seals.head("calls")
    note.pk, note.number, note.previous, note.entries = None, 2, seals.link_hash(note), b""
    note.dropped = {"before": "2999-01-01", "resumes": 2}
    Seal.objects.bulk_create([note])
    assert f"calls row {pk} was removed" in str(errors())


def test_retention_does_not_cover_up_a_removal(database, settings):
    add_sealed(1, LONG_AGO)
    removed, _ = add_sealed(2)
    tamper("DELETE FROM {} WHERE id = %s", removed)
    tamper("DELETE FROM {} WHERE number = 2", table="audit_seal")
    retain(settings)
    assert errors() == ["calls seals 2 to 2 were removed"]


# Formats


def test_the_current_format_covers_every_column():
    for log, model in LOGS.items():
        columns = {field.column for field in model._meta.fields} - {"id"}
        assert set(seals.covered_columns(log)) == columns


@pytest.mark.parametrize("change", ["tenant = 'acme'", "status = 'edited'"])
def test_rows_under_an_older_format_verify_and_show_edits(database, monkeypatch, change):
    with monkeypatch.context() as older:
        older.setattr(seals, "FORMAT", 1)
        older.setattr(seals, "entry_sql", partial(seals.entry_sql, version=1))
        [old] = add_sealed(1)
    add(tenant="globex")
    seal()
    assert ([seal.format for seal in seals.chain("calls")], errors()) == ([1, 2], [])

    tamper(f"UPDATE {{}} SET {change} WHERE id = %s", old)

    [error] = errors()
    assert error.startswith(f"calls row {old} was edited")
