"""The async client. `ReachClient` runs this same code without an event loop."""

import json
import math
import mimetypes
import os
import time
import uuid
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, TypedDict, Unpack, get_args
from urllib.parse import quote

import httpx
from pydantic_core import PydanticSerializationError, to_json

from agent_reach import errors, settings, toolcalls, transport
from agent_reach.backends import AsyncBackend, Backend
from agent_reach.errors import ReachError
from agent_reach.results import Candidate, Capability, Format, Json, Result, Routing, Tool, Vendor

_MAX_POLL_S = 30
_MAX_CACHED_LISTINGS = 16


class CallOptions(TypedDict, total=False):
    # role, trace_id, session_id, user_hint, priority
    metadata: Mapping[str, Any]
    # By default a random one, which every resend of this call shares.
    message_id: str
    expects_response: bool
    ttl: float
    repeat: bool
    max_hops: int
    max_result_chars: int
    receiver: str


class ListOptions(TypedDict, total=False):
    # Only the tools that match this, best first.
    q: str | None
    limit: int | None
    # By default, the agent's `tool_mode`.
    mode: Literal["all", "search"] | None
    # Whether to list the built-in tools. By default they are listed unless there is a limit.
    builtins: bool | None


class AsyncReachClient:
    _backend_class: ClassVar[type[Backend]] = AsyncBackend

    def __init__(
        self,
        endpoint: str | None = None,
        key: str | None = None,
        *,
        config_file: settings.ConfigFile | None = None,
        timeout: float = 60,
        retries: int = 3,
    ) -> None:
        """`key` may be a token. The defaults come from REACH_URL and REACH_KEY."""
        found = settings.resolve(config_file, endpoint=endpoint, key=key)
        self._key, self._timeout = found["key"], timeout
        backend = self._backend_class(
            base_url=found["endpoint"],
            headers={"Authorization": f"Bearer {self._key}", "Accept": "application/json"},
            timeout=httpx.Timeout(timeout, connect=min(timeout, 5)),
            limits=httpx.Limits(max_connections=None, keepalive_expiry=2),
        )
        self._transport = transport.Transport(backend, retries)
        self._listings: dict[str, httpx.Response] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._transport.backend.close()

    async def list_available_tools(
        self, role: str | None = None, **options: Unpack[ListOptions]
    ) -> list[Tool]:
        """The caller's tools, each ready for any vendor, and then the built-in tools."""
        params = _without_none(role=role, **options)
        plain = await self._tools(params)
        forms: dict[Vendor, Json] = {}
        for vendor in get_args(Vendor):
            listed = await self._tools(params | {"format": vendor})
            forms[vendor] = {form.get("function", form)["name"]: form for form in listed}
        return [
            Tool(
                **{key: tool[key] for key in ("name", "description", "parameters", "version")},
                forms={vendor: named[tool["name"]] for vendor, named in forms.items()},
            )
            for tool in plain
            if all(tool["name"] in named for named in forms.values())  # else it was just removed
        ]

    async def tool_schemas(
        self, vendor: Format, role: str | None = None, **options: Unpack[ListOptions]
    ) -> list[Json]:
        """The tools in one vendor's form, in one request."""
        return await self._tools(_without_none(format=vendor, role=role, **options))

    async def search(
        self, q: str = "", *, limit: int | None = None, role: str | None = None
    ) -> list[Capability]:
        """The caller's capabilities, best match first."""
        params = _without_none(q=q, limit=limit, role=role)
        listing = await self._transport.json("GET", "/capabilities", params=params)
        return [Capability.of(listed) for listed in listing["capabilities"]]

    async def route(
        self,
        intent: str,
        payload: Mapping[str, Any] | None = None,
        *,
        limit: int | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Routing:
        """Find the capabilities that match an intent and its payload. Nothing is called."""
        asked = _without_none(intent=intent, payload=payload, limit=limit, metadata=metadata)
        found = await self._transport.json("POST", "/route", **_body(asked))
        return Routing([Candidate.of(one) for one in found["candidates"]], found["trace_id"])

    async def invoke(
        self,
        reach_name: str,
        payload: Mapping[str, Any] | None = None,
        *,
        wait: float = 0,
        **options: Unpack[CallOptions],
    ) -> Result:
        """Call a capability, or raise a `ReachError`.

        A call that needs approval or is queued is waited for `wait` seconds, and is then given
        back `pending`.
        """
        return await self._call("/reach", reach_name, payload, wait, options)

    async def execute(
        self, tool_name: str, arguments: Any, *, wait: float = 0, **options: Unpack[CallOptions]
    ) -> Json:
        """Run one of a model's tool calls, and give what to tell the model, failure included."""
        try:
            reply = asdict(await self._call("/execute", tool_name, arguments, wait, options))
        except ReachError as error:
            reply = error.reply
        return toolcalls.for_model(reply)

    async def run_tool_calls(
        self, said: Any, *, wait: float = 0, metadata: Mapping[str, Any] | None = None
    ) -> list[Json]:
        """Run the tool calls in what a model said, in order, and give the messages to send back.

        `said` is OpenAI's, Anthropic's or Gemini's response or message. No calls give no messages.
        """
        answered, metadata = [], metadata or {}
        for call in toolcalls.calls_in(said):
            result = await self.execute(call.name, call.arguments, wait=wait, metadata=metadata)
            answered.append((call, result))
        return toolcalls.messages_for(answered)

    async def stream(
        self,
        reach_name: str,
        payload: Mapping[str, Any] | None = None,
        **options: Unpack[CallOptions],
    ) -> AsyncGenerator[Any, None]:
        """Each chunk as it arrives, and last of all the `Result`."""
        request = _call_request(reach_name, payload, options)
        request["headers"]["Accept"] = transport.EVENTS
        response, _ = await self._transport.open("POST", "/reach", **request)
        cause = "the stream ended early"
        try:
            if not transport.holds_events(response):
                yield Result.of(transport.body_of(response), _session_of(options))
                return
            async for name, data in self._transport.events(response):
                yield Result.of(data, _session_of(options)) if name == "result" else data
                if name == "result":
                    return
        except httpx.RequestError as error:
            cause = type(error).__name__
        finally:
            await self._transport.backend.release(response)
        raise transport.lost(cause, request["message_id"])

    async def wait(
        self,
        call: Result | str,
        timeout: float | None = None,  # noqa: ASYNC109
        *,
        session_id: str | int | None = None,
    ) -> Result:
        """Wait for a pending call to end, even through a restart of the gateway.

        After `timeout` seconds, the call is returned in its last known state.
        """
        if isinstance(call, Result) and call.ok:
            return call
        if isinstance(call, Result) and session_id is None:
            session_id = call.session_id
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            poll = max(0, min(deadline - time.monotonic(), _MAX_POLL_S, self._timeout / 2))
            call = await self._poll(call, poll, session_id)
            if call.ok or time.monotonic() >= deadline:
                return call
            await self._transport.backend.sleep(0.2)  # a gateway that is stopping answers at once

    async def cancel(self, call: Result | str) -> bool:
        """Whether the call is now cancelled. One that has started cannot be."""
        try:
            await self._transport.json("POST", f"{_path(call)}/cancel")
        except ReachError as error:
            if not error.call_id:
                raise
            return error.code == "CANCELLED"
        return False

    async def upload(
        self,
        file: bytes | os.PathLike[str] | str,
        name: str | None = None,
        content_type: str | None = None,
        *,
        session_id: str | int | None = None,
    ) -> str:
        """Upload bytes, or the file at a path. Pass what this returns as an argument."""
        if not isinstance(file, bytes):
            name, file = name or Path(file).name, Path(file).read_bytes()  # noqa: ASYNC240
        kind = content_type or mimetypes.guess_type(name or "")[0] or "application/octet-stream"
        options = {"params": _without_none(name=name), "headers": {"Content-Type": kind}}
        reply = await self._transport.json(
            "POST", "/files", content=file, session_id=session_id, **options
        )
        return str(reply["data"]["file"])

    async def download(
        self, file: str | Mapping[str, Any], *, session_id: str | int | None = None
    ) -> bytes:
        """A file that a call returned, by its reference or by the object that holds that."""
        reference = file if isinstance(file, str) else file["file"]
        response, _ = await self._transport.open(
            "GET", f"/results/{_segment(reference)}", session_id=session_id
        )
        return response.content

    async def read_result(
        self,
        ref: str,
        *,
        path: str | None = None,
        offset: int | None = None,
        limit: int | None = None,
        session_id: str | int | None = None,
    ) -> Result:
        """A stored result by its `result_ref`: whole, at a JMESPath, or as a piece of its text."""
        part = _without_none(path=path, offset=offset, limit=limit)
        reply = await self._transport.json(
            "GET", f"/results/{_segment(ref)}", params=part, session_id=session_id
        )
        return Result.of(reply)

    async def token(
        self,
        agent: str,
        *,
        scope: str | Sequence[str] | None = None,
        user: str | None = None,
        tenant: str | None = None,
        session_id: str | None = None,
        resource_hint: Mapping[str, Any] | None = None,
        cost_budget: float | Mapping[str, float] | None = None,
        expires_in: int | None = None,
    ) -> str:
        """Exchange the key of `agent` for a short-lived token that can do no more than this."""
        limits = _without_none(resource_hint=resource_hint, cost_budget=cost_budget)
        form = _without_none(
            grant_type="client_credentials",
            client_id=agent,
            client_secret=self._key,
            scope=scope if isinstance(scope, str | None) else " ".join(scope),
            user=user,
            tenant=tenant,
            session_id=session_id,
            expires_in=expires_in,
            **{name: json.dumps(limit) for name, limit in limits.items()},
        )
        return str((await self._transport.json("POST", "/oauth/token", data=form))["access_token"])

    async def _call(
        self, path: str, name: str, payload: Any, wait: float, options: CallOptions
    ) -> Result:
        request = _call_request(name, payload, options)
        response, resent = await self._transport.open("POST", path, **request)
        result = Result.of(transport.body_of(response), _session_of(options))
        if resent and result.status == "running" and options.get("expects_response", True):
            wait = max(wait, self._timeout)  # the first attempt is still running
        if not wait:
            return result
        try:
            return await self.wait(result, wait)
        except ReachError as error:
            if error.call_id:
                raise
            return result  # the call was accepted, and only the poll failed

    async def _poll(self, call: Result | str, poll: float, session_id: str | int | None) -> Result:
        try:
            reply = await self._transport.json(
                "GET", _path(call), params={"wait": f"{poll:.3f}"}, session_id=session_id
            )
        except (errors.Unavailable, errors.ConnectionLost) as error:
            if error.call_id:
                raise
            # The error says that nothing was done. That is true of the poll, but not of the call.
            if isinstance(call, str):
                raise transport.lost(error.code, None) from None
            return call
        return Result.of(reply, session_id)

    async def _tools(self, params: Json) -> list[Json]:
        key = repr(params)
        cached = self._listings.get(key)
        headers = {"If-None-Match": cached.headers["ETag"]} if cached else {}
        response, _ = await self._transport.open("GET", "/tools", params=params, headers=headers)
        if cached and response.status_code == 304:
            response = cached
        elif "ETag" in response.headers and "q" not in params:
            if len(self._listings) >= _MAX_CACHED_LISTINGS:
                self._listings.clear()
            self._listings[key] = response
        return list(transport.body_of(response)["tools"])


def _call_request(name: str, payload: Any, options: CallOptions) -> Json:
    message_id = options.get("message_id") or uuid.uuid4().hex
    envelope = {"reach_name": name, "payload": payload, **options, "message_id": message_id}
    return _body(envelope) | {"message_id": message_id}


def _session_of(options: CallOptions) -> str | int | None:
    return (options.get("metadata") or {}).get("session_id")


def _body(document: Json) -> Json:
    try:
        return {"content": to_json(document), "headers": {"Content-Type": "application/json"}}
    except PydanticSerializationError as error:
        raise errors.local("BAD_REQUEST", f"Nothing was sent. {error}") from None


def _without_none(**values: Any) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def _path(call: Result | str) -> str:
    return f"/calls/{_segment(call if isinstance(call, str) else call.call_id)}"


def _segment(text: str) -> str:
    return quote(text, safe=":").replace(".", "%2E")
