"""The admin site: its sidebar, session check, error pages and content security policy."""

import re
from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib import messages
from django.core.exceptions import BadRequest, PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect, render
from django.template.response import TemplateResponse
from django.urls import reverse
from django.utils.translation import gettext as _
from unfold.sites import UnfoldAdminSite

from accounts.logins import end_session_if_revoked, lockout_message
from audit.writer import record_event
from console.navigation import SIDEBAR, Page, url_of
from console.pages.home import home_context
from runtime.actors import Forbidden
from runtime.errors import ConfigError

CSP_HEADER = "Content-Security-Policy"
CSP_DIRECTIVES = (
    "default-src 'none'",
    # The theme's Alpine.js evaluates its attributes. No inline script or handler runs.
    "script-src 'self' 'unsafe-eval'",
    # The theme has a <style> element, and sets style attributes. Neither can load from outside.
    "style-src 'self' 'unsafe-inline'",
    "img-src 'self' data:",
    "font-src 'self'",
    "connect-src 'self'",
    "form-action 'self'",
    "base-uri 'none'",
    "frame-ancestors 'none'",
)
View = Callable[[HttpRequest], HttpResponse]


class ConsoleSite(UnfoldAdminSite):
    index_template = "console/home.html"

    def has_permission(self, request: HttpRequest) -> bool:
        end_session_if_revoked(request)
        return bool(super().has_permission(request))

    def admin_view(self, view: Callable[..., Any], cacheable: bool = False) -> Any:
        @wraps(view)
        def guarded(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
            selected = request.POST.getlist("_selected_action")
            if "%00" in request.get_full_path() or any("\0" in pk for pk in selected):
                raise BadRequest("Postgres cannot look for a NUL character.")
            try:
                return view(request, *args, **kwargs)
            except PermissionDenied as error:
                return _error_page(request, _("Forbidden"), str(error) or str(Forbidden()), 403)
            except Http404:
                message = _("This does not exist, or is not yours to see.")
                return _error_page(request, _("Not found"), message, 404)
            except ConfigError as error:
                # This error came from a button. A form shows its errors beside its fields.
                if request.method != "POST":
                    raise
                messages.error(request, str(error))
                return HttpResponseRedirect(request.get_full_path())

        return super().admin_view(guarded, cacheable)

    def index(self, request: HttpRequest, extra_context: Any = None) -> TemplateResponse:
        return super().index(request, {"title": _("Home"), **home_context(request)})

    def app_index(self, request: HttpRequest, app_label: str, extra_context: Any = None) -> Any:
        return redirect("admin:index")

    def password_change(self, request: HttpRequest, extra_context: Any = None) -> Any:
        response: HttpResponse = super().password_change(request, extra_context)
        if isinstance(response, HttpResponseRedirect):
            name = request.user.get_username()
            record_event(name, "person.password", name)
        return response

    def get_sidebar_list(self, request: HttpRequest) -> list[dict[str, Any]]:
        home = self._link(_("Home"), "home", reverse("admin:index"))
        own = self._link(_("Your connections"), "account_circle", reverse("me:home"))
        groups = [{"items": [{**home, "active": request.path == home["link"]}, own]}]
        return groups + [
            {"title": title, "items": [item for p in pages if (item := self._item(request, p))]}
            for title, pages in SIDEBAR.items()
        ]

    def _item(self, request: HttpRequest, page: Page) -> dict[str, Any] | None:
        model_admin: Any = self.get_model_admin(page.model)
        if not model_admin.has_view_permission(request):
            return None
        item = self._link(page.title, page.icon, url_of(page.model))
        active = request.path.startswith(item["link"])
        return {**item, "active": active, "badge": model_admin.waiting(request)}

    def _link(self, title: object, icon: str, link: str) -> dict[str, Any]:
        return {"title": title, "icon": icon, "link": link, "has_permission": True}


site = ConsoleSite()


def csp_middleware(view: View) -> View:
    def with_policy(request: HttpRequest) -> HttpResponse:
        response = view(request)
        response.headers.setdefault(CSP_HEADER, "; ".join(CSP_DIRECTIVES))
        return response

    return with_policy


def allow_form_redirect(response: HttpResponse, url: str) -> HttpResponse:
    """Let a form on this page be redirected to `url` after its POST. Returns the same response.

    Browsers apply `form-action` to every redirect that follows. A web address may redirect again,
    to any site or app, so the directive is left out for it. An app's own scheme cannot.
    """
    policy = response.get(CSP_HEADER, "; ".join(CSP_DIRECTIVES))
    if scheme := re.match(r"[a-z][a-z0-9+.-]*:", url.lower()):
        is_web = scheme[0] in ("http:", "https:")
        policy = re.sub(r"(form-action [^;]*); ", "" if is_web else rf"\1 {scheme[0]}; ", policy)
    response[CSP_HEADER] = policy
    return response


def locked_out(request: HttpRequest, *_attempt: Any) -> HttpResponse:
    """The response that django-axes gives during a lockout."""
    return _error_page(request, _("Locked out"), lockout_message(), 429)


def _error_page(request: HttpRequest, title: str, message: str, status: int) -> HttpResponse:
    context = {**site.each_context(request), "title": title, "error": message}
    return render(request, "console/error.html", context, status=status)
