"""The page on which a person downloads a file that a call of one of their clients gave."""

from asgiref.sync import async_to_sync
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.views.decorators.http import require_GET

from acl.sign_in.callers import confirm_blocking
from acl.sign_in.models import ClientConnection
from acl.sign_in.tokens import access_token
from api.rest.files import download
from audit.writer import record_event
from console.me.base import error_page, person_page, render_page
from console.pages.base import actor_of, current_config
from gateway.models import Blob
from gateway.results import release


@require_GET
@person_page
def page(request: HttpRequest, reference: str) -> HttpResponse:
    if (blob := _find(request, reference)) is None:
        return _not_found(request)
    return render_page(request, "file", _("Download a file"), file=blob)


@require_GET
@person_page
def content(request: HttpRequest, reference: str) -> HttpResponse:
    if (blob := _find(request, reference)) is None:
        return _not_found(request)
    record_event(actor_of(request), "file.read", blob.id)
    return download(blob)  # type: ignore[return-value]


def _find(request: HttpRequest, reference: str) -> Blob | None:
    """The file, if one of the person's clients could fetch it now with a token of its own."""
    snapshot = current_config()
    policy = snapshot.policy
    connections = ClientConnection.objects.filter(person=actor_of(request).user)
    for connection in connections.select_related("person", "agent"):
        caller = policy.by_token(access_token(policy.signer, connection))
        if caller and (caller := confirm_blocking(policy, caller)):
            found = async_to_sync(release.find_blobs)(snapshot, caller, [reference])
            if blob := found.get(reference):
                return blob
    return None


def _not_found(request: HttpRequest) -> HttpResponse:
    message = _("You have no such file. It may have expired, or belong to someone else.")
    return error_page(request, message, 404)
