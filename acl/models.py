"""The stored agents, rules, keys, temporary roles and signing keys."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from django.conf import settings
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext as _

from acl.callers import Owner
from acl.hooks.specs import HookSpec
from acl.specs import AgentSpec, RuleSpec
from registry.models import ConfigObject, Connector, EntrySecret
from registry.names import matcher
from runtime.errors import ConfigError, did_you_mean
from runtime.specs import MAX_NAME


class Agent(ConfigObject):
    @classmethod
    def parse(cls, entry: Mapping[str, Any]) -> AgentSpec:
        return AgentSpec.parse(entry)

    def spec(self) -> AgentSpec:
        return self.parse(self.entry())


class Hook(ConfigObject):
    @classmethod
    def parse(cls, entry: Mapping[str, Any]) -> HookSpec:
        if "secret" in entry:
            advice = "Name a variable with 'secret_env', or enter it in the console."
            raise ConfigError(f"An entry holds no signing secret. {advice}", ("secret",))
        return HookSpec.parse(entry)

    def spec(self) -> HookSpec:
        return HookSpec.stored(self.entry())


class HookSecret(EntrySecret):
    """A hook's signing secret, if it was entered in the console."""

    hook = models.OneToOneField(Hook, models.CASCADE, primary_key=True)

    def __str__(self) -> str:
        return str(self.hook)


def no_hook(name: str, known: Iterable[str]) -> ConfigError:
    fix = did_you_mean(name, known) or " " + _("Add it first.")
    return ConfigError(_("There is no hook '%s'.") % name + fix, ("hook",))


class Rule(ConfigObject):
    hook = models.ForeignKey(Hook, models.PROTECT, null=True, related_name="rules")

    @classmethod
    def resolve_references(cls, rows: Sequence[Self]) -> None:
        hooks = Hook.objects.in_bulk(field_name="name")
        for row in rows:
            if (name := row.settings.get("hook", "")) and name not in hooks:
                raise no_hook(name, hooks)
            row.hook = hooks.get(name)

    @classmethod
    def parse(cls, entry: Mapping[str, Any]) -> RuleSpec:
        return RuleSpec.parse(entry)

    def spec(self) -> RuleSpec:
        return self.parse(self.entry())


class Owned(models.Model):
    """A row that belongs to one owner: an agent, a tenant and a bound user together."""

    agent_id = models.BigIntegerField()
    # These two come from the caller's token, and are empty when it binds none.
    tenant = models.TextField()
    user = models.TextField()

    class Meta:
        abstract = True

    @property
    def owner(self) -> Owner:
        return Owner(self.agent_id, self.tenant or None, self.user or None)


class Key(models.Model):
    """An agent's credential. Only its digest is kept."""

    id = models.CharField(primary_key=True, max_length=16, editable=False)
    agent = models.ForeignKey(Agent, models.CASCADE, related_name="keys")
    digest = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField(null=True, blank=True)
    revoked_at = models.DateTimeField(null=True, editable=False)
    # This is updated at most once a minute.
    last_used_at = models.DateTimeField(null=True, editable=False)

    class Meta:
        ordering = ["created_at"]

    def __str__(self) -> str:
        return self.id

    @property
    def state(self) -> str:
        if self.revoked_at:
            return "revoked"
        return "expired" if self.expires_at and self.expires_at <= timezone.now() else "active"


class Grant(models.Model):
    """A role that an agent holds for a time, and perhaps only in one session."""

    agent = models.ForeignKey(Agent, models.CASCADE, related_name="grants")
    role = models.CharField(max_length=MAX_NAME)
    session_id = models.CharField(max_length=MAX_NAME, blank=True)
    expires_at = models.DateTimeField()
    reason = models.TextField()
    granted_by = models.TextField(editable=False)
    granted_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["-granted_at"]
        verbose_name = "temporary role"

    def __str__(self) -> str:
        return _("%(role)s for %(agent)s") % {"role": self.role, "agent": self.agent}


class Allowance(models.Model):
    """A person lets a program, or a nested agent, use their account at one connector."""

    person = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="allowances")
    agent = models.ForeignKey(Agent, models.CASCADE, related_name="allowances")
    # It is empty for tokens that bind no tenant.
    tenant = models.TextField()
    connector = models.ForeignKey(Connector, models.CASCADE, related_name="allowances")
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["-created_at"]
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(
                fields=["person", "agent", "tenant", "connector"], name="one_allowance_each"
            )
        ]

    def __str__(self) -> str:
        return f"{self.agent} may use {self.connector} as {self.person}"


class SigningKey(models.Model):
    """Signs tokens until it is retired, and verifies them until the last one has expired."""

    id = models.CharField(primary_key=True, max_length=16)
    encrypted_pem = models.TextField()
    created_at = models.DateTimeField(auto_now_add=True)
    retired_at = models.DateTimeField(null=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.id


def conditions_on(capability: str) -> dict[str, str]:
    """The conditions that rules put on a capability, by the name of the rule."""
    rules = (row.spec() for row in Rule.objects.filter(settings__contains='"when":'))
    return {
        rule.name: rule.when
        for rule in rules
        if rule.when and matcher((*rule.allow, *rule.deny, *rule.match)).match(capability)
    }
