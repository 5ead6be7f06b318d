"""The page on which a person downloads a file that a call of one of their clients gave."""

from asgiref.sync import async_to_sync
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.views.decorators.http import require_GET

from acl.callers import CLIENT_PREFIX
from acl.sign_in.callers import confirm_blocking
from acl.sign_in.models import ClientConnection
from acl.sign_in.tokens import access_token
from api.rest.files import download
from audit.models import CallRecord
from audit.writer import record_event
from connectors.files import FILE_PREFIX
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
    # Finding it labels that client's session, so the client that already has it is tried first.
    makers = _key_ids_of_call(reference)
    for connection in sorted(
        connections.select_related("person", "agent"),
        key=lambda one: CLIENT_PREFIX + one.pk not in makers,
    ):
        caller = policy.by_token(access_token(policy.signer, connection))
        if caller and (caller := confirm_blocking(policy, caller)):
            found = async_to_sync(release.find_blobs)(snapshot, caller, [reference])
            if blob := found.get(reference):
                return blob
    return None


def _key_ids_of_call(reference: str) -> set[str]:
    """The key id of the call that gave this file, while the log has that call."""
    if not reference.isprintable():
        return set()
    blobs = Blob.objects.filter(pk=reference.removeprefix(FILE_PREFIX)).exclude(call_id="")
    calls = CallRecord.objects.filter(call_id__in=list(blobs.values_list("call_id", flat=True)))
    return set(calls.values_list("key_id", flat=True))


def _not_found(request: HttpRequest) -> HttpResponse:
    message = _("You have no such file. It may have expired, or belong to someone else.")
    return error_page(request, message, 404)
