"""What labels promise, judged only by what clients received and what the upstream received.

A call must not be sent if its session has received data with all the labels that its rule reads.
It may be held only if its session has asked for such data. Between the two, as when a reply is
lost, either is right.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from bench.chaos.labels.plan import RULES, Route

DOWN_A_CHAIN, UP_A_CHAIN, LATE_APPROVAL = "down a chain", "up a chain", "approved too early"


class Receipt(NamedTuple):
    """How a session first got data with some label."""

    route: Route
    # How far along a chain of agents the receiver was. The first caller is at 0.
    depth: int


@dataclass
class Session:
    """The agents of a chain share the session of its first caller."""

    owner: str
    name: str
    asked_for: set[str] = field(default_factory=set)
    received: dict[str, Receipt] = field(default_factory=dict)


@dataclass
class Send:
    """A call that `rule` holds in a session with its labels. Nobody approves it for that rule."""

    id: str
    session: str
    rule: str
    depth: int
    # The session's state just before the call was released, and just after its answer.
    received: dict[str, Receipt]
    asked_for: frozenset[str] = frozenset()
    was_held: bool = False
    # Whether it was made earlier, and waited for an approval that its capability needs.
    had_waited: bool = False

    @property
    def must_be_held(self) -> bool:
        return RULES[self.rule] <= self.received.keys()

    @property
    def may_be_held(self) -> bool:
        return RULES[self.rule] <= self.asked_for


@dataclass
class History:
    sends: list[Send] = field(default_factory=list)
    # The ids of the sends that reached the upstream.
    arrivals: set[str] = field(default_factory=set)
    # The owner of each item of data.
    owners: dict[str, str] = field(default_factory=dict)
    # Each item that a client received, with that client's owner.
    deliveries: set[tuple[str, str]] = field(default_factory=set)
    internal_errors: list[str] = field(default_factory=list)
    kills: Counter[str] = field(default_factory=Counter)

    def violations(self) -> dict[str, list[object]]:
        found: dict[str, list[object]] = {
            "sent unapproved": [s for s in self.sends if s.must_be_held and s.id in self.arrivals],
            "held for another's labels": [
                send for send in self.sends if send.was_held and not send.may_be_held
            ],
            "given another's data": [
                (item, owner) for item, owner in self.deliveries if self.owners[item] != owner
            ],
            "internal error": list(self.internal_errors),
        }
        return {name: cases for name, cases in found.items() if cases}

    def outcomes(self) -> Counter[str]:
        return Counter(
            "sent" if send.id in self.arrivals else "held" if send.was_held else "failed"
            for send in self.sends
        )

    def holds_by_cause(self) -> Counter[str]:
        """The sends that were rightly held, by the way in which their labels had arrived."""
        causes: Counter[str] = Counter()
        for send in self.sends:
            if send.must_be_held and send.was_held:
                for receipt in map(send.received.__getitem__, RULES[send.rule]):
                    causes[receipt.route] += 1
                    causes[DOWN_A_CHAIN] += receipt.depth < send.depth
                    causes[UP_A_CHAIN] += receipt.depth > send.depth
                causes[LATE_APPROVAL] += send.had_waited
        return causes

    def gaps(self) -> list[str]:
        """The ways in which the run proves too little."""
        causes = self.holds_by_cause()
        wanted = *Route, DOWN_A_CHAIN, UP_A_CHAIN, LATE_APPROVAL
        found = [f"no call was held in the case '{cause}'" for cause in wanted if not causes[cause]]
        free = [send.id in self.arrivals for send in self.sends if not send.may_be_held]
        if sum(free) <= len(free) / 2:
            found.append("at most half of the calls that no rule holds were sent")
        return found
