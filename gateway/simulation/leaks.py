"""Finding the agents that can read untrusted text and private data, then send with no approval.

When in doubt, a path counts as open. Each step may use other roles and groups than the one before,
since both can change while a session keeps its labels.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from typing import Literal

from acl.callers import CompiledAgent
from gateway.remote_agents.routes import target_of
from gateway.simulation.possible_calls import PossibleCall, PossibleCalls
from gateway.snapshot import Snapshot
from registry.catalogue import Tool

Kind = Literal["untrusted", "private", "send"]
Labels = frozenset[str]

LABELS: tuple[Kind, Kind] = ("untrusted", "private")
_NONE: Labels = frozenset()
# A label rule whose condition reads one of these may miss data, however sensitive that data is.
_NOT_ABOUT_DATA = re.compile(r"""(?<![\w.'"/-])(?:user|groups|now|session)\b""")


@dataclass(frozen=True)
class Step:
    kind: Kind
    call: PossibleCall
    # The calls to other agents that lead to it.
    through: tuple[PossibleCall, ...] = ()
    # For a read: the labels that the session is sure to gain.
    labels: Labels = _NONE

    @property
    def is_unlabelled(self) -> bool:
        """Whether it reads what its connector is said to hold, and may add no label for that."""
        return self.kind != "send" and self.kind not in self.labels

    @property
    def conditions(self) -> list[tuple[str, str]]:
        calls = (*self.through, self.call)
        found = [one for call in calls for one in call.access_conditions]
        if self.kind == "send":
            found += (one for call in calls for one in call.approval_conditions)
        return list(dict.fromkeys(found))


@dataclass(frozen=True)
class Leak:
    agent: str
    # Two reads and a send.
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class Report:
    leaks: list[Leak]
    undescribed: list[str]


def check(snapshot: Snapshot) -> Report:
    calls = PossibleCalls(snapshot)
    agents = sorted(snapshot.policy.enabled_agents.values(), key=lambda agent: agent.name)
    found = (_Search(snapshot, calls, agent).leak() for agent in agents)
    specs = (connector.spec for connector in snapshot.catalogue.connectors.values())
    undescribed = sorted(spec.name for spec in specs if spec.enabled and not spec.data_flow)
    return Report(list(filter(None, found)), undescribed)


def can_send(tool: Tool) -> bool:
    """Until a connector is described, its writes are taken to send data out."""
    flow = tool.connector.spec.data_flow
    sends = flow.sends if flow else "writes"
    return sends == "all" or (sends == "writes" and tool.effect != "read") or tool.takes_url


class _Search:
    """The search from one agent. The agents that it calls share its session and its person."""

    def __init__(self, snapshot: Snapshot, calls: PossibleCalls, root: CompiledAgent) -> None:
        self._agents, self._possible, self._root = snapshot.policy.agents, calls, root.name
        self._sign_in = tuple(root.spec.sign_in.groups) if root.spec.sign_in else ()
        self._calls = cache(self._find_calls)
        self._reads = cache(self._find_reads)
        self._send = cache(self._find_send)

    def leak(self) -> Leak | None:
        """A path that relies on no condition is preferred, since it is certainly open."""
        return min(
            self._leaks(),
            key=lambda leak: sum(len(step.conditions) for step in leak.steps),
            default=None,
        )

    def _leaks(self) -> Iterator[Leak]:
        """Both reads may be made at the same moment, so neither is judged by the other's labels."""
        reads = self._reads(self._root)
        for first, second in product(*([s for s in reads if s.kind == kind] for kind in LABELS)):
            if send := self._send(first.labels | second.labels):
                yield Leak(self._root, (first, second, send))

    def _find_calls(self, agent: str, labels: Labels) -> list[PossibleCall]:
        """The plainest come first, so that they become the examples."""
        found = self._possible.of_agent(self._agents[agent], self._sign_in, labels)
        return sorted(found, key=lambda call: len(call.access_conditions))

    def _find_reads(self, start: str) -> list[Step]:
        """One for each outcome. Approving a read does not approve a later send, so all count."""
        steps = [
            step
            for agent, through in _reachable(start, lambda agent: self._calls(agent, _NONE))
            for call in self._calls(agent, _NONE)
            for step in _as_reads(call, through)
        ]
        steps.sort(key=lambda step: (len(step.conditions), step.call.tool.effect != "read"))
        found: dict[tuple[Kind, Labels], Step] = {}
        for step in steps:
            found.setdefault((step.kind, step.labels), step)
        return list(found.values())

    def _find_send(self, labels: Labels) -> Step | None:
        steps = (
            Step("send", call, through)
            for agent, through in _reachable(self._root, partial(self._unapproved_hops, labels))
            for call in self._calls(agent, labels)
            if not call.needs_approval and can_send(call.tool)
        )
        return min(steps, key=lambda step: len(step.conditions), default=None)

    def _unapproved_hops(self, labels: Labels, agent: str) -> Iterator[PossibleCall]:
        """An agent that can gather a label by itself may be called before the session has it."""
        targets = {target_of(call.tool) for call in self._calls(agent, _NONE)}
        for target in sorted(filter(None, targets)):
            own = self._reads(target)
            # If it can gather both kinds, whoever approves the call has seen none of that data.
            alone = {step.kind for step in own} == set(LABELS)
            before = _NONE if alone else labels.difference(*(step.labels for step in own))
            for call in self._calls(agent, before):
                if target_of(call.tool) == target and (alone or not call.needs_approval):
                    yield call


def _reachable(
    start: str, calls_of: Callable[[str], Iterable[PossibleCall]]
) -> Iterator[tuple[str, tuple[PossibleCall, ...]]]:
    """Each agent that these calls lead to, with the shortest chain. The first is `start`."""
    chains: dict[str, tuple[PossibleCall, ...]] = {start: ()}
    waiting = [start]
    for agent in waiting:
        yield agent, chains[agent]
        for call in calls_of(agent):
            if (target := target_of(call.tool)) and target not in chains:
                chains[target] = (*chains[agent], call)
                waiting.append(target)


def _as_reads(call: PossibleCall, through: tuple[PossibleCall, ...]) -> Iterator[Step]:
    """A rule's condition on the arguments or the result says which data has its label."""
    flow, rules = call.tool.connector.spec.data_flow, call.label_rules
    certain = _NONE.union(*(rule.spec.label for rule, applies in rules if applies))
    for kind in LABELS:
        labelling = [rule for rule, _ in rules if kind in rule.spec.label]
        covered = kind in certain or any(
            not _NOT_ABOUT_DATA.search(rule.when or "") for rule in labelling
        )
        if flow and getattr(flow, kind) and not covered:
            yield Step(kind, call, through, certain)
        elif labelling:
            yield Step(kind, call, through, certain | {kind})
