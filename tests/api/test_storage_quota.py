"""The limit on one agent's stored files and results."""

import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
from django.utils import timezone

from gateway.models import Blob, StorageUse
from gateway.results import quota, storage
from tests.harness import Installation, Reply, eventually
from tests.harness.world import World, error, shaped

LIMIT = 1_000_000


@pytest.fixture(scope="module")
def limited(gateway):
    """Two more web processes of the shared installation, which have a small limit."""
    env = {"REACH_HOME": str(gateway.home), "REACH_MAX_STORED_BYTES": str(LIMIT)}
    with Installation(env) as first, Installation(env) as second, first.web, second.web:
        yield first, second


@pytest.fixture
def world(limited, upstream):
    return World(limited[0], upstream)


def upload(world, size, key=None):
    return shaped(world.request("POST", "/files", key, content=bytes(size)))


def store_result(world, name, size, key=None):
    world.upstream.reply(Reply(json="x" * size))
    reply = world.call(name, {"n": len(world.sent)}, key=key, path="/execute")
    return reply["metadata"]["result_ref"]


def is_kept(world, reference, key=None):
    return world.get(f"/results/{reference}", key, limit=1).status_code == 200


def counted(world):
    return sum(use.total for use in StorageUse.objects.filter(agent_id=world.key_record.agent_id))


@contextmanager
def unfinished_upload(world, node, length):
    with socket.create_connection(("127.0.0.1", node.port), timeout=5) as connection:
        head = f"Host: 127.0.0.1\r\nAuthorization: Bearer {world.key}\r\nContent-Length: {length}"
        connection.sendall(f"POST /files HTTP/1.1\r\n{head}\r\n\r\n".encode())
        yield connection


def test_an_agent_that_may_call_nothing_is_refused_before_its_body_is_read(world):
    world.read()
    world.agent(roles=[])
    with unfinished_upload(world, world.gateway, 1000) as connection:
        assert connection.recv(12) == b"HTTP/1.1 403"
    assert counted(world) == 0


def test_an_upload_past_the_limit_is_refused_for_every_owner_of_that_agent_alone(world):
    world.read()
    assert upload(world, 600_000)["code"] == 0
    assert error(upload(world, 400_001, world.token(user="kim"))) == "TOO_LARGE"
    assert upload(world, 400_000)["code"] == 0
    assert error(upload(world, 0)) == "TOO_LARGE"
    assert upload(world, 600_000, world.other_key())["code"] == 0


@pytest.mark.parametrize(("chunks", "code"), [(10, None), (11, "TOO_LARGE")])
def test_an_upload_of_unknown_length_is_held_to_the_limit(world, chunks, code):
    world.read()
    body = (bytes(LIMIT // 10) for _ in range(chunks))
    assert error(shaped(world.request("POST", "/files", content=body))) == code
    assert counted(world) == (0 if code else LIMIT)


def test_uploads_at_once_in_two_processes_share_the_limit(world, limited):
    world.read()
    options = {"files": {"f": bytes(300_000)}, "headers": {"Authorization": f"Bearer {world.key}"}}
    with ThreadPoolExecutor(10) as pool:
        replies = pool.map(lambda node: node.http.post("/files", **options), limited * 5)
    assert Counter(reply.status_code for reply in replies) == {200: 3, 413: 7}
    assert counted(world) == 900_000


def test_an_unfinished_upload_is_counted_until_its_caller_leaves(world, limited, gateway):
    world.read()
    with ExitStack() as callers:
        for node in limited:
            callers.enter_context(unfinished_upload(world, node, 450_000)).sendall(bytes(300_000))
        eventually(lambda: counted(world) == 900_000)
        assert error(upload(world, 200_000)) == "TOO_LARGE"
    eventually(lambda: counted(world) == 0)
    for blob in Blob.in_any_state.filter(agent_id=world.key_record.agent_id):
        assert not list((gateway.home / "files").glob(f"{blob.pk}*"))


def test_the_largest_owners_oldest_results_go_first(world, gateway):
    name, kim = world.read(), world.token(user="kim")
    oldest_of_all = store_result(world, name, 200_000, kim)
    own = [store_result(world, name, 250_000) for _ in range(3)]

    newest = store_result(world, name, 100_000, kim)

    assert [is_kept(world, reference) for reference in own] == [False, True, True]
    assert is_kept(world, oldest_of_all, kim)
    assert is_kept(world, newest, kim)
    eventually(lambda: not (gateway.home / "files" / own[0]).exists())


def test_results_make_room_for_an_upload_but_not_for_one_that_is_refused(world):
    result = store_result(world, world.read(), 600_000)
    assert error(upload(world, LIMIT + 1)) == "TOO_LARGE"
    assert is_kept(world, result)
    assert upload(world, 600_000)["code"] == 0
    assert not is_kept(world, result)


def test_a_write_keeps_its_result_or_file_although_uploads_fill_the_limit(world):
    name = world.write()
    uploaded = upload(world, LIMIT)["data"]["file"]
    assert is_kept(world, store_result(world, name, 300_000))

    world.upstream.reply(Reply(body=bytes(500_000), headers={"Content-Type": "application/pdf"}))
    file = world.call(name)["data"]["file"]

    assert is_kept(world, file)
    assert is_kept(world, uploaded)
    assert counted(world) == LIMIT + 500_000


def test_a_file_that_cannot_be_deleted_does_not_stop_the_others(world, gateway):
    world.read()
    for _ in range(3):
        upload(world, 10)
    rows = Blob.in_any_state.filter(agent_id=world.key_record.agent_id)
    paths = {blob.pk: gateway.home / "files" / blob.pk for blob in rows}
    stuck = min(paths)
    paths[stuck].unlink()
    (paths[stuck] / "not empty").mkdir(parents=True)
    rows.update(expires_at=timezone.now())

    storage.delete_expired()
    assert [blob.pk for blob in rows.all()] == [stuck]
    assert [pk for pk, path in paths.items() if path.exists()] == [stuck]
    assert counted(world) == 0

    (paths[stuck] / "not empty").rmdir()
    storage.delete_expired()
    assert not rows.exists()


@pytest.mark.parametrize(("free", "limit"), [(2**40, 5 * 2**30), (2**30, 2**28)])
def test_the_default_limit_is_at_most_a_quarter_of_the_free_disk(monkeypatch, free, limit):
    monkeypatch.setattr(quota.shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    assert quota.current_limit() == limit


def test_a_form_may_have_fields_around_its_file_but_no_second_file(world):
    world.read()
    part = '--x\r\nContent-Disposition: form-data; name="a"{}\r\n\r\n{}\r\n'.format
    field, file = part("", "text"), part("; filename*=UTF-8''%E5%8F%91.txt", "a --x is content")

    def post(body):
        headers = {"Content-Type": "multipart/form-data; boundary=x"}
        single_bytes = (bytes([byte]) for byte in body.encode())
        return shaped(world.request("POST", "/files", content=single_bytes, headers=headers))

    assert error(post(f"{file}{file}--x--")) == error(post(file)) == "BAD_REQUEST"
    assert counted(world) == 0
    kept = post(f"{field}{file}{field}--x--")["data"]
    assert (kept["name"], world.get(f"/results/{kept['file']}").text) == (
        "发.txt",
        "a --x is content",
    )
