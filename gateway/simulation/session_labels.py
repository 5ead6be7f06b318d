"""Working out again, under one configuration, the labels that each session had at each moment."""

import heapq
from collections.abc import Iterator
from datetime import datetime
from itertools import count
from typing import NamedTuple

from gateway.checks.labels import LIFETIME
from gateway.outcomes import Code
from gateway.simulation.evaluate import NO_LABELS, REFUSALS, Evaluation, KnownLabels, Verdict
from gateway.simulation.history import Ending, LabelEvent
from gateway.snapshot import Snapshot

_NOT_APPROVED = (Code.REJECTED, Code.EXPIRED, Code.SUPERSEDED, Code.CANCELLED)
_DENIED = (Code.DENIED, Code.NOT_FOUND)
_MAY_QUOTE_UPSTREAM = (Code.UPSTREAM_ERROR, Code.OUTCOME_UNKNOWN)


class _Arrival(NamedTuple):
    """Labels that reach a session when a call ends."""

    session: str
    labels: KnownLabels


class SessionLabels:
    """Give it the calls in the order of their start: first to `at_start`, and then to `record`."""

    def __init__(self, snapshot: Snapshot, events: list[LabelEvent]) -> None:
        self._in_use = snapshot.policy.rule_index.uses_labels
        # Each labelled session's labels, and the time of its last call.
        self._sessions: dict[str, tuple[KnownLabels, datetime]] = {}
        self._order = count()
        self._pending: list[tuple[datetime, int, LabelEvent | _Arrival]] = [
            (event.time, next(self._order), event) for event in events
        ]
        heapq.heapify(self._pending)
        # The labels of the calls that events name, and whether a hook saw each call.
        self._origins: dict[str, tuple[KnownLabels, bool] | None] = dict.fromkeys(
            event.call_id for event in events
        )

    def at_start(self, sessions: tuple[str, ...], time: datetime) -> KnownLabels:
        """The labels that a call sees. Along a chain, each session gets those of the other."""
        if not self._in_use:
            return NO_LABELS
        for moment, change in self._due(time):
            self._apply(change, moment)
        labels = NO_LABELS
        for session in sessions:
            labels |= self._of(session, time)
        if labels.possible:
            self._sessions.update(dict.fromkeys(sessions, (labels, time)))
        return labels

    def record(
        self, call_id: str, sessions: tuple[str, ...], evaluation: Evaluation, ending: Ending
    ) -> None:
        labels = _of_data(evaluation, ending) if evaluation.controls else NO_LABELS
        if call_id in self._origins:
            self._origins[call_id] = labels, any(rule.spec.hook for rule in evaluation.controls)
        for session in sessions if labels.possible else ():
            arrival = ending.time, next(self._order), _Arrival(session, labels)
            heapq.heappush(self._pending, arrival)

    def _due(self, time: datetime) -> Iterator[tuple[datetime, LabelEvent | _Arrival]]:
        while self._pending and self._pending[0][0] <= time:
            moment, _, change = heapq.heappop(self._pending)
            yield moment, change

    def _apply(self, change: LabelEvent | _Arrival, time: datetime) -> None:
        if isinstance(change, LabelEvent) and change.clears:
            self._sessions.pop(change.session, None)
            return
        labels = change.labels if isinstance(change, _Arrival) else self._of_event(change)
        if labels.possible:
            self._sessions[change.session] = self._of(change.session, time) | labels, time

    def _of_event(self, event: LabelEvent) -> KnownLabels:
        """An event shows that a session got a call's data, which may have other labels now."""
        if (origin := self._origins[event.call_id]) is None:  # The call is not being replayed.
            return KnownLabels(event.labels, event.labels)
        labels, has_hook = origin
        # The log does not say whether the hook or a rule of that time gave the label.
        return labels | KnownLabels(possible=event.labels) if has_hook else labels

    def _of(self, session: str, time: datetime) -> KnownLabels:
        labels, last_call = self._sessions.get(session, (NO_LABELS, time))
        return labels if time - last_call < LIFETIME else NO_LABELS


def _of_data(evaluation: Evaluation, ending: Ending) -> KnownLabels:
    possible = frozenset(word for rule in evaluation.controls for word in rule.spec.label)
    match _gets_data(evaluation.verdict, ending):
        case False:
            return NO_LABELS
        case None:
            return KnownLabels(possible=possible)
    rules = (rule for rule in evaluation.controls if rule not in evaluation.doubtful)
    return KnownLabels(frozenset(word for rule in rules for word in rule.spec.label), possible)


def _gets_data(verdict: Verdict, ending: Ending) -> bool | None:
    """Whether a call with this verdict gets data from its upstream. None if the log cannot tell."""
    if verdict in REFUSALS:
        return False
    is_sent = verdict is Verdict.ALLOWED or (verdict is Verdict.APPROVAL and ending.was_approved)
    if ending.had_data or ending.error_code in _DENIED:
        return is_sent or None
    if ending.was_held and (ending.error_code in _NOT_APPROVED or not ending.error_code):
        return verdict is not Verdict.APPROVAL and (is_sent or None)
    return None if ending.error_code in _MAY_QUOTE_UPSTREAM else False
