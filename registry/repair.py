"""Repairing an invalid argument when the intended value is clear, such as "42" for 42."""

import re
from decimal import Decimal
from typing import Any

from registry.validation_errors import MAX_PROBLEMS, Problem, problem
from runtime import jsontext
from runtime.schema_lookup import Shape
from runtime.spelling import fold
from runtime.subschemas import Path

# "1.000" is not read as 1, because in many countries it means a thousand.
_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,99})(\.00?)?")
_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]{0,99})(?:\.[0-9]{1,99})?(?:[eE][+-]?[0-9]{1,3})?")
_BOOLEANS = {"true": True, "false": False}
# From here up, a float may differ from the number that was written.
_INEXACT = 2**53
_MAY_BE_ROUNDED = "is too large to be exact; write this integer with no decimal point or exponent"


def repair(value: Any, shape: Shape, depth: int = 0) -> Any:
    """A repaired copy of `value`. Only the parts that `shape` does not allow are changed."""
    if not shape.nodes:
        return value
    if isinstance(value, str) and "string" not in shape.types:
        value = _from_text(value, shape.types, depth)
    if isinstance(value, list):
        return [repair(item, shape.item(index), depth + 1) for index, item in enumerate(value)]
    if isinstance(value, dict):
        return _repair_members(value, shape, depth + 1)
    return value


def whole_floats_as_integers(value: Any, shape: Shape, problems: list[Problem], path: Path) -> Any:
    """JSON Schema accepts 42.0 as an integer, but most upstreams do not."""
    if type(value) is float and value.is_integer() and _wants_integer(shape):
        if abs(value) < _INEXACT:
            return int(value)
        if "number" not in shape.types and len(problems) < MAX_PROBLEMS:
            problems.append(problem(path, _MAY_BE_ROUNDED))
    if type(value) is list and shape.nodes:
        return [
            whole_floats_as_integers(item, shape.item(index), problems, (*path, index))
            for index, item in enumerate(value)
        ]
    if type(value) is dict and shape.nodes:
        return {
            name: whole_floats_as_integers(item, shape.field(name), problems, (*path, name))
            for name, item in value.items()
        }
    return value


def _wants_integer(shape: Shape) -> bool:
    if "number" in shape.types:  # One branch of a union may still ask for an integer.
        return any(node.get("type") == "integer" for node in shape.nodes)
    return "integer" in shape.types


def _repair_members(members: dict[str, Any], shape: Shape, depth: int) -> dict[str, Any]:
    repaired: dict[str, Any] = {}
    for name, value in members.items():
        if name not in shape.fields and not shape.allows_extra(name):
            meant = shape.spellings.get(fold(name), name)
            needed = shape.closed or meant in shape.required
            if needed and meant not in members and meant not in repaired:
                name = meant
        field = shape.field(name)
        if name in shape.required or not _stands_for_absent(value, field):
            repaired[name] = repair(value, field, depth)
    return repaired


def _stands_for_absent(value: Any, shape: Shape) -> bool:
    """Models send null or an empty string for a member that they mean to leave out."""
    if value is None:
        return "null" not in shape.types
    return value == "" and not shape.admits_empty_string


def _from_text(text: str, types: frozenset[str], depth: int) -> Any:
    whole = _INTEGER.fullmatch(text)
    if whole and "integer" in types and not (whole[2] and "number" in types):
        return int(whole[1])
    if "number" in types and _DECIMAL.fullmatch(text):
        number = float(text)
        return number if Decimal(repr(number)) == Decimal(text) else text
    if "boolean" in types and text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    if text == "null" and "null" in types:
        return None
    opening = text.lstrip()[:1]
    if (opening == "{" and "object" in types) or (opening == "[" and "array" in types):
        try:
            parsed = jsontext.loads(text, depth=depth)
        except jsontext.BadJson:
            return text
        if not jsontext.has_nul(parsed):
            return parsed
    return text
