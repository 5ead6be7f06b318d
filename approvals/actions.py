"""Deciding and closing tickets."""

from uuid import UUID

from django.db import transaction
from django.db.models import F
from django.db.models.functions import Now
from django.dispatch import Signal
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts.actors import PersonActor
from approvals import quorum
from approvals.eligibility import accounts_of, eligible_for, is_on_behalf_of
from approvals.models import UNMET, Ticket, TicketRequirement, TicketState
from audit.masking import mask_text
from audit.writer import record_event
from runtime.actors import GATEWAY, Actor, Forbidden
from runtime.errors import ConfigError

MAX_COMMENT = 2000

# Sent with `ticket`, inside the transaction that closes it.
ticket_closed = Signal()


def decide(
    ticket_id: UUID | str,
    *,
    approve: bool,
    comment: str = "",
    actor: PersonActor,
    by_user: bool = False,
) -> Ticket:
    """Record one person's decision, which counts for each requirement that they are eligible for.

    One rejection closes the ticket, and so does meeting every requirement. With `by_user`, the
    person confirms or refuses their own call. Only a page of their browser session may pass that.
    """
    if len(comment) > MAX_COMMENT or "\0" in comment:
        raise ConfigError(
            _("A comment is text of at most %d characters.") % MAX_COMMENT, ("comment",)
        )
    with transaction.atomic():
        ticket = Ticket.objects.select_for_update().filter(pk=ticket_id).first()
        if ticket is None:
            raise ConfigError(_("There is no ticket %s.") % ticket_id)
        if error := decision_error(ticket, actor, by_user=by_user):
            raise error
        _drop_lapsed_votes(ticket)
        ticket.votes.create(
            person=actor.user, username=actor.name, approve=approve, comment=comment
        )
        action = "ticket.approve" if approve else "ticket.reject"
        details = {"by_user": True} if by_user else {}
        record_event(actor, action, str(ticket.pk), comment=mask_text(comment), **details)
        if not approve:
            _close(ticket, TicketState.REJECTED)
            return ticket
        eligible_for(ticket, actor, by_user).update(approvals=F("approvals") + 1)
        if not ticket.requirements.filter(UNMET).exists():
            _close(ticket, TicketState.APPROVED)
    return ticket


def decision_error(
    ticket: Ticket, actor: PersonActor, *, by_user: bool = False
) -> ConfigError | None:
    """The reason why this person cannot decide this ticket now, if there is one."""
    if not eligible_for(ticket, actor, by_user).exists():
        of_approvers = ticket.requirements.filter(by_user=False)
        groups = dict.fromkeys(name for one in of_approvers for name in one.deciding_groups)
        if by_user or not groups:
            message = _("Only the person who made this call can confirm it, on their own page.")
            return Forbidden(message)
        return Forbidden(_("Only a member of %s may decide this ticket.") % _(" or ").join(groups))
    if ticket.state != TicketState.OPEN:
        return ConfigError(_("This ticket is already %s.") % _(ticket.state))
    if Ticket.objects.filter(pk=ticket.pk, expires_at__lte=Now()).exists():
        return ConfigError(_("This ticket has expired."))
    if not by_user and is_on_behalf_of(ticket, actor.user):
        return Forbidden(_("This call was made on your behalf, so someone else must decide it."))
    if ticket.votes.filter(person__in=accounts_of(actor.user)).exists():
        return ConfigError(_("You have already approved this ticket; it needs someone else too."))
    return None


def may_see_unmasked(ticket: Ticket, actor: PersonActor) -> bool:
    """Only someone who may decide a ticket, or could while it was open, needs the real values."""
    return actor.may_on("decide", ticket) and not is_on_behalf_of(ticket, actor.user)


def cancel(ticket_id: UUID | str, *, actor: Actor) -> None:
    """Cancel a ticket, if it is still open."""
    with transaction.atomic():
        for ticket in Ticket.objects.select_for_update().filter(pk=ticket_id, state="open"):
            actor.require_on("cancel", ticket)
            record_event(actor, "ticket.cancel", str(ticket.pk))
            _close(ticket, TicketState.CANCELLED)


def expire_overdue() -> None:
    overdue = Ticket.objects.filter(state="open", expires_at__lte=Now())
    overdue = overdue.defer("encrypted_arguments")
    with transaction.atomic():
        for ticket in overdue.select_for_update(skip_locked=True)[:500]:
            record_event(GATEWAY, "ticket.expire", str(ticket.pk))
            _close(ticket, TicketState.EXPIRED)


def _drop_lapsed_votes(ticket: Ticket) -> None:
    """The event log keeps them. A person who gets the right back may decide again."""
    standing = quorum.standing(ticket)
    TicketRequirement.objects.bulk_update(standing.requirements, ["approvals"])
    for vote in standing.lapsed:
        record_event(GATEWAY, "ticket.drop_vote", str(ticket.pk), person=vote.username)
        vote.delete()


def _close(ticket: Ticket, state: TicketState) -> None:
    ticket.state, ticket.closed_at = state, timezone.now()
    ticket.save(update_fields=["state", "closed_at"])
    ticket_closed.send(Ticket, ticket=ticket)
