"""The plan of an apply: what it creates, updates and removes."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from acl.models import Agent
from gateway.remote_agents.models import Route
from manifests.adoption import Adoption
from registry.actions import Change, changed_keys
from registry.models import ConfigObject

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
    return Step("remove", _subject(target), target.version, notes, needs_consent=True)


def _subject(target: ConfigObject) -> str:
    return f"{target._meta.verbose_name} {target.name}"
