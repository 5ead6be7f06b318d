"""What the pages for any person share: the login check, the layout and error pages."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache

from console.site import site
from runtime.actors import Forbidden
from runtime.errors import ConfigError

View = Callable[..., HttpResponse]


def person_page(view: View) -> View:
    """Ask for a login first, and show a `ConfigError` as a page of its own."""

    @never_cache
    @wraps(view)
    def guarded(request: HttpRequest, **captured: Any) -> HttpResponse:
        if not site.has_permission(request):
            return redirect_to_login(request.get_full_path())
        try:
            return view(request, **captured)
        except ConfigError as error:
            return error_page(request, str(error), 403 if isinstance(error, Forbidden) else 400)

    return guarded


def render_page(
    request: HttpRequest, template: str, title: str, status: int = 200, **context: Any
) -> HttpResponse:
    everything = {**site.each_context(request), "title": title, **context}
    return render(request, f"me/{template}.html", everything, status=status)


def error_page(request: HttpRequest, message: str, status: int = 400) -> HttpResponse:
    return render_page(request, "error", _("This did not work"), status, error=message)
