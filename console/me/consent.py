"""`/oauth/authorize`: the page on which a person allows a client to act as them."""

from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods

from acl.sign_in import actions, redirects
from api.oauth import clients
from api.oauth.forms import OAuthFailure
from console.me.base import error_page, person_page, render_page
from console.pages.base import actor_of, current_config
from console.site import allow_form_redirect
from runtime.actors import Forbidden
from runtime.errors import ConfigError

if TYPE_CHECKING:
    from authlib.oauth2 import OAuth2Error

    from api.oauth.server import CodeGrant, Server


@require_http_methods(["GET", "POST"])
@person_page
def page(request: HttpRequest) -> HttpResponse:
    """The client's request is in the query, and is checked again when the form is sent."""
    from authlib.oauth2 import OAuth2Error

    from api.oauth.server import CodeGrant, Request, Server

    person, server = actor_of(request).user, Server(current_config().policy)
    if not actions.agents_for(server.policy, person):
        raise Forbidden(
            _(
                "Your account cannot connect a client, because no agent is open to your groups. "
                "Ask an administrator to add you to a group that may sign in."
            )
        )
    try:
        asked = Request("GET", dict(request.GET.lists()))
        if clients.is_document_url(client_id := asked.payload.client_id or ""):
            clients.refresh_document(client_id)
        grant = server.get_consent_grant(asked, person)
    except OAuthFailure as failure:
        return error_page(request, _refusal(failure.args[1]))
    except OAuth2Error as error:
        return _refuse(request, server, error)
    assert isinstance(grant, CodeGrant)
    return _decide(request, grant) if request.method == "POST" else _ask(request, grant)


def _ask(request: HttpRequest, grant: "CodeGrant") -> HttpResponse:
    client, uri = grant.client.row, grant.redirect_uri or ""
    response = render_page(
        request,
        "consent",
        _("Connect a client"),
        client=client,
        publisher=urlsplit(client.id).hostname,
        redirect_uri=uri,
        host=redirects.host_of(uri),
        on_device=redirects.is_on_device(uri),
        agents=grant.agents,
        scopes=grant.scopes,
    )
    return allow_form_redirect(response, uri)


def _decide(request: HttpRequest, grant: "CodeGrant") -> HttpResponse:
    actor = actor_of(request)
    # A request may leave the address to a metadata document, which can change at any time.
    if request.POST.get("shown_uri", grant.redirect_uri) != grant.redirect_uri:
        raise ConfigError(_("The client has changed its address. Start again from your client."))
    if request.POST.get("decision") != "allow":
        actions.deny_client(grant.client.row, grant.redirect_uri or "", actor=actor)
        return grant.server.create_authorization_response(grant.request, None, grant)
    chosen = {agent.name: agent for agent in grant.agents}.get(request.POST.get("agent", ""))
    if chosen is None:
        raise ConfigError(_("That agent is not open to you. Go back and choose another."))
    grant.agent = chosen
    return grant.server.create_authorization_response(grant.request, actor.user, grant)


def _refuse(request: HttpRequest, server: "Server", error: "OAuth2Error") -> HttpResponse:
    """An error has a `redirect_uri` only if the client is known and has registered that address."""
    if error.error == "insecure_transport":
        raise ConfigError(_("Signing in needs HTTPS. Ask an administrator to set it up."))
    if error.error == "invalid_client":
        raise ConfigError(
            _(
                "This client is not registered here, or its registration has expired. "
                "Remove this server from the client, and add it again."
            )
        )
    message = _refusal(error.get_error_description())
    if not (uri := error.redirect_uri):
        return error_page(request, message)
    redirect = server.handle_error_response(None, error)
    # Anyone can register any site, so the browser goes by itself only to loopback. After the login
    # form, that page's content security policy would stop even that.
    if redirects.is_loopback(uri) and request.headers.get("Sec-Fetch-Site") != "same-origin":
        return redirect
    back = {"url": redirect["Location"], "host": redirects.host_of(uri)}
    return render_page(request, "consent_error", _("This did not work"), 400, error=message, **back)


def _refusal(reason: str) -> str:
    return _("The client's request was refused, and nothing was granted. %(reason)s") % {
        "reason": reason
    }
