"""The call log as people read it: one row for each call as it now stands, and its filters."""

from contextlib import suppress
from datetime import timedelta
from typing import Any
from uuid import UUID

from django import forms
from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import Case, Func, OuterRef, Q, QuerySet, Subquery, UUIDField, When
from django.db.models.functions import Coalesce
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from approvals.models import Ticket, TicketState
from audit.filters import UNFINISHED, LogFilter, latest_rows
from audit.models import CallRecord, Status
from audit.rollups import FAILED, FINISHED
from gateway.models import PENDING, Call
from runtime.actors import Actor

# The filter for running calls looks this far back for streams, which only the log knows of.
_LONGEST_STREAM = timedelta(days=1)
_MAX_SCANNED = timedelta(days=2)


def current_calls(actor: Actor) -> QuerySet[CallRecord]:
    """The latest row of each call that the actor may see, with `current_cost` and `current_status`.

    A waiting call gets no row when it is approved or started, so its status is the stored call's.
    """
    stored = Call.objects.filter(pk=OuterRef("call_id"), state__in=PENDING).order_by()
    waiting = When(status__in=UNFINISHED, then=Coalesce(Subquery(stored.values("state")), "status"))
    rows = latest_rows(actor.restrict(CallRecord.objects.all()))
    return rows.annotate(current_status=Case(waiting, default="status"))


class CallFilter(LogFilter):
    """Its condition is for the rows that `current_calls` gives."""

    lookups = {
        **LogFilter.lookups,
        "agent": "agent_name",
        "user": "user_id",
        "capability": "tool_name",
        "outcome": "status",
        "id": "trace_id",
    }
    field_order = [
        *("id", "agent", "user", "client", "group"),
        *("capability", "connector", "outcome", "error_code"),
    ]

    id = forms.CharField(label=_("Trace or call id"), required=False)
    agent = forms.CharField(label=_("Agent"), required=False)
    user = forms.CharField(label=_("User"), required=False)
    client = forms.CharField(label=_("Connected client's id"), required=False)
    group = forms.CharField(label=_("Signed in with the group"), required=False)
    capability = forms.CharField(label=_("Capability"), required=False)
    connector = forms.CharField(label=_("Connector"), required=False)
    outcome = forms.ChoiceField(
        label=_("Outcome"),
        required=False,
        choices=[
            ("", _("Any")),
            ("finished", _("Finished")),
            ("failed", _("Failed or unknown, not denied")),
            *((status.value, _(status.replace("_", " "))) for status in Status),
        ],
    )
    error_code = forms.CharField(label=_("Error code"), required=False)

    def clean_error_code(self) -> str:
        return str(self.cleaned_data["error_code"]).upper()

    def clean(self) -> None:
        """An index of clients or groups would slow every call, so another filter must narrow."""
        given = self.cleaned_data
        since, until = given.get("since"), given.get("until") or timezone.now()
        if not (given.get("user") or given.get("id") or (since and until - since <= _MAX_SCANNED)):
            for name in filter(given.get, ("client", "group")):
                self.add_error(name, _("Give a user too, or a period of at most two days."))

    def match(self, name: str, value: Any) -> Q:
        if name in ("client", "group"):
            sign_in = {"connection": value} if name == "client" else {"groups": [value]}
            return Q(narrowing__contains={"sign_in": sign_in})
        if name == "outcome" and value in ("finished", "failed"):
            return FINISHED if value == "finished" else FAILED
        if name == "outcome" and value in UNFINISHED:
            return Q(call_id__in=_unfinished_ids(value), status__in=UNFINISHED)
        if name == "id":
            with suppress(ValueError):
                return Q(call_id=UUID(value)) | Q(trace_id=value)
        return super().match(name, value)


def _unfinished_ids(status: str) -> Func:
    """Nearly all rows with such a status are of calls that have ended, so the log is not read."""
    ids: QuerySet[Any, Any]
    if status == Status.AWAITING_APPROVAL:
        ids = Ticket.objects.filter(state=TicketState.OPEN).order_by().values("pk")
    else:
        ids = Call.objects.filter(state=status, deferred=True).order_by().values("pk")
    if status == Status.RUNNING:
        since = timezone.now() - _LONGEST_STREAM
        streams = CallRecord.objects.filter(status=status, timestamp__gt=since)
        ids = ids.union(latest_rows(streams).values("call_id"))
    # Postgres takes an array to be short, so it looks up each id and never scans the log by time.
    return Func(
        ArraySubquery(ids), template="(SELECT unnest(%(expressions)s))", output_field=UUIDField()
    )
