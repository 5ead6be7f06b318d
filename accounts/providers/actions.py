"""Actions on identity providers: entering a client secret, and linking people to accounts."""

from django.contrib.auth.models import User
from django.utils.translation import gettext as _

from accounts.models import Deactivation
from accounts.people import describe
from accounts.providers.identities import forget_confirmation
from accounts.providers.models import Identity, IdentityProvider, Outage, ProviderSecret
from audit.writer import record_event
from registry import entry_secrets
from registry.actions import config_transaction
from runtime.actors import Actor
from runtime.errors import ConfigError


def set_client_secret(provider: IdentityProvider, secret: str, *, actor: Actor) -> None:
    actor.require("change", IdentityProvider)
    if provider.spec().secret_env:
        raise ConfigError(
            _("Its secrets come from the environment, so only a manifest can aim it.")
        )
    with config_transaction():
        entry_secrets.store(ProviderSecret, provider, secret.encode(), actor=actor)
        Outage.objects.filter(provider=provider).delete()


def link(person: User, provider: IdentityProvider, subject: str, *, actor: Actor) -> None:
    """Make the provider's person log in to this account, in place of any that they had."""
    actor.require("change", User)
    if not (0 < len(subject) <= 255 and subject.isprintable()):
        raise ConfigError(_("A subject is 1 to 255 characters of text."), ("subject",))
    key = {"issuer": provider.spec().issuer_id, "subject": subject}
    with config_transaction():
        if Identity.objects.filter(person=person, **key).exists():
            return
        for other in Identity.objects.select_for_update().filter(**key):
            _unlink(other, actor)
        for replaced in Identity.objects.select_for_update().filter(person=person):
            _unlink(replaced, actor, has_successor=True)
        Identity.objects.create(person=person, provider=provider, **key)
        record_event(actor, "person.link", person.username, identity=key)


def unlink(person: User, *, actor: Actor) -> None:
    actor.require("change", User)
    with config_transaction():
        if not (identity := Identity.objects.select_for_update().filter(person=person).first()):
            raise ConfigError(_("%s is not linked to a provider.") % person)
        _unlink(identity, actor)


def _unlink(identity: Identity, actor: Actor, *, has_successor: bool = False) -> None:
    """End all that the account holds. Deactivate it if nobody can log in to it any more."""
    person, key = identity.person, {"issuer": identity.issuer, "subject": identity.subject}
    has_login = has_successor or person.has_usable_password()
    if person.username == actor.name and not has_login:
        raise ConfigError(_("You would lock yourself out. Another superuser must do this."))
    forget_confirmation(identity)
    identity.delete()
    record_event(actor, "person.unlink", person.username, identity=key)
    Deactivation.objects.create(person=person)
    if person.is_active and not has_login:
        before, person.is_active = describe(person), False
        person.save(update_fields=["is_active"])
        record_event(actor, "person.update", person.username, before=before, after=describe(person))
