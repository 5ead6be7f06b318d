"""Hooks as a process holds them, with their secrets."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from django.utils.translation import gettext as _
from pydantic import ValidationError

from acl.hooks.specs import HookSpec, Stage
from acl.models import Hook, HookSecret
from acl.policy import CompiledRule
from connectors import webhooks
from registry import entry_secrets
from runtime.errors import ConfigError

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class CompiledHook:
    spec: HookSpec
    secret: str = field(repr=False)


# Each hook by name. One that cannot be asked has the reason in its place.
Hooks = Mapping[str, CompiledHook | str]


def hooks_at(hooks: Hooks, rules: Iterable[CompiledRule], stage: Stage) -> list[str]:
    """The names of the hooks that these rules ask at this stage, in the order of asking.

    One that cannot be asked belongs to the stage `call`, so that it denies before anything is sent.
    """

    def stage_of(name: str) -> Stage:
        return hook.spec.stage if isinstance(hook := hooks.get(name), CompiledHook) else "call"

    named = {rule.spec.hook for rule in rules if rule.spec.hook}
    return sorted(name for name in named if stage_of(name) == stage)


def compile_hook(hook: Hook) -> CompiledHook:
    """Raises `ConfigError` if it cannot be asked. No error quotes the secret."""
    try:
        spec = hook.spec()
    except ValidationError:
        raise ConfigError(_("Its settings are not valid.")) from None
    if spec.secret_env:
        secret = entry_secrets.from_environment(spec.secret_env)
    elif stored := entry_secrets.load(HookSecret, hook):
        secret = stored.decode()
    else:
        raise ConfigError(_("No signing secret has been entered for this URL."))
    webhooks.check_secret(secret)
    return CompiledHook(spec, secret)


def load_hooks() -> Hooks:
    hooks: dict[str, CompiledHook | str] = {}
    for hook in Hook.objects.all():
        try:
            hooks[hook.name] = compile_hook(hook) if hook.enabled else "it is switched off"
        except ConfigError as error:
            log.error("Hook %s denies every call: %s", hook.name, error)
            hooks[hook.name] = "it is not set up"
    return hooks
