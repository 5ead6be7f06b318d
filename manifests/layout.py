"""Reading and exporting the top level of a manifest: its name, and its lists of entries."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from accounts.providers.models import IdentityProvider
from acl.models import Agent, Hook, Rule
from approvals.notifications.models import Channel
from gateway.remote_agents.models import Route
from manifests.error_report import ErrorReport, Location
from manifests.source import ManifestFile
from manifests.variables import EXPANDED_LISTS, escape, expand
from registry.actions import config_transaction
from registry.models import Capability, ConfigObject, Connector
from registry.specs import Entry
from runtime import yamltext
from runtime.actors import GATEWAY, Actor
from runtime.errors import ConfigError, ConfigErrors, did_you_mean
from runtime.specs import unknown_key

# An entry may refer to the kinds that come before its own.
KINDS: tuple[type[ConfigObject], ...] = (
    Connector,
    Capability,
    Agent,
    Hook,
    Rule,
    Route,
    Channel,
    IdentityProvider,
)
LISTS: dict[str, type[ConfigObject]] = {
    "connectors": Connector,
    "capabilities": Capability,
    "tools": Capability,
    "agents": Agent,
    "hooks": Hook,
    "channels": Channel,
    "routes": Route,
    "identity_providers": IdentityProvider,
}
POLICIES = ("allow", "deny")
ALLOW_ALL = {
    "name": "default_policy.allow",
    "description": "Added by 'default_policy: allow'.",
    "role": "*",
    "allow": "*",
}


@dataclass(frozen=True)
class Listing:
    """An entry as it was written, with its manifest's name and its location."""

    model: type[ConfigObject]
    entry: dict[str, Any]
    manifest: str
    where: Location


@dataclass
class Manifests:
    """The contents of all the files of one run, and the errors found in them."""

    variables: Mapping[str, str] = field(default_factory=dict)
    names: set[str] = field(default_factory=set)
    listings: list[Listing] = field(default_factory=list)
    # Where each default policy is first stated.
    policies: dict[str, Location] = field(default_factory=dict)
    report: ErrorReport = field(default_factory=ErrorReport)

    def read(self, source: ManifestFile) -> None:
        top = Location(source)
        document = source.load()
        if document is None:
            raise ConfigError(
                "This manifest is empty. List connectors, capabilities, agents or acl."
            )
        document = self._mapping(document, ("name", *LISTS, "acl"), top)
        name = ""
        if "name" in document:
            with self.report.catching(top):
                name = Entry.parse({"name": document["name"]}).name
                self.names.add(name)
        if "tools" in document and "capabilities" in document:
            self.report.add(
                top, ConfigError("'tools' is 'capabilities' again. Keep one list.", ("tools",))
            )
        for key, model in LISTS.items():
            self._list(model, document.get(key), name, top.at(key))
        acl = self._mapping(document.get("acl"), ("default_policy", "rules"), top.at("acl"))
        self._list(Rule, acl.get("rules"), name, top.at("acl", "rules"))
        if "default_policy" in acl:
            with self.report.catching(where := top.at("acl", "default_policy")):
                self._default_policy(str(acl["default_policy"]), name, where)

    def expanded(self, entry: dict[str, Any], where: Location) -> dict[str, Any]:
        """The entry with its variables replaced."""
        entry, unset = expand(entry, self.variables)
        if unset:
            self.report.add(where, ConfigErrors(unset))
            self.report.close(where)
        return entry

    def _list(
        self, model: type[ConfigObject], entries: Any, manifest: str, where: Location
    ) -> None:
        if not isinstance(entries, list | None):
            self.report.add(
                where, ConfigError("Give a list here: start each entry with '- name: …'.")
            )
            return
        for index, entry in enumerate(entries or ()):
            if isinstance(entry, dict):
                if where.place[0] in EXPANDED_LISTS:
                    entry = self.expanded(entry, where.at(index))
                self.listings.append(Listing(model, entry, manifest, where.at(index)))
            else:
                self.report.add(where.at(index), ConfigError("An entry is a mapping: '- name: …'."))

    def _default_policy(self, policy: str, manifest: str, where: Location) -> None:
        if policy not in POLICIES:
            raise ConfigError(f"'default_policy' is allow or deny.{did_you_mean(policy, POLICIES)}")
        for other, stated in self.policies.items():
            if other != policy:
                raise ConfigError(f"'default_policy' is {other} at {stated}. Keep one.")
        if policy == "allow" and not self.policies:
            self.listings.append(Listing(Rule, ALLOW_ALL, manifest, where))
        self.policies.setdefault(policy, where)

    def _mapping(self, value: Any, known: tuple[str, ...], where: Location) -> dict[str, Any]:
        if not isinstance(value, dict | None):
            self.report.add(where, ConfigError(f"Give a mapping of: {', '.join(known)}."))
            return {}
        for key in value or ():
            if key not in known:
                self.report.add(where, unknown_key((key,), known))
        return value or {}


def export(actor: Actor = GATEWAY) -> bytes:
    """All that the actor may see. It has no name, so applying it changes no entry's owner."""

    def entries(model: type[ConfigObject]) -> list[dict[str, Any]]:
        return [row.entry() for row in actor.restrict(model._default_manager.order_by("name"))]

    with config_transaction():  # No apply may commit between two of these queries.
        manifest = {
            "connectors": entries(Connector),
            "capabilities": entries(Capability),
            "agents": entries(Agent),
            "acl": {"rules": entries(Rule)},
            **({"hooks": hooks} if (hooks := entries(Hook)) else {}),
            **({"channels": channels} if (channels := entries(Channel)) else {}),
            "routes": entries(Route),
        }
        if providers := entries(IdentityProvider):
            manifest["identity_providers"] = providers
    return yamltext.dumps(escape(manifest))
