"""Cost budgets. They are kept in Postgres, since losing one would let an agent overspend."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

from gateway import outcomes
from gateway.invocation import Invocation
from gateway.outcomes import NO_DATA, Code, Outcome
from runtime import postgres
from runtime.batching import batched
from runtime.errors import BackendUnavailable
from runtime.tracing import traced

# Rows are locked in the order of their keys, so that two processes cannot deadlock.
_LOCK = """
    INSERT INTO gateway_spend (key, spent, updated_at)
    SELECT key, 0, now() FROM unnest(%s::text[]) AS key ORDER BY key COLLATE "C"
    ON CONFLICT (key) DO UPDATE SET updated_at = now()
    RETURNING key, spent
"""
_SAVE = """
    UPDATE gateway_spend SET spent = (%s::jsonb ->> key)::numeric WHERE key = ANY(%s::text[])
"""


@dataclass(frozen=True, slots=True)
class _Charge:
    amount: Decimal
    # For each budget, the most that may be spent from it; None for a refund.
    limits: dict[str, Decimal | None]


@traced("budget")
async def charge(call: Invocation) -> Outcome | None:
    """Take the cost from every budget of the call, or take nothing and return the refusal."""
    tool = call.tool
    if not tool.spec.cost or not (budgets := limits(call)):
        return None
    most: dict[str, Decimal | None] = {key: _exact(limit) for key, limit in budgets.items()}
    if (exceeded := await _apply(_Charge(_exact(tool.spec.cost), most))) is None:
        call.charged = list(budgets)
        return None
    period = exceeded.partition(":")[0]
    return outcomes.failure(
        Code.BUDGET_EXCEEDED,
        f"'{tool.name}' was not called: it costs {tool.spec.cost:g}, more than is left of the "
        f"budget for this {period}. Calling again will not help. {NO_DATA}",
        budget=period,
    )


async def refund(call: Invocation) -> None:
    """Give back the cost of a call that was neither stored nor sent."""
    if call.charged:
        with suppress(BackendUnavailable):  # The budget then stays too low, which is safe.
            await _apply(_Charge(-_exact(call.tool.spec.cost), dict.fromkeys(call.charged)))


def limits(call: Invocation) -> dict[str, float]:
    """Each budget that the call falls under, with the most that may be spent from it."""
    agent, token = call.caller.agent, call.caller.restrictions
    today = datetime.fromtimestamp(call.started, UTC).date()
    own: dict[str, float | None] = {}
    if budget := agent.spec.cost_budget:
        own[f"day:{agent.id}:{today}"] = budget.per_day
        # A day's calls that name no session count as one session, so they have a limit too.
        own[f"session:{agent.id}:{call.counted_session(today)}"] = budget.per_session
    if token.token_id:
        task = f"session:{token.session_id}" if token.session_id else f"token:{token.token_id}"
        own[f"session:narrowed:{agent.id}:{task}"] = token.budget_per_session
        own[f"day:narrowed:{agent.id}:{today}:{task}"] = token.budget_per_day
    inherited = token.chain.budgets if token.chain else {}
    return inherited | {key: limit for key, limit in own.items() if limit is not None}


def _exact(amount: float) -> Decimal:
    return Decimal(str(amount))


@batched
async def _apply(charges: list[_Charge]) -> list[str | None]:
    """For each charge, the budget that it would exceed, if any."""
    keys = list({key for charge in charges for key in charge.limits})
    async with postgres.connection("budgets") as statements, statements.transaction():
        spent: dict[str, Decimal] = dict(await statements.rows(_LOCK, keys))
        answers = [_spend(spent, charge) for charge in charges]
        await statements.rows(_SAVE, postgres.json_batch(spent), keys)
    return answers


def _spend(spent: dict[str, Decimal], charge: _Charge) -> str | None:
    for key, limit in charge.limits.items():
        if limit is not None and spent[key] + charge.amount > limit:
            return key
    for key in charge.limits:
        spent[key] += charge.amount
    return None
