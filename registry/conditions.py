"""Compiling and evaluating the CEL conditions that operators write."""

import re
from collections.abc import Mapping
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from django.utils.translation import gettext_noop
from pydantic import AfterValidator

from registry import paths
from runtime import offload
from runtime.translation import gettext as _

if TYPE_CHECKING:
    from cel_expr_python import cel

# A verbose pattern for the parts of a condition that are not code: comments and strings.
NOT_CODE = r"""//[^\n]*
    | [bB]?[rR](?P<raw>"{3}|'{3}|"|').*?(?P=raw)
    | [bB]?(?P<quote>"{3}|'{3}|"|')(?:\\.|.)*?(?P=quote)"""
_STARTS_WITH = re.compile(
    rf"{NOT_CODE} | (?P<call>startsWith)(?=(?:\s|//[^\n]*+)*+\() | \w++", re.VERBOSE | re.DOTALL
)
_GROUPS, _LABELS = (
    re.compile(
        rf"""(?P<joined>\+\s*+)?
          (?:"(?P<double>[^"\\]*)"|'(?P<single>[^'\\]*)')\s*+in\s++{listed}\b(?!\s*+[.\[])
        | {NOT_CODE} | \.\s*+\w++ | (?P<other>{variable}\b) | \w++""",
        re.VERBOSE | re.DOTALL,
    )
    for variable, listed in (("groups", "groups"), ("session", r"session\.labels"))
)
# A name before a bracket is a function. A comment could hide the bracket.
_ARGUMENT = re.compile(r"args(?:\.(\w++)(?!\s*+(?:\(|//)))?")
_OTHER_VARIABLES = re.compile(r"\b(args|capability|agent|user|groups|now|result)\b")
# The library cannot replace a built-in function, so calls to startsWith are compiled as calls to
# this one. The names have the same length, so the columns in error messages stay right.
_GUARDED = "StartsWith"
RESULT_IS_FOR_LABELS = gettext_noop("Only a rule that does nothing but 'label' may read result.")


def evaluate(condition: str, facts: Mapping[str, Any]) -> bool | None:
    """True or false, or None when the condition cannot be evaluated."""
    try:
        value = _compiled(condition).eval(data=facts).value()
    except (RuntimeError, ValueError):
        return None
    return value if isinstance(value, bool) else None  # CEL returns its errors as values.


def evaluate_large(condition: str, facts: Mapping[str, Any]) -> bool | None:
    """Call it in a thread. CEL keeps the GIL, so many values go to a child process."""
    if not offload.has_many_values(encoded := msgspec.json.encode(facts["args"])):
        return evaluate(condition, facts)
    others = {name: value for name, value in facts.items() if name != "args"}
    try:
        return offload.run_in_child(partial(_evaluate_encoded, condition, others, encoded))
    except offload.LimitExceeded:
        return None


def _evaluate_encoded(condition: str, facts: dict[str, Any], arguments: bytes) -> bool | None:
    return evaluate(condition, facts | {"args": msgspec.json.decode(arguments)})


@lru_cache(maxsize=16384)
def arguments_read(condition: str) -> frozenset[str] | None:
    """The names in each `args.name`, or None if `args` may also be read in another way."""
    names = frozenset(_ARGUMENT.findall(condition))
    return None if "" in names else names


def evaluation_error(condition: str, facts: Mapping[str, Any]) -> str:
    """The reason that `evaluate` returned None."""
    try:
        result = _compiled(condition).eval(data=facts)
    except (RuntimeError, ValueError) as error:
        return str(error)
    if (kind := result.type().name()) == "ERROR":
        return str(result.value()).partition(": ")[2].replace(_GUARDED, "startsWith")
    return f"It gave a value of type {kind.lower()}, not true or false"


@lru_cache(maxsize=16384)
def reads_result(condition: str) -> bool:
    """Only the compiler can tell the variable `result` from a field or a string of that name."""
    try:
        return "result" in condition and not _compiled(condition, with_result=False)
    except RuntimeError:
        return True


@lru_cache(maxsize=16384)
def reads_only_labels(condition: str) -> bool:
    return not _OTHER_VARIABLES.search(condition)


@lru_cache(maxsize=16384)
def evaluate_on_labels(condition: str, labels: tuple[str, ...]) -> bool | None:
    """For a condition that `reads_only_labels`. Most sessions have one of a few sets of labels."""
    return evaluate(condition, {"session": {"labels": list(labels)}})


def groups_read(condition: str) -> tuple[set[str], bool]:
    """The names in each `'name' in groups`, and whether `groups` is also read in another way."""
    return _members_read(_GROUPS, condition)


def labels_read(condition: str) -> tuple[set[str], bool]:
    """As `groups_read`, for `session.labels`."""
    return _members_read(_LABELS, condition)


@lru_cache(maxsize=16384)
def reads_labels(condition: str) -> bool:
    return any(labels_read(condition))


def _members_read(pattern: re.Pattern[str], condition: str) -> tuple[set[str], bool]:
    tokens = list(pattern.finditer(condition))
    named = {token["double"] or token["single"] for token in tokens if not token["joined"]}
    return set(filter(None, named)), any(token["other"] or token["joined"] for token in tokens)


@cache
def _environment(*, with_result: bool) -> "cel.Env":
    from cel_expr_python import cel  # It is large, and most processes never need it.
    from cel_expr_python.ext import ext_strings

    record = cel.Type.Map(cel.Type.STRING, cel.Type.DYN)
    texts = [cel.Type.STRING, cel.Type.STRING]
    guarded = cel.Overload("guarded_starts_with", cel.Type.BOOL, texts, True, paths.starts_with)
    within = cel.Overload("path_within_folder", cel.Type.BOOL, texts, False, paths.within)
    return cel.NewEnv(
        variables={
            "args": record,
            "capability": record,
            "agent": record,
            "user": cel.Type.STRING,
            "groups": cel.Type.List(cel.Type.STRING),
            "now": cel.Type.TIMESTAMP,
            "session": cel.Type.Map(cel.Type.STRING, cel.Type.List(cel.Type.STRING)),
        }
        | ({"result": cel.Type.DYN} if with_result else {}),
        extensions=[ext_strings.ExtStrings()],
        functions=[cel.FunctionDecl(_GUARDED, [guarded]), cel.FunctionDecl("within", [within])],
    )


@lru_cache(maxsize=16384)
def _compiled(condition: str, *, with_result: bool = True) -> "cel.Expression":
    guarded = _STARTS_WITH.sub(lambda token: _GUARDED if token["call"] else token[0], condition)
    return _environment(with_result=with_result).compile(guarded)


def _condition(text: str) -> str:
    try:
        kind = _compiled(text).return_type().name()
    except RuntimeError as error:
        cause = str(error).splitlines()[0].partition("<input>:")[2] or str(error)
        raise ValueError(
            _(
                "This is not a valid CEL condition (%(cause)s). It may use args, capability, "
                "agent, user, groups, session and now."
            )
            % {"cause": cause.replace(_GUARDED, "startsWith")}
        ) from None
    if kind not in ("BOOL", "DYN"):
        raise ValueError(_("A condition must be true or false, such as: args.amount > 500."))
    return text


def _before_the_call(text: str) -> str:
    if reads_result(text):
        raise ValueError(_(RESULT_IS_FOR_LABELS))
    return text


ResultCondition = Annotated[str, AfterValidator(_condition)]
Condition = Annotated[ResultCondition, AfterValidator(_before_the_call)]
