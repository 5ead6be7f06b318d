"""The stored connectors, capabilities and secrets, and the base of all configuration objects."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, Self

from django.db import models
from django.utils.translation import gettext as _

from registry.specs import CapabilitySpec, ConnectorSpec, Entry, capability_spec, connector_spec
from runtime.errors import ConfigError, did_you_mean
from runtime.fields import DocumentField
from runtime.specs import MAX_NAME


class ConfigObject(models.Model):
    """Something that an operator declares. Change it only through `registry.actions`."""

    name = models.CharField(max_length=MAX_NAME, unique=True)
    # Its manifest entry, without `name` and `enabled`.
    settings = DocumentField()
    enabled = models.BooleanField(default=True)
    version = models.PositiveIntegerField(default=0)
    # The name of the manifest that owns it, if any.
    owner = models.CharField(max_length=MAX_NAME, blank=True)
    edited_in_console = models.BooleanField(default=False)
    # Whether a person switched it off. If so, no manifest switches it on again.
    switched_off = models.BooleanField(default=False)
    updated_at = models.DateTimeField(auto_now=True)

    class Meta:
        abstract = True
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @classmethod
    def parse(cls, entry: Mapping[str, Any]) -> Entry:
        """Validate an entry of this kind. Raises `ConfigError`."""
        raise NotImplementedError

    def spec(self) -> Entry:
        return self.parse(self.entry())

    def entry(self) -> dict[str, Any]:
        """The object as a manifest would list it."""
        return {"name": self.name, **self.settings, **({} if self.enabled else {"enabled": False})}

    def set_spec(self, spec: Entry) -> None:
        """Copy a spec into the fields, without saving."""
        self.name = spec.name
        self.settings = {k: v for k, v in spec.document().items() if k not in ("name", "enabled")}

    @classmethod
    def resolve_references(cls, rows: Sequence[Self]) -> None:
        """Set the foreign keys from the names in the settings, without saving."""


class Connector(ConfigObject):
    class Meta(ConfigObject.Meta):
        permissions = [
            ("approve_connector", "Can decide a connector's tickets that name no group"),
            ("try_connector", "Can try capabilities as an agent"),
        ]

    @classmethod
    def parse(cls, entry: Mapping[str, Any]) -> ConnectorSpec:
        return connector_spec(str(entry.get("type", "http"))).parse(entry)

    @property
    def type(self) -> str:
        return str(self.settings.get("type", "http"))

    def spec(self) -> ConnectorSpec:
        return self.parse(self.entry())

    def set_spec(self, spec: Entry) -> None:
        retyped = self.pk and spec.document().get("type", "http") != self.type
        if retyped and self.capabilities.exists():
            raise ConfigError(
                _("Remove its capabilities before changing a connector's type."), ("type",)
            )
        super().set_spec(spec)


class Capability(ConfigObject):
    connector = models.ForeignKey(Connector, models.PROTECT, related_name="capabilities")
    # These are copied from `settings`, so that lists can filter on them.
    effect = models.TextField(default="")
    asks_approval = models.BooleanField(default=False)

    class Meta(ConfigObject.Meta):
        verbose_name_plural = "capabilities"

    @classmethod
    def parse(cls, entry: Mapping[str, Any]) -> CapabilitySpec:
        if "connector" not in entry:
            raise ConfigError("'connector' is required.", ("connector",))
        return capability_spec(_connector_named(str(entry["connector"])).type).parse(entry)

    def spec(self) -> CapabilitySpec:
        return capability_spec(self.connector.type).parse(self.entry())

    def set_spec(self, spec: Any) -> None:
        super().set_spec(spec)
        self.effect, self.asks_approval = spec.actual_effect, spec.approval_policy is not None

    @classmethod
    def resolve_references(cls, rows: Sequence[Self]) -> None:
        named = cache(_connector_named)
        for row in rows:
            row.connector = named(row.settings["connector"])


class Secret(models.Model):
    """An encrypted credential. Only the connectors that it was given to can use it."""

    name = models.CharField(max_length=MAX_NAME, unique=True)
    encrypted_value = models.TextField(editable=False)
    origin = models.TextField()
    connectors = models.ManyToManyField(Connector, related_name="secrets")
    updated_at = models.DateTimeField(auto_now=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def version(self) -> str:
        return self.updated_at.isoformat()


def _connector_named(name: str) -> Connector:
    if name.isprintable() and (found := Connector.objects.filter(name=name).first()):
        return found
    raise no_connector(name, Connector.objects.values_list("name", flat=True))


def no_connector(name: str, known: Iterable[str]) -> ConfigError:
    fix = did_you_mean(name, known) or " " + _("Add it first.")
    return ConfigError(_("There is no connector %s.") % repr(name) + fix, ("connector",))


class EntrySecret(models.Model):
    """A secret that `entry_secrets` stores. A subclass adds its entry as the primary key."""

    encrypted_value = models.TextField()
    origin = models.TextField()

    class Meta:
        abstract = True
        default_permissions = ()
