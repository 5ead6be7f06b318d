"""`CONNECT_REQUIRED` at `/mcp`: a URL elicitation for clients that declare it, and else text."""

import asyncio
import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import httpx2
import pytest
from mcp import Client, UrlElicitationRequiredError
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError
from mcp_types import ElicitResult

from tests.api.test_mcp_conformance import modules, suite  # noqa: F401
from tests.harness.accounts import bearers, give_account
from tests.harness.installation import ROOT
from tests.harness.mcp_endpoint import call, post, spelled, words

URLS = {"elicitation": {"url": {}}}


@pytest.fixture
def kim(world):
    """A person with no account yet. The world's key is that of her client."""
    world.connector(auth={"type": "user_token"})
    world.open_to_people()
    person = world.member()
    world.key = world.sign_in(person)
    person.link = (
        f"{world.gateway.url}/me/connect/{world.name}/?agent={world.name}&user={person.username}"
    )
    return person


def officially(world, name, mode, on_elicitation=None):
    async def run():
        headers = {"Authorization": f"Bearer {world.key}"}
        async with httpx2.AsyncClient(headers=headers, trust_env=False) as http:
            transport = streamable_http_client(f"{world.gateway.url}/mcp", http_client=http)
            async with Client(transport, mode=mode, elicitation_callback=on_elicitation) as client:
                try:
                    return await client.call_tool(spelled(name), {})
                except MCPError as refusal:
                    return refusal

    with ThreadPoolExecutor() as thread:
        return thread.submit(asyncio.run, run()).result()


def accepted(world, name, asked=None, **options):
    """The call that a client sends once its user has agreed to open the link."""
    asked = asked or call(world, name, client=URLS)
    answers = {key: {"action": "accept"} for key in asked["inputRequests"]}
    params = {"inputResponses": answers, "requestState": asked["requestState"]}
    return post(world, "tools/call", {"name": spelled(name), **params}, client=URLS, **options)


def test_the_python_client_opens_the_link_and_its_call_then_runs_once(world, kim):
    opened, tokens = [], []

    async def accept(context, params):
        opened.append(params.url)
        asyncio.get_running_loop().call_later(0.3, lambda: tokens.append(give_account(world, kim)))
        return ElicitResult(action="accept")

    result = officially(world, world.write(), "auto", accept)
    assert (opened, result.is_error) == ([kim.link], False)
    assert bearers(world.sent) == tokens


def test_a_user_who_declines_is_not_asked_again(world, kim):
    opened = []

    async def decline(context, params):
        opened.append(params.url)
        return ElicitResult(action="decline")

    result = officially(world, world.write(), "auto", decline)
    assert (opened, result.is_error, world.sent) == ([kim.link], True, [])
    assert kim.link in result.content[0].text


def test_the_python_client_of_2025_gets_the_error_of_its_revision(world, kim):
    async def unused(context, params):
        raise AssertionError

    refusal = officially(world, world.write(), "legacy", unused)
    [asked] = UrlElicitationRequiredError.from_error(refusal.error).elicitations
    assert (asked.url, bool(asked.elicitation_id)) == (kim.link, True)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_client_that_declares_no_elicitation_gets_the_link_as_text(world, kim, mode):
    result = officially(world, world.write(), mode)
    assert result.is_error
    assert kim.link in result.content[0].text


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_typescript_client_is_given_the_link(world, kim, modules, mode):  # noqa: F811
    script, name = ROOT / "tests/harness/mcp_client.mjs", spelled(world.read())
    command = ["node", script, modules, f"{world.gateway.url}/mcp", mode, name]
    env = os.environ | {"REACH_KEY": world.key, "CAPABILITIES": json.dumps(URLS)}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as node:
        if mode == "auto":
            assert node.stdout.readline().strip() == kim.link
            give_account(world, kim)
        result = json.loads(node.stdout.read())["result"]
    if mode == "auto":
        assert (result["isError"], len(world.sent)) == (False, 1)
    else:
        assert (result["code"], result["elicitations"][0]["url"]) == (-32042, kim.link)


@pytest.mark.parametrize("declared", [{}, {"form": {}}])
def test_a_client_that_takes_only_forms_gets_text(world, kim, declared):
    client = {"elicitation": declared}
    assert kim.link in words(call(world, world.read(), client=client))
    hello = post(world, "initialize", {"capabilities": client}, revision="2025-11-25")
    session = {"Mcp-Session-Id": hello.headers["Mcp-Session-Id"]}
    assert kim.link in words(call(world, world.read(), revision="2025-11-25", headers=session))


def test_a_user_is_not_sent_to_connect_a_shared_account(world, kim):
    world.connector(auth={"type": "user_token", "shared": True})
    assert "an operator" in words(call(world, world.read(), client=URLS))


def test_a_held_call_is_not_made_once_its_client_has_left(world, kim):
    with pytest.raises(httpx.ReadTimeout):
        accepted(world, world.write(), timeout=0.5)
    time.sleep(0.1)
    give_account(world, kim)
    time.sleep(0.6)
    assert world.sent == []


def test_a_held_call_is_authenticated_again(world, kim):
    asked = call(world, name := world.write(), client=URLS)
    with ThreadPoolExecutor() as pool:
        held = pool.submit(accepted, world, name, asked)
        time.sleep(0.7)
        kim.client_connections.all().delete()
        give_account(world, kim)
        assert (held.result().status_code, world.sent) == (401, [])
