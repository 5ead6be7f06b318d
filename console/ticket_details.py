"""What an approver, and a person who confirms their own call, are shown of that call."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.utils.translation import gettext_lazy as _

from approvals.models import Ticket, TicketState
from console import arguments
from console.pages.base import actor_of, current_config
from gateway.calls import store, ticket_context, waiting
from gateway.models import MAY_APPLY, Call, State
from gateway.outcomes import Code
from gateway.snapshot import Snapshot
from registry.specs import CapabilitySpec
from runtime.actors import Forbidden
from runtime.errors import ConfigError

MAX_IDENTICAL = 5
CALL_STATUS_TEXTS = {
    State.AWAITING_APPROVAL: _("Nothing has been sent."),
    State.QUEUED: _("The call is about to be sent."),
    State.RUNNING: _("The call is being sent."),
    State.SUCCEEDED: _("The call was sent, and succeeded."),
    State.FAILED: _("The call failed."),
    State.UNKNOWN: _("The call may have been sent; whether it took effect is not known."),
    State.REJECTED: _("The call was never sent."),
    State.EXPIRED: _("The call was never sent: its time ran out."),
    State.CANCELLED: _("The call was never sent: it was withdrawn, or its terms changed."),
}


def of_call(request: HttpRequest, ticket: Ticket, *, unmasked: bool) -> dict[str, Any]:
    config, calls = current_config(), Call.objects.defer("encrypted_arguments", "encrypted_outcome")
    call, is_open = get_object_or_404(calls, pk=ticket.pk), ticket.state == TicketState.OPEN
    spec = accepted_spec(config, call)
    obstacle = waiting.obstacle(config, call) if is_open else None
    details: dict[str, Any] = {
        "ticket": ticket,
        "description": spec and spec.description,
        "context": is_open and unmasked and spec and spec.context,
        "superseded": obstacle == Code.SUPERSEDED,
        "denied": obstacle == Code.DENIED,
        "stopped": not store.enabled_agent(config, call),
        "call": call,
        "ending": CALL_STATUS_TEXTS[State(call.state)],
        "identical": _identical_calls(call),
    }
    # The arguments never change and may be large, so a page that refreshes itself omits them.
    if "X-Refresh" not in request.headers:
        shown = ticket.arguments() if unmasked else call.record["input_args"]
        files = arguments.files_in(shown, ticket.owner) if unmasked else {}
        details["rows"] = arguments.rows(shown, spec.input_schema if spec else {}, files)
    return details


def accepted_spec(config: Snapshot, call: Call) -> CapabilitySpec | None:
    """None if the capability has changed, since new titles could give an argument a new meaning."""
    tool = config.catalogue.tools.get(call.capability)
    return tool.spec if tool and tool.terms == call.terms else None


def context_part(request: HttpRequest, ticket: Ticket, *, by_user: bool = False) -> HttpResponse:
    """The page fetches this part once it is shown, so that a slow upstream does not delay it."""
    shown: dict[str, Any]
    try:
        read = ticket_context.read(
            current_config(), ticket, actor=actor_of(request), by_user=by_user
        )
        shown = {"time": read.time, "rows": arguments.rows(read.data, read.schema)}
    except Forbidden:
        raise
    except ConfigError as error:
        shown = {"problem": str(error)}
    return render(request, "console/ticket_context_result.html", shown)


def _identical_calls(call: Call) -> dict[str, Any]:
    """The stored calls with the same owner, capability and arguments."""
    identical = Call.objects.filter(fingerprint=call.fingerprint or "").exclude(pk=call.pk)
    latest = identical.only("state", "created_at")[:MAX_IDENTICAL]
    ran = identical.filter(MAY_APPLY).exclude(state=State.AWAITING_APPROVAL)
    return {"latest": latest, "ran": ran.count()}
