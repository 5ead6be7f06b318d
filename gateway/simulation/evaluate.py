"""What one configuration would decide about past calls, by the pipeline's own checks."""

from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Any

from acl import decision
from acl.callers import Caller
from audit.masking import MASK, is_masked
from gateway.checks import arguments, sequence
from gateway.checks.authorization import AGENT_OFF
from gateway.invocation import CheckResult, Invocation, Request
from gateway.outcomes import Code
from gateway.simulation import masked_conditions, sign_in
from gateway.simulation.history import CallSignature, PastCall
from gateway.snapshot import Snapshot
from registry.arguments import InvalidArguments
from registry.catalogue import Tool


class Verdict(StrEnum):
    ALLOWED = "allowed"
    APPROVAL = "needs approval"
    DENIED = "denied"
    INVALID = "invalid arguments"
    ABSENT = "absent"
    # Only for a past call, when the answer depends on a value that the audit log masked.
    UNDETERMINED = "cannot tell"

    @classmethod
    def of(cls, result: CheckResult) -> "Verdict":
        if result.failure is None:
            return cls.APPROVAL if result.requirements else cls.ALLOWED
        by_code = {Code.DENIED: cls.DENIED, Code.NOT_FOUND: cls.ABSENT}
        return by_code.get(result.failure.code, cls.INVALID)


# A verdict, and the rule that decided it.
Evaluation = tuple[Verdict, str]


@dataclass(frozen=True, slots=True)
class PerCallEvaluator:
    """For calls with one signature, whose verdict depends on their arguments, user or time."""

    template: Invocation

    @property
    def inputs(self) -> tuple[object, ...]:
        """Two evaluators with the same inputs agree on every call."""
        call = self.template
        agent, tool = call.caller.agent.spec, call.tool
        of_tool = tool.terms, tool.spec.resources, tool.spec.aliases
        return call.checks.matches, call.roles, agent.profile, agent.resource_hint, of_tool

    def evaluate(self, past: PastCall) -> Evaluation:
        template, tool = self.template, self.template.tool
        caller = past.signature.caller(template.caller.agent, past.bound)
        if (final := _final_arguments(past, tool, caller)) is None:
            return Verdict.INVALID, ""
        known = final if isinstance(final, dict) else {}
        call = Invocation(template.snapshot, caller, template.request, template.roles)
        evaluate = decision.condition_evaluator(caller, call.roles, tool, known, (), past.time)
        check = partial(sequence.run, call, validated=known)
        if not is_masked(final):
            return _evaluation(check(evaluate=evaluate))

        # The verdict is certain only if the worst and the best hidden values give the same one.
        undetermined: set[str] = set()

        def assuming(true: set[str | None], false: set[str | None], condition: str) -> bool | None:
            guarded = masked_conditions.fail_on_masked_values(condition, final)
            if (value := evaluate(guarded)) is not None or guarded == condition:
                return value
            undetermined.add(condition)
            return False if condition in false else condition in true or None

        results = [worst := check(evaluate=partial(assuming, set(), set()))]
        if undetermined:
            allows = {rule.when for rule in worst.matches.allows}
            denies = {rule.when for rule in worst.matches.denies}
            approval = tool.spec.approval_policy
            for false in denies, denies | {approval.when if approval else None}:
                results.append(check(evaluate=partial(assuming, allows, false)))
        outside = filter(None, (result.argument_outside_hint for result in results))
        hides_resource = any(masked_conditions.is_masked_at(final, (name,)) for name in outside)
        if hides_resource or len(set(map(Verdict.of, results))) > 1:
            return Verdict.UNDETERMINED, ""
        # The rule to name is the one that decides even when the hidden values go against it.
        return _evaluation(results[-1] if worst.failure else worst)


def evaluate_signature(
    snapshot: Snapshot, signature: CallSignature
) -> Evaluation | PerCallEvaluator:
    """The evaluation of every call with this signature, or else an evaluator for each call."""
    if (agent := snapshot.policy.agents.get(signature.agent)) is None:
        return Verdict.DENIED, AGENT_OFF
    caller, request = signature.caller(agent), Request("replay", signature.name)
    if refusal := sign_in.refusal(caller):
        return Verdict.DENIED, refusal
    call = Invocation(snapshot, caller, request, signature.roles(agent))
    conditions: list[str] = []
    call.checks = sequence.run(call, validated={}, evaluate=conditions.append)
    if conditions or call.checks.argument_outside_hint:
        return PerCallEvaluator(call)
    return _evaluation(call.checks)


def evaluate_call(past: PastCall, of_signature: Evaluation | PerCallEvaluator) -> Evaluation:
    if isinstance(of_signature, PerCallEvaluator):
        return of_signature.evaluate(past)
    return of_signature


def _final_arguments(past: PastCall, tool: Tool, caller: Caller) -> Any:
    """The arguments as they would be sent. None if they are invalid, and a mask if unknown."""
    given = past.arguments
    if was_valid := past.prepared and isinstance(given, dict):
        if past.version == tool.version and not tool.spec.fixed:
            return given
        given = arguments.without_fixed(given, tool)
    has_masks = is_masked(given)
    # If some names are masked, a default could be filled in for an argument that was given.
    if not (has_masks and masked_conditions.is_masked_at(given, (), outline=True)):
        with suppress(InvalidArguments):
            prepared, _ = arguments.prepare(tool, given)
            return arguments.with_fixed(prepared, tool, caller)
    if was_valid:
        return arguments.with_fixed(given, tool, caller)
    return MASK if has_masks else None


def _evaluation(result: CheckResult) -> Evaluation:
    verdict = Verdict.of(result)
    return verdict, "" if verdict is Verdict.ABSENT else result.rule
