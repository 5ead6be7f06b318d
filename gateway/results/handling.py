"""Working out what the rules demand of a call's data: its labels, and what is redacted from it."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import UNSET

from acl import decision
from acl.callers import Caller
from acl.hooks.compiled import hooks_at
from acl.policy import CompiledRule
from gateway.checks import labels
from gateway.invocation import Invocation
from gateway.models import Blob, Call
from gateway.outcomes import NO_HANDLING, Code, Handling, Outcome
from gateway.results import result_conditions
from gateway.snapshot import Snapshot
from registry import conditions
from runtime import large_json
from runtime.offload import LimitExceeded
from runtime.orm_threads import run_orm


def before_result(call: Invocation) -> Handling:
    """For data that leaves before the whole result is known. A condition on it then applies."""
    return _of_rules(call.checks.controls)


async def of_result(call: Invocation, outcome: Outcome) -> Handling:
    """A condition on the result is evaluated for a success. For an error, it applies."""
    rules = call.checks.controls
    if outcome.code == 0 and any(map(_waits_for_result, rules)):
        return _of_rules(await _applying(call, outcome.data))
    return _of_rules(rules)


def needs_whole_result(call: Invocation) -> bool:
    """Whether no chunk or question may leave, since a hook may have to see it first."""
    return bool(hooks_at(call.snapshot.hooks, call.checks.controls, "result"))


def may_quote_upstream(outcome: Outcome) -> bool:
    """An error with no body may still have a gRPC server's or an agent's words in its message."""
    if outcome.error and outcome.error.details.get("unreachable"):
        return False
    codes = Code.UPSTREAM_ERROR, Code.OUTCOME_UNKNOWN
    return outcome.has_upstream_data or any(map(outcome.has_code, codes))


async def attach(call: Invocation, outcome: Outcome) -> None:
    """Record it on the outcome of a call that was sent, and on that call's files."""
    may_demand = call.checks.controls or call.file_labels or call.tool.connector.calls_back
    if not (may_demand and may_quote_upstream(outcome)):
        return
    handling = await of_result(call, outcome)
    if outcome.handling:
        handling |= outcome.handling
    if call.file_labels or call.tool.connector.calls_back:
        handling |= await _from_inputs(call)
    if handling.redacts:
        handling = msgspec.structs.replace(handling, is_chunks=call.result_is_chunks)
    outcome.handling = UNSET if handling == NO_HANDLING else handling
    if call.kept_files and handling != before_result(call):
        files = Blob.objects.filter(pk__in=call.kept_files)
        await run_orm(lambda: files.update(handling=msgspec.to_builtins(handling)))


async def attach_to_upload(snapshot: Snapshot, caller: Caller, blob: Blob) -> None:
    """An upload may hold whatever its session had read by the time its last byte arrived."""
    if not snapshot.policy.rule_index.uses_labels:
        return
    sessions = labels.sessions_of(caller, caller.named_session)
    if words := frozenset([word for one in sessions for word in await labels.read_again(one)]):
        blob.handling = msgspec.to_builtins(Handling(words))
        await run_orm(lambda: blob.save(update_fields=["handling"]))


def of_blob(blob: Blob) -> Handling:
    return msgspec.convert(blob.handling, Handling)


def demanded_now(snapshot: Snapshot, caller: Caller, stored: Call | Blob) -> Handling:
    """What today's rules demand of stored data, whatever the arguments of its call were."""
    roles = caller.agent.roles_in(caller.restrictions.session_id or stored.session_id)
    matches = snapshot.policy.rule_index.matches(roles, None, stored.capability, None)
    if not (stored.capability and matches.controls):
        return NO_HANDLING
    return _of_rules(r for r in matches.for_groups(caller.groups).controls if r.when is None)


async def _from_inputs(call: Invocation) -> Handling:
    """An agent's answer may hold whatever it read, which is in its chain's session by now."""
    if not (call.tool.connector.calls_back and call.snapshot.policy.rule_index.uses_labels):
        return Handling(call.file_labels)
    root = labels.sessions_of(call.caller, call.session_id)[0]
    return Handling(call.file_labels.union(await labels.read_again(root)))


def _waits_for_result(rule: CompiledRule) -> bool:
    return rule.when is not None and conditions.reads_result(rule.when)


async def _applying(call: Invocation, data: Any) -> list[CompiledRule]:
    controls, agent = call.checks.controls, call.caller.agent.id
    facts = {
        when: decision.facts_for(
            when, call.caller, call.roles, call.tool, call.arguments, call.labels
        )
        for when in (rule.when or "" for rule in controls if _waits_for_result(rule))
    }
    try:
        unmet = await large_json.run(
            agent, large_json.size_of(data), result_conditions.unmet, data, facts
        )
    except LimitExceeded:
        unmet = set()
    return [rule for rule in controls if rule.when not in unmet]


def _of_rules(rules: Iterable[CompiledRule]) -> Handling:
    return _combined(tuple(rules))


@lru_cache(maxsize=4096)
def _combined(rules: tuple[CompiledRule, ...]) -> Handling:
    return Handling(
        frozenset(word for rule in rules for word in rule.spec.label),
        frozenset(kind for rule in rules for kind in rule.spec.redact),
        frozenset(name for rule in rules for name in rule.spec.redact_fields),
    )
