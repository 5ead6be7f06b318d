"""Logins: auditing them, throttling them with django-axes, and ending revoked sessions."""

import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

from axes.handlers.proxy import AxesProxyHandler
from axes.models import AccessAttempt
from django.conf import settings
from django.contrib.auth import SESSION_KEY, logout
from django.contrib.auth.models import User
from django.contrib.auth.signals import user_login_failed
from django.db import transaction
from django.db.models import Sum
from django.http import HttpRequest
from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.utils.translation import gettext as _

from accounts import second_factors
from accounts.models import Deactivation
from accounts.providers.models import identity_of, valid_until
from audit.models import Event
from audit.writer import record_event
from runtime.errors import ConfigError

# The limit for one person from all addresses, in each cool-off period. It takes the password to
# get as far as a second factor, so a stranger cannot use this to lock someone out.
MAX_SECOND_FACTOR_FAILURES = 20
SECOND_FACTOR = "second factor"

# Under this key, a session holds how often its person had been deactivated when they logged in.
_SESSION_KEY = "deactivations"
_STARTED_AT = "logged_in_at"
_HAS_SECOND_FACTOR = "has_second_factor"


class LockedOut(ConfigError):
    def __init__(self) -> None:
        super().__init__(lockout_message())


def attempted_name(request: HttpRequest, credentials: dict[str, Any] | None) -> str:
    """The typed name if it is a person's. Any other text may be a password, so it is hashed."""
    typed = str((credentials or request.POST).get("username") or "")
    if typed.isprintable() and User.objects.filter(username=typed).exists():
        return typed
    digest = salted_hmac(__name__, typed.encode(errors="replace"), algorithm="sha256")
    return f"(unknown {digest.hexdigest()[:8]})"


def lockout_message() -> str:
    minutes = settings.AXES_COOLOFF_TIME.total_seconds() // 60
    return _("Too many failed logins. Try again in %d minutes.") % minutes


def is_locked_out(request: HttpRequest, name: str) -> bool:
    return not AxesProxyHandler.is_allowed(request, {"username": name})


def recent_failures_from(address: str) -> int:
    """The failed logins from one address in the cool-off period, whatever their names."""
    since = timezone.now() - settings.AXES_COOLOFF_TIME
    attempts = AccessAttempt.objects.filter(ip_address=address, attempt_time__gt=since)
    return int(attempts.aggregate(all=Sum("failures_since_start", default=0))["all"])


def person_of_session(session_key: str) -> int | None:
    """The id of the person who logged in to this session. Their access is not checked."""
    person = import_module(settings.SESSION_ENGINE).SessionStore(session_key).get(SESSION_KEY)
    return int(person) if person else None


def fail(request: HttpRequest, name: str, method: str) -> None:
    """Audit and count a failure that Django's check of passwords does not see."""
    if not is_locked_out(request, name):
        credentials = {"username": name, "method": method}
        user_login_failed.send(__name__, credentials=credentials, request=request)


def check_second_factor(request: HttpRequest, person: User, is_right: Callable[[], bool]) -> bool:
    """Raises `LockedOut`. A person's attempts run in turn, so none escapes the count."""
    with transaction.atomic():
        second_factors.lock(person)
        if is_locked_out(request, person.username) or has_guessed_too_often(person):
            raise LockedOut
        if not (passed := is_right()):
            fail(request, person.username, SECOND_FACTOR)
    return passed


def has_guessed_too_often(person: User) -> bool:
    # Failures do not count if the person's factors were replaced, or the lockout lifted, since.
    created = second_factors.factors_of(person).values_list("created_at", flat=True)[:1]
    unlocks = Event.objects.filter(action="person.unlock", subject=person.username).order_by("-pk")
    unlocked = unlocks.values_list("timestamp", flat=True)[:1]
    since = max([timezone.now() - settings.AXES_COOLOFF_TIME, *created, *unlocked])
    failures = Event.objects.filter(
        action="login.fail",
        subject=person.username,
        timestamp__gt=since,
        details__method=SECOND_FACTOR,
    )
    return failures.count() >= MAX_SECOND_FACTOR_FAILURES


def record_failure(request: HttpRequest, credentials: dict[str, Any], **_signal: Any) -> None:
    # Attempts during a lockout check no password, and would let anyone fill the log at no cost.
    if not getattr(request, "axes_locked_out", False):
        name, method = attempted_name(request, credentials), credentials.get("method", "password")
        address = request.META.get("REMOTE_ADDR")
        record_event(name, "login.fail", name, address=address, method=method)


def record_success(request: HttpRequest, user: User, **_signal: Any) -> None:
    """The code that completes a login says how it was made, in `request.login_method`."""
    address, method = request.META.get("REMOTE_ADDR"), getattr(request, "login_method", "password")
    record_event(user.username, "login.succeed", user.username, address=address, method=method)


def mark_session(request: HttpRequest, user: User, **_signal: Any) -> None:
    # Django keeps the session's id when the same person logs in again.
    request.session.cycle_key()
    request.session[_SESSION_KEY] = count_deactivations(user)
    request.session[_STARTED_AT] = time.time()
    request.session[_HAS_SECOND_FACTOR] = False


def mark_second_factor(request: HttpRequest) -> None:
    request.session.cycle_key()
    request.session[_HAS_SECOND_FACTOR] = True


def session_age(request: HttpRequest) -> float:
    """The seconds since the person logged in."""
    return time.time() - float(request.session.get(_STARTED_AT, 0))


def end_session_if_revoked(request: HttpRequest) -> None:
    if isinstance(person := request.user, User) and not _session_holds(request, person):
        logout(request)


def _session_holds(request: HttpRequest, person: User) -> bool:
    return (
        request.session.get(_SESSION_KEY, 0) == count_deactivations(person)
        and valid_until(person) > time.time()
        # Django extends a session that changes, but the provider is asked only for this long.
        and not (identity_of(person) and session_age(request) > settings.SESSION_COOKIE_AGE)
        and (request.session.get(_HAS_SECOND_FACTOR) or not second_factors.is_needed(person))
    )


def count_deactivations(person: User) -> int:
    return Deactivation.objects.filter(person=person).count()


def delete_expired_sessions() -> None:
    """A login that is started and never finished leaves a session too."""
    import_module(settings.SESSION_ENGINE).SessionStore.clear_expired()
