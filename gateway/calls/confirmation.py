"""Asking a read capability whether a write took effect.

A check that reads the call's id or its result is specific to that call, so it proves the write.
Any other check could be met by another write. It proves this one only if it was false just before
this write was sent, and no other write with the same check has overlapped or followed it.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from enum import Enum, auto
from time import monotonic
from typing import Any

from gateway import outcomes
from gateway.calls import named_reads, read_paths
from gateway.execution.circuit_breaker import ConnectorGuard
from gateway.invocation import CONFIRM, Invocation
from gateway.models import Call
from gateway.outcomes import Outcome
from gateway.results import stored_parts
from registry.specs import Confirm
from runtime import jsontext, keyring, large_json, postgres
from runtime.errors import BackendUnavailable
from runtime.offload import LimitExceeded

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


async def check_before_sending(write: Invocation, stored: Call, guard: ConnectorGuard) -> None:
    """Record which check a write shares with others, and whether it is false before the write."""
    if (confirm := write.tool.spec.confirm) is None:
        return
    arguments, specific = await _arguments(write, confirm, None)
    if specific or arguments is None:
        return
    began = monotonic()
    seen = await named_reads.read(write, CONFIRM, confirm.capability, arguments, guard)
    was_unmet = await _is_unmet(write, confirm.expect, seen)
    age = timedelta(seconds=monotonic() - began) if was_unmet else None
    read = jsontext.sorted_dumps([confirm.capability, arguments])
    key = keyring.current().digest(b"check", read).hex()
    [(stored.unmet_at,)] = await postgres.rows(_NOTE_CHECK, key, age, stored.id)


async def check(write: Invocation, confirm: Confirm, stored: Call, result: Any) -> Finding:
    """Run a write's check after it was sent."""
    try:
        result = await stored_parts.load_part(result, stored.agent_id)
        arguments, specific = await _arguments(write, confirm, result)
        if arguments is None or not (specific or stored.unmet_at):
            return Finding.INCONCLUSIVE
        seen = await named_reads.read(write, CONFIRM, confirm.capability, arguments)
        # Asked after the read, so that it counts every write that the read could have seen.
        if not (specific or await postgres.rows(_IS_ALONE, stored.id)):
            return Finding.INCONCLUSIVE
    except BackendUnavailable:
        return Finding.NOT_YET
    met = await _evaluate(write, read_paths.is_met, seen.data, confirm.expect, write.arguments)
    if met is None:
        return Finding.INCONCLUSIVE
    return Finding.PROVED if met else Finding.NOT_YET


def confirmed(outcome: Outcome, by: str) -> Outcome:
    """The success that a write's outcome becomes when a check or a person proves it."""
    success = outcome if outcome.code == 0 else outcomes.success(result_in(outcome))
    success.metadata.confirmed_by, success.handling = by, outcome.handling
    return success


def result_in(outcome: Outcome) -> Any:
    """What the upstream answered to a write, if anything."""
    return outcome.error.details.get("result") if outcome.error else outcome.data


async def _arguments(
    write: Invocation, confirm: Confirm, result: Any
) -> tuple[dict[str, Any] | None, bool]:
    facts = confirm.arguments, write.arguments, write.call_id
    picked = await _evaluate(write, read_paths.check_arguments, result, *facts)
    arguments, specific = picked or (None, False)
    return large_json.unpacked(arguments), specific


async def _is_unmet(write: Invocation, expect: str, seen: Outcome) -> bool:
    """A 404 shows that the thing is absent. Any other error shows nothing."""
    if seen.error:
        return seen.error.details.get("upstream_status") in (404, 410)
    return bool(await _evaluate(write, read_paths.is_unmet, seen.data, expect, write.arguments))


async def _evaluate(write: Invocation, work: Callable[..., Any], data: Any, *more: Any) -> Any:
    """None if the data takes too much memory or time."""
    with suppress(LimitExceeded):
        return await large_json.transform(write.caller.agent.id, work, data, *more)
    return None
