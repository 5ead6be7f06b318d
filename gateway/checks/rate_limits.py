"""Rate limits: token buckets that every process shares through Redis."""

import asyncio
import math
from contextlib import suppress
from typing import Literal

import msgspec
from django.conf import settings

from acl.callers import Caller
from gateway import outcomes
from gateway.invocation import Invocation
from gateway.outcomes import NO_DATA, Code, Outcome, Refusal
from registry.catalogue import Tool
from runtime import jsontext, redis, resources
from runtime.batching import batched
from runtime.errors import BackendUnavailable
from runtime.tracing import traced

# Its Redis key, its capacity, and the tokens that it regains in a second.
Bucket = tuple[str, float, float]
# Which of a call's buckets is empty, counted from 1, and for how many seconds.
Shortfall = tuple[int, float]

# The braces put every bucket in one hash slot, which Redis Cluster requires of a script's keys.
KEY_PREFIX = "reach:{limit}:"
MAX_NESTED_CALLS = 1000
TRACE_MEMORY_S = 24 * 3600
_REDIS_WAIT_S = 0.5
_decode = msgspec.json.Decoder(list[Shortfall | None]).decode

# Each call takes a token from all of its buckets. If one is empty, it takes none, and is told
# which bucket it must wait for longest.
_TAKE = f"""
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local seen, taken, answers = {{}}, {{}}, {{}}
for position, buckets in ipairs(cjson.decode(ARGV[1])) do
  local answer = nil
  for index, bucket in ipairs(buckets) do
    local key, capacity, rate = unpack(bucket)
    if not seen[key] then
      local tokens, at = unpack(redis.call('HMGET', key, 'tokens', 'at'))
      tokens = at and tokens + math.max(0, now - at) * rate or capacity
      seen[key] = {{tokens = math.min(tokens, capacity), capacity = capacity, rate = rate}}
    end
    if seen[key].tokens < 1 then
      local wait = rate > 0 and (1 - seen[key].tokens) / rate or {TRACE_MEMORY_S}
      if not answer or wait > answer[2] then answer = {{index, wait}} end
    end
  end
  if not answer then
    for _, bucket in ipairs(buckets) do
      local held = seen[bucket[1]]
      held.tokens, taken[bucket[1]] = held.tokens - 1, held
    end
  end
  answers[position] = answer or cjson.null
end
for key, held in pairs(taken) do
  local until_full = held.rate > 0 and held.capacity / held.rate or {TRACE_MEMORY_S}
  redis.call('HSET', key, 'tokens', held.tokens, 'at', now)
  redis.call('EXPIRE', key, math.min(math.ceil(until_full) + 1, 1e9))
end
return cjson.encode(answers)
"""


@traced("limits")
async def take_tokens(call: Invocation) -> Outcome | None:
    """Take a token from every bucket of the call in one atomic step, or return the refusal."""
    tool = call.tool
    if not (buckets := _buckets(call, tool)):
        return None
    if (empty := await _take_all(buckets)) is None:
        call.trace_counter = _trace_key(call, tool) if tool.spec.max_calls_per_trace else None
        return None
    scope, wait = buckets[empty[0] - 1][0].split(":")[2], math.ceil(empty[1])
    if scope == "chain":
        return outcomes.chain_too_deep()
    if scope == "trace":
        advice = "It has been called as often as one task may; go on without it."
    else:
        advice = f"The {scope}'s rate limit was reached; try again in {wait} s."
    return outcomes.failure(
        Code.RATE_LIMITED,
        f"'{tool.name}' was not called. {advice} {NO_DATA}",
        retryable=scope != "trace",
        limit=scope,
        retry_after=wait,
    )


async def take_token_for(
    caller: Caller, work: Literal["search", "routing", "uploads", "result queries"]
) -> None:
    """Limit work that is not a call. Raises `Refusal`. While Redis is down, there is no limit."""
    if not (per_minute := settings.REACH_QUERIES_PER_MINUTE):
        return
    # Many people sign in as one agent, so each has a bucket.
    person = caller.restrictions.user if caller.is_person else ""
    bucket = f"{KEY_PREFIX}{work}:{caller.agent.name}:{person}", per_minute, per_minute / 60
    try:
        empty = await asyncio.wait_for(_take_all([bucket]), _REDIS_WAIT_S)
    except (BackendUnavailable, TimeoutError):
        return
    if empty:
        wait = math.ceil(empty[1])
        message = f"The rate limit for {work} was reached; try again in {wait} s."
        raise Refusal(Code.RATE_LIMITED, message, limit=work, retry_after=wait)


async def refund(call: Invocation) -> None:
    """A trace's counter never refills, so a call that was not sent must not use it up."""
    if call.trace_counter:
        with suppress(BackendUnavailable), redis.translate_errors():
            await redis.client().hincrbyfloat(call.trace_counter, "tokens", 1)


def _trace_key(call: Invocation, tool: Tool) -> str:
    return f"{KEY_PREFIX}trace:{call.caller.agent.name}:{tool.name}:{call.trace_id}"


def _buckets(call: Invocation, tool: Tool) -> list[Bucket]:
    """Calls that name no session, user or tenant share one bucket, so they are limited too."""
    agent, spec = call.caller.agent, call.caller.agent.spec
    buckets: list[Bucket] = []
    if limit := tool.spec.rate_limit:
        buckets.append((f"{KEY_PREFIX}capability:{tool.name}", *limit.pair))
    if limit := tool.connector.spec.rate_limit:
        buckets.append((f"{KEY_PREFIX}connector:{tool.connector.name}", *limit.pair))
    if limit := spec.rate_limit:
        buckets.append((f"{KEY_PREFIX}agent:{agent.name}", *limit.pair))
    if limit := spec.session_rate_limit:
        session = call.counted_session()
        buckets.append((f"{KEY_PREFIX}session:{agent.name}:{session}", *limit.pair))
    if limit := spec.user_rate_limit:
        buckets.append((f"{KEY_PREFIX}user:{agent.name}:{call.user_id}", *limit.pair))
    if limit := spec.tenant_rate_limit:
        tenant = call.caller.restrictions.tenant or ""
        buckets.append((f"{KEY_PREFIX}tenant:{agent.name}:{tenant}", *limit.pair))
    if most := tool.spec.max_calls_per_trace:
        buckets.append((_trace_key(call, tool), most, 0))
    if (chain := call.caller.restrictions.chain) and chain.calls:
        buckets.append((f"{KEY_PREFIX}chain:{chain.calls[0]}", MAX_NESTED_CALLS, 0))
    return buckets


@batched
async def _take_all(calls: list[list[Bucket]]) -> list[Shortfall | None]:
    keys = list({key for buckets in calls for key, _, _ in buckets})
    return _decode(await resources.get(redis.Script, _TAKE).run(keys, jsontext.dumps(calls)))
