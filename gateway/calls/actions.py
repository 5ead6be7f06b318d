"""Actions on a stored call: deciding its ticket, settling an unknown outcome, and cancelling."""

from typing import Any
from uuid import UUID

from django.db import transaction
from django.utils.translation import gettext as _

from accounts.actors import PersonActor
from approvals import actions as approvals
from approvals.models import Ticket, TicketState
from audit.writer import record_event
from gateway import outcomes
from gateway.calls import confirmation, pubsub, transitions, waiting
from gateway.models import Call, State
from gateway.outcomes import Code, Execution
from gateway.snapshot import Snapshot
from runtime.actors import Actor, Forbidden, SystemActor
from runtime.errors import ConfigError


def resolve(call_id: UUID | str, *, succeeded: bool, actor: Actor) -> None:
    """Record what a person has found out about a call whose outcome is unknown."""
    with transaction.atomic():
        allowed = actor.restrict(Call.objects.all(), "resolve")
        stored = allowed.select_for_update().filter(pk=call_id).first()
        if stored is None and actor.may("resolve", Call):
            raise ConfigError(_("There is no call %s.") % call_id)
        if stored is None:
            message = _("Only an operator, or a team that manages its connector, settles a call.")
            raise Forbidden(message)
        if stored.state != State.UNKNOWN:
            message = _("Only an unknown outcome can be settled; this call is %s.")
            raise ConfigError(message % _(stored.state.replace("_", " ")))
        if succeeded:
            outcome = confirmation.confirmed(stored.outcome(), actor.name)
            outcome.message = "A person has checked that this action took effect."
        else:
            # It is not retryable, because the same message id only ever gets this reply again.
            outcome = outcomes.failure(
                Code.UPSTREAM_ERROR,
                "A person has checked that this action did not take effect. If it is still "
                "wanted, make a new call with a new message_id: this one is never sent again.",
            )
        outcome.metadata.confirmed_by = actor.name
        move = transitions.to_end(stored, Execution(outcome, stored.record["attempts"], sent=True))
        transitions.commit_blocking(move)
        record_event(actor, "call.resolve", str(stored.pk), state=move.target)


def cancel(call_id: str, *, actor: Actor) -> None:
    """Cancel a call that has not started. One that has is left to finish."""
    actor.require_on("cancel", Call(pk=call_id))
    with transaction.atomic():
        approvals.cancel(call_id, actor=actor)
        for stored in Call.objects.select_for_update().filter(pk=call_id, state=State.QUEUED):
            transitions.commit_blocking(transitions.to_end(stored, Execution(outcomes.cancelled())))


class Superseded(ConfigError):
    """An approval was refused, and the ticket was closed because its capability has changed."""


def decide(
    config: Snapshot,
    ticket_id: UUID,
    *,
    approve: bool,
    comment: str,
    actor: PersonActor,
    by_user: bool = False,
) -> Ticket:
    """Record a person's decision, but refuse to approve a call that would not be sent."""
    with transaction.atomic():
        ticket = Ticket.objects.select_for_update().filter(pk=ticket_id).first()
        may_decide = ticket and not approvals.decision_error(ticket, actor, by_user=by_user)
        stored = Call.objects.filter(pk=ticket_id).first() if approve and may_decide else None
        if stored is None or (code := waiting.obstacle(config, stored)) is None:
            return approvals.decide(
                ticket_id, approve=approve, comment=comment, actor=actor, by_user=by_user
            )
        if code == Code.DENIED:
            own = _("You cannot confirm this call, because your client may no longer make it.")
            raise ConfigError(own if by_user else denied_message())
        transitions.commit_blocking(transitions.to_end(stored, Execution(outcomes.superseded())))
        # The gateway closes the ticket, and the log names the person who tried to approve it.
        approvals.cancel(ticket_id, actor=SystemActor(actor.name))
    raise Superseded(
        _(
            "The call was not approved: its capability was changed, switched off or removed after "
            "the agent asked. The ticket is now closed, and nothing was sent."
        )
    )


def denied_message() -> str:
    return _(
        "This ticket cannot be approved: the agent may no longer make this call. "
        "Reject it, or give the agent its access back first."
    )


def on_ticket_closed(ticket: Ticket, **_: Any) -> None:
    stored = Call.objects.defer("encrypted_arguments").get(pk=ticket.pk)
    if not stored.pending:  # A restore has already ended it.
        return
    votes = list(ticket.votes.all())
    stored.record["approvers"] = [vote.username for vote in votes if vote.approve]
    stored.record["rejected_by"] = next((vote.username for vote in votes if not vote.approve), "")
    if in_favour := [{"by": v.username, "comment": v.comment} for v in votes if v.approve]:
        stored.metadata["approvals"] = in_favour
    if ticket.state == TicketState.APPROVED:
        move = transitions.to_queue(stored)
        move.record, move.metadata = stored.record, stored.metadata
        transaction.on_commit(pubsub.wake_worker)
    elif ticket.state == TicketState.REJECTED:
        # Nobody approves or rejects their own call, so such a vote is a refusal to confirm.
        by_user = votes[-1].username == ticket.user
        rejection = outcomes.refused() if by_user else outcomes.rejected(votes[-1].comment)
        move = transitions.to_end(stored, Execution(rejection))
    else:
        ending = outcomes.expired if ticket.state == TicketState.EXPIRED else outcomes.cancelled
        move = transitions.to_end(stored, Execution(ending()))
    move.decided = ticket.state in (TicketState.APPROVED, TicketState.REJECTED)
    transitions.commit_blocking(move)
