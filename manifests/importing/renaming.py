"""Following the upstream's renames of operations and arguments, to keep the operator's edits."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from typing import Any

from acl.models import conditions_on
from connectors.http.operations import PLACEHOLDER, HttpOperation
from registry.arguments import declared_names
from registry.specs import CapabilitySpec
from runtime.errors import ConfigError
from runtime.spelling import fold
from runtime.translation import gettext as _

# The values by which an operation is recognised, the most reliable first. None matches nothing.
Identity = tuple[Hashable | None, ...]

_ARGUMENT = re.compile(r"(?<=\bargs\.)\w+")


def renamed_arguments(old: CapabilitySpec, new: CapabilitySpec) -> dict[str, str]:
    """The new name of each renamed argument. Raises `ConfigError` if a restriction may be lost."""
    declared, offered = declared_names(old.input_schema), declared_names(new.input_schema)
    names = declared | old.fixed.keys()
    by_place = {_place(new, name): name for name in offered}
    pairs = {}
    for name in sorted(names, key=lambda name: (name not in offered, name)):
        if successor := by_place.pop(_place(old, name), None):
            pairs[name] = successor
    pairs |= {name: name for name in (names - pairs.keys()) & (offered - {*pairs.values()})}
    # The names in a path are never sent, so the ones that are left correspond by their order.
    olds = [name for name in dict.fromkeys(old.path_arguments()) if name not in pairs]
    news = [name for name in dict.fromkeys(new.path_arguments()) if name not in pairs.values()]
    if len(olds) == len(news):
        pairs |= zip(olds, news, strict=True)

    condition = old.approval.when or "" if old.approval else ""
    added = sorted(offered - {*pairs.values()})
    for name in sorted(declared):
        if (successor := pairs.get(name)) is None:
            lost = bool(added) and (name in old.fixed or _mentions(condition, name))
        else:
            # Only `args.name` is rewritten.
            check = _quotes if successor.isidentifier() else _mentions
            lost = successor != name and check(condition, name)
        if lost:
            raise ConfigError(
                _(
                    "Your edits restrict the argument '%(name)s', which may now be called %(new)s. "
                    "Give its new name in 'fixed' or 'approval.when', or remove it there, and "
                    "import again."
                )
                % {"name": name, "new": successor or " or ".join(added)}
            )
    return {name: successor for name, successor in pairs.items() if name != successor}


def check_rules(capability: str, renames: Mapping[str, str]) -> None:
    """Refuse a rename if a rule such as `has(args.force)` would stop applying because of it."""
    if not renames:
        return
    for rule, condition in conditions_on(capability).items():
        for name, successor in renames.items():
            if _mentions(condition, name) and not _mentions(condition, successor):
                raise ConfigError(
                    _(
                        "The rule '%(rule)s' reads the argument '%(name)s', which is now called "
                        "'%(new)s'. Make the rule cover both names, and import again."
                    )
                    % {"rule": rule, "name": name, "new": successor}
                )


def with_renames(
    entry: Mapping[str, Any], renames: Mapping[str, str], edited: Collection[str]
) -> dict[str, Any]:
    """The `edited` keys of `entry` that name arguments, with the new names in them."""

    def keys(mapping: Mapping[str, Any]) -> dict[str, Any]:
        return {renames.get(name, name): value for name, value in mapping.items()}

    def expressions(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: expressions(member) for key, member in value.items()}
        if isinstance(value, str):
            return _ARGUMENT.sub(lambda found: renames.get(found[0], found[0]), value)
        return value

    def schema(root: Mapping[str, Any]) -> dict[str, Any]:
        required = [renames.get(name, name) for name in root.get("required", ())]
        renamed = {"properties": keys(root.get("properties", {})), "required": required}
        return {key: renamed.get(key, value) for key, value in root.items()}

    def values(mapping: Mapping[str, str]) -> dict[str, str]:
        return {key: renames.get(name, name) for key, name in mapping.items()}

    rewriters = {
        "fixed": keys,
        "aliases": keys,
        "send": keys,
        "resources": values,
        "approval": expressions,
        "confirm": expressions,
        "context": expressions,
        "input_schema": schema,
    }
    return {key: rewriters[key](entry[key]) for key in edited if key in rewriters}


def _mentions(condition: str, argument: str) -> bool:
    return argument in _ARGUMENT.findall(condition) or _quotes(condition, argument)


def _quotes(condition: str, argument: str) -> bool:
    return f'"{argument}"' in condition or f"'{argument}'" in condition


def _place(spec: CapabilitySpec, argument: str) -> Hashable:
    """Where the upstream receives an argument, and under which name."""
    if not isinstance(spec, HttpOperation):
        return fold(argument)
    if argument in spec.needed_arguments():
        return "path", fold(argument)
    if placement := spec.send.get(argument):
        return placement.to, fold(placement.name or argument)
    return "query" if spec.body_kind == "none" or spec.body_from else "body", fold(argument)


def identity(operation: str, name: str, description_digest: str | None) -> Identity:
    """For OpenAPI, `operation` is the method and the path, and `name` is from the operationId."""
    method, _, path = operation.rpartition(" ")
    method, path = method.replace("PATCH", "PUT"), PLACEHOLDER.sub("{}", path)
    text = description_digest
    return name, (method, path), text and (text, method), text and (text, path)


def match_moved(gone: Mapping[str, Identity], new: Mapping[str, Identity]) -> dict[str, str]:
    """Map the id of each new operation to the id of the removed operation that it replaces."""
    match_keys = dict(gone), dict(new)
    pairs = {}
    for rank in range(len(next(iter(gone.values()), ()))):
        groups = defaultdict[Hashable, tuple[list[str], list[str]]](lambda: ([], []))
        for side, unpaired in enumerate(match_keys):
            for operation, own in unpaired.items():
                groups[own[rank]][side].append(operation)
        for key, (olds, news) in groups.items():
            if key is not None and len(olds) == len(news) == 1:
                pairs[news[0]] = olds[0]
                del match_keys[0][olds[0]], match_keys[1][news[0]]
    return pairs
