"""Evaluating a condition for every call at once, with the arguments, user and time unknown.

An unknown fact is left out, so reading it is an error. CEL returns a value despite an error only if
that operand could not have changed it. A result that is true or false is therefore certain.
"""

from functools import lru_cache
from itertools import combinations
from typing import Any

from acl import decision
from acl.callers import Caller
from acl.decision import Evaluator
from registry import conditions
from registry.catalogue import Tool
from runtime import jsontext

# Each combination is tried. With more unknown labels, the whole session counts as unknown.
MAX_UNKNOWN_LABELS = 6


def evaluator(
    caller: Caller,
    roles: frozenset[str],
    tool: Tool,
    present: frozenset[str],
    possible: frozenset[str],
) -> Evaluator:
    """The session has the `present` labels, and may have any others. Rules add the `possible`."""

    def evaluate(condition: str) -> bool | None:
        facts = decision.facts_for(condition, caller, roles, tool, {}, ())
        known: dict[str, Any] = {key: facts[key] for key in ("capability", "agent") if key in facts}
        if "groups" in facts and not caller.restrictions.sign_in:
            known["groups"] = []
        return _certain_value(condition, jsontext.dumps(known), present, possible)

    return evaluate


@lru_cache(maxsize=16384)
def _certain_value(
    condition: str, known: bytes, present: frozenset[str], possible: frozenset[str]
) -> bool | None:
    facts: dict[str, Any] = jsontext.loads(known)
    named = {label for label in possible if label in condition}
    unknown = named.union(conditions.labels_read(condition)[0]) - present
    if "session" not in condition or len(unknown) > MAX_UNKNOWN_LABELS:
        return conditions.evaluate(condition, facts)
    values = {
        conditions.evaluate(condition, facts | {"session": {"labels": [*present, *some, *others]}})
        for size in range(len(unknown) + 1)
        for some in combinations(unknown, size)
        for others in {frozenset(), possible - present - unknown}
    }
    return values.pop() if len(values) == 1 else None
