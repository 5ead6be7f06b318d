"""The filters above each log. Each is an exact match or a range, so that an index can be used."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, ClassVar
from uuid import UUID

from django import forms
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from audit.models import CONFIGURATION, Status
from audit.rollups import FAILED, FINISHED
from console.forms.base import DateTimeField


class _TimeLimitField(DateTimeField):
    def to_python(self, value: Any) -> datetime | None:
        try:
            return (moment := super().to_python(value)) and moment.astimezone(UTC)
        except OverflowError:
            raise forms.ValidationError(self.error_messages["invalid"]) from None

    def prepare_value(self, value: Any) -> Any:
        """Drop the offset, because a browser clears a time that has one, and with it the filter."""
        with suppress(forms.ValidationError):
            if moment := self.to_python(value):
                return moment.replace(tzinfo=None).isoformat(timespec="seconds")
        return value


class LogFilter(forms.Form):
    lookups: ClassVar[dict[str, str]] = {"since": "timestamp__gte", "until": "timestamp__lt"}

    since = _TimeLimitField(label=_("From (UTC)"), required=False)
    until = _TimeLimitField(label=_("Before (UTC)"), required=False)

    def condition(self) -> Q:
        return Q(*(self.match(name, value) for name, value in self.cleaned_data.items() if value))

    def match(self, name: str, value: Any) -> Q:
        return Q((self.lookups.get(name, name), value))


class CallFilter(LogFilter):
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
        if not any(map(self.cleaned_data.get, ("user", "id", "since"))):
            for name in filter(self.cleaned_data.get, ("client", "group")):
                self.add_error(name, _("Give a user or a start time too."))

    def match(self, name: str, value: Any) -> Q:
        if name in ("client", "group"):
            sign_in = {"connection": value} if name == "client" else {"groups": [value]}
            return Q(narrowing__contains={"sign_in": sign_in})
        if name == "outcome" and value in ("finished", "failed"):
            return FINISHED if value == "finished" else FAILED
        if name == "id":
            with suppress(ValueError):
                return Q(call_id=UUID(value)) | Q(trace_id=value)
        return super().match(name, value)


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


class SessionQuery(forms.Form):
    key = forms.CharField()
    until = _TimeLimitField(required=False)
