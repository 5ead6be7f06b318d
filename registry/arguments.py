"""Preparing a call's arguments: resolving names, repairing, filling defaults and validating."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from itertools import islice
from typing import Any

from jsonschema_rs import ValidationError, Validator

from registry.repair import repair, whole_floats_as_integers
from registry.schemas import compile_schema, standard
from registry.validation_errors import (
    MAX_PROBLEMS,
    NO_FORM_FITS,
    Problem,
    describe,
    format_choices,
    format_value,
    problem,
    truncate,
)
from runtime.jsontext import within
from runtime.schema_lookup import NEVER_EMPTY_FORMATS, Shapes
from runtime.spelling import fold, nearest
from runtime.subschemas import IN_PLACE, UNIONS, Schema, rewrite

Arguments = dict[str, Any]

_MAX_DROPPED = 100


class InvalidArguments(Exception):
    def __init__(self, problems: list[Problem]) -> None:
        super().__init__("; ".join(f"{p['path'] or 'arguments'} {p['message']}" for p in problems))
        self.problems = problems


def declared_names(schema: Schema) -> set[str]:
    """The top-level arguments that `schema` names, also through references and combinators."""
    return set(Shapes(schema).root.fields)


class ArgumentRules:
    """Prepares the arguments of one version of one capability."""

    def __init__(
        self,
        schema: Schema,
        aliases: Mapping[str, Sequence[str]],
        fixed: Collection[str],
        drop_unknown: bool,
    ) -> None:
        self._schema = schema
        self._parameters = schema, aliases, fixed, drop_unknown
        self._validator = compile_schema(schema)
        self._possible = Shapes(schema).root
        self._certain = Shapes(schema, certain=True).root
        self._drop_unknown = drop_unknown
        self._fixed = frozenset(fixed)
        self._declared = self._possible.fields.keys() - self._fixed
        self._spellings = {
            **{fold(alias): name for name, others in aliases.items() for alias in others},
            **self._possible.spellings,
            **{fold(name): name for name in fixed},
        }
        self._defaults = dict(self._valid_defaults())

    def __reduce__(self) -> tuple[Any, ...]:
        """A validator cannot be pickled, so a child process builds its own."""
        return type(self), self._parameters

    def prepare(self, given: Arguments) -> tuple[Arguments, list[str]]:
        """The final arguments, and the names that were dropped. Raises InvalidArguments."""
        dropped: list[str] = []
        problems: list[Problem] = []
        named = given
        if not given.keys() <= self._declared:
            named = self._resolve_names(given, dropped, problems)

        # The validator does not check formats, so it would accept an empty string for a date.
        may_need_repair = self._has_formats and _has_empty_string(named)
        final = None if may_need_repair else self._with_defaults(named)
        if final is None:
            final = self._repair(named, problems)
        if final is not None and _has_whole_float(final):
            final = whole_floats_as_integers(final, self._possible, problems, ())
        if final is None or problems:
            raise InvalidArguments(problems[:MAX_PROBLEMS])
        return final, dropped

    def _resolve_names(
        self, given: Arguments, dropped: list[str], problems: list[Problem]
    ) -> Arguments:
        """`given` under the declared names. Other keys are added to `dropped` or `problems`."""
        named: Arguments = {}
        spelt: dict[str, str] = {}
        unknown: list[str] = []
        for key, value in given.items():
            name = key if key in self._declared else self._spellings.get(fold(key), key)
            if name in self._fixed:
                problems.append(problem((key,), "is set by the gateway; leave it out"))
            elif name in named:
                first, declared = format_value(spelt[name]), format_value(name)
                message = f"is the same argument as {first}; give only {declared}"
                problems.append(problem((key,), message))
            elif name in self._declared or self._possible.allows_extra(name):
                named[name], spelt[name] = value, key
            else:
                unknown.append(key)
            if len(problems) >= MAX_PROBLEMS:
                raise InvalidArguments(problems)
            if len(unknown) > _MAX_DROPPED:
                break  # The arguments are refused, whatever the other keys are.

        absent = {
            folded: name
            for folded, name in self._spellings.items()
            if name not in named and name not in given
        }
        for key in unknown[:_MAX_DROPPED]:
            meant = absent.get(nearest(key, absent.keys()) or "")
            if meant in self._declared:
                problems.append(
                    problem((key,), f"is not an argument; did you mean {format_value(meant)}?")
                )
            elif self._drop_unknown and len(unknown) <= _MAX_DROPPED:
                dropped.append(truncate(key))
            else:
                takes = format_choices(sorted(self._declared)) or "none"
                problems.append(problem((key,), f"is not an argument; this tool takes {takes}"))
            if len(problems) >= MAX_PROBLEMS:
                raise InvalidArguments(problems)
        return named

    def _repair(self, named: Arguments, problems: list[Problem]) -> Arguments | None:
        """`named`, repaired and with defaults. If it is still invalid, adds to `problems`."""
        repaired = repair(named, self._certain)
        if (final := self._with_defaults(repaired)) is not None:
            return final
        if self._has_unions:
            guessed = repair(repaired, self._possible)
            if (final := self._with_defaults(guessed)) is not None:
                return self._restore_valid(final, repaired)
        problems += self._problems(self._filled(repaired, self._certain.required))
        return None

    def _restore_valid(self, final: Arguments, before: Arguments) -> Arguments:
        """Undo the repair of each argument that was already valid in some branch of a union."""
        for name, value in before.items():
            if name in self._declared and (name not in final or final[name] != value):
                restored = {**final, name: value}
                final = restored if self._validator.is_valid(restored) else final
        return final

    @cached_property
    def _has_unions(self) -> bool:
        branching = {*IN_PLACE} - {"allOf"}
        return any(not branching.isdisjoint(node) for node in self._possible.beneath)

    @cached_property
    def _has_formats(self) -> bool:
        return any(node.get("format") in NEVER_EMPTY_FORMATS for node in self._possible.beneath)

    def _valid_defaults(self) -> Iterator[tuple[str, Any]]:
        for name, field in self._certain.fields.items():
            for node in field.nodes:
                if "default" in node and name in self._declared:
                    errors = self._validator.iter_errors({name: node["default"]})
                    if all(error.instance_path[:1] != [name] for error in errors):
                        yield name, node["default"]
                    break

    def _filled(self, arguments: Arguments, names: Iterable[str]) -> Arguments:
        filled = dict(arguments)
        for name in names:
            if name not in filled and name in self._defaults:
                default = self._defaults[name]
                filled[name] = deepcopy(default) if type(default) in (dict, list) else default
        return filled

    def _with_defaults(self, arguments: Arguments) -> Arguments | None:
        """`arguments` with every default that leaves them valid, or None if they are not."""
        filled = self._filled(arguments, self._defaults)
        if self._validator.is_valid(filled):
            return filled
        if len(filled) == len(arguments):
            return None
        # A default can clash with another argument, as under `oneOf` or `dependentRequired`.
        filled = self._filled(arguments, self._certain.required)
        if not self._validator.is_valid(filled):
            return None
        for name in self._defaults:
            more = self._filled(filled, [name])
            if name not in filled and self._validator.is_valid(more):
                filled = more
        return filled

    def _problems(self, arguments: Arguments) -> list[Problem]:
        errors: Iterable[ValidationError] = ()
        # The validator builds all its errors before it yields one, at a cost that grows with the
        # size of the value and, under recursive unions, exponentially with its depth.
        if within(arguments, depth=7, count=1000):
            errors = self._validator.iter_errors(arguments)
        else:
            try:
                self._terse_validator.validate(arguments)
            except ValidationError as error:
                errors = [error]
        found = islice((each for error in errors for each in describe(error)), MAX_PROBLEMS)
        return [problem(path, message) for path, message in dict.fromkeys(found)]

    @cached_property
    def _terse_validator(self) -> Validator:
        return compile_schema(rewrite(standard(self._schema), _hide_branches))


def _has_whole_float(value: Any) -> bool:
    if type(value) is dict or type(value) is list:
        return any(map(_has_whole_float, value.values() if type(value) is dict else value))
    return type(value) is float and value.is_integer()


def _has_empty_string(value: Any) -> bool:
    if type(value) is dict or type(value) is list:
        return any(map(_has_empty_string, value.values() if type(value) is dict else value))
    return type(value) is str and not value


def _hide_branches(node: Schema) -> Schema:
    """Wrap each union in `if`, so that it fails without collecting each branch's errors."""
    for union in UNIONS:
        if union in node:
            condition = {"if": {union: node.pop(union)}, "else": NO_FORM_FITS}
            node["allOf"] = [*node.get("allOf", ()), condition]
    return node
