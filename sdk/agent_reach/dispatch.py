"""The ASGI application that verifies a call from the gateway and runs its handler."""

import asyncio
import contextvars
import heapq
import inspect
import json
import logging
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from hashlib import sha256
from typing import Any

import jwt
from pydantic import ValidationError
from pydantic_core import to_json

from agent_reach import errors
from agent_reach.handlers import CallContext, Handler, NonRetryableError, RetryableError, serving
from agent_reach.registration import Registration
from agent_reach.results import Json

# The status, the Reach-Outcome header and the body.
Answer = tuple[int, str, bytes]

_TOO_LATE = "its deadline has passed, by this instance's clock"

log = logging.getLogger("agent_reach")


class NotStarted(Exception):
    """Carries an HTTP status and a reason. The gateway then tries another instance."""


class Dispatcher:
    def __init__(
        self, handlers: list[Handler], registration: Registration, max_concurrency: int
    ) -> None:
        self._handlers, self._registration = handlers, registration
        self._free_slots = max_concurrency
        self.threads = ThreadPoolExecutor(max_concurrency, "reach-handler")
        self.served = 0
        # The unexpired requests seen so far, as a set and as a heap by expiry.
        self._seen: set[str] = set()
        self._expiries: list[tuple[float, str]] = []

    async def __call__(
        self,
        scope: Json,
        receive: Callable[[], Awaitable[Json]],
        send: Callable[[Json], Awaitable[None]],
    ) -> None:
        try:
            status, outcome, body = await self._answer(scope, receive)
        except NotStarted as refusal:
            status, outcome, body = refusal.args[0], "not-started", to_json(refusal.args[1])
        headers = [(b"content-type", b"application/json"), (b"reach-outcome", outcome.encode())]
        headers.append((b"content-length", b"%d" % len(body)))
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _answer(self, scope: Json, receive: Callable[[], Awaitable[Json]]) -> Answer:
        header = dict(scope["headers"]).get(b"reach-context", b"").decode("latin-1")
        claims = await self._verified(header)  # before any body is read
        body, more = bytearray(), True
        while more:
            message = await receive()
            body += message.get("body", b"")
            more = message.get("more_body", False)
        if sha256(body).hexdigest() != claims["body_sha256"]:
            raise NotStarted(401, "the signature is not for this body")
        request = json.loads(body)
        names = self._registration.names
        if request["instance"] != self._registration.id or request["name"] not in names:
            raise NotStarted(421, "the call is for another instance")
        if not self._mark_seen(claims["body_sha256"], claims["exp"]):
            # A proxy may have resent it. The answer "not started" would make it run twice.
            return 409, "failed", to_json("it was taken before")
        if not self._free_slots:
            raise NotStarted(503, "it is busy")
        self._free_slots -= 1
        self.served += 1
        outer = serving.set(_context(claims, header))
        try:
            handler = self._handlers[names.index(request["name"])]
            return await self._run(handler, request["arguments"])
        finally:
            serving.reset(outer)
            self._free_slots += 1

    async def _verified(self, token: str) -> Json:
        registration = self._registration
        if not registration.agent:
            raise NotStarted(503, "it is still starting")
        try:
            header = jwt.get_unverified_header(token)
            if (key_id := header.get("kid", "")) not in registration.keys:
                await asyncio.to_thread(registration.refresh_keys)
            if header.get("typ") == "reach-context+jwt" and (key := registration.keys.get(key_id)):
                required: Any = {"require": ["exp", "body_sha256"]}
                return jwt.decode(token, key, ["ES256"], required, audience=registration.agent)
        except jwt.ExpiredSignatureError:
            raise NotStarted(401, _TOO_LATE) from None
        except jwt.InvalidTokenError:
            pass
        raise NotStarted(401, "the gateway did not sign it for this agent")

    def _mark_seen(self, digest: str, expires: float) -> bool:
        if digest in self._seen:
            return False
        now = time.time()
        while self._expiries and self._expiries[0][0] < now:
            self._seen.remove(heapq.heappop(self._expiries)[1])
        if expires < now:
            raise NotStarted(401, _TOO_LATE)
        self._seen.add(digest)
        heapq.heappush(self._expiries, (expires, digest))
        return True

    async def _run(self, handler: Handler, given: Json) -> Answer:
        try:
            try:
                call = partial(handler.function, **handler.signature.arguments(given))
            except ValidationError as error:
                problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
                raise NonRetryableError("; ".join(problems)) from None
            if inspect.iscoroutinefunction(handler.function):
                result = call()
            else:
                run = partial(contextvars.copy_context().run, _guarded, call)
                result = await asyncio.get_running_loop().run_in_executor(self.threads, run)
            result = await result if inspect.isawaitable(result) else result
            return 200, "ok", to_json(result, inf_nan_mode="null")
        except RetryableError as error:
            return 503, "retryable", to_json(str(error))
        except NonRetryableError as error:
            return 422, "refused", to_json(str(error))
        except errors.ChainTooDeep:
            return 422, "chain-too-deep", b'""'
        except (Exception, SystemExit):
            log.exception("The handler of %s failed", handler.offer["name"])
            return 500, "failed", b'""'


def _guarded(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except StopIteration as error:  # which a future cannot carry
        raise RuntimeError("The handler raised StopIteration.") from error


def _context(claims: Json, header: str) -> CallContext:
    same = ("call_id", "caller", "trace_id", "session_id", "user", "user_hint", "tenant")
    return CallContext(
        **{name: claims[name] for name in same},
        hops_left=claims["chain"]["hops"],
        deadline=claims["exp"],
        header=header,
    )
