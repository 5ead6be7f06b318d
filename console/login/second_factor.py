"""The second step of a login: using a second factor, or adding the first that a group requires."""

from functools import partial

from django.contrib import messages
from django.contrib.auth.models import User
from django.db import transaction
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache
from django.views.decorators.debug import sensitive_post_parameters

from accounts import logins, second_factors
from console.login import enrolment, steps
from console.me.base import render_page
from console.site import locked_out
from runtime.errors import ConfigError


@never_cache
@sensitive_post_parameters()
def page(request: HttpRequest) -> HttpResponse:
    if (pending := steps.pending_login(request)) is None:
        messages.error(request, _("This login is no longer valid. Start again."))
        return redirect("login:password")
    step = _verify if second_factors.factors_of(pending[0]).exists() else _enrol
    try:
        return step(request, *pending)
    except logins.LockedOut:
        return locked_out(request)


def _verify(request: HttpRequest, person: User, login: steps.PendingLogin) -> HttpResponse:
    error = ""
    if request.method == "POST":
        if credential := request.POST.get("credential"):
            factor, check = "passkey", partial(second_factors.use_passkey, person, credential)
            error = _("The passkey was not accepted. Try again.")
        else:
            code = request.POST.get("code", "")
            factor, check = "code", partial(second_factors.use_code, person, code)
            error = _("That code is wrong, or has been used.")
        if logins.check_second_factor(request, person, check):
            return HttpResponseRedirect(steps.complete(request, person, login, factor))
    kinds = set(second_factors.factors_of(person).values_list("type", flat=True))
    context = {
        "error": error,
        "has_totp": second_factors.TOTP in kinds,
        "passkey_options": second_factors.PASSKEY in kinds
        and second_factors.passkey_options(person, new=False),
    }
    return render_page(request, "second_factor", _("Confirm that it is you"), 200, **context)


def _enrol(request: HttpRequest, person: User, login: steps.PendingLogin) -> HttpResponse:
    error = ""
    if request.method == "POST":
        try:
            with transaction.atomic():
                # A password alone must not add a factor beside one that was added meanwhile.
                second_factors.lock(person)
                if second_factors.factors_of(person).exists():
                    return redirect("login:second_factor")
                factor, codes = enrolment.add_factor(request, person)
        except ConfigError as problem:
            error = str(problem)
        else:
            next_url = steps.complete(request, person, login, factor)
            return enrolment.recovery_codes_page(request, codes, next_url)
    context = enrolment.forms_context(request, person)
    return render_page(request, "enrol", _("Add a second factor"), 200, error=error, **context)
