"""The steps that every login shares. A person is not logged in until the last one is done."""

import time
from dataclasses import asdict, dataclass

from django.contrib import auth
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme

from accounts import logins, second_factors
from accounts.providers.identities import resume_as_local
from console.templatetags.console import has_console

PASSWORD = "password"
PENDING_FOR_S = 600
_PENDING = "pending_login"
_BACKEND = "django.contrib.auth.backends.ModelBackend"


@dataclass(frozen=True)
class PendingLogin:
    """A login that has passed its first step."""

    person_id: int
    # PASSWORD, or the words that name the provider in the audit log.
    method: str
    next_url: str
    started_at: float
    # It changes if the person's password does, or if they are deactivated or refused.
    fingerprint: str


def next_url_of(request: HttpRequest) -> str:
    """The page to return to, if the request names one on this site."""
    url = request.POST.get("next") or request.GET.get("next", "")
    is_safe = url_has_allowed_host_and_scheme(url, request.get_host(), request.is_secure())
    return url if is_safe else ""


def landing_url(person: User, next_url: str) -> str:
    console = reverse("admin:index")
    if next_url not in ("", "/", console):
        return next_url
    return console if has_console(person) else reverse("me:home")


def pass_first_step(request: HttpRequest, person: User, method: str, next_url: str) -> HttpResponse:
    login = PendingLogin(person.pk, method, next_url, time.time(), _fingerprint(person))
    if not second_factors.is_needed(person):
        return HttpResponseRedirect(complete(request, person, login))
    if request.user.is_authenticated:
        auth.logout(request)
    # Nothing is kept from before, such as a TOTP secret that was shown to someone else.
    request.session.flush()
    request.session[_PENDING] = asdict(login)
    return redirect("login:second_factor")


def pending_login(request: HttpRequest) -> tuple[User, PendingLogin] | None:
    if not (stored := request.session.get(_PENDING)):
        return None
    login = PendingLogin(**stored)
    person = User.objects.filter(pk=login.person_id, is_active=True, is_staff=True).first()
    is_recent = time.time() - login.started_at < PENDING_FOR_S
    if person and is_recent and login.fingerprint == _fingerprint(person):
        return person, login
    return None


def complete(request: HttpRequest, person: User, login: PendingLogin, factor: str = "") -> str:
    """Log the person in, and return the URL that they go to."""
    request.session.pop(_PENDING, None)
    if login.method == PASSWORD:
        resume_as_local(person)
    request.login_method = ", ".join(filter(None, [login.method, factor]))  # type: ignore[attr-defined]
    auth.login(request, person, _BACKEND)
    if factor:
        logins.mark_second_factor(request)
    return landing_url(person, login.next_url)


def _fingerprint(person: User) -> str:
    return f"{person.get_session_auth_hash()} {logins.count_deactivations(person)}"
