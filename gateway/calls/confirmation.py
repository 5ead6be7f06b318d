"""Asking a read capability whether a write took effect.

A check that reads the call's id or its result is specific to that call, so it proves the write.
Any other check could be met by another write. It proves this one only if it was false just before
this write was sent, and no other write with the same check has overlapped or followed it.
"""

from datetime import timedelta
from enum import Enum, auto
from functools import partial
from time import monotonic
from typing import Any

from gateway import outcomes
from gateway.calls import named_reads
from gateway.execution.circuit_breaker import ConnectorGuard
from gateway.invocation import CONFIRM, Invocation
from gateway.models import Call
from gateway.outcomes import Outcome
from registry.specs import Confirm
from runtime import jmespaths, jsontext, keyring, postgres
from runtime.errors import BackendUnavailable

_NOTE_CHECK = """
    UPDATE gateway_call SET check_key = %s, unmet_at = now() - %s::interval WHERE id = %s
    RETURNING unmet_at
"""
_OTHERS = "SELECT FROM gateway_call WHERE check_key = mine.check_key AND id <> mine.id AND"
_IS_ALONE = f"""
    SELECT 1 FROM gateway_call AS mine WHERE id = %s AND NOT EXISTS (
        {_OTHERS} state IN ('running', 'unknown')
        UNION ALL {_OTHERS} state IN ('succeeded', 'failed')
            AND may_have_applied AND finished_at >= mine.unmet_at
    )
"""


class Finding(Enum):
    PROVED = auto()
    # The check could prove the write, but does not show it at present.
    NOT_YET = auto()
    # Whatever the check shows, it says nothing about this write.
    INCONCLUSIVE = auto()


class _Reply(dict[str, Any]):
    """A check's reply, which notes whether an expectation reads any field that it has."""

    was_read = False

    def get(self, name: str, default: Any = None) -> Any:
        self.was_read |= name != "args" and name in self
        return super().get(name, default)


async def check_before_sending(write: Invocation, stored: Call, guard: ConnectorGuard) -> None:
    """Record which check a write shares with others, and whether it is false before the write."""
    if (confirm := write.tool.spec.confirm) is None:
        return
    arguments, specific = _arguments(write, confirm, None)
    if specific or arguments is None:
        return
    began = monotonic()
    seen = await named_reads.read(write, CONFIRM, confirm.capability, arguments, guard)
    was_unmet = _is_unmet(confirm.expect, seen, write.arguments)
    age = timedelta(seconds=monotonic() - began) if was_unmet else None
    read = jsontext.sorted_dumps([confirm.capability, arguments])
    key = keyring.current().digest(b"check", read).hex()
    [(stored.unmet_at,)] = await postgres.rows(_NOTE_CHECK, key, age, stored.id)


async def check(write: Invocation, confirm: Confirm, stored: Call, result: Any) -> Finding:
    """Run a write's check after it was sent."""
    arguments, specific = _arguments(write, confirm, result)
    if arguments is None or not (specific or stored.unmet_at):
        return Finding.INCONCLUSIVE
    try:
        seen = await named_reads.read(write, CONFIRM, confirm.capability, arguments)
        # Asked after the read, so that it counts every write that the read could have seen.
        if not (specific or await postgres.rows(_IS_ALONE, stored.id)):
            return Finding.INCONCLUSIVE
    except BackendUnavailable:
        return Finding.NOT_YET
    if _is_met(confirm.expect, [] if isinstance(seen.data, list) else {}, write.arguments):
        return Finding.INCONCLUSIVE  # An empty reply would meet it too, as with null == null.
    met = seen.code == 0 and _is_met(confirm.expect, seen.data, write.arguments)
    return Finding.PROVED if met else Finding.NOT_YET


def confirmed(outcome: Outcome, by: str) -> Outcome:
    """The success that a write's outcome becomes when a check or a person proves it."""
    success = outcome if outcome.code == 0 else outcomes.success(result_in(outcome))
    success.metadata.confirmed_by, success.handling = by, outcome.handling
    return success


def result_in(outcome: Outcome) -> Any:
    """What the upstream answered to a write, if anything."""
    return outcome.error.details.get("result") if outcome.error else outcome.data


def _arguments(
    write: Invocation, confirm: Confirm, result: Any
) -> tuple[dict[str, Any] | None, bool]:
    """The check's arguments, or None if one is missing, and whether they are this call's alone."""
    picked = partial(named_reads.pick_arguments, confirm.arguments, args=write.arguments)
    given = picked(result=result, call_id=write.call_id)
    return given, given != picked()


def _is_met(expect: str, data: Any, arguments: Any) -> bool:
    if isinstance(data, dict):
        data = data | {"args": arguments}
    return isinstance(data, dict | list) and bool(jmespaths.pick(expect, data))


def _is_unmet(expect: str, seen: Outcome, arguments: Any) -> bool:
    """A 404 shows that the thing is absent. An error, or a reply of another form, shows nothing."""
    if seen.error:
        return seen.error.details.get("upstream_status") in (404, 410)
    if isinstance(seen.data, dict):
        reply = _Reply(seen.data, args=arguments)
        return not jmespaths.pick(expect, reply) and reply.was_read
    return isinstance(seen.data, list) and not jmespaths.pick(expect, seen.data)
