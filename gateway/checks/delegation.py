"""Agents that call agents: the signed context that passes down a chain, and the chain's limits."""

import math
import time
from dataclasses import replace
from hashlib import sha256

import msgspec

from acl import decision
from acl.callers import BOUND_CLAIMS, Caller, Chain, Delegation, SignIn
from acl.sign_in.callers import confirm
from acl.specs import EVERYONE
from gateway import outcomes
from gateway.checks import budgets
from gateway.invocation import CheckResult, Failure, Invocation
from gateway.models import MAY_APPLY, Call
from gateway.outcomes import Code
from gateway.snapshot import Snapshot

CONTEXT = "reach-context+jwt"
DEFAULT_HOPS = 5


async def join_chain(snapshot: Snapshot, caller: Caller, context: str) -> Caller:
    """The caller as a member of the chain that a Reach-Context names. It keeps its own rules.

    A context never overrides what the caller's own token is bound to.
    """
    claims = snapshot.policy.signer.verify(CONTEXT, caller.agent.name, context)
    own = caller.restrictions
    if not claims or any(getattr(own, key) not in (None, claims[key]) for key in BOUND_CLAIMS):
        return replace(caller, delegation="invalid")
    chain = msgspec.convert(claims["chain"], Chain)
    sign_in = own.sign_in or msgspec.convert(claims.get("sign_in"), SignIn | None)
    bound = caller.restricted(
        chain=chain, user=claims["user"], tenant=claims["tenant"], sign_in=sign_in
    )
    if (member := await confirm(snapshot.policy, bound)) is None:
        return replace(caller, delegation="invalid")
    return replace(member, delegation=msgspec.convert(claims, Delegation))


def check_depth(call: Invocation, result: CheckResult) -> CheckResult:
    chain = call.caller.restrictions.chain
    if chain and chain.hops < 1 and result.tool and result.tool.connector.calls_back:
        failure = Failure(Code.CHAIN_TOO_DEEP, outcomes.chain_too_deep)
        return msgspec.structs.replace(result, failure=failure)
    return result


def sign_context(call: Invocation, seconds_left: float, audience: str, body: bytes) -> str:
    """The Reach-Context for the agent that a call goes to. It also proves the request's body."""
    caller, restrictions = call.caller, call.caller.restrictions
    chain = restrictions.chain or Chain(DEFAULT_HOPS)
    if not chain.calls:
        chain = Chain(chain.hops, (), _hint(caller), budgets.limits(call), caller.agent.id)
    onward = msgspec.structs.replace(chain, hops=chain.hops - 1, calls=(*chain.calls, call.call_id))
    deadline = math.ceil(time.time() + seconds_left)
    # A queued call has no delegation any more, since its parent is not waiting for it.
    if isinstance(caller.delegation, Delegation):
        deadline = min(deadline, caller.delegation.exp)
    claims = {
        "exp": deadline,
        "body_sha256": sha256(body).hexdigest(),
        "call_id": call.call_id,
        "caller": caller.agent.name,
        "trace_id": call.trace_id,
        "session_id": call.session_id,
        "user": restrictions.user,
        "user_hint": call.user_hint or None,
        "tenant": restrictions.tenant,
        "chain": msgspec.to_builtins(onward),
    }
    if restrictions.sign_in:
        claims["sign_in"] = {"connection": restrictions.sign_in.connection}
    return call.snapshot.policy.signer.sign(CONTEXT, audience, claims)


def has_nested_writes(call_id: str, chain: Chain | None) -> bool:
    """Whether any write that was made for this call, at any depth, took effect or still may."""
    in_chain = Call.objects.filter(root_id=chain.calls[0] if chain and chain.calls else call_id)
    below = in_chain.filter(record__narrowing__chain__calls__contains=[call_id])
    return below.exclude(effect="read").filter(MAY_APPLY).exists()


def _hint(caller: Caller) -> dict[str, list[str | int]]:
    """The values that both the agent and its token allow. The agent may have lost some since."""
    hint = dict(caller.agent.spec.resource_hint)
    for kind, values in (caller.restrictions.resource_hint or {}).items():
        if EVERYONE not in values:
            hint[kind] = [one for one in values if decision.within(hint.get(kind, []), one)]
    return hint
