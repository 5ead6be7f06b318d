"""The official client gets the same from other people's servers through the gateway as directly."""

import asyncio
import gzip
import json
import re
import shutil
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp import Client, StdioServerParameters
from mcp.shared.exceptions import MCPError

from registry.models import Capability
from registry.names import tool_name
from tests.harness import Reply
from tests.harness.installation import ROOT
from tests.harness.mcp import connect, offer
from tests.harness.mcp_endpoint import ask, call
from tests.harness.mcp_library import answer_form, import_all, through_gateway
from tests.harness.reference_servers import PAGE, SERVERS, everything
from tests.harness.world import schema

pytestmark = pytest.mark.slow

PROMPT_ARGUMENTS = {
    "city": "Oslo",
    "state": "Viken",
    "department": "Sales",
    "name": "Eve",
    "resourceType": "Blob",
    "resourceId": "2",
}
# Two runs of one server differ in these too.
CLOCK = re.compile(r"\d\d?[:-]\d\d[:-]\d\d(-\d{3}Z)?(\s[AP]M)?|\[ *\d+ms\]|console-[\w-]+\.log")


def documented_differences(server):
    page = (ROOT / "docs/reference/mcp-servers.md").read_text()
    return set(re.findall(rf"^\| {server} \| `(.+?)` \| \S", page, re.MULTILINE))


def comparable(value):
    if isinstance(value, list):
        return list(map(comparable, value))
    if isinstance(value, dict):
        if "blob" in value:  # Some blobs hold the time.
            value = value | {"blob": b64decode(value["blob"]).decode(errors="backslashreplace")}
        return {key: comparable(member) for key, member in value.items()}
    return CLOCK.sub("(time)", value) if isinstance(value, str) else value


async def content_of(request):
    try:
        result = await request
    except MCPError as error:
        return {"error": error.message}
    # These describe the exchange and its revision, and are not content.
    framing = {"meta", "result_type", "ttl_ms", "cache_scope"}
    return comparable(result.model_dump(mode="json", exclude_none=True, exclude=framing))


async def use_everything(client, calls, names):
    """What the client sees, by label. `names` has the gateway's name for each tool and prompt."""
    own_names = {name: operation.removeprefix("prompt:") for operation, name in names.items()}
    listed = [own_names.get(tool.name, tool.name) for tool in (await client.list_tools()).tools]
    seen, offers = {}, client.server_capabilities
    assert {name for name in listed if not name.startswith("reach-")} <= {
        label.partition(",")[0] for label in calls
    }

    resources = (await client.list_resources()).resources if offers.resources else []
    templates = await client.list_resource_templates() if offers.resources else None
    for one in [*resources, *(templates.resource_templates if templates else ())]:
        address = getattr(one, "uri", None) or one.uri_template
        content = await content_of(client.read_resource(re.sub("{.+}", "3", address)))
        seen[address] = one.model_dump(exclude_none=True), content
    for prompt in (await client.list_prompts()).prompts if offers.prompts else ():
        arguments = {one.name: PROMPT_ARGUMENTS[one.name] for one in prompt.arguments or ()}
        content = await content_of(client.get_prompt(prompt.name, arguments))
        listing = prompt.model_dump(exclude_none=True, exclude={"name"})
        seen[own_names.get(prompt.name, prompt.name)] = listing, content

    for label, arguments in calls.items():
        tool = label.partition(",")[0]
        seen[label] = await content_of(client.call_tool(names.get(tool, tool), arguments))
        for block in seen[label].get("content", ()):
            if block["type"] == "resource_link":
                seen[block["uri"]] = await content_of(client.read_resource(block["uri"]))
    return seen


async def directly(command, calls):
    server = StdioServerParameters(command=command[0], args=command[1:], cwd=ROOT)
    async with Client(server, mode="legacy", elicitation_callback=answer_form) as client:
        return await use_everything(client, calls, {})


@pytest.mark.parametrize("server", SERVERS)
def test_only_what_the_docs_list_differs(world, server, tmp_path):
    world.upstream.reply(Reply(body=PAGE, headers={"Content-Type": "text/html; charset=utf-8"}))

    def afresh():
        shutil.rmtree(tmp_path)
        tmp_path.mkdir()
        return server(tmp_path, world.upstream.url)

    command, calls = afresh()
    with ThreadPoolExecutor() as threads:  # Playwright may have a loop running in this one.
        running = threads.submit(asyncio.run, directly(command, calls))
        items = import_all(world, command=command).items
        direct, names = running.result(), {item.operation: tool_name(item.name) for item in items}
        afresh()
        try:
            relayed = through_gateway(world, lambda client: use_everything(client, calls, names))
        finally:
            connect(world, command=command, enabled=False)

    differences = {
        label: {"direct": direct.get(label), "gateway": relayed.get(label)}
        for label in direct | relayed
        if direct.get(label) != relayed.get(label)
    }
    documented = documented_differences(server.__name__)
    unexpected = {label: differences[label] for label in differences.keys() - documented}
    assert differences.keys() == documented, json.dumps(unexpected, indent=1)
    # A call that fails on both sides would show nothing.
    failed = {label: direct[label] for label in calls if direct[label].get("is_error", True)}
    assert failed.keys() <= documented, failed


def test_a_declared_template_reads_what_a_tool_made_in_the_callers_session(world):
    command, calls = everything(None, "")
    connect(world, command=command)
    keys = {"uri_template": "demo://resource/session/{name}", "input_schema": schema(name="string")}
    world.declare(Capability, name=f"{world.name}.made", connector=world.name, **keys)
    tool = offer(world, "gzip-file-as-resource")

    [link] = call(world, tool, calls["gzip-file-as-resource, as a link"])["content"]
    read = ask(world, "resources/read", {"uri": link["uri"]}, revision="2025-11-25")

    connect(world, command=command, enabled=False)
    assert gzip.decompress(b64decode(read["contents"][0]["blob"])) == b"words"
