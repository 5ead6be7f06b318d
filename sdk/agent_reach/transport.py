"""Sending a request to the gateway, with retries after network failures."""

import json
import random
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import httpx

from agent_reach import errors
from agent_reach.backends import Backend
from agent_reach.handlers import current_call
from agent_reach.results import Json

EVENTS = "text/event-stream"

_NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_BEFORE_IDEMPOTENCY_CHECK = ("BAD_REPLY", *errors.Unauthenticated.codes, *errors.Unavailable.codes)
_BACKOFF_S = 0.2


class Transport:
    def __init__(self, backend: Backend, retries: int) -> None:
        self.backend, self._retries = backend, retries

    async def json(self, method: str, path: str, **options: Any) -> Json:
        response, _ = await self.open(method, path, **options)
        return body_of(response)

    async def open(
        self,
        method: str,
        path: str,
        *,
        message_id: str | None = None,
        session_id: str | int | None = None,
        **options: Any,
    ) -> tuple[httpx.Response, bool]:
        """Return a successful response, and whether an earlier attempt may have arrived.

        The body is read unless it is an event stream. An error from the gateway itself is final.
        """
        if session_id is not None:
            session = {"Reach-Session-Id": str(session_id).strip().encode()}
            options["headers"] = options.get("headers", {}) | session
        request = self.backend.http.build_request(method, path, **options)
        if call := current_call():
            request.headers["Reach-Context"] = call.header
        in_doubt, cause = False, ""
        for attempt in range(self._retries + 1):
            if attempt:
                backoff = min(_BACKOFF_S * 2 ** (attempt - 1), 5)
                await self.backend.sleep(backoff * random.uniform(0.8, 1.2))
            try:
                response = await self.backend.send(request)
                if request.headers["Accept"] == EVENTS and holds_events(response):
                    return response, in_doubt
                await self.backend.read(response)
            except httpx.RequestError as error:
                in_doubt = in_doubt or not isinstance(error, _NOT_SENT)
                cause = type(error).__name__
                continue
            if response.is_success or response.status_code == 304:
                return response, in_doubt
            refusal = _refusal(response)
            if refusal is None or (in_doubt and _may_hide_earlier_attempt(refusal)):
                in_doubt, cause = True, f"status {response.status_code}"
                continue
            raise refusal
        if in_doubt:
            raise lost(cause, message_id)
        message = f"The gateway cannot be reached ({cause}), so nothing was done."
        raise errors.local("UNAVAILABLE", message, retryable=True)

    async def events(self, response: httpx.Response) -> AsyncIterator[tuple[str, Any]]:
        # Split as bytes: text would also split at a U+2028 inside the JSON.
        name, pending = b"", bytearray()
        async for chunk in self.backend.chunks(response):
            pending += chunk
            if b"\n" not in chunk:
                continue
            *lines, pending = pending.split(b"\n")
            for line in lines:
                key, _, value = line.partition(b":")
                if key == b"event":
                    name = bytes(value.strip())
                elif key == b"data":
                    yield name.decode(), json.loads(value)


def holds_events(response: httpx.Response) -> bool:
    return bool(response.headers.get("Content-Type", "").startswith(EVENTS))


def body_of(response: httpx.Response) -> Json:
    with suppress(ValueError):
        if isinstance(body := response.json(), dict):
            return body
    raise _not_the_gateway(response)


def lost(cause: str, message_id: str | None) -> errors.ReachError:
    return errors.local(
        "CONNECTION_LOST",
        f"The gateway's answer was lost ({cause}), so it is not known whether this took effect. "
        "Tell the user so; do not say that it succeeded or failed.",
        message_id=message_id,
    )


def _refusal(response: httpx.Response) -> errors.ReachError | None:
    """The error that a failed response reports, or None if a proxy failed."""
    with suppress(errors.ReachError):
        match body_of(response):
            case {"error": {"code": _, "retryable": _}, "message": _, "metadata": _} as reply:
                return errors.from_reply(reply)
            case {"error": str(code), "error_description": str(reason)}:
                known = "UNAUTHENTICATED" if code == "invalid_client" else "BAD_REQUEST"
                return errors.local(known, reason, oauth_error=code)
    return None if response.is_server_error else _not_the_gateway(response)


def _may_hide_earlier_attempt(refusal: errors.ReachError) -> bool:
    """Whether the gateway may have given this error without checking for an earlier attempt."""
    if refusal.reply["metadata"].get("replayed"):
        return False
    # With an expired context, the gateway cannot tell who made the earlier call.
    call = current_call()
    return refusal.code in _BEFORE_IDEMPOTENCY_CHECK or (call is not None and not call.seconds_left)


def _not_the_gateway(response: httpx.Response) -> errors.ReachError:
    message = f"The answer (status {response.status_code}) is not a gateway's. Check the endpoint."
    return errors.local("BAD_REPLY", message)
