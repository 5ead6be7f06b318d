"""Finding the existing entries that a manifest takes ownership of, and so may later remove."""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto

from manifests.validation import DesiredState
from registry.models import ConfigObject
from runtime.actors import Actor

# An entry's kind and name.
Key = tuple[type[ConfigObject], str]

_NAMES_SHOWN = 10


class Adoption(Enum):
    # The entry has no owner, or it moves between two manifests of this run.
    FREE = auto()
    # Its manifest has a new name.
    RENAMED = auto()
    # Its manifest may have a new name, but some of that manifest's entries are missing.
    PARTLY_RENAMED = auto()


@dataclass
class Adoptions:
    entries: dict[Key, Adoption] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def find_adoptions(
    wanted: dict[type[ConfigObject], DesiredState], manifests: set[str], actor: Actor
) -> Adoptions:
    """Call this before anything is changed. `manifests` are the manifests' names in this run."""
    owned, listed = defaultdict[str, set[Key]](set), defaultdict[str, set[Key]](set)
    for model, kind in wanted.items():
        for name, owner in model._default_manager.values_list("name", "owner"):
            owned[owner].add((model, name))
        for name, listing in kind.listings.items():
            listed[listing.manifest].add((model, name))

    found = Adoptions()
    for manifest, entries in listed.items():
        for owner, theirs in owned.items():
            if owner == manifest or not (shared := entries & theirs):
                continue
            if not owner or owner in manifests:
                found.entries |= dict.fromkeys(shared, Adoption.FREE)
            # Two manifests may list the same entry. It counts as a rename only if the new name
            # owns nothing yet, and one manifest's entries are a subset of the other's.
            elif manifest and manifest not in owned and shared in (theirs, entries):
                left = theirs - entries
                how = Adoption.PARTLY_RENAMED if left else Adoption.RENAMED
                found.entries |= dict.fromkeys(shared, how)
                shown = {(model, name) for model, name in left if actor.may("view", model)}
                found.warnings += [_leftover_warning(owner, shown)] if shown else []
    return found


def _leftover_warning(owner: str, left: set[Key]) -> str:
    names = sorted(f"{model._meta.verbose_name} {name}" for model, name in left)
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return (
        f"the manifest '{owner}' still owns {', '.join(names[:_NAMES_SHOWN])}{more}. "
        f"To remove what it owns, apply a file that holds only `name: {owner}`."
    )
