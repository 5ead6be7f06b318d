"""From the arguments that a caller gave to those that are sent. A child process can run it."""

from functools import partial

import msgspec

from registry.argument_names import ArgumentNames
from registry.arguments import ArgumentRules, Arguments, InvalidArguments
from registry.validation_errors import problem
from runtime import jsontext, offload

# The valid arguments under their real names, and the names that were dropped.
Prepared = tuple[Arguments, list[str]]

_UNCHANGED = ...


def prepare(
    names: ArgumentNames, rules: ArgumentRules, given: Arguments, for_model: bool
) -> Prepared:
    """Raises `InvalidArguments`, in the names that a model was shown if it is `for_model`."""
    used: dict[str, str] = {}
    restored = names.restore(given, used)
    try:
        return rules.prepare(restored)
    except InvalidArguments as error:
        raise InvalidArguments(names.reworded(error.problems, used, for_model=for_model)) from None


def prepare_large(
    names: ArgumentNames, rules: ArgumentRules, given: Arguments, for_model: bool
) -> Prepared:
    """Call it in a thread. The validator keeps the GIL, so many values go to a child process."""
    if not offload.has_many_values(encoded := msgspec.json.encode(given)):
        return prepare(names, rules, given, for_model)
    try:
        final, dropped = offload.run_in_child(partial(_changes, names, rules, encoded, for_model))
    except offload.LimitExceeded:
        raise InvalidArguments([problem((), "The arguments are too large to check.")]) from None
    return {n: given[n] if value is _UNCHANGED else value for n, value in final.items()}, dropped


def sort_keys(encoded: bytes) -> bytes:
    return jsontext.sorted_dumps(msgspec.json.decode(encoded))


def _changes(
    names: ArgumentNames, rules: ArgumentRules, encoded: bytes, for_model: bool
) -> Prepared:
    """Values that did not change are not sent back, so the parent holds only one copy."""
    given = msgspec.json.decode(encoded)
    final, dropped = prepare(names, rules, given, for_model)
    return {
        n: _UNCHANGED if v is given.get(n, _UNCHANGED) else v for n, v in final.items()
    }, dropped
