"""The three rules that follow from a connector's `data_flow`, and saving them with it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from acl.models import Rule
from acl.specs import EVERYONE
from registry import actions
from registry.models import Capability, Connector
from registry.names import checked_pattern
from registry.specs import DataFlow, Sends
from runtime.actors import Actor

Entry = dict[str, Any]

_BOTH = '"untrusted" in session.labels && "private" in session.labels'
_HOLD_WHEN: dict[Sends, str] = {
    "none": f"{_BOTH} && capability.takes_url",
    "writes": f'{_BOTH} && (capability.effect != "read" || capability.takes_url)',
    "all": _BOTH,
}
# The keys of each rule, by the end of its name.
_KEYS: dict[str, Entry] = {
    "untrusted": {"label": ["untrusted"]},
    "private": {"label": ["private"]},
    "no_leaks": {"require_approval": {"by": "user"}},
}


@dataclass(frozen=True)
class RuleChange:
    # "edited" is a rule that an operator or a manifest has changed. It is left as it is.
    verb: Literal["create", "update", "remove", "keep", "edited"]
    entry: Entry
    stored: Rule | None


class ConnectorRules:
    """A connector and its rules, as they are stored when this is made."""

    def __init__(self, connector: Connector) -> None:
        self.connector = connector
        self._patterns = _patterns(connector)
        found = Rule.objects.in_bulk(map(self._name, _KEYS), field_name="name")
        self._stored = {kind: found.get(self._name(kind)) for kind in _KEYS}

    @property
    def revision(self) -> str:
        """It changes whenever the connector or one of its rules does."""
        rows = (self.connector, *self._stored.values())
        return ",".join(f"{row.pk}.{row.version}" if row else "" for row in rows)

    def condition(self, label: str) -> str:
        return str(rule.settings.get("when", "")) if (rule := self._stored[label]) else ""

    def is_edited(self, kind: str) -> bool:
        """Whether it differs in more than a label's condition and some added patterns."""
        if (rule := self._stored[kind]) is None:
            return False
        entry, usual = rule.entry(), self._entry(kind, "")
        patterns, when = entry.pop("match", []), entry.pop("when", None)
        return bool(
            rule.owner
            or patterns[:1] != usual.pop("match")[:1]
            or entry != usual
            or (kind == "no_leaks" and when not in _HOLD_WHEN.values())
        )

    def changes(self, flow: DataFlow, conditions: Mapping[str, str]) -> list[RuleChange]:
        """`conditions` has the `when` of each label's rule, or an empty text."""
        changes, whens = [], {**conditions, "no_leaks": _HOLD_WHEN[flow.sends]}
        for kind, stored in self._stored.items():
            wanted = self._patterns and getattr(flow, kind, True)
            entry = self._entry(kind, whens[kind])
            if stored and self.is_edited(kind):
                changes.append(RuleChange("edited", stored.entry(), stored))
            elif stored and not wanted:
                changes.append(RuleChange("remove", stored.entry(), stored))
            elif stored:
                entry["match"] = list(dict.fromkeys(stored.settings["match"] + self._patterns))
                same = entry == stored.entry()
                changes.append(RuleChange("keep" if same else "update", entry, stored))
            elif wanted:
                changes.append(RuleChange("create", entry, None))
        return changes

    def _name(self, kind: str) -> str:
        return f"{self.connector.name}.{kind}"

    def _entry(self, kind: str, when: str) -> Entry:
        entry = {"name": self._name(kind), "role": [EVERYONE], "match": self._patterns}
        return entry | ({"when": when} if when else {}) | _KEYS[kind]


def describe(
    connector: Connector,
    flow: DataFlow,
    conditions: Mapping[str, str],
    *,
    revision: str,
    actor: Actor,
) -> bool:
    """Save the answers and their rules together. Returns whether that changed anything.

    Raises `VersionConflict` if it would, and `ConnectorRules.revision` is no longer `revision`.
    """
    with actions.config_transaction():
        actor.require_on("change", connector)
        current = ConnectorRules(connector := actions.find(Connector, connector.name))
        changes = [c for c in current.changes(flow, conditions) if c.verb not in ("keep", "edited")]
        if not changes and connector.spec().data_flow == flow:
            return False
        if current.revision != revision:
            raise actions.changed_meanwhile()
        entry = connector.entry() | {"data_flow": flow.document()}
        actions.save_entry(Connector, entry, actor=actor, manifest=None)
        for change in changes:
            if change.stored and change.verb == "remove":
                actions.remove(change.stored, actor=actor)
            else:
                actions.save_entry(Rule, change.entry, actor=actor, manifest=None)
    return True


def _patterns(connector: Connector) -> list[str]:
    """They cover its capabilities, and any that an import adds later under its name."""
    patterns = []
    with suppress(ValueError):  # Nothing can be imported under a name that makes no pattern.
        patterns.append(checked_pattern(f"{connector.name}.*"))
    names = Capability.objects.values_list("name", flat=True)
    shared = {name.partition(".")[0] for name in names.exclude(connector=connector)}
    imported = tuple(pattern.removesuffix("*") for pattern in patterns)
    for name in names.filter(connector=connector):
        first, dot, _ = name.partition(".")
        if not name.startswith(imported):
            patterns.append(f"{first}.*" if dot and first not in shared else name)
    return list(dict.fromkeys(patterns))
