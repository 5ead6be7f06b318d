"""The page on which a person confirms or refuses their own call. Its link proves nothing."""

from uuid import UUID

from django.contrib import messages
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _

from accounts.actors import PersonActor
from acl.callers import CLIENT_PREFIX
from approvals import quorum
from approvals.actions import decision_error
from approvals.models import Ticket
from audit.models import CallRecord
from console import ticket_details, ticket_reasons
from console.me.base import error_page, person_page, render_page
from console.pages.base import actor_of, current_config
from gateway.calls import actions, store
from gateway.checks.actions import clear_labels, labels_of
from gateway.models import Call
from runtime.errors import ConfigError


@person_page
def page(request: HttpRequest, call_id: UUID) -> HttpResponse:
    actor = actor_of(request)
    if (ticket := _own_ticket(actor, call_id)) is None:
        return _not_found(request)
    details = ticket_details.of_call(request, ticket, unmasked=True)
    connection = _connection_id(details["call"])
    label = labels_of(actor.user).filter(session_id=CLIENT_PREFIX + connection).first()
    if request.method == "POST":
        if request.POST.get("answer") != "new_chat":
            _answer(request, ticket, actor)
        elif label:
            clear_labels(label.session_key, actor=actor)
            messages.success(request, _("The labels are cleared. That did not send this call."))
        return redirect(request.path)
    # What another agent asked on the person's behalf is not theirs to read.
    own_calls = CallRecord.objects.filter(user_id=actor.name, key_id__startswith=CLIENT_PREFIX)
    return render_page(
        request,
        "confirm",
        _("Confirm a call"),
        **details,
        client=actor.user.client_connections.filter(pk=connection).first(),
        reason=ticket_reasons.sentence(ticket, by_user=True),
        origins=ticket_reasons.label_origins(ticket, own_calls),
        has_labels=label is not None,
        may_answer=not decision_error(ticket, actor, by_user=True),
        vote=ticket.votes.filter(person=actor.user).first(),
        approvers=[one for one in quorum.standing(ticket).unmet if not one.by_user],
    )


@person_page
def context(request: HttpRequest, call_id: UUID) -> HttpResponse:
    if (ticket := _own_ticket(actor_of(request), call_id)) is None:
        return _not_found(request)
    return ticket_details.context_part(request, ticket, by_user=True)


def _own_ticket(actor: PersonActor, call_id: UUID) -> Ticket | None:
    return actor.restrict(Ticket.objects.filter(pk=call_id), "confirm").first()


def _not_found(request: HttpRequest) -> HttpResponse:
    message = _("You are logged in as %s, and have no such call. It may be someone else's.")
    return error_page(request, message % actor_of(request).name, 404)


def _answer(request: HttpRequest, ticket: Ticket, actor: PersonActor) -> None:
    if (answer := request.POST.get("answer")) not in ("confirm", "refuse"):
        raise BadRequest("'answer' is confirm, refuse or new_chat.")
    approve = answer == "confirm"
    try:
        actions.decide(
            current_config(), ticket.pk, approve=approve, comment="", actor=actor, by_user=True
        )
    except ConfigError as error:
        # A second click on the same button is no mistake.
        if not ticket.votes.filter(person=actor.user, approve=approve).exists():
            messages.error(request, str(error))


def _connection_id(call: Call) -> str:
    sign_in = store.restrictions(call).sign_in
    assert sign_in, "Only a person who signed in is asked to confirm."
    return sign_in.connection
