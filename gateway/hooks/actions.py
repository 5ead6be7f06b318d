"""Actions on a hook: entering its secret, and sending it a test."""

from asgiref.sync import async_to_sync
from django.db import connection
from django.utils.translation import gettext as _

from acl.hooks.compiled import compile_hook
from acl.models import Hook, HookSecret
from audit.writer import record_event
from connectors import webhooks
from gateway.hooks import protocol
from gateway.hooks.answers import Answer, NoAnswer
from registry import entry_secrets
from runtime.actors import Actor
from runtime.errors import ConfigError

# No agent or capability can have this name.
TEST = "(test)"


def set_secret(hook: Hook, secret: str, *, actor: Actor) -> None:
    # Entering the first secret is part of adding a hook.
    if not actor.may("add", Hook) or HookSecret.objects.filter(hook=hook).exists():
        actor.require("change", Hook)
    if hook.spec().secret_env:
        raise ConfigError(
            _("Its secrets come from the environment, so only a manifest can aim it.")
        )
    webhooks.check_secret(secret)
    entry_secrets.store(HookSecret, hook, secret.encode(), actor=actor)


def send_test(hook: Hook, *, actor: Actor) -> Answer:
    """Ask it about a call that does not exist. Raises `ConfigError` if it gives no answer."""
    actor.require("change", Hook)
    compiled = compile_hook(hook)
    question = protocol.new_question(compiled.spec.stage, TEST, None, TEST, {}, [])
    if compiled.spec.stage == "result":
        question["result"] = {}
    record_event(actor, "hook.test", hook.name)
    connection.close()  # No connection is held while the hook answers.
    try:
        return async_to_sync(protocol.ask)(compiled, question)
    except NoAnswer as problem:
        raise ConfigError(_("The hook gave no answer: %s.") % problem) from None
