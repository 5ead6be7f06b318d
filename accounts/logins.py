"""Logins: auditing them, throttling them with django-axes, and ending revoked sessions."""

from typing import Any

from django.conf import settings
from django.contrib.auth import logout
from django.contrib.auth.models import User
from django.http import HttpRequest
from django.utils.crypto import salted_hmac
from django.utils.translation import gettext as _

from accounts.models import Deactivation
from audit.writer import record_event

# Under this key, a session holds how often its person had been deactivated when they logged in.
_SESSION_KEY = "deactivations"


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


def record_failure(request: HttpRequest, credentials: dict[str, Any], **_signal: Any) -> None:
    # Attempts during a lockout check no password, and would let anyone fill the log at no cost.
    if not getattr(request, "axes_locked_out", False):
        name = attempted_name(request, credentials)
        record_event(name, "login.fail", name, address=request.META.get("REMOTE_ADDR"))


def record_success(request: HttpRequest, user: User, **_signal: Any) -> None:
    address = request.META.get("REMOTE_ADDR")
    record_event(user.username, "login.succeed", user.username, address=address)


def mark_session(request: HttpRequest, user: User, **_signal: Any) -> None:
    count = _count_deactivations(user.pk)
    if request.session.get(_SESSION_KEY, 0) != count:
        # Django keeps the session's id when the same person logs in again.
        request.session.cycle_key()
        request.session[_SESSION_KEY] = count


def end_session_if_revoked(request: HttpRequest) -> None:
    person, count_at_login = request.user, request.session.get(_SESSION_KEY, 0)
    if person.is_authenticated and count_at_login != _count_deactivations(person.pk):
        logout(request)


def _count_deactivations(person_id: int) -> int:
    return Deactivation.objects.filter(person=person_id).count()
