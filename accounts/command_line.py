"""Logging in at the command line, with the same checks as on the login page."""

from collections.abc import Callable

from axes.handlers.proxy import AxesProxyHandler
from django.contrib.auth import authenticate
from django.contrib.auth.models import User
from django.http import HttpRequest
from django.utils.translation import gettext as _

from accounts import logins, second_factors
from accounts.actors import PersonActor
from accounts.providers.checks import check_now
from accounts.providers.identities import resume_as_local
from runtime.errors import ConfigError

LOCAL_ADDRESS = "127.0.0.1"


def sign_in(username: str, password: str, ask_code: Callable[[], str] = str) -> PersonActor:
    """`ask_code` is called only if the person has a second factor."""
    request = HttpRequest()
    request.META["REMOTE_ADDR"] = LOCAL_ADDRESS
    person = authenticate(request, username=username, password=password)
    if getattr(request, "axes_locked_out", False):
        raise logins.LockedOut
    if not isinstance(person, User) or not person.is_staff:
        raise ConfigError(_("Wrong user name or password."))
    check_now(person)
    if second_factors.is_needed(person):
        _check_code(request, person, ask_code)
    resume_as_local(person)
    AxesProxyHandler.reset_attempts(username=person.username, ip_address=LOCAL_ADDRESS)
    logins.record_success(request, person)
    return PersonActor(person)


def _check_code(request: HttpRequest, person: User, ask_code: Callable[[], str]) -> None:
    if not second_factors.factors_of(person).exists():
        raise ConfigError(_("You need a second factor. Log in with a browser to add one."))
    code = ask_code()
    if not logins.check_second_factor(
        request, person, lambda: second_factors.use_code(person, code)
    ):
        raise ConfigError(_("That code is wrong, or has been used."))
    request.login_method = "password, code"  # type: ignore[attr-defined]
