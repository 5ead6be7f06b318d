"""The plan of an apply: what it creates, updates and removes."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from acl.models import Agent, Rule
from acl.specs import EVERYONE, controls_in
from gateway.remote_agents.models import Route
from manifests.adoption import Adoption
from registry.actions import Change, changed_keys
from registry.models import ConfigObject
from registry.names import matcher

SIGNS = {"create": "+", "update": "~", "remove": "-", "keep": "="}
_ON_REMOVAL: dict[type[ConfigObject], tuple[str, ...]] = {
    Agent: ("its keys stop working",),
    Route: ("what was registered under it stops",),
}


@dataclass(frozen=True)
class Step:
    verb: str
    subject: str
    # With this, two plans compare as unequal if the object was changed between them.
    version: int
    notes: tuple[str, ...] = ()
    needs_consent: bool = False

    def __str__(self) -> str:
        notes = f": {'; '.join(self.notes)}" if self.notes else ""
        return f"{SIGNS[self.verb]} {self.subject}{notes}"


@dataclass
class Plan:
    steps: list[Step] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list, compare=False)

    @property
    def needs_consent(self) -> bool:
        return any(step.needs_consent for step in self.steps)

    @property
    def changes_anything(self) -> bool:
        return any(step.verb != "keep" for step in self.steps)

    def lines(self) -> list[str]:
        count = Counter(step.verb for step in self.steps)
        total = (
            f"Plan: {count['create']} to create, {count['update']} to update, "
            f"{count['remove']} to remove, {count['keep']} unchanged."
        )
        return [*(str(step) for step in self.steps if step.verb != "keep" or step.notes), total]


def save_step(
    change: Change[Any], manifest: str, *, wanted_on: bool, adoption: Adoption | None
) -> Step:
    target, owner = change.target, change.previous_owner
    notes, overwritten = [], []
    if change.verb == "update":
        keys = changed_keys(change.before or {}, target.entry())
        notes.append(f"changes {', '.join(keys)}")
        if owner not in ("", manifest) and adoption is not Adoption.FREE:
            overwritten.append(f"overwrites what the manifest '{owner}' owns")
        if change.overwrote_console_edit:
            overwritten.append("overwrites an edit made in the console")
    if isinstance(target, Rule):
        notes += _lifted(change.before or {}, target.entry())
    if adoption is Adoption.PARTLY_RENAMED:
        overwritten.append(f"is taken from the manifest '{owner}'")
    elif adoption:
        notes.append(
            f"moves out of the manifest '{owner}'" if owner else f"joins the manifest '{manifest}'"
        )
    elif manifest and target.owner != manifest:
        notes.append(f"stays with the manifest '{owner}'")
    if wanted_on and target.switched_off:
        notes.append("stays off, since it was switched off in the console")
    verb = "update" if adoption else change.verb
    return Step(verb, _subject(target), target.version, (*notes, *overwritten), bool(overwritten))


def removal_step(target: ConfigObject) -> Step:
    notes = _ON_REMOVAL.get(type(target), ())
    if isinstance(target, Rule):
        notes = tuple(_lifted(target.entry(), {}))
    return Step("remove", _subject(target), target.version, notes, needs_consent=True)


def _lifted(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    """A note that names the restrictions which this change of a rule may lift from some calls."""
    old, new = (controls_in(rule) if rule.get("enabled", True) else {} for rule in (before, after))
    is_narrower, lifted = not _covers(after, before), []
    for key, words in old.items():
        is_easier = key == "require_approval" and key in new and _is_easier(before[key], after[key])
        if key != "waive_approval" and (is_narrower or is_easier or key not in new):
            lifted += [f"{key}: {word}" for word in words] or [key]
        else:
            lifted += [f"{key}: {word}" for word in words if word not in new[key]]
    if "waive_approval" in new and not ("waive_approval" in old and _covers(before, after)):
        lifted.append("sensitive: true")
    return [f"may lift {', '.join(map(repr, lifted))}"] if lifted else []


def _is_easier(before: dict[str, Any], after: dict[str, Any]) -> bool:
    """Whether other people, or fewer, can now give an approval."""
    other_people = any(before.get(key) != after.get(key) for key in ("by", "groups"))
    return other_people or bool(after.get("quorum", 1) < before.get("quorum", 1))


def _covers(rule: dict[str, Any], other: dict[str, Any]) -> bool:
    """Whether a rule surely applies to every call that the other one matches."""
    roles, groups = set(rule.get("role", ())), rule.get("groups")
    return (
        (EVERYONE in roles or roles.issuperset(other.get("role", ())))
        and all(map(matcher(tuple(rule.get("match", ()))).match, other.get("match", ())))
        and (not groups or set(groups).issuperset(other.get("groups") or [None]))
        and rule.get("when") in (None, other.get("when"))
    )


def _subject(target: ConfigObject) -> str:
    return f"{target._meta.verbose_name} {target.name}"
