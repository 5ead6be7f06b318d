"""The page on which a person connects an account at an upstream, and its OAuth callback."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, JsonResponse
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_GET

from accounts.connected import actions
from accounts.connected.models import Tokens
from acl import allowances
from connectors.base import NotSent
from console.display import host_of
from console.me.base import View, error_page, person_page, render_page
from console.me.connect_links import Link, UnknownLink, read_link
from console.pages.base import actor_of
from console.site import allow_form_redirect
from runtime.actors import Forbidden
from runtime.errors import ConfigError
from runtime.specs import checked_label


def _audit_refusals(view: Callable[[HttpRequest, str], HttpResponse]) -> View:
    @wraps(view)
    def audited(request: HttpRequest, name: str) -> HttpResponse:
        try:
            checked_label(name)
        except ValueError:
            return error_page(request, str(UnknownLink()), 404)
        try:
            return view(request, name)
        except NotSent as error:
            message, status = _("The upstream cannot be used: %s.") % error, 502
        except ConfigError as error:
            message, status = str(error), _status(error)
        actions.record_refusal(actor_of(request), name, message)
        return error_page(request, message, status)

    return audited


def _status(error: ConfigError) -> int:
    return 404 if isinstance(error, UnknownLink) else 403 if isinstance(error, Forbidden) else 400


@sensitive_post_parameters()
@person_page
@_audit_refusals
def page(request: HttpRequest, name: str) -> HttpResponse:
    actor = actor_of(request)
    link = read_link(name, request.GET, actor)
    owner = actions.owner_of_new_account(link.connector, actor)
    origin = link.connector.spec().origin()
    is_connected = link.connector.accounts.filter(person=owner, origin=origin).exists()
    only_allowance = is_connected and link.is_program and not _is_allowed(link, request)
    # The form repeats this, so that a person never agrees to other terms than the page showed.
    terms = f"{origin} {link.auth.type} {link.auth.shared} {link.is_program}"
    error = ""
    if request.method == "POST":
        if request.POST.get("terms", terms) != terms:
            raise ConfigError(
                _("The connector has changed. Open the link again and press Connect.")
            )
        if only_allowance and not request.POST.get("token"):
            return _done(request, link, request.GET)
        if link.auth.type == "user_oauth":
            return _send_to_upstream(request, link)
        try:
            with transaction.atomic():
                token = Tokens(request.POST.get("token", "").strip())
                actions.connect(link.connector, token, actor=actor)
                return _done(request, link, request.GET)
        except ConfigError as refusal:
            error = str(refusal)
    response = render_page(
        request,
        "connect",
        _("Connect %s") % link.connector.name,
        400 if error else 200,
        link=link,
        host=host_of(link.connector),
        is_connected=is_connected,
        only_allowance=only_allowance,
        terms=terms,
        error=error,
    )
    # The authorization server is not known yet, and it may redirect to any site.
    return allow_form_redirect(response, "https:") if link.auth.type == "user_oauth" else response


@require_GET
@person_page
@_audit_refusals
def callback(request: HttpRequest, name: str) -> HttpResponse:
    from accounts.connected import code_flow  # Authlib is loaded only when it is first needed.

    actor, answer = actor_of(request), request.GET
    pending = code_flow.claim(name, answer.get("state", ""), _session_key(request), actor=actor)
    link = read_link(name, pending.context["query"], actor)
    if link.is_program != pending.context["is_program"]:
        raise UnknownLink
    code_flow.finish(pending, answer, actor=actor)
    return _done(request, link, pending.context["query"])


@require_GET
def client_metadata(request: HttpRequest, name: str) -> HttpResponse:
    """This is public, so it answers for any name and tells nobody which connectors exist."""
    from accounts.connected import registration

    return JsonResponse(registration.metadata_document(name))


def _send_to_upstream(request: HttpRequest, link: Link) -> HttpResponse:
    from accounts.connected import code_flow

    keys = ("agent", "user", "tenant", "next")
    query = {key: request.GET[key].replace("\0", "") for key in keys if key in request.GET}
    context = {"query": query, "is_program": link.is_program}
    url = code_flow.begin(link.connector, _session_key(request), context, actor=actor_of(request))
    return HttpResponseRedirect(url)


def _done(request: HttpRequest, link: Link, query: Mapping[str, Any]) -> HttpResponse:
    """Record any allowance, and leave the address that holds the code."""
    if link.is_program and link.agent:
        allowances.allow(link.connector, link.agent, link.tenant, actor=actor_of(request))
    message = _("%s is connected.") % link.connector.name
    if link.agent:
        message += " " + _("Go back to your agent, and ask it to try again.")
    messages.success(request, message)
    onward = query.get("next", "")
    is_own = onward.startswith("/") and url_has_allowed_host_and_scheme(onward, None)
    return HttpResponseRedirect(onward if is_own else reverse("me:home"))


def _is_allowed(link: Link, request: HttpRequest) -> bool:
    given = link.connector.allowances.filter(person=actor_of(request).user)
    return given.filter(agent=link.agent, tenant=link.tenant).exists()


def _session_key(request: HttpRequest) -> str:
    return request.session.session_key or ""
