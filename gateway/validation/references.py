"""Checking that the objects which entries name still exist after a change."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _

from acl.models import Agent, Hook, Rule, no_hook
from gateway.remote_agents.models import Route
from registry.models import Capability, ConfigObject
from registry.specs import NAMED_READ_KEYS
from runtime.actors import Actor
from runtime.errors import ConfigError, ConfigErrors, did_you_mean


@dataclass(frozen=True)
class Draft:
    """The changes to one kind of object. They may be stored already, in an open transaction."""

    specs: Mapping[str, Any] = field(default_factory=dict)
    dropped: Sequence[ConfigObject] = ()
    # The names of entries that could not be parsed. Their own errors are reported elsewhere.
    invalid: Collection[str] = ()


class Problem(NamedTuple):
    model: type[ConfigObject]
    # The entry that is wrong, or the object that must not be dropped.
    name: str
    error: ConfigError


def check(model: type[ConfigObject], draft: Draft, actor: Actor) -> None:
    """Raise `ConfigError` for the problems of a change to one kind of object."""
    errors = [
        ConfigError(f"{name}: {error}") if len(draft.specs) > 1 else error
        for _model, name, error in find_problems({model: draft}, actor)
    ]
    if errors:
        raise ConfigErrors(errors)


def find_problems(drafts: Mapping[type[ConfigObject], Draft], actor: Actor) -> Iterator[Problem]:
    """A capability that is hidden from the actor counts as absent, and is never named."""
    drafts = defaultdict(Draft, drafts)
    yield from _missing_reads(drafts[Capability], actor)
    yield from _reads_in_use(drafts[Capability], actor)
    yield from _missing_agents(drafts[Route], drafts[Agent])
    yield from _missing_hooks(drafts[Rule], drafts[Hook])


def named_reads(among: QuerySet[Capability]) -> Iterator[tuple[Capability, str, str]]:
    """Each capability that names a read, with the key that does and the name of the read."""
    texts = (Q(settings__contains=f'"{key}":') for key in NAMED_READ_KEYS)
    for row in among.filter(Q(*texts, _connector=Q.OR)):
        for key in NAMED_READ_KEYS:
            if named := row.settings.get(key):
                yield row, key, named["capability"]


def _unchanged(draft: Draft) -> QuerySet[Capability]:
    changed = [*draft.specs, *draft.invalid, *(row.name for row in draft.dropped)]
    return Capability.objects.exclude(name__in=filter(str.isprintable, changed))


def _missing_reads(draft: Draft, actor: Actor) -> Iterator[Problem]:
    named = [
        (name, key, read.capability)
        for name, spec in draft.specs.items()
        for key in NAMED_READ_KEYS
        if (read := getattr(spec, key)) and read.capability not in draft.invalid
    ]
    if not named:
        return
    effects = dict(actor.restrict(_unchanged(draft)).values_list("name", "effect"))
    # A team may keep a read that an operator named, although it is hidden from the team.
    stored = Capability.objects.filter(name__in={name for name, _key, _read in named})
    kept = {read for _row, _key, read in named_reads(stored)}
    effects.update(_unchanged(draft).filter(name__in=kept).values_list("name", "effect"))
    effects |= {name: spec.actual_effect for name, spec in draft.specs.items()}
    for name, key, read in named:
        if read not in effects:
            message = _("There is no capability '%s'.") % read + did_you_mean(read, effects)
        elif effects[read] != "read":
            message = _("'%s' is not a read. Name one that changes nothing.") % read
        else:
            continue
        yield Problem(Capability, name, ConfigError(message, (key, "capability")))


def _reads_in_use(draft: Draft, actor: Actor) -> Iterator[Problem]:
    owners = {row.name: row.owner for row in draft.dropped}
    writes = {name for name, spec in draft.specs.items() if spec.actual_effect != "read"}
    if not (owners or writes):
        return
    for row, key, read in named_reads(_unchanged(draft)):
        if read in writes:
            advice = _("It must therefore stay a read.")
        elif owners.get(read):
            advice = _("It must therefore stay in the manifest '%s'.") % owners[read]
        elif read in owners:
            advice = _("Change that first.")
        else:
            continue
        user = f"'{row}'" if actor.may_on("view", row) else _("Another team's capability")
        if key == "confirm":
            reason = _("%(user)s is confirmed by '%(read)s'.")
        else:
            reason = _("%(user)s takes its tickets' context from '%(read)s'.")
        message = f"{reason % {'user': user, 'read': read}} {advice}"
        yield Problem(Capability, read, ConfigError(message))


def _missing_agents(routes: Draft, agents: Draft) -> Iterator[Problem]:
    known = _names_afterwards(Agent, agents) if routes.specs else set()
    for name, route in routes.specs.items():
        if route.target not in known:
            fix = did_you_mean(route.target, known) or " " + _("Add it under 'agents'.")
            message = _("There is no agent '%s'.") % route.target + fix
            yield Problem(Route, name, ConfigError(message, ("target",)))


def _missing_hooks(rules: Draft, hooks: Draft) -> Iterator[Problem]:
    known = _names_afterwards(Hook, hooks) if rules.specs else set()
    for name, rule in rules.specs.items():
        if rule.hook and rule.hook not in known:
            yield Problem(Rule, name, no_hook(rule.hook, known))


def _names_afterwards(model: type[ConfigObject], draft: Draft) -> set[str]:
    stored = model._default_manager.values_list("name", flat=True)
    return {*stored, *draft.specs, *draft.invalid} - {row.name for row in draft.dropped}
