"""Work queues for people: the open tickets and the calls whose outcome is unknown."""

import json

from django.db.models import Exists, OuterRef, Q, QuerySet, TextField
from django.db.models.functions import Cast, Lower, Trim
from django.utils import timezone
from django.utils.text import smart_split, unescape_string_literal
from django.utils.translation import gettext as _

from accounts.actors import PersonActor
from accounts.groups import BUILT_IN
from approvals.eligibility import accounts_of, names_of
from approvals.models import UNMET, Ticket, TicketRequirement, TicketState
from audit.models import CallRecord
from gateway.models import Call, State
from runtime.actors import Actor
from runtime.errors import ConfigError

# What `find_tickets` can show: those that wait for the person, all, or those in one state.
WAITING, ALL = "waiting", "all"
TICKET_VIEWS = (WAITING, ALL, *TicketState.values)
MAX_SEARCH_WORDS = 10
_SEARCHED_COLUMNS = ("capability", "agent_name", "user", "user_hint", "trace_id", "id")


def is_approver(actor: PersonActor) -> bool:
    """Whether this person has an inbox. A ticket may name any group that is not built in."""
    return (
        actor.user.has_perm("approvals.decide_ticket")
        or actor.user.groups.exclude(name__in=BUILT_IN).exists()
        or actor.restrict(Ticket.objects.all(), "decide").exists()
    )


def waiting_tickets(actor: PersonActor) -> QuerySet[Ticket]:
    """The open tickets that wait for this person's decision."""
    own = [name.lower() for name in names_of(actor.user)]
    tickets = _waiting_for(actor, "decide").alias(
        bound=Lower(Trim("user")), hinted=Lower(Trim("user_hint"))
    )
    tickets = tickets.exclude(Q(bound__in=own) | Q(hinted__in=own))
    return tickets.exclude(votes__person__in=list(accounts_of(actor.user)))


def find_tickets(actor: PersonActor, show: str = WAITING, search: str = "") -> QuerySet[Ticket]:
    """The tickets in one of `TICKET_VIEWS` that this person may see, newest first.

    Each word or quoted phrase of `search` must occur in a name, an id or the masked arguments.
    """
    if show == WAITING:
        tickets = waiting_tickets(actor)
    else:
        tickets = actor.restrict(Ticket.objects.defer("encrypted_arguments"))
        tickets = tickets if show == ALL else tickets.filter(state=show)
    words = list(smart_split(search))
    if len(words) > MAX_SEARCH_WORDS:
        raise ConfigError(_("Search for at most %d words.") % MAX_SEARCH_WORDS)
    tickets = tickets.alias(arguments_text=Cast("masked_arguments", TextField()))
    return tickets.filter(*map(_mentions, words))


def tickets_to_confirm(actor: PersonActor) -> QuerySet[Ticket]:
    """The open tickets of this person's own calls that wait for their confirmation."""
    return _waiting_for(actor, "confirm")


def open_tickets(actor: Actor) -> QuerySet[Ticket]:
    """The call log shows that a call waits, so those who read all of it see every open ticket."""
    return _open_tickets() if actor.may("view", CallRecord) else actor.restrict(_open_tickets())


def unknown_calls(actor: Actor) -> QuerySet[Call]:
    unknown = actor.restrict(Call.objects.filter(state=State.UNKNOWN))
    return unknown.defer("encrypted_arguments", "encrypted_outcome")


def _mentions(word: str) -> Q:
    if len(word) > 1 and word[0] == word[-1] == '"':
        word = unescape_string_literal(word)
    found = Q(arguments_text__icontains=json.dumps(word, ensure_ascii=False)[1:-1])
    for column in _SEARCHED_COLUMNS:
        found |= Q(**{f"{column}__icontains": word})
    return found


def _waiting_for(actor: PersonActor, verb: str) -> QuerySet[Ticket]:
    unmet = actor.restrict(TicketRequirement.objects.filter(UNMET), verb)
    return _open_tickets().filter(Exists(unmet.filter(ticket=OuterRef("pk"))))


def _open_tickets() -> QuerySet[Ticket]:
    tickets = Ticket.objects.filter(state=TicketState.OPEN, expires_at__gt=timezone.now())
    return tickets.defer("encrypted_arguments")
