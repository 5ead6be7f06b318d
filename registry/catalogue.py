"""The in-memory catalogue. Each connector and capability is compiled once for each revision."""

import logging
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import Any

import msgspec
from django.db import DatabaseError
from django.db.models import TextField
from django.db.models.functions import Cast

from audit.credentials import find_credentials
from audit.masking import Masker
from audit.writer import record_event
from connectors.base import BaseConnector, Credential, Effect, NotSent, connector_class
from connectors.redaction import Redactor
from registry import names, tool_formats, url_arguments
from registry.argument_names import ArgumentNames
from registry.arguments import ArgumentRules
from registry.injection_checks import Screen
from registry.models import Capability, Connector, Secret
from registry.output_schemas import OutputCheck
from registry.specs import CapabilitySpec, ConnectorSpec, bound_source, capability_spec
from runtime import jsontext, keyring
from runtime.actors import GATEWAY

# Decoded, these settings take several times the memory of their JSON. Only a spec needs them.
_KEPT_AS_JSON = ("input_schema", "output_schema", "imported")
_LOADED_AT_ONCE = 500

log = logging.getLogger(__name__)


class CompiledConnector:
    """A connector that is ready to send, unless it has a `setup_error`."""

    def __init__(self, connector: Connector, secrets: Mapping[str, Secret]) -> None:
        self.id: int = connector.pk
        self.name = connector.name
        self.revision = _revision(connector)
        self.spec: ConnectorSpec = connector.spec()
        self.account_auth = auth = self.spec.account_auth()
        # Whether each person's calls go out with their own account.
        self.is_personal = bool(auth and not auth.shared)
        self.sender: BaseConnector[Any, Any] | None = None
        self.setup_error = ""
        # How many calls this process is sending through it.
        self.in_flight = 0
        self._given = {secret.name for secret in connector.secrets.all()}
        try:
            self.sender = connector_class(connector.type)(
                self.spec, lambda credential: self._reveal(credential, secrets)
            )
        except NotSent as error:
            self.setup_error = str(error)
        self.calls_back = bool(self.sender and self.sender.calls_back)
        self.redact = Redactor(
            self.sender.secrets if self.sender else (), _credentials_in_headers(connector)
        )

    @cached_property
    def origin(self) -> str:
        return self.spec.origin()

    async def close(self) -> None:
        if self.sender:
            await self.sender.close()

    def _reveal(self, credential: Credential, secrets: Mapping[str, Secret]) -> str:
        if credential.key_env:
            return read_variable(credential.key_env)
        if (secret := secrets.get(credential.secret or "")) is None:
            raise NotSent(f"the secret {credential.secret} has not been entered")
        origin = self.origin
        if secret.name not in self._given or secret.origin != origin:
            record_event(GATEWAY, "secret.withhold", secret.name, connector=self.name, to=origin)
            raise NotSent(f"the secret {secret.name} was not entered for this connector and origin")
        return keyring.current().decrypt(secret.encrypted_value).decode()


def read_variable(name: str) -> str:
    """The credential in an environment variable. Raises `NotSent` if it is empty."""
    if value := os.environ.get(name, "").strip():
        return value
    raise NotSent(f"the environment variable {name} is not set")


def _credentials_in_headers(connector: Connector) -> list[str]:
    """Credentials belong under `auth`, but those written in `headers` are redacted too."""
    headers = connector.settings.get("headers", {})
    return [headers[name] for _, name in find_credentials({"headers": headers})]


class Tool:
    """A capability. Its parts are compiled on first use, so a large catalogue loads quickly."""

    def __init__(self, capability: Capability, connector: CompiledConnector) -> None:
        self.name = capability.name
        self.version = capability.version
        self.connector = connector
        self.enabled = capability.enabled and connector.spec.enabled
        # In its `settings`, the values of `_KEPT_AS_JSON` may be `msgspec.Raw`.
        self.source = capability
        self._definitions: dict[str, msgspec.Raw] = {}

    def definition(self, vendor: str) -> msgspec.Raw:
        """The tool as a model sees it, as JSON."""
        if vendor not in self._definitions:
            definition = tool_formats.tool_definition(vendor, self.spec, self.version)
            self._definitions[vendor] = msgspec.Raw(jsontext.dumps(definition))
        return self._definitions[vendor]

    @cached_property
    def spec(self) -> CapabilitySpec:
        return self._declared()

    def _declared(self) -> CapabilitySpec:
        entry = {
            key: msgspec.json.decode(value) if isinstance(value, msgspec.Raw) else value
            for key, value in self.source.entry().items()
        }
        return capability_spec(self.connector.spec.type).stored(entry)

    def transient_spec(self) -> CapabilitySpec:
        """For work on the whole catalogue. Unlike `spec`, it does not stay in memory."""
        return vars(self).get("spec") or self._declared()

    @cached_property
    def effect(self) -> Effect:
        return self.transient_spec().actual_effect

    @cached_property
    def resources(self) -> dict[str, str]:
        """As in `spec`, which this does not compile."""
        return dict(self.source.settings.get("resources", {}))

    @cached_property
    def schema(self) -> dict[str, Any]:
        return tool_formats.shown_schema(self.spec)

    @cached_property
    def takes_url(self) -> bool:
        return url_arguments.takes_url(self.schema, self.source.settings.get("uri_template", ""))

    @cached_property
    def bound(self) -> dict[str, str]:
        """The fixed arguments that take a value from the caller, each with its source."""
        fixed = self.source.settings.get("fixed", {}).items()
        return {name: source for name, value in fixed if (source := bound_source(value))}

    @cached_property
    def argument_names(self) -> ArgumentNames:
        return tool_formats.argument_names(self.spec)

    @cached_property
    def argument_rules(self) -> ArgumentRules:
        spec = self.spec
        return ArgumentRules(self.schema, spec.aliases, spec.fixed, self.effect == "read")

    @cached_property
    def screen(self) -> Screen:
        return Screen(self.spec.input_schema, self.spec.path_arguments())

    @cached_property
    def masker(self) -> Masker:
        # A refused call is logged as it came, under the names that the model was shown.
        spec, aliases = self.spec, self.argument_names.as_aliases()
        for name, others in spec.aliases.items():
            aliases.setdefault(name, []).extend(others)
        return Masker(spec.input_schema, spec.output_schema, spec.audit == "fields", aliases)

    @cached_property
    def output_check(self) -> OutputCheck | None:
        return OutputCheck(self.spec.output_schema) if self.spec.output_schema else None

    @cached_property
    def terms(self) -> str:
        """A digest of the settings that a call is accepted under. A change ends waiting calls."""
        kind = connector_class(self.connector.spec.type)
        keys = {"connector", "input_schema", "fixed", "sensitive", "approval", "effect"}
        keys.update(kind.operation_type.model_fields)
        connector_keys = set(kind.config_type.model_fields)
        # Defaults are left out, so that a release that adds a key ends no waiting call.
        terms = [
            self.spec.model_dump(include=keys, exclude_defaults=True),
            self.connector.spec.model_dump(include=connector_keys, exclude_defaults=True),
        ]
        return sha256(jsontext.sorted_dumps(terms)).hexdigest()


@dataclass(frozen=True)
class Catalogue:
    connectors: dict[int, CompiledConnector] = field(default_factory=dict)
    tools: dict[str, Tool] = field(default_factory=dict)
    by_tool_name: dict[str, Tool] = field(default_factory=dict)

    def add(self, tool: Tool) -> None:
        """Add or replace a tool, under each of its names. Only for a catalogue being loaded."""
        self.tools[tool.name] = tool
        for vendor in ("default", "mcp"):
            self.by_tool_name[names.tool_name(tool.name, vendor)] = tool

    def find(self, name: str) -> Tool | None:
        """By a capability's own name, or by a name under which models are shown it."""
        return self.tools.get(name) or self.by_tool_name.get(name)

    def reloaded(self) -> "Catalogue":
        """The catalogue as the database has it now. Unchanged parts are reused."""
        secrets = Secret.objects.in_bulk(field_name="name")
        connectors = {}
        for connector in Connector.objects.prefetch_related("secrets"):
            compiled = self.connectors.get(connector.pk)
            try:
                if compiled is None or compiled.revision != _revision(connector):
                    compiled = CompiledConnector(connector, secrets)
                connectors[connector.pk] = compiled
            except DatabaseError:
                raise
            except Exception as error:  # One broken plug-in must not stop the other connectors.
                log.error("Connector %s is left out: %s", connector.name, type(error).__name__)

        known = {(tool.source.pk, tool.version): tool for tool in self.tools.values()}
        listed = list(Capability.objects.values_list("pk", "version"))
        changed = {row.pk: row for row in _load([key[0] for key in listed if key not in known])}
        catalogue = Catalogue(connectors)
        for key in listed:
            tool = known.get(key)
            source = tool.source if tool else changed[key[0]]
            if compiled := connectors.get(source.connector_id):
                unchanged = tool if tool and tool.connector is compiled else None
                catalogue.add(unchanged or Tool(source, compiled))
        return catalogue


def _load(ids: list[int]) -> Iterator[Capability]:
    """These capabilities, with their largest settings left as JSON. They must not be saved."""
    rows = Capability.objects.only("name", "version", "enabled", "connector").order_by()
    with_text = rows.annotate(text=Cast("settings", TextField()))
    for start in range(0, len(ids), _LOADED_AT_ONCE):
        for row in with_text.filter(pk__in=ids[start : start + _LOADED_AT_ONCE]):
            parts = msgspec.json.decode(vars(row).pop("text"), type=dict[str, msgspec.Raw])
            row.settings = {
                key: part.copy() if key in _KEPT_AS_JSON else msgspec.json.decode(part)
                for key, part in parts.items()
            }
            yield row


def _revision(connector: Connector) -> tuple[Any, ...]:
    return connector.version, *(secret.encrypted_value for secret in connector.secrets.all())
