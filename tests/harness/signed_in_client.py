"""The official Python client, given only a URL. `signed_in.ClientProcess` says how to drive it."""

import asyncio
import json
import sys

import httpx2
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult


def say(**message):
    print(json.dumps(message), flush=True)


async def read_line():
    return await asyncio.to_thread(sys.stdin.readline)


async def open_url(url):
    say(open=url)


async def elicit(_context, request):
    say(elicit=request.url)
    await read_line()
    return ElicitResult(action="accept")


async def main(url):
    auth = BrowserAuth("Python client", open_url=open_url)
    async with httpx2.AsyncClient(auth=auth, timeout=60) as http:
        transport = streamable_http_client(url, http_client=http)
        async with Client(transport, elicitation_callback=elicit) as client:
            say(tools=[tool.name for tool in (await client.list_tools()).tools])
            while line := await read_line():
                result = await client.call_tool(**json.loads(line))
                say(result=result.model_dump(mode="json", by_alias=True, exclude_none=True))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
