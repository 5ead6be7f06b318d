"""`calls/`, `events/` and `unknown-outcomes/`: the audit log, and the calls that people settle."""

from typing import Any, ClassVar

from django import forms
from django.db.models import Q, QuerySet
from django.http import HttpResponseBase
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.models import Scope
from api.operator.base import StrictSerializer
from api.operator.errors import as_conflict
from api.operator.filters import TrueOrFalse, checked_form
from api.operator.viewsets import UUID_PATTERN, Resource
from audit.downloads import MEDIA_TYPES, download
from audit.export import Format
from audit.filters import UNFINISHED, EventFilter, LogFilter
from audit.models import CallRecord, Event, Status
from gateway.calls import actions
from gateway.calls.log import CallFilter, current_calls
from gateway.models import Call, State
from gateway.queues import unknown_calls


class ExportFilter(LogFilter):
    format = forms.ChoiceField(choices=[(one, one) for one in MEDIA_TYPES], required=False)


class EventExportFilter(ExportFilter, EventFilter):
    pass


class CallExportFilter(ExportFilter, CallFilter):
    lookups = {**CallFilter.lookups, "trace": "trace_id"}

    trace = forms.CharField(required=False, strip=False)
    finished = TrueOrFalse(label="Leave out the calls that have not ended")

    def match(self, name: str, value: Any) -> Q:
        return ~Q(status__in=UNFINISHED) if name == "finished" else super().match(name, value)


class CallRecordSerializer(serializers.ModelSerializer[CallRecord]):
    id = serializers.UUIDField(source="call_id")
    status = serializers.ChoiceField(Status.values, source="current_status")
    cost = serializers.FloatField(source="current_cost")

    class Meta:
        model = CallRecord
        fields = "__all__"


class EventSerializer(serializers.ModelSerializer[Event]):
    class Meta:
        model = Event
        fields = "__all__"


class StoredCallSerializer(serializers.Serializer[Any]):
    id = serializers.UUIDField()
    state = serializers.ChoiceField(State.values)
    agent = serializers.CharField(source="agent_name")
    capability = serializers.CharField()
    connector = serializers.CharField()
    user = serializers.CharField()
    created_at = serializers.DateTimeField()
    arguments = serializers.JSONField(source="record.input_args", allow_null=True)


class ResolutionSerializer(StrictSerializer):
    outcome = serializers.ChoiceField(["succeeded", "failed"])


_describe_export = extend_schema(
    filters=True, responses={(200, kind): OpenApiTypes.STR for kind in MEDIA_TYPES.values()}
)


class Log(Resource):
    ordering = "-timestamp"
    lookup_url_kwarg = "id"

    def _download(self) -> HttpResponseBase:
        chosen = checked_form(self.filter_form, self.request, [])
        form: Format = chosen.cleaned_data.pop("format") or "jsonl"
        return download(self.request._request, self.get_queryset(), chosen, form, actor=self.actor)


class Events(Log):
    model = Event
    serializer_class = EventSerializer
    filter_form: ClassVar[type[forms.Form]] = EventFilter
    lookup_value_regex = "[0-9]{1,18}"

    @_describe_export
    @action(detail=False, filter_form=EventExportFilter)
    def export(self, request: Request) -> HttpResponseBase:
        """Stream the events, oldest first."""
        return self._download()


class Calls(Log):
    model = CallRecord
    scope = Scope.APPROVE
    serializer_class = CallRecordSerializer
    filter_form: ClassVar[type[forms.Form]] = CallFilter
    lookup_field = "call_id"
    lookup_value_regex = UUID_PATTERN

    def may_open(self) -> bool:
        # The action checks the right to settle, and its error gives the reason.
        return self.action == "resolve" or super().may_open()

    def get_queryset(self) -> QuerySet[Any]:
        return current_calls(self.actor)

    @_describe_export
    @action(detail=False, filter_form=CallExportFilter)
    def export(self, request: Request) -> HttpResponseBase:
        """Stream the calls, oldest first."""
        return self._download()

    @extend_schema(request=ResolutionSerializer, responses=StoredCallSerializer)
    @action(detail=True, methods=["post"])
    def resolve(self, request: Request, **path: str) -> Response:
        """Settle a call whose outcome is unknown, once you have seen whether it took effect."""
        succeeded = self.validated(ResolutionSerializer)["outcome"] == "succeeded"
        stored = Call.objects.filter(pk=path["id"])
        if self.actor.may("resolve", Call) and not stored.exists():
            raise NotFound(f"There is no call {path['id']}.")
        with as_conflict():
            actions.resolve(path["id"], succeeded=succeeded, actor=self.actor)
        return Response(StoredCallSerializer(stored.get()).data)


class UnknownOutcomes(Resource):
    model = Call
    serializer_class = StoredCallSerializer
    ordering = "created_at"
    search_fields = ["capability", "agent_name", "user", "id"]
    lookup_url_kwarg = "id"
    lookup_value_regex = UUID_PATTERN

    def get_queryset(self) -> QuerySet[Any]:
        return unknown_calls(self.actor)
