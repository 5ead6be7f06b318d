"""Authenticating an agent by its key or token, and recording uses and rejections."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace

from django.http import HttpRequest

from acl.callers import CLIENT_PREFIX, Caller, key_id_in
from acl.sign_in import callers as sign_in
from api.envelope import session_header
from audit import writer as audit
from gateway import snapshot
from gateway.calls import polling
from gateway.checks import delegation
from gateway.models import Call
from gateway.outcomes import Code, Refusal
from gateway.snapshot import Snapshot
from runtime import background, postgres, resources
from runtime.errors import BackendUnavailable

REJECTIONS_AUDITED_A_MINUTE = 30
LAST_USE_INTERVAL_S = 1


async def authenticate(request: HttpRequest) -> tuple[Snapshot, Caller]:
    scheme, _, credential = request.META.get("HTTP_AUTHORIZATION", "").partition(" ")
    credential = credential.strip() if scheme.lower() == "bearer" else ""
    config = await snapshot.current()
    caller = config.policy.by_credential(credential)
    if caller and (caller := await sign_in.confirm(config.policy, caller)):
        record_use(caller.key_id)
        if context := request.META.get("HTTP_REACH_CONTEXT"):
            caller = await delegation.join_chain(config, caller, context)
        return config, caller.naming(session_header(request.META))
    await audit_rejection(request, credential)
    raise Refusal(
        Code.UNAUTHENTICATED,
        "The credential is missing, wrong, expired or revoked, so nothing was done. "
        "Send a valid one as 'Authorization: Bearer <key or token>'.",
    )


class _ThisMinute:
    """What was recorded in the current minute, so that a flood of requests adds few rows."""

    def __init__(self) -> None:
        self.number = 0
        self.keys_used: set[str] = set()
        self.rejections = self.rejections_left_out = 0

    def current(self) -> "_ThisMinute":
        if (number := int(time.time() / 60)) != self.number:
            self.number, self.keys_used, self.rejections = number, set(), 0
        return self


_minute = _ThisMinute()


def record_use(key_id: str) -> None:
    if key_id not in (used := _minute.current().keys_used):
        used.add(key_id)
        resources.get(_LastUses).add(key_id)


async def audit_rejection(request: HttpRequest, credential: str) -> None:
    minute = _minute.current()
    minute.rejections += 1
    if minute.rejections > REJECTIONS_AUDITED_A_MINUTE:
        minute.rejections_left_out += 1
        return
    left_out, minute.rejections_left_out = minute.rejections_left_out, 0
    address = request.META.get("REMOTE_ADDR", "")
    subject = key_id_in(credential) or "(no key)"
    with suppress(BackendUnavailable):
        await audit.commit_event(
            audit.event(address, "credential.reject", subject, earlier_ones_left_out=left_out)
        )


class _LastUses:
    """Writes the times of last use at intervals, so that many callers cause few queries."""

    def __init__(self) -> None:
        self._waiting: set[str] = set()
        self._writing = False

    def add(self, key_id: str) -> None:
        self._waiting.add(key_id)
        if not self._writing:
            self._writing = True
            background.spawn(self._write_all())

    async def _write_all(self) -> None:
        try:
            while self._waiting:
                used, self._waiting = self._waiting, set()
                clients = {one for one in used if one.startswith(CLIENT_PREFIX)}
                await _mark_used("acl_key", used - clients)
                await _mark_used("sign_in_clientconnection", clients)
                with suppress(TimeoutError):
                    await asyncio.wait_for(background.stopping.wait(), LAST_USE_INTERVAL_S)
        finally:
            self._writing = False


async def _mark_used(table: str, key_ids: set[str]) -> None:
    sql = f"""
        UPDATE {table} SET last_used_at = now()
        WHERE id IN (SELECT id FROM {table} WHERE id = ANY(%s::text[]) FOR UPDATE SKIP LOCKED)
    """
    if key_ids:
        await postgres.rows(sql, [key_id.removeprefix(CLIENT_PREFIX) for key_id in key_ids])


async def wait_for_call(
    request: HttpRequest, config: Snapshot, caller: Caller, call_id: str, seconds: float
) -> tuple[Snapshot, Caller, Call]:
    """Wait for a stored call to end. Access may end meanwhile, so this authenticates again."""
    stored = await polling.find(config, caller, call_id)
    if stored.pending and seconds:
        await polling.wait_until_ended(stored, seconds)
        named_session = caller.named_session
        config, again = await authenticate(request)
        # An MCP request may have named its chain in its body, and not in a header.
        caller = replace(again, restrictions=caller.restrictions, delegation=caller.delegation)
        caller = await sign_in.confirm(config.policy, caller) or again
        caller = caller.naming(named_session)
        stored = await polling.find(config, caller, call_id)
    return config, caller, stored
