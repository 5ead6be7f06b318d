"""What one configuration would decide about past calls, by the pipeline's own checks."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

from acl import decision
from acl.callers import Caller
from acl.policy import CompiledRule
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
from registry.conditions import reads_labels, reads_result

# Each combination of the labels that are in doubt is tried, so their number is limited.
MAX_DOUBTFUL_LABELS = 5


class Verdict(StrEnum):
    ALLOWED = "allowed"
    APPROVAL = "needs approval"
    DENIED = "denied"
    INVALID = "invalid arguments"
    ABSENT = "absent"
    # Only for a past call, when the answer depends on a value that the audit log masked.
    UNDETERMINED = "cannot tell"
    # Only for a past call, when the answer depends on a label that its session may have had.
    MAY_NEED_APPROVAL = "may need approval"
    MAY_BE_DENIED = "may be denied"

    @classmethod
    def of(cls, result: CheckResult) -> "Verdict":
        if result.failure is None:
            return cls.APPROVAL if result.requirements else cls.ALLOWED
        by_code = {Code.DENIED: cls.DENIED, Code.NOT_FOUND: cls.ABSENT}
        return by_code.get(result.failure.code, cls.INVALID)


REFUSALS = (Verdict.DENIED, Verdict.INVALID, Verdict.ABSENT)
UNCERTAIN = (Verdict.MAY_BE_DENIED, Verdict.MAY_NEED_APPROVAL, Verdict.UNDETERMINED)


class Evaluation(NamedTuple):
    verdict: Verdict
    # The rule that decided.
    rule: str = ""
    # The restricting rules that may apply, and those among them of which the log cannot tell.
    controls: frozenset[CompiledRule] = frozenset()
    doubtful: frozenset[CompiledRule] = frozenset()


class KnownLabels(NamedTuple):
    certain: frozenset[str] = frozenset()
    # It includes the certain ones.
    possible: frozenset[str] = frozenset()

    def __or__(self, other: "KnownLabels") -> "KnownLabels":
        return KnownLabels(self.certain | other.certain, self.possible | other.possible)


NO_LABELS = KnownLabels()


@dataclass(frozen=True, slots=True, eq=False)
class PerCallEvaluator:
    """For calls with one signature, whose verdict depends on their arguments, labels or time."""

    template: Invocation
    reads_labels: bool

    @property
    def controls(self) -> frozenset[CompiledRule]:
        """The restricting rules that may apply."""
        return frozenset(self.template.checks.matches.controls)

    @property
    def inputs(self) -> tuple[object, ...]:
        """Two evaluators with the same inputs agree on every call."""
        call = self.template
        agent, tool = call.caller.agent.spec, call.tool
        of_tool = tool.terms, tool.spec.resources, tool.spec.aliases
        return call.checks.matches, call.roles, agent.profile, agent.resource_hint, of_tool

    def evaluate(self, past: PastCall, labels: KnownLabels) -> Evaluation:
        if not (self.reads_labels and (doubtful := sorted(labels.possible - labels.certain))):
            return self._with_labels(past, labels.certain)
        if len(doubtful) > MAX_DOUBTFUL_LABELS:
            return Evaluation(Verdict.UNDETERMINED, "", self.controls, self.controls)
        return _any_of(
            [
                self._with_labels(past, labels.certain.union(more))
                for size in range(len(doubtful) + 1)
                for more in combinations(doubtful, size)
            ]
        )

    def _with_labels(self, past: PastCall, labels: frozenset[str]) -> Evaluation:
        template, tool = self.template, self.template.tool
        caller = past.signature.caller(template.caller.agent, past.bound)
        if (final := _final_arguments(past, tool, caller)) is None:
            return Evaluation(Verdict.INVALID)
        known = final if isinstance(final, dict) else {}
        call = Invocation(template.snapshot, caller, template.request, template.roles)
        evaluate = decision.condition_evaluator(caller, call.roles, tool, known, labels, past.time)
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
            matches, own = worst.matches, tool.spec.approval_policy
            allows = {rule.when for rule in matches.allows}
            denies = {rule.when for rule in matches.denies}
            waivers = {rule.when for rule in matches.waivers}
            holds = {rule.when for rule in matches.controls if rule.spec.require_approval}
            holds.add(own.when if own else None)
            for true, false in (allows, denies), (allows | waivers, denies | holds):
                results.append(check(evaluate=partial(assuming, true, false)))
        outside = filter(None, (result.argument_outside_hint for result in results))
        hides_resource = any(masked_conditions.is_masked_at(final, (name,)) for name in outside)
        if hides_resource or len(set(map(Verdict.of, results))) > 1:
            rules = frozenset(rule for result in results for rule in result.controls)
            return Evaluation(Verdict.UNDETERMINED, "", rules, rules)
        # The rule to name is the one that decides even when the hidden values go against it.
        return _evaluation(results[-1] if worst.failure else worst, undetermined)


def evaluate_signature(
    snapshot: Snapshot, signature: CallSignature
) -> Evaluation | PerCallEvaluator:
    """The evaluation of every call with this signature, or else an evaluator for each call."""
    if (agent := snapshot.policy.agents.get(signature.agent)) is None:
        return Evaluation(Verdict.DENIED, AGENT_OFF)
    caller, request = signature.caller(agent), Request("replay", signature.name)
    if refusal := sign_in.refusal(caller):
        return Evaluation(Verdict.DENIED, refusal)
    call = Invocation(snapshot, caller, request, signature.roles(agent))
    conditions: list[str] = []
    call.checks = sequence.run(call, validated={}, evaluate=conditions.append)
    if conditions or call.checks.argument_outside_hint:
        return PerCallEvaluator(call, _reads_labels(call))
    return _evaluation(call.checks)


def evaluate_call(
    past: PastCall, of_signature: Evaluation | PerCallEvaluator, labels: KnownLabels = NO_LABELS
) -> Evaluation:
    if isinstance(of_signature, PerCallEvaluator):
        return of_signature.evaluate(past, labels)
    return of_signature


def _reads_labels(call: Invocation) -> bool:
    matches, own = call.checks.matches, call.tool.spec.approval
    rules = matches.allows + matches.denies + matches.controls + matches.waivers
    conditions = [own.when if own else None, *(rule.when for rule in rules)]
    return any(map(reads_labels, filter(None, conditions)))


def _any_of(cases: list[Evaluation]) -> Evaluation:
    """What is known of a call if any one of these may be its evaluation."""
    verdicts = {case.verdict for case in cases}
    if len(verdicts) == 1:
        verdict = strictest = cases[0].verdict
    elif Verdict.UNDETERMINED in verdicts:
        verdict = strictest = Verdict.UNDETERMINED
    elif Verdict.DENIED in verdicts:
        verdict, strictest = Verdict.MAY_BE_DENIED, Verdict.DENIED
    else:
        verdict, strictest = Verdict.MAY_NEED_APPROVAL, Verdict.APPROVAL
    rule = next(case.rule for case in cases if case.verdict is strictest)
    controls = frozenset.union(*(case.controls for case in cases))
    certain = frozenset.intersection(*(case.controls - case.doubtful for case in cases))
    return Evaluation(verdict, rule, controls, controls - certain)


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


def _evaluation(result: CheckResult, undetermined: Collection[str] = ()) -> Evaluation:
    """`undetermined` has the conditions that read a masked value."""
    verdict = Verdict.of(result)
    holding = next((one.rule for one in result.requirements if one.rule), "")
    decided_by = "" if verdict is Verdict.ABSENT else holding or result.waiver or result.rule
    if not result.controls:
        return Evaluation(verdict, decided_by)
    doubtful = frozenset(
        rule
        for rule in result.controls
        if rule.when and (rule.when in undetermined or reads_result(rule.when))
    )
    return Evaluation(verdict, decided_by, frozenset(result.controls), doubtful)
