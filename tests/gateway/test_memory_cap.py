"""Each limit refuses in a process that has no room for what it was offered."""

import itertools
import re
import resource
import subprocess
import sys
import zlib
from copy import copy
from pathlib import Path

import httpx
import pytest

from tests.harness import Reply, free_port
from tests.harness.installation import REACH, Command
from tests.harness.world import error, shaped

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit and /proc"),
]

MIB = 2**20
ROOM = 150 * MIB


def too_much():
    return itertools.repeat(b" " * MIB, 2 * ROOM // MIB)


@pytest.fixture(scope="module")
def capped(gateway):
    """A second web process, which may grow by no more than ROOM."""
    port = free_port()
    http = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=20)

    def ready():
        try:
            return http.get("/readyz").is_success
        except httpx.TransportError:
            return False

    # A thousand open tickets would crowd the inbox that other tests look at.
    site = copy(gateway)
    site.env = gateway.env | {"REACH_MAX_OPEN_TICKETS": "2"}
    with http, Command(site, "web", "--port", port, ready=ready) as web:
        status = Path(f"/proc/{web.pid}/status").read_text()
        cap = int(re.search(r"VmData:\s+(\d+)", status)[1]) * 1024 + ROOM
        resource.prlimit(web.pid, resource.RLIMIT_DATA, (cap, cap))
        yield http
        assert ready()
        web.kill()


@pytest.fixture
def post(capped, world):
    def post(path, **options):
        headers = {"Authorization": f"Bearer {world.key}", **options.pop("headers", {})}
        return capped.post(path, headers=headers, **options)

    return post


@pytest.mark.parametrize("path", ["/reach", "/mcp", "/route"])
def test_a_request_of_twice_the_room(post, path):
    assert post(path, content=too_much()).status_code == 413


def test_a_request_nested_a_million_deep(post):
    assert error(shaped(post("/reach", content=b"[" * 1_000_000))) == "TOO_LARGE"


def test_a_file_of_twice_the_room(post, world):
    world.read()
    body = too_much()
    assert error(shaped(post("/files", content=body))) == "TOO_LARGE"


def test_a_reply_that_unpacks_to_twice_the_room(post, world):
    packer = zlib.compressobj(1, wbits=31)
    body = b"".join(map(packer.compress, too_much())) + packer.flush()
    headers = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
    world.upstream.reply(Reply(body=body, headers=headers))
    reply = shaped(post("/reach", json={"reach_name": world.read()}))
    assert error(reply) == "UPSTREAM_ERROR"
    assert "larger than the limit" in reply["message"]


def test_one_ticket_too_many(post, world):
    name = world.write(sensitive=True)
    replies = [post("/reach", json={"reach_name": name, "payload": {"n": n}}) for n in range(3)]
    assert [reply.status_code for reply in replies] == [202, 202, 413]


LAUGHS = "\n".join(["a0: &a0 x", *(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]" for n in range(12))])


@pytest.mark.parametrize("command", ["apply {}", "import openapi {} --connector big"])
@pytest.mark.parametrize("text", [LAUGHS, None], ids=["aliases", "a gigabyte"])
def test_a_manifest_or_description(gateway, tmp_path, command, text):
    with (path := tmp_path / "big.yaml").open("w") as file:
        file.write(text) if text else file.truncate(1024 * MIB)
    capped = ["sh", "-c", f'ulimit -d {400 * 1024}; exec "$@"', "sh", *REACH]
    words = [word.format(path) for word in command.split()]
    result = subprocess.run(
        [*capped, *words], env=gateway.env, capture_output=True, text=True, timeout=30
    )
    assert result.returncode == 1
    assert "REACH_MAX_MANIFEST_BYTES" in result.stderr
    assert "Traceback" not in result.stderr
