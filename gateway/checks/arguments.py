"""Validating a call's arguments, and screening them for path traversal and command injection."""

from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from acl.callers import Caller
from gateway import outcomes
from gateway.invocation import MODEL_INTERFACES, CheckResult, Failure, Invocation
from gateway.outcomes import Code, Refusal
from registry import preparation
from registry.arguments import InvalidArguments
from registry.catalogue import Tool
from runtime import jsontext
from runtime.tracing import traced

Shape = TypeVar("Shape", bound=msgspec.Struct)

_PROBLEMS_IN_MESSAGE = 10


@traced("validate")
def validate(call: Invocation, result: CheckResult) -> CheckResult:
    """Repair and validate what was given, and add the fixed arguments."""
    assert result.tool
    request = call.request
    try:
        arguments, dropped = prepare(
            result.tool, request.arguments, request.interface, is_large=request.is_large
        )
    except InvalidArguments as error:
        return _failed(result, Code.VALIDATION_ERROR, error.problems)
    return replace(
        result, arguments=with_fixed(arguments, result.tool, call.caller), dropped=dropped
    )


def prepare(
    tool: Tool, given: Any, interface: str = "", *, is_large: bool = False
) -> preparation.Prepared:
    """Raises `InvalidArguments`."""
    run = preparation.prepare_large if is_large else preparation.prepare
    for_model = interface in MODEL_INTERFACES
    return run(tool.argument_names, tool.argument_rules, as_object(given), for_model)


@traced("screen")
def screen(result: CheckResult) -> CheckResult:
    assert result.tool
    problems = result.tool.screen.problems(result.arguments or {})
    return _failed(result, Code.UNSAFE_ARGUMENT, problems) if problems else result


def with_fixed(arguments: dict[str, Any], tool: Tool, caller: Caller) -> dict[str, Any]:
    if not (fixed := tool.spec.fixed):
        return arguments
    return arguments | fixed | {name: caller.bound(source) for name, source in tool.bound.items()}


def without_fixed(arguments: dict[str, Any], tool: Tool | None) -> dict[str, Any]:
    fixed = tool.spec.fixed if tool else {}
    return {name: value for name, value in arguments.items() if name not in fixed}


def of_builtin_tool(given: Any, shape: type[Shape]) -> Shape:
    """Raises `Refusal`. Some models send null for each argument that they leave out."""
    if isinstance(given := {} if given is None else given, dict):
        given = {name: value for name, value in given.items() if value is not None}
    try:
        return msgspec.convert(given, shape, strict=False)
    except msgspec.ValidationError as error:
        problems = [{"path": "", "message": str(error)[:300]}]
        raise Refusal(Code.VALIDATION_ERROR, _message(problems), problems=problems) from None


def as_object(given: Any) -> dict[str, Any]:
    if given is None or isinstance(given, dict):
        return given or {}
    cause = "must be a JSON object"
    if isinstance(given, str):
        try:
            jsontext.loads(given)
        except jsontext.BadJson as error:
            cause += f" ({error})"
    raise InvalidArguments([{"path": "", "message": f"The arguments {cause}."}])


def _failed(result: CheckResult, code: Code, problems: list[Any]) -> CheckResult:
    failure = Failure(code, lambda: outcomes.failure(code, _message(problems), problems=problems))
    return replace(result, failure=failure)


def _message(problems: list[Any]) -> str:
    listed = " ".join(
        f"{problem['path']}: {problem['message']}".removeprefix(": ").rstrip(".") + "."
        for problem in problems[:_PROBLEMS_IN_MESSAGE]
    )
    return f"Nothing was done, because of the arguments. {listed} Correct them and call again."
