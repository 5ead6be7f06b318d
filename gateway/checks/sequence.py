"""The one sequence of checks on a call. It does no I/O, and changes nothing.

The pipeline, the worker, `confirm` checks, intent matching, explain and replay all run it, so a
check that is added here holds in each of them.
"""

from typing import Any

from msgspec.structs import replace

from acl.decision import Evaluator
from gateway.checks import arguments, authorization, delegation, resource_templates
from gateway.invocation import CheckResult, Invocation
from runtime import offload


async def run_without_blocking(
    call: Invocation, *, validated: dict[str, Any] | None = None
) -> CheckResult:
    """`run`, for code on the event loop."""
    if call.request.is_large:
        return await offload.in_thread(call.caller.agent.id, run, call, validated=validated)
    return run(call, validated=validated)


def run(
    call: Invocation,
    *,
    name_only: bool = False,
    validated: dict[str, Any] | None = None,
    evaluate: Evaluator | None = None,
) -> CheckResult:
    """Run the checks in order, up to the first that fails.

    `name_only` stops before the arguments. `validated` gives arguments that were validated when the
    call was accepted. `evaluate` replaces the usual evaluation of conditions.
    """
    result = authorization.check_name(call)
    if result.failure or name_only:
        return result

    if validated is None:
        result = arguments.validate(call, result)
        result = result if result.failure else arguments.screen(result)
    else:
        result = replace(result, arguments=validated)
    if result.failure:
        return result

    result = authorization.check_conditions(call, result, evaluate)
    if result.failure:
        return result

    result = resource_templates.check_uri(call, result)
    if result.failure:
        return result

    return delegation.check_depth(call, result)
