"""All that the seed decides: which calls are made, how, and what is killed among them."""

from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import pairwise
from random import Random

# In the order in which they can start.
PARTS = "postgres", "redis", "worker", "web"
TENANTS = "acme", "globex"


class Kind(StrEnum):
    SYNCHRONOUS = "synchronous"
    BACKGROUND = "background"
    APPROVED = "approved"
    STOCK_MCP = "stock MCP"


class Proof(StrEnum):
    """How a capability shows that its write took effect."""

    NONE = "none"
    EVIDENCE = "evidence"
    CONFIRM = "confirm"


@dataclass(frozen=True)
class Order:
    """One thing that a client wants done once."""

    # Its message id and its argument. Two tenants' orders share one.
    reference: str
    kind: Kind
    proof: Proof
    sent_twice_at_once: bool = False
    hangs_up_first: bool = False
    approved_twice_at_once: bool = False
    # Whether the upstream is an MCP tool, which can fail after it has acted.
    by_tool: bool = False
    tenant: str = ""

    @property
    def id(self) -> str:
        """Also its trace id."""
        return f"{self.reference}-{self.tenant}" if self.tenant else self.reference


@dataclass(frozen=True)
class Stage:
    """A stream of orders, in the middle of which `victims` are killed together."""

    orders: list[Order]
    victims: list[str]
    # The share of the orders that is under way by then.
    kill_after: float
    down_s: float
    flushes_redis: bool


def stages(seed: int, calls: int, kills: int) -> list[Stage]:
    rng = Random(seed)
    orders = [order for number in range(calls) for order in _orders(rng, number)][:calls]
    planned = crashes(rng, kills)
    bounds = pairwise(calls * number // len(planned) for number in range(len(planned) + 1))
    return [
        Stage(orders[start:end], victims, rng.uniform(0.4, 0.9), rng.uniform(0, 1.5), n % 3 == 0)
        for n, (victims, (start, end)) in enumerate(zip(planned, bounds, strict=True))
    ]


def _orders(rng: Random, number: int) -> list[Order]:
    """One order, or the same one from each tenant."""
    order = Order(
        f"order-{number}",
        rng.choices(list(Kind), weights=(5, 3, 2, 1))[0],
        rng.choice(list(Proof)),
        sent_twice_at_once=rng.random() < 0.1,
        hangs_up_first=rng.random() < 0.05,
        approved_twice_at_once=rng.random() < 0.25,
    )
    if rng.random() < 0.15:
        return [replace(order, by_tool=True, proof=Proof.NONE)]
    # A `confirm` check looks an entry up by its reference, so it could not tell the tenants apart.
    if rng.random() < 0.1 and order.kind != Kind.STOCK_MCP and order.proof != Proof.CONFIRM:
        return [replace(order, tenant=tenant) for tenant in TENANTS]
    return [order]


def crashes(rng: Random, kills: int) -> list[list[str]]:
    """Every part is killed once before any is killed again. Sometimes several die together."""
    turns = [part for _ in range(0, kills, len(PARTS)) for part in rng.sample(PARTS, len(PARTS))]
    found: list[list[str]] = []
    for part in turns[:kills]:
        if found and part not in found[-1] and rng.random() < 0.15:
            found[-1].append(part)
        else:
            found.append([part])
    return found
