"""Which connectors get a secret."""

from collections.abc import Sequence

from registry.actions import usable_connectors
from registry.models import Connector, Secret
from runtime.actors import Actor
from runtime.errors import ConfigError, did_you_mean


def recipients(
    name: str, chosen: Sequence[str], *, actor: Actor, replace: bool = True
) -> list[Connector]:
    """The chosen connectors. With none, those that have the secret, or else those that name it."""
    stored = list(Secret.objects.filter(name=name)) if replace else []
    actor.require_on("change", *stored)
    usable = usable_connectors(actor, "change" if stored else "add", Secret)
    if chosen:
        found = usable.in_bulk(chosen, field_name="name")
        if missing := next((one for one in chosen if one not in found), None):
            fix = did_you_mean(missing, usable.values_list("name", flat=True))
            raise ConfigError(f"There is no connector '{missing}'.{fix}", ("connectors",))
        return list(found.values())
    connectors = _holders(stored[0]) if stored else [one for one in usable if _names(one, name)]
    if not connectors:
        raise ConfigError(f"No connector uses a secret '{name}'. Say who gets it with --connector.")
    return connectors


def _holders(secret: Secret) -> list[Connector]:
    holders = list(secret.connectors.all())
    for connector in holders:
        if (origin := connector.spec().origin()) != secret.origin:
            raise ConfigError(
                f"{secret} was entered for {secret.origin}, and {connector} now points at "
                f"{origin}. If it should go there, add --connector {connector}."
            )
    return holders


def _names(connector: Connector, secret: str) -> bool:
    return any(credential.secret == secret for credential in connector.spec().credentials())
