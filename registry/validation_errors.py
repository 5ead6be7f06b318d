"""Describing JSON Schema validation errors in words that a model can act on."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from jsonschema_rs import ValidationError

from runtime.schema_lookup import TYPE_NAMES
from runtime.spelling import nearest
from runtime.subschemas import Path

Problem = dict[str, str]

MAX_PROBLEMS = 50
# No value matches this schema. `describe` reports its error as that of a failed union.
NO_FORM_FITS = {"not": {"title": "any form"}}
_MAX_CHOICES = 30
_LIMITS = {
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be more than {}",
    "exclusiveMaximum": "must be less than {}",
    "multipleOf": "must be a multiple of {}",
    "minLength": "must have at least {} characters",
    "maxLength": "must have at most {} characters",
    "minItems": "must have at least {} items",
    "maxItems": "must have at most {} items",
    "minProperties": "must have at least {} members",
    "maxProperties": "must have at most {} members",
}


def problem(path: Path, message: str) -> Problem:
    return {"path": format_path(path), "message": message}


def format_path(path: Path) -> str:
    """Format a path such as `items[2].sku`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{truncate(str(step))}" for step in path)
    return "".join(steps).removeprefix(".")


def truncate(text: str, length: int = 80) -> str:
    return text if len(text) <= length else f"{text[:length]}…"


def format_value(value: Any) -> str:
    return truncate(msgspec.json.encode(value, enc_hook=str).decode())


def format_choices(choices: Sequence[Any]) -> str:
    more = len(choices) - _MAX_CHOICES
    return ", ".join(map(format_value, choices[:_MAX_CHOICES])) + (
        f" and {more} more" if more > 0 else ""
    )


def describe(error: ValidationError) -> Iterator[tuple[Path, str]]:
    """The path of each invalid value in `error`, with a message that says what is expected.

    No message repeats the value, which may be a secret: messages are stored and logged.
    """
    path, kind = tuple(error.instance_path), error.kind.name
    facts = error.kind.as_dict()
    if kind == "required":
        yield (*path, facts["property"]), "is required"
    elif kind in ("additionalProperties", "unevaluatedProperties"):
        for name in facts["unexpected"][:MAX_PROBLEMS]:
            yield (*path, name), "is not allowed here; leave it out"
    elif kind == "type":
        yield path, _wrong_type(facts["types"], error.instance)
    elif kind == "enum":
        yield path, _not_among(facts["options"], error.instance)
    elif kind == "const":
        yield path, f"must be {format_value(facts['expected_value'])}"
    elif kind == "pattern":
        yield path, f"must match the pattern {truncate(facts['pattern'], 200)}"
    elif kind in _LIMITS:
        yield path, _LIMITS[kind].format(error.kind.value)
    elif kind in ("anyOf", "oneOf"):
        yield from _describe_union(path, error.instance, facts["context"])
    elif kind == "uniqueItems":
        yield path, "must not hold the same item twice"
    elif kind == "falseSchema":
        yield path, "is not allowed here; leave it out"
    elif kind == "not" and facts["schema"] == NO_FORM_FITS["not"]:
        yield path, "fits none of the forms that the schema allows"
    elif kind == "not":
        yield path, f"must not match {format_value(facts['schema'])}"
    else:
        yield path, f"breaks the schema's `{kind}` rule"


def _wrong_type(types: Iterable[str], value: Any) -> str:
    expected = " or ".join(sorted(set(types), key=lambda name: (name == "null", name)))
    return f"must be of type {expected}, not {TYPE_NAMES.get(type(value), 'number')}"


def _not_among(options: list[Any], value: Any) -> str:
    words = [option for option in options if isinstance(option, str)]
    meant = nearest(value, words) if isinstance(value, str) else None
    return f"must be one of {format_choices(options)}" + (
        f"; did you mean {format_value(meant)}?" if meant else ""
    )


def _describe_union(
    path: Path, value: Any, branches: list[list[ValidationError]]
) -> Iterator[tuple[Path, str]]:
    if not all(branches):
        yield path, "fits more than one of the forms that the schema allows; it must fit only one"
        return
    types: list[str] = []
    candidates = []
    for errors in branches:
        wrong = [e for e in errors if e.kind.name == "type" and tuple(e.instance_path) == path]
        if wrong:
            types += wrong[0].kind.as_dict()["types"]
        else:
            candidates.append(errors)
    # A branch that wants another constant in some member is for another kind of object.
    meant = [errors for errors in candidates if all(e.kind.name != "const" for e in errors)]
    candidates = meant or candidates
    if not candidates:
        yield path, _wrong_type(types, value)
    elif len(candidates) == 1:
        for error in candidates[0]:
            yield from describe(error)
    else:
        firsts = (next(describe(errors[0])) for errors in candidates[:_MAX_CHOICES])
        ways = (f"{format_path(at[len(path) :])} {message}".strip() for at, message in firsts)
        yield (
            path,
            truncate(f"must fit one of several forms: {'; or '.join(dict.fromkeys(ways))}", 500),
        )
