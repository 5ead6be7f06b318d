"""Second factors: TOTP, passkeys and recovery codes, as django-allauth stores and checks them.

allauth's code for each is imported when it is first needed, since most processes never use it.
"""

from contextlib import suppress
from typing import Any

from allauth.mfa.models import Authenticator
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts.models import SecondFactorRequirement
from audit.writer import record_event
from runtime import jsontext
from runtime.actors import Actor
from runtime.errors import ConfigError

TOTP, PASSKEY, RECOVERY_CODES = "totp", "webauthn", "recovery_codes"
MAX_PASSKEY_NAME = 60
# What the fido2 library and allauth raise for a browser's answer that is malformed or wrong.
_BAD_CREDENTIAL = (ValidationError, ValueError, TypeError, LookupError, AttributeError)


def factors_of(person: User) -> QuerySet[Any]:
    """Recovery codes are left out, since they only stand in for a factor."""
    rows: QuerySet[Any] = Authenticator.objects.filter(user=person)
    return rows.exclude(type=RECOVERY_CODES).order_by("pk")


def is_required(person: User) -> bool:
    """A provider is responsible for the second factor of a person who has no password here."""
    requirements = SecondFactorRequirement.objects.filter(group__user=person)
    return person.has_usable_password() and requirements.exists()


def is_needed(person: User) -> bool:
    """Whether a login needs a second factor to be complete."""
    return factors_of(person).exists() or is_required(person)


def lock(person: User) -> None:
    """Keep others from using or changing this person's factors until the transaction ends."""
    User.objects.select_for_update(no_key=True).get(pk=person.pk)


def use_code(person: User, code: str) -> bool:
    """Check a TOTP code or a recovery code, and spend it. Call this under `lock`."""
    for factor in Authenticator.objects.filter(user=person, type__in=[TOTP, RECOVERY_CODES]):
        if _use_totp(factor, code) if factor.type == TOTP else factor.wrap().validate_code(code):
            factor.record_usage()
            return True
    return False


def use_passkey(person: User, credential: str) -> bool:
    from allauth.mfa.webauthn.internal import auth

    try:
        auth.complete_authentication(person, jsontext.loads(credential)).record_usage()
    except _BAD_CREDENTIAL:
        return False
    return True


def passkey_options(person: User, *, new: bool) -> dict[str, Any]:
    """What the browser needs to create a passkey or use one. The session keeps the challenge."""
    from allauth.mfa.webauthn.internal import auth

    return auth.begin_registration(person, False) if new else auth.begin_authentication(person)


@transaction.atomic
def add_totp(person: User, secret: str, code: str) -> list[str]:
    """Returns the person's recovery codes if this is their first factor."""
    from allauth.mfa.totp.internal import auth

    lock(person)
    if factors_of(person).filter(type=TOTP).exists():
        raise ConfigError(_("You already have an authenticator app."))
    if not _use_totp(auth.TOTP.activate(person, secret).instance, code):
        raise ConfigError(_("That code is wrong, or has been used."), ("code",))
    return _added(person, TOTP)


@transaction.atomic
def add_passkey(person: User, name: str, credential: str) -> list[str]:
    """Returns the person's recovery codes if this is their first factor."""
    from allauth.mfa.webauthn.internal import auth

    lock(person)
    document = None
    with suppress(*_BAD_CREDENTIAL):
        auth.complete_registration(answer := jsontext.loads(credential))
        document = answer
    if document is None or jsontext.has_nul(document):
        raise ConfigError(_("The passkey was not accepted. Try again."))
    name = "".join(filter(str.isprintable, name)).strip()[:MAX_PASSKEY_NAME]
    auth.WebAuthn.add(person, name, document)
    return _added(person, PASSKEY)


@transaction.atomic
def replace_recovery_codes(person: User) -> list[str]:
    lock(person)
    if not factors_of(person).exists():
        raise ConfigError(_("Add an authenticator app or a passkey first."))
    Authenticator.objects.filter(user=person, type=RECOVERY_CODES).delete()
    record_event(person.username, "second_factor.add", person.username, type=RECOVERY_CODES)
    return _create_recovery_codes(person)


def count_recovery_codes(person: User) -> int:
    codes = Authenticator.objects.filter(user=person, type=RECOVERY_CODES).first()
    return len(codes.wrap().get_unused_codes()) if codes else 0


@transaction.atomic
def remove_own(person: User, factor_id: int) -> None:
    lock(person)
    if not (factor := factors_of(person).filter(pk=factor_id).first()):
        raise ConfigError(_("This does not exist, or is not yours to see."))
    factor.delete()
    if not factors_of(person).exists():
        if is_required(person):
            raise ConfigError(_("One of your groups requires a second factor. Add another first."))
        Authenticator.objects.filter(user=person).delete()
    record_event(person.username, "second_factor.remove", person.username, type=factor.type)


@transaction.atomic
def remove_all(person: User, *, actor: Actor) -> None:
    """For a person who has lost their factors."""
    actor.require("change", User)
    lock(person)
    for kind in factors_of(person).values_list("type", flat=True):
        record_event(actor, "second_factor.remove", person.username, type=kind)
    Authenticator.objects.filter(user=person).delete()
    person.tokens.update(has_second_factor=False)


def _use_totp(factor: Any, code: str) -> bool:
    """allauth remembers a spent code in one process only, so the row records its time step."""
    from allauth.core.internal.cryptokit import compare_user_code
    from allauth.mfa.totp.internal import auth
    from allauth.mfa.utils import decrypt

    secret = decrypt(factor.data["secret"])
    for step in auth.yield_hotp_counters_from_time():
        expected = auth.format_hotp_value(auth.hotp_value(secret, step))
        is_unspent = step > factor.data.get("last_step", 0)
        if is_unspent and compare_user_code(actual=code, expected=expected):
            factor.data["last_step"], factor.last_used_at = step, timezone.now()
            factor.save()
            return True
    return False


def _added(person: User, kind: str) -> list[str]:
    record_event(person.username, "second_factor.add", person.username, type=kind)
    has_codes = Authenticator.objects.filter(user=person, type=RECOVERY_CODES).exists()
    return [] if has_codes else _create_recovery_codes(person)


def _create_recovery_codes(person: User) -> list[str]:
    from allauth.mfa.recovery_codes.internal.auth import RecoveryCodes

    return RecoveryCodes.activate(person).get_unused_codes()
