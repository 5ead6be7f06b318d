"""Replaying past calls against a draft configuration, to find the verdicts that would change."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, TypeVar

from django.db import transaction

from acl.callers import SignIn
from acl.policy import CompiledRule
from gateway import snapshot
from gateway.checks.labels import sessions_of
from gateway.simulation import history
from gateway.simulation.evaluate import (
    REFUSALS,
    UNCERTAIN,
    Evaluation,
    PerCallEvaluator,
    Verdict,
    evaluate_call,
    evaluate_signature,
)
from gateway.simulation.history import CallSignature, NamedSession, PastCall, Period
from gateway.simulation.session_labels import SessionLabels
from gateway.snapshot import Snapshot
from registry.actions import config_transaction

Result = TypeVar("Result")

SAMPLES = 3
_MOST_SEVERE_FIRST = [*REFUSALS, Verdict.ALLOWED, Verdict.APPROVAL, *UNCERTAIN]


class HandlingChange(NamedTuple):
    """A label, redaction or hook that the draft adds to a call or lifts from it."""

    is_added: bool
    # A rule's key, such as `redact`, and one of its values.
    key: str
    value: str
    is_certain: bool


@dataclass
class Difference:
    agent: str
    name: str
    today: Verdict
    draft: Verdict
    # The draft's rule that decided.
    rule: str
    calls: int = 0
    samples: list[str] = field(default_factory=list)


@dataclass
class Replay:
    calls: int = 0
    _handling: Counter[HandlingChange] = field(default_factory=Counter)
    _found: dict[tuple[str, str, Verdict, Verdict, str], Difference] = field(default_factory=dict)

    @property
    def differences(self) -> list[Difference]:
        return sorted(
            self._found.values(),
            key=lambda one: (_MOST_SEVERE_FIRST.index(one.draft), -one.calls, one.agent, one.name),
        )

    @property
    def totals(self) -> dict[Verdict, int]:
        """How many calls the draft moves to each verdict."""
        totals: Counter[Verdict] = Counter()
        for difference in self.differences:
            totals[difference.draft] += difference.calls
        return dict(totals)

    @property
    def handling(self) -> list[tuple[HandlingChange, int]]:
        """Each change with its number of calls, beginning with what is lifted."""
        return sorted(self._handling.items())

    @property
    def unchanged(self) -> int:
        """How many calls keep their verdict."""
        return self.calls - sum(difference.calls for difference in self._found.values())

    def add(
        self,
        signature: CallSignature,
        today: Evaluation,
        draft: Evaluation,
        calls: int,
        ids: Iterable[str],
    ) -> None:
        if today.controls != draft.controls:
            for change in _handling_changes(today, draft):
                self._handling[change] += calls
        if today.verdict is draft.verdict and draft.verdict not in UNCERTAIN:
            return
        key = signature.agent, signature.name, today.verdict, draft.verdict, draft.rule
        if (difference := self._found.get(key)) is None:
            difference = self._found[key] = Difference(*key)
        difference.calls += calls
        if len(difference.samples) < SAMPLES:
            difference.samples = [*difference.samples, *ids][:SAMPLES]


def load_draft(
    change: Callable[[], Result], known: Snapshot | None = None
) -> tuple[Result, Snapshot, Snapshot]:
    """Make a change and roll it back. Returns its result, and the snapshots before and after."""
    with transaction.atomic(), config_transaction():
        today = snapshot.load(known)
        result = change()
        draft = snapshot.load(today)
        transaction.set_rollback(True)
    return result, today, draft


def replay(
    today: Snapshot,
    draft: Snapshot,
    period: Period,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Replay:
    """`progress` is called regularly with the number of calls done and their total."""

    @lru_cache(maxsize=65536)
    def sides_of(signature: CallSignature) -> _Sides:
        return _Sides.of(evaluate_signature(today, signature), evaluate_signature(draft, signature))

    result, pairs = Replay(), Counter[tuple[str, str]]()
    uses_labels = {side.policy.rule_index.uses_labels for side in (today, draft)}
    reads_labels, labels_matter = False, len(uses_labels) > 1
    for group in history.groups(period):
        result.calls += group.calls
        sides = sides_of(group.signature)
        reads_labels |= sides.reads_labels
        labels_matter |= sides.differ and (sides.reads_labels or sides.adds_labels)
        if isinstance(sides.old, Evaluation) and isinstance(sides.new, Evaluation):
            result.add(group.signature, sides.old, sides.new, group.calls, group.samples)
        elif sides.differ:
            pairs[group.signature.agent, group.signature.name] += group.calls

    if any(uses_labels) and reads_labels and labels_matter:
        total, compared = result.calls, _with_labels(today, draft, period, sides_of)
    else:
        total, compared = pairs.total(), _without_labels(period, pairs, sides_of)
    for done, comparison in enumerate(compared, 1):
        if comparison:
            call, before, after = comparison
            result.add(call.signature, before, after, 1, [call.id])
        if done <= total and (total - done) % 10_000 == 0:
            progress(result.calls - total + done, result.calls)
    return result


class _Sides(NamedTuple):
    """What today's configuration and the draft make of the calls with one signature."""

    old: Evaluation | PerCallEvaluator
    new: Evaluation | PerCallEvaluator
    # Whether they may treat a call differently even if its session has the same labels.
    differ: bool
    # Whether either has to see each call.
    per_call: bool
    reads_labels: bool
    adds_labels: bool

    @classmethod
    def of(cls, old: Evaluation | PerCallEvaluator, new: Evaluation | PerCallEvaluator) -> "_Sides":
        differ = old != new
        evaluators = [side for side in (old, new) if isinstance(side, PerCallEvaluator)]
        if len(evaluators) == 2:
            differ = evaluators[0].inputs != evaluators[1].inputs
        reads_labels = any(one.reads_labels for one in evaluators)
        adds_labels = any(r.spec.label or r.spec.hook for r in (*old.controls, *new.controls))
        return cls(old, new, differ, bool(evaluators), reads_labels, adds_labels)


# A call with its two evaluations, or None if it cannot differ or was counted with its group.
_Comparison = tuple[PastCall, Evaluation, Evaluation] | None


def _without_labels(
    period: Period, pairs: Collection[tuple[str, str]], sides_of: Callable[[CallSignature], _Sides]
) -> Iterator[_Comparison]:
    for call in history.calls(period, pairs):
        if (sides := sides_of(call.signature)).per_call and sides.differ:
            yield call, evaluate_call(call, sides.old), evaluate_call(call, sides.new)


def _with_labels(
    today: Snapshot, draft: Snapshot, period: Period, sides_of: Callable[[CallSignature], _Sides]
) -> Iterator[_Comparison]:
    """Every call is read, since each one keeps its session's labels from lapsing."""
    agents = draft.policy.agents | today.policy.agents

    @lru_cache(maxsize=65536)
    def keys_of(
        signature: CallSignature, bound: tuple[str | None, ...], named: NamedSession
    ) -> tuple[str, ...]:
        if (agent := agents.get(signature.agent)) is None:
            return ()
        caller = signature.caller(agent, bound)
        if named.connection is not None:
            caller = caller.restricted(sign_in=SignIn(named.connection))
        return tuple(session.key for session in sessions_of(caller, named.id))

    events = history.label_events(period)
    old, new = SessionLabels(today, events), SessionLabels(draft, events)
    for call, named, ending in history.calls_in_order(period):
        sides, keys = sides_of(call.signature), keys_of(call.signature, call.bound, named)
        had, has = old.at_start(keys, call.time), new.at_start(keys, call.time)
        may_differ = sides.per_call and (sides.differ or (sides.reads_labels and had != has))
        if may_differ or sides.adds_labels:
            before = evaluate_call(call, sides.old, had)
            after = evaluate_call(call, sides.new, has) if may_differ or sides.differ else before
        else:
            before = after = Evaluation(Verdict.ALLOWED)
        old.record(call.id, keys, before, ending)
        new.record(call.id, keys, after, ending)
        yield (call, before, after) if may_differ else None


@lru_cache(maxsize=4096)
def _handling_changes(today: Evaluation, draft: Evaluation) -> list[HandlingChange]:
    def demands(rules: Iterable[CompiledRule]) -> set[tuple[str, str]]:
        listed = (item for rule in rules for item in rule.spec.controls.items())
        return {(key, value) for key, values in listed for value in values}

    if draft.verdict in REFUSALS:
        return []
    changes = []
    for is_added, having, lacking in (False, today, draft), (True, draft, today):
        certain = demands(having.controls - having.doubtful)
        for demand in demands(having.controls) - demands(lacking.controls):
            changes.append(HandlingChange(is_added, *demand, demand in certain))
    return changes
