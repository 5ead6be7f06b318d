"""Authorization: finding the capability that a call names, and asking the rules about it."""

from functools import partial

from msgspec.structs import replace

from acl import decision
from acl.decision import Decision, Evaluator
from gateway import outcomes
from gateway.invocation import NAMED_READS, CheckResult, Failure, Invocation
from gateway.outcomes import NO_DATA, Code, Outcome
from gateway.remote_agents.routes import target_of
from registry import names
from registry.catalogue import Tool
from runtime.tracing import traced

# What the audit log names in place of a rule.
AGENT_OFF = "(agent absent or switched off)"
INVALID_CONTEXT = "The Reach-Context has expired, or is not this caller's."


@traced("authorise")
def check_name(call: Invocation) -> CheckResult:
    """Whether the caller may call this name with any arguments at all."""
    request, caller = call.request, call.caller
    name, named = _resolve(call)
    tool = named if named and named.enabled else None
    if request.interface in NAMED_READS:
        return _check_named_read(request.interface, name, tool)

    decided = _authorize(call, name, tool)
    allowed = tool if decided.allowed else None
    result = CheckResult(name, named, allowed, decided.matches, decided.rule)
    if not caller.agent.spec.enabled:
        return _denied(replace(result, tool=None), AGENT_OFF, "")
    if caller.delegation == "invalid":
        return _denied(replace(result, tool=None), "(context)", INVALID_CONTEXT)
    if request.sender not in (None, caller.agent.name):
        message = "'sender' must be the calling agent's own name, or left out."
        return _denied(replace(result, tool=None), "(sender)", message)
    if allowed is None:
        code = Code.NOT_FOUND if decided.allowed else Code.DENIED
        return replace(result, failure=Failure(code, partial(_not_callable, call, code)))
    if request.receiver and request.receiver not in (allowed.connector.name, target_of(allowed)):
        message = f"'receiver' must be '{allowed.connector.name}', or left out."
        return _denied(result, "(receiver)", message)
    return result


@traced("conditions")
def check_conditions(
    call: Invocation, result: CheckResult, evaluate: Evaluator | None
) -> CheckResult:
    """Apply the rules' conditions and the resource hints to the final arguments."""
    tool, arguments = result.tool, result.arguments
    assert tool
    assert arguments is not None
    if call.request.interface in NAMED_READS:
        return result
    evaluate = evaluate or decision.condition_evaluator(
        call.caller, call.roles, tool, arguments, call.labels, is_large=call.request.is_large
    )
    decided = decision.authorize_arguments(result.matches, call.caller, tool, arguments, evaluate)
    if decided.allowed:
        return replace(
            result,
            rule=decided.rule,
            requirements=decided.requirements,
            controls=decided.controls,
            waiver=decided.waiver,
        )
    what = f"this value of '{decided.argument}'" if decided.argument else "these arguments"
    return _denied(
        replace(result, argument_outside_hint=decided.argument),
        decided.rule,
        f"Policy does not let you call '{tool.name}' with {what}, so nothing was done. "
        f"Do not look for a way round it. {NO_DATA}",
    )


def _resolve(call: Invocation) -> tuple[str, Tool | None]:
    catalogue, called = call.snapshot.catalogue, call.request.name
    if named := catalogue.find(called):
        return named.name, named
    name, *others = names.interpretations(called)
    if name not in catalogue.tools and others and _may_see(call, others[0]):
        name = others[0]
    return name, catalogue.tools.get(name)


def _check_named_read(key: str, name: str, tool: Tool | None) -> CheckResult:
    """A `confirm` or `context` read runs on the operator's authority, so no rule applies to it."""
    if tool and tool.effect == "read":
        return CheckResult(name, tool, tool, rule=f"({key})")
    outcome = partial(outcomes.failure, Code.NOT_FOUND, f"'{key}' needs an enabled read.")
    return CheckResult(name, tool, rule=f"({key})", failure=Failure(Code.NOT_FOUND, outcome))


def _authorize(call: Invocation, name: str, tool: Tool | None) -> Decision:
    rules = call.snapshot.policy.rule_index
    return decision.authorize_name(rules, call.caller, call.roles, name, tool)


def _may_see(call: Invocation, name: str) -> bool:
    tool = call.snapshot.catalogue.tools.get(name)
    return bool(tool and tool.enabled and _authorize(call, name, tool).allowed)


def _denied(result: CheckResult, rule: str, message: str) -> CheckResult:
    failure = Failure(Code.DENIED, partial(outcomes.failure, Code.DENIED, message))
    return replace(result, rule=rule, failure=failure)


def _not_callable(call: Invocation, code: Code) -> Outcome:
    """The reply depends only on what the caller sent and may see, so it reveals no hidden tool."""
    tools, called = call.snapshot.catalogue.tools, call.request.name
    near = names.suggestions(names.interpretations(called)[0], tools)
    visible = [name for name in near if _may_see(call, name)][:5]
    interface = call.request.interface
    spelled = visible if interface == "reach" else [names.tool_name(n, interface) for n in visible]
    what = "There is no tool" if code is Code.NOT_FOUND else "You are not allowed to call"
    advice = f"Did you mean {' or '.join(spelled)}?" if spelled else "Use a tool from your list."
    return outcomes.failure(code, f"{what} '{called}'. {advice} {NO_DATA}", suggestions=visible)
