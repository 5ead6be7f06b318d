"""`/me/security/`: a person's second factors."""

from typing import Any, cast

from django.contrib import messages
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_post_parameters

from accounts import logins, second_factors
from console.login import enrolment
from console.me.base import person_page, render_page
from runtime.actors import Forbidden
from runtime.errors import ConfigError

# Factors can be changed only this soon after a login, so an unattended browser is not enough.
RECENT_LOGIN_S = 600


@sensitive_post_parameters()
@person_page
def page(request: HttpRequest) -> HttpResponse:
    person, error = cast(User, request.user), ""
    is_local = person.has_usable_password()
    may_change = is_local and logins.session_age(request) < RECENT_LOGIN_S
    if request.method == "POST":
        if not may_change:
            raise Forbidden(_("To change your second factors, log in again first."))
        try:
            return _change(request, person)
        except ConfigError as problem:
            error = str(problem)
    context: dict[str, Any] = {
        "error": error,
        "is_local": is_local,
        "may_change": may_change,
        "factors": second_factors.factors_of(person),
        "codes_left": second_factors.count_recovery_codes(person),
        **(enrolment.forms_context(request, person) if may_change else {}),
    }
    return render_page(request, "security", _("Second factors"), 200, **context)


def _change(request: HttpRequest, person: User) -> HttpResponse:
    codes: list[str] = []
    if (factor_id := request.POST.get("remove", "")[:18]).isdecimal():
        second_factors.remove_own(person, int(factor_id))
    elif "new_codes" in request.POST:
        codes = second_factors.replace_recovery_codes(person)
    else:
        _factor, codes = enrolment.add_factor(request, person)
        logins.mark_second_factor(request)
    if codes:
        return enrolment.recovery_codes_page(request, codes, request.path)
    messages.success(request, _("Your second factors have been changed."))
    return redirect("me:security")
