"""Applying manifests to the configuration, in one transaction."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import groupby
from pathlib import Path

from django.db import transaction

from gateway.actions import collect_warnings
from gateway.simulation.replay import load_draft
from gateway.snapshot import Snapshot
from gateway.validation.warnings import find_warnings
from manifests import rights
from manifests.adoption import Adoptions, find_adoptions
from manifests.error_report import Location
from manifests.layout import Manifests
from manifests.plan import Plan, Step, removal_step, save_step
from manifests.source import ManifestFile
from manifests.validation import DesiredState, validate
from registry.actions import remove_all, save_entries, set_manifest
from registry.models import ConfigObject
from runtime.actors import Actor
from runtime.errors import ConfigError


class ManifestRun:
    """Manifest files that are read once, and can then be applied or tried many times."""

    def __init__(
        self, files: Iterable[Path | ManifestFile], actor: Actor, variables: Mapping[str, str] = {}
    ) -> None:
        self._actor = actor
        self._manifests = Manifests(variables)
        for file in dict.fromkeys(files):
            source = ManifestFile(file) if isinstance(file, Path) else file
            with self._manifests.report.catching(Location(source)):
                self._manifests.read(source)

    def apply(self, keep: Callable[[Plan], bool]) -> Plan:
        """Make the changes, then roll them back unless `keep` accepts their plan."""
        with transaction.atomic():
            with collect_warnings(self._actor) as stopped:
                plan = self._change()
            plan.warnings += stopped
            transaction.set_rollback(not keep(plan))
        return plan

    def draft(self) -> tuple[Plan, Snapshot, Snapshot]:
        """The plan, and the configuration before and after it. Nothing is changed."""
        return load_draft(lambda: self.apply(keep=lambda plan: True))

    def _change(self) -> Plan:
        manifests, actor = self._manifests, self._actor
        rights.check_kinds(manifests, actor)
        wanted = validate(manifests, actor)
        rights.check_host_access(wanted, manifests.report, actor)
        plan, adopted = Plan(), find_adoptions(wanted, manifests.names, actor)
        for model, kind in wanted.items():
            plan.steps += self._save(model, kind, adopted)
        for model, kind in reversed(wanted.items()):
            remove_all(model, kind.dropped, actor=actor)
            plan.steps += map(removal_step, kind.dropped)
        specs = [spec for kind in wanted.values() for spec in kind.specs.values()]
        plan.warnings = [*adopted.warnings, *find_warnings(specs, actor)]
        return plan

    def _save(
        self, model: type[ConfigObject], kind: DesiredState, adopted: Adoptions
    ) -> Iterator[Step]:
        kept = rights.unchanged_and_read_only(model, kind, self._actor)
        for manifest, names in groupby(kind.specs, lambda name: kind.listings[name].manifest):
            specs, adopted_rows = [kind.specs[name] for name in names], []
            unsaved = [spec for spec in specs if spec.name not in kept]
            saved = iter(save_entries(model, unsaved, actor=self._actor, manifest=manifest))
            for spec in specs:
                change = kept.get(spec.name) or next(saved)
                adoption = adopted.entries.get((model, spec.name))
                if adoption and change.target.owner != manifest:
                    adopted_rows.append(change.target)
                yield save_step(change, manifest, wanted_on=spec.enabled, adoption=adoption)
            if adopted_rows:
                set_manifest(model, adopted_rows, manifest, actor=self._actor)


def apply_files(paths: list[Path], actor: Actor) -> None:
    """Apply without printing. Raises `ConfigError` where `reach apply` would ask for consent."""
    plan = ManifestRun(paths, actor).apply(keep=lambda plan: not plan.needs_consent)
    if plan.needs_consent:
        steps = [str(step) for step in plan.steps if step.needs_consent]
        raise ConfigError("\n".join(["Nothing was changed. Use `reach apply` to confirm:", *steps]))
