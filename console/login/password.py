"""The login page: the password form, and a link for each identity provider."""

from typing import cast

from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache
from django.views.decorators.debug import sensitive_post_parameters
from unfold.forms import AuthenticationForm

from accounts.providers.checks import check_now
from accounts.providers.models import IdentityProvider
from console.login import steps
from console.login.provider import start_url
from console.pages.base import posted
from console.site import site


@never_cache
@sensitive_post_parameters()
def page(request: HttpRequest) -> HttpResponse:
    next_url = steps.next_url_of(request)
    if site.has_permission(request) and request.method != "POST":
        return HttpResponseRedirect(steps.landing_url(cast(User, request.user), next_url))
    form = AuthenticationForm(request, posted(request))
    if form.is_valid():
        check_now(person := form.get_user())
        return steps.pass_first_step(request, person, steps.PASSWORD, next_url)
    providers = IdentityProvider.objects.filter(enabled=True)
    context = {
        **site.each_context(request),
        "title": _("Log in"),
        "form": form,
        "app_path": request.get_full_path(),
        "username": request.user.get_username(),
        "has_no_people": not User.objects.exists(),
        "providers": [(one.title, start_url(one, next_url)) for one in providers],
    }
    return render(request, "admin/login.html", context)
