"""Large results and files: private to their caller, encrypted, and kept only for a while."""

import json
import random

import pytest
from django.utils import timezone

from gateway.models import Blob
from gateway.results.storage import delete_expired
from tests.harness import Reply
from tests.harness.world import error, schema, shaped

ROWS = {"total": 2000, "rows": [{"id": n, "city": "北京"} for n in range(2000)]}
PDF = random.Random(0).randbytes(700_000)


@pytest.fixture
def ref(world):
    world.upstream.reply(Reply(json=ROWS))
    return world.call(world.read(), path="/execute")["metadata"]["result_ref"]


def result(world, ref, key=None, **part):
    return shaped(world.get(f"/results/{ref}", key, **part))


def upload(world, key=None, **options):
    world.read()  # An agent that may call nothing may not upload.
    return shaped(world.request("POST", "/files", key, **options))


@pytest.mark.parametrize("kind", ["read", "write"])
def test_a_model_gets_a_long_result_as_a_summary_that_says_so(world, kind):
    world.upstream.reply(Reply(json=ROWS))

    reply = world.call(getattr(world, kind)(), path="/execute")

    assert len(reply["data"]) <= 2000
    assert all(part in reply["data"] for part in ("only a summary", '"total":2000', "more items"))
    assert result(world, reply["metadata"]["result_ref"])["data"] == ROWS


def test_reach_gives_data_whole_unless_it_is_asked_not_to(world):
    world.upstream.reply(Reply(json=ROWS))
    assert world.call(world.read())["data"] == ROWS
    assert "result_ref" in world.call(world.read(), max_result_chars=5000)["metadata"]
    assert world.call(world.read(max_result_chars=10**6), path="/execute")["data"] == ROWS


def test_a_deferred_calls_long_result_is_summarised_too(world):
    world.upstream.reply(Reply(json=ROWS))
    accepted = world.call(world.read(), path="/execute", expects_response=False)
    assert "only a summary" in world.follow(accepted)["data"]


def test_a_result_can_be_read_by_path(world, ref):
    assert result(world, ref, path="rows[?id == `7`].city")["data"] == ["北京"]
    assert error(result(world, ref, path="rows[")) == "BAD_REQUEST"
    assert error(result(world, ref, path="|".join(["[@,@]"] * 40))) == "TOO_LARGE"


def test_a_result_can_be_read_piece_by_piece(world, ref):
    text, offset = "", 0
    while offset is not None:
        piece = result(world, ref, offset=offset, limit=15_001)
        text, offset = text + piece["data"], piece["metadata"].get("next_offset")
    assert json.loads(text) == ROWS


def test_a_result_is_its_callers_alone_and_only_while_it_has_access(world, ref):
    for stranger in (world.other_key(), world.token(user="kim")):
        assert error(result(world, ref, stranger)) == "NOT_FOUND"
    world.agent(roles=[])
    assert error(result(world, ref)) == "NOT_FOUND"


def test_a_result_is_stored_encrypted_and_deleted_when_it_expires(world, ref):
    path = world.gateway.home / "files" / ref
    assert b"city" not in path.read_bytes()

    Blob.objects.filter(pk=ref).update(expires_at=timezone.now())
    assert error(result(world, ref)) == "NOT_FOUND"
    delete_expired()
    assert not path.exists()


@pytest.mark.parametrize("name", ["..", "a/..", "a/", ".\t."])
def test_a_name_that_stands_for_a_folder_is_replaced(world, name):
    assert upload(world, content=PDF, params={"name": name})["data"]["name"] == "file"


@pytest.mark.parametrize(
    "options",
    [
        {"files": {"any": ("../发票.pdf", PDF, "application/pdf")}},
        {
            "content": PDF,
            "params": {"name": "发票.pdf"},
            "headers": {"Content-Type": "application/pdf"},
        },
    ],
    ids=["form", "body"],
)
def test_an_upload_is_passed_to_an_upstream_by_its_reference(world, options):
    file = upload(world, **options)["data"]
    assert (file["name"], file["content_type"], file["size"]) == (
        "发票.pdf",
        "application/pdf",
        len(PDF),
    )

    name = world.write(body="multipart", input_schema=schema(scan="string"))
    assert world.call(name, {"scan": file["file"]})["code"] == 0
    assert PDF in world.sent[0].body


@pytest.mark.parametrize("fields", [{}, {"expects_response": False}])
def test_another_agents_file_cannot_be_passed(world, fields):
    theirs = upload(world, world.other_key(), content=b"private")["data"]["file"]
    reply = world.call(world.write(body="multipart"), {"scan": theirs}, **fields)
    assert (error(reply), world.sent) == ("VALIDATION_ERROR", [])


def test_an_upstreams_file_is_fetched_whole_or_by_range_and_never_as_a_page(world):
    world.upstream.reply(Reply(body=PDF, headers={"Content-Type": "application/pdf"}))
    path = f"/results/{world.call(world.read())['data']['file']}"

    whole = world.get(path)
    ranges = ["262000-525000", "699990-", "-5", "700000-"]
    parts = [world.request("GET", path, headers={"Range": f"bytes={r}"}) for r in ranges]

    assert (whole.content, whole.headers["Content-Disposition"][:10]) == (PDF, "attachment")
    assert [part.content for part in parts] == [PDF[262000:525001], PDF[699990:], PDF[-5:], b""]
    assert [part.status_code for part in parts] == [206, 206, 206, 416]


def test_a_file_past_the_limit_is_refused(world):
    megabytes = (bytes(1 << 20) for _ in range(101))
    assert error(upload(world, content=megabytes)) == "TOO_LARGE"
    assert not Blob.objects.filter(agent_id=world.key_record.agent_id).exists()


@pytest.mark.parametrize("body", [b"", b"--x\r\nbroken"])
def test_a_form_without_a_file_is_refused(world, body):
    headers = {"Content-Type": "multipart/form-data; boundary=x"}
    assert error(upload(world, content=body, headers=headers)) == "BAD_REQUEST"


@pytest.mark.parametrize("path", ["&a", '`"\\ud800"`', "floor(`1e999`)", "`1` > 'a'"])
def test_a_path_that_gives_no_json_is_a_bad_request(world, path):
    world.upstream.reply(Reply(json={"a": "x" * 20_000}))
    reference = world.call(world.read(), path="/execute")["metadata"]["result_ref"]
    assert world.get(f"/results/{reference}", path=path).status_code == 400
