"""Choosing rows of the logs, for the console and the operator API alike.

Each filter is an exact match or a range, so that an index can be used.
"""

from datetime import UTC, datetime
from typing import Any, ClassVar

from django import forms
from django.db.models import BigIntegerField, Case, FloatField, Func, Q, QuerySet, When
from django.utils.translation import gettext_lazy as _

from audit.models import CONFIGURATION, CallRecord, Status

UNFINISHED = (Status.AWAITING_APPROVAL, Status.QUEUED, Status.RUNNING)


def latest_rows(calls: QuerySet[CallRecord]) -> QuerySet[CallRecord]:
    """The latest row of each call, with the cost of the whole call in `current_cost`.

    Few rows need these two SQL functions. Postgres would estimate a subquery's cost for every row,
    and then spend up to a second on compiling the query.
    """
    last_row = Func(
        "call_id", "timestamp", function="audit_last_row", output_field=BigIntegerField()
    )
    cost = Func("call_id", "timestamp", function="audit_call_cost", output_field=FloatField())
    # In this order, Postgres looks for a later row only where there can be one.
    latest = calls.filter(~Q(status__in=[*UNFINISHED, Status.UNKNOWN]) | Q(pk=last_row))
    return latest.annotate(current_cost=Case(When(settled_by__gt="", then=cost), default="cost"))


class TimeField(forms.DateTimeField):
    """A time with no offset is in the active time zone. It is cleaned to UTC."""

    def to_python(self, value: Any) -> datetime | None:
        try:
            return (moment := super().to_python(value)) and moment.astimezone(UTC)
        except OverflowError:
            raise forms.ValidationError(self.error_messages["invalid"]) from None


class LogFilter(forms.Form):
    lookups: ClassVar[dict[str, str]] = {"since": "timestamp__gte", "until": "timestamp__lt"}

    since = TimeField(label=_("From this time"), required=False)
    until = TimeField(label=_("Before this time"), required=False)

    def condition(self) -> Q:
        """The rows that a valid form chooses."""
        return Q(*(self.match(name, value) for name, value in self.cleaned_data.items() if value))

    def match(self, name: str, value: Any) -> Q:
        return Q((self.lookups.get(name, name), value))


class EventFilter(LogFilter):
    lookups = {**LogFilter.lookups, "kind": "action__startswith"}
    field_order = ["subject", "actor", "kind", "show"]

    subject = forms.CharField(label=_("Subject"), required=False)
    actor = forms.CharField(label=_("Actor"), required=False)
    kind = forms.CharField(label=_("Action starts with"), required=False)
    show = forms.ChoiceField(
        label=_("Show"),
        required=False,
        choices=[("", _("Everything")), ("configuration", _("Configuration history"))],
    )

    def match(self, name: str, value: Any) -> Q:
        return CONFIGURATION if name == "show" else super().match(name, value)
