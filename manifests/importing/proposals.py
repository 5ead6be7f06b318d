"""Proposing the changes of an import: a three-way merge that keeps the operator's edits."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from itertools import count
from typing import Any, Literal

from django.utils.translation import gettext as _

from connectors.base import Discovery, Effect
from manifests.importing.renaming import (
    check_rules,
    identity,
    match_moved,
    renamed_arguments,
    with_renames,
)
from manifests.importing.split_bodies import check_split_body
from registry.actions import changed_keys, differ
from registry.importers.loosening import loosen_entry
from registry.names import matcher, normalise
from registry.specs import CapabilitySpec, capability_spec
from runtime import jsontext
from runtime.errors import ConfigError, did_you_mean
from runtime.specs import MAX_NAME

Entry = dict[str, Any]

MAX_PREFIX = 60
# Only the first import sets these keys. After that, only the operator changes them.
_OPERATOR_KEYS = ("name", "connector", "enabled", "sensitive")


@dataclass(frozen=True)
class Item:
    """One operation, with its capability's whole entry before and after the import."""

    operation: str
    verb: Literal["new", "changed", "gone", "same"]
    effect: Effect
    before: Entry | None
    after: Entry
    # The upstream's new value for each key where the operator's edit is kept.
    overruled: Entry = field(default_factory=dict)
    # What was loosened in its schemas.
    warnings: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return str(self.after["name"])

    @property
    def changed_keys(self) -> list[str]:
        return [key for key in changed_keys(self.before or {}, self.after) if key != "imported"]

    def matches(self, patterns: Iterable[str]) -> bool:
        """Whether any pattern fits its id, or its name with or without the connector's."""
        prefix = f"{normalise(self.after['connector'])}."
        spellings = self.operation, self.name, self.name.removeprefix(prefix)
        return any(map(matcher(tuple(patterns)).match, spellings))


@dataclass(frozen=True)
class Proposal:
    connector: Entry
    items: list[Item]
    # For each operation that cannot be imported, the reason.
    skipped: dict[str, str]
    # What was loosened or ignored in the description as a whole.
    warnings: list[str] = field(default_factory=list)

    @property
    def is_reimport(self) -> bool:
        return any(item.before for item in self.items)

    def warnings_for(self, chosen: Iterable[Item]) -> list[str]:
        own = (f"{item.name}: {warning}" for item in chosen for warning in item.warnings)
        return [*self.warnings, *own]

    def choose(self, only: Sequence[str], skip: Sequence[str] = (), *, new: bool) -> list[Item]:
        """The items that match `only`, if it is given, and not `skip`. New ones only if `new`."""
        return [
            item
            for item in self.items
            if (item.before or new) and item.matches(only or ["*"]) and not item.matches(skip)
        ]


def check_patterns(proposals: Iterable[Proposal], patterns: Iterable[str]) -> None:
    """Refuse a pattern that matches nothing: a misspelt `skip` would exclude no operation."""
    items = [item for proposal in proposals for item in proposal.items]
    for pattern in patterns:
        if not any(item.matches([pattern]) for item in items):
            fix = did_you_mean(pattern, [item.name.partition(".")[2] for item in items])
            raise ConfigError(
                _("No operation that can be imported fits '%(pattern)s'.%(fix)s")
                % {"pattern": pattern, "fix": fix}
            )


def checked_prefix(connector: str) -> str:
    prefix = normalise(connector)
    if len(prefix) > MAX_PREFIX or prefix != _legal_name(prefix) or not prefix[0].isalpha():
        message = _(
            "The connector's name starts each capability's, so use up to "
            "%d of a-z, 0-9, '_' and '-', beginning with a letter."
        )
        raise ConfigError(message % MAX_PREFIX, ("name",))
    return prefix


def propose(
    connector: Entry,
    found: Discovery,
    stored: Iterable[Entry] = (),
    taken: Collection[str] = (),
    *,
    sensitive: bool = True,
) -> Proposal:
    """`stored` are the connector's capabilities, and `taken` the names of all capabilities."""
    kind = capability_spec(connector.get("type", "http"))
    prefix, names = checked_prefix(connector["name"]), set(taken)
    known = {entry["imported"]["operation"]: entry for entry in stored if "imported" in entry}
    for operation, former in _find_moved(known, found, prefix).items():
        known[operation] = known.pop(former)
    items, skipped = [], dict(found.skipped)
    for operation, offered in found.capabilities.items():
        before = known.get(operation)
        origin = {"operation": operation, "name": _legal_name(offered["name"])}
        if hints := offered.get("imported", {}).get("hints"):
            origin["hints"] = hints
        name = before["name"] if before else _unused_name(f"{prefix}.{origin['name']}", names)
        warnings: list[str] = []
        try:
            usable = loosen_entry(offered, warnings.append)
            own = {"name": name, "connector": connector["name"], "imported": None}
            spec = kind.parse(usable | own)
            if before:
                item = _updated_item(origin, before, spec, sensitive)
            else:
                item = _new_item(origin, spec, sensitive)
            items.append(replace(item, warnings=warnings))
            names.add(name)
        except ConfigError as error:
            skipped[operation] = " ".join(str(error).splitlines())
        except RecursionError:
            skipped[operation] = _("Its schemas are nested too deeply.")
    for operation, before in known.items():
        offered_still = operation in skipped or _may_be_offered(operation, found)
        if not offered_still and before.get("enabled", True):
            effect = kind.model_construct(**before).actual_effect
            items.append(Item(operation, "gone", effect, before, before | {"enabled": False}))
    return Proposal(connector, items, skipped)


def _may_be_offered(operation: str, found: Discovery) -> bool:
    """A skipped id that ends in `*` stands for a list of operations that could not be read."""
    unread = tuple(key.removesuffix("*") for key in found.skipped if key.endswith("*"))
    is_listed = operation in found.capabilities or operation in found.skipped
    return is_listed or operation.startswith(unread)


def _find_moved(known: Mapping[str, Entry], found: Discovery, prefix: str) -> dict[str, str]:
    gone, new = {}, {}
    for operation in (one for one in known if not _may_be_offered(one, found)):
        entry = known[operation]
        # Where no name is recorded, the capability's own is most likely still the upstream's.
        name = entry["imported"].get("name") or entry["name"].removeprefix(f"{prefix}.")
        gone[operation] = identity(operation, name, entry["imported"]["digests"].get("description"))
    for operation in found.capabilities.keys() - known.keys():
        offered = found.capabilities[operation]
        digest = _digest(offered["description"]) if offered.get("description") else None
        new[operation] = identity(operation, _legal_name(offered["name"]), digest)
    return match_moved(gone, new)


def _new_item(origin: Entry, spec: CapabilitySpec, sensitive: bool) -> Item:
    operation = origin["operation"]
    if "\0" in operation:
        raise ConfigError(_("Its id holds a NUL character."))
    entry = spec.document()
    imported = origin | {"digests": _digests(entry)}
    if sensitive and spec.actual_effect != "read":
        entry["sensitive"] = True
    return Item(operation, "new", spec.actual_effect, None, entry | {"imported": imported})


def _updated_item(origin: Entry, before: Entry, offered: CapabilitySpec, sensitive: bool) -> Item:
    operation, kind, theirs = origin["operation"], type(offered), offered.document()
    written, present, digests = before["imported"]["digests"], _digests(before), _digests(theirs)
    entry, overruled = dict(before), {}
    for key in written | digests:
        if present.get(key) == written.get(key):
            entry[key] = theirs.get(key)
        elif digests.get(key) not in (written.get(key), present.get(key)):
            overruled[key] = theirs.get(key)
    entry = {key: value for key, value in entry.items() if value is not None}
    if written.get("input_schema") != digests.get("input_schema"):
        edited = [key for key in present if present[key] != written.get(key)]
        check_split_body(kind.stored(before), offered, edited)
        renames = renamed_arguments(kind.stored(before), offered)
        check_rules(offered.name, renames)
        entry |= with_renames(before, renames, edited)
    entry["imported"] = origin | {"digests": digests}
    was = kind.model_construct(**before).actual_effect
    # If only the upstream's name or hints were not recorded yet, it needs no new version.
    if not differ(entry, before | {"imported": origin | before["imported"]}):
        return Item(operation, "same", was, before, before)

    try:
        spec = kind.parse(entry)
    except ConfigError as error:
        raise ConfigError(
            _("Your edits do not fit what it has become. %(error)s") % {"error": error}
        ) from None
    if sensitive and was == "read" and spec.actual_effect != "read" and not spec.approval:
        spec = spec.model_copy(update={"sensitive": True})
    return Item(operation, "changed", spec.actual_effect, before, spec.document(), overruled)


def _digests(entry: Mapping[str, Any]) -> dict[str, str]:
    keys = (key for key in entry if key not in (*_OPERATOR_KEYS, "imported"))
    return {key: _digest(entry[key]) for key in keys}


def _digest(value: Any) -> str:
    return sha256(jsontext.sorted_dumps(value)).hexdigest()[:8]


def _legal_name(name: str) -> str:
    segments = normalise(re.sub(r"[^A-Za-z0-9.]+", "_", name)).split(".")
    return ".".join(filter(None, segments)) or "operation"


def _unused_name(name: str, taken: Collection[str]) -> str:
    name = name[: MAX_NAME - 10].rstrip("._")
    numbered = (name if number == 1 else f"{name}_{number}" for number in count(1))
    return next(candidate for candidate in numbered if candidate not in taken)
