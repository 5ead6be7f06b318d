"""The README's steps, run from its own text, end in a write that a person has confirmed."""

import json
import re
import subprocess
import sys

import pytest

from tests.harness import Installation, manual
from tests.harness.mcp_endpoint import data
from tests.harness.signed_in import python_client
from tests.reach_project.test_demo import allow_as_employee

pytestmark = pytest.mark.slow

TOKEN = "the-readers-token"
ANSWERS = {"responses": {"200": {"description": "Done."}}}
NAME = {"schema": {"type": "object", "properties": {"name": {"type": "string"}}}}
DESCRIPTION = {
    "openapi": "3.1.0",
    "security": [{"token": []}],
    "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    "paths": {
        "/contacts": {
            "get": ANSWERS | {"operationId": "listContacts"},
            "post": ANSWERS
            | {"operationId": "addContact", "requestBody": {"content": {"application/json": NAME}}},
        }
    },
}


@pytest.fixture(scope="module")
def demo():
    """It runs where `make run` puts it: in the default folder of a new user."""
    with Installation({"REACH_SEARCH_MODEL": "none"}, command="demo") as installation:
        installation.home = installation.scratch / ".local/share/agent-reach-demo"
        for name in ("REACH_HOME", "XDG_DATA_HOME"):
            installation.env.pop(name, None)
        installation.env["HOME"] = str(installation.scratch)
        yield installation.start()


def step(text):
    [found] = [one.text for one in manual.examples("sh", page="README.md") if text in one.text]
    return found


def test_the_steps_lead_to_a_write_that_its_person_confirms(demo, upstream, tmp_path):
    (tmp_path / "openapi.yaml").write_text(json.dumps(DESCRIPTION))
    (tmp_path / ".venv").symlink_to(sys.prefix)
    script = step("reach import").replace("https://crm.example.com", upstream.url)
    subprocess.run(
        ["sh", "-ec", script], input=TOKEN, env=demo.env, cwd=tmp_path, text=True, check=True
    )

    [path] = re.findall(r"http://127.0.0.1:8710(\S+)", step("mcp add"))
    with python_client(demo.url + path) as client:
        person = allow_as_employee(demo, client.next("open"))
        assert "crm__add_contact" in client.next("tools")
        assert data(client.call("crm.list_contacts")) == {"ok": True}
        client.start_call("crm.add_contact", name="Grace")
        link = client.next("elicit")
        assert "Grace" in person.get(link).text
        assert [request.method for request in upstream.requests] == ["GET"]
        person.post(link, {"answer": "confirm"})
        client.accept_elicitation()
        assert data(client.next("result")) == {"ok": True}
    _, write = upstream.requests
    assert (write.json, write.headers["Authorization"]) == ({"name": "Grace"}, f"Bearer {TOKEN}")


def test_the_demo_prints_the_same_lines_for_a_client(demo):
    lines = step("mcp add").replace("http://127.0.0.1:8710", demo.url).splitlines()
    assert set(lines) <= set(map(str.strip, demo.log().splitlines()))


def test_the_demo_has_clients_register_so_that_signing_in_needs_no_other_host(demo):
    metadata = demo.http.get("/.well-known/oauth-authorization-server").json()
    assert metadata["client_id_metadata_document_supported"] is False
    assert metadata["registration_endpoint"].startswith(demo.url)


def test_a_command_that_finds_no_installation_says_how_to_use_the_demo(demo):
    result = demo.reach("export", check=False)
    assert f"To use the demo, run: export REACH_HOME={demo.home}" in result.stderr


def commands(page):
    return [re.sub(" +#.*", "", one.text) for one in manual.examples("sh", "console", page=page)]


def linked_files(page):
    return {file for file, _ in manual.links(manual.ROOT / page) if "README" not in file.name}


def numbers(page):
    return set(re.findall(r"\d+(?:[.,]\d+)*", manual.prose(manual.ROOT / page)))


@pytest.mark.parametrize("part", [commands, linked_files, numbers])
def test_the_chinese_readme_agrees_with_the_english_one(part):
    assert part("README.zh-CN.md") == part("README.md")
