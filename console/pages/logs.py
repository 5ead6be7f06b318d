"""The call log and the event log. Their rows are never counted, so large logs stay fast.

Link to `url_of(CallRecord)` with any of these, each an exact match: `agent`, `user`, `capability`,
`connector`, `outcome` (a `Status`), `error_code` and `id` (of a trace or a call). With `user` or a
short period, it also takes `client` (a connection's id) and `group`. Link to `url_of(Event)`
with `subject`, `actor`, `kind` (the start of an action) and `show=configuration`.
Both take `since` and `until` (ISO times with an offset; `until` is left out).
A trace is drawn at `url_of(CallRecord, "trace")`, with `id`, and a session at
`url_of(CallRecord, "session")`, with `key`.
"""

from typing import Any, ClassVar

from django import forms
from django.contrib import admin
from django.contrib.admin.views.main import ChangeList
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_GET
from unfold.paginator import InfinitePaginator

from audit import downloads
from audit.export import Format
from audit.filters import EventFilter, LogFilter, TimeField
from audit.models import CallRecord, Event, Status
from audit.verification import seal_state
from console import call_details, changes, session_timeline, traces
from console.call_details import filter_link, session_url, trace_url
from console.display import as_json, badge, is_verified, link, user_name, visible
from console.navigation import url_of
from console.pages.base import ConsoleAdmin, actor_of
from console.time_zones import LocalTimeInput
from gateway.calls.log import CallFilter, current_calls
from gateway.models import Call
from runtime.actors import Actor


class SessionQuery(forms.Form):
    key = forms.CharField()
    until = TimeField(required=False)


class FilteredByForm(ChangeList):
    def get_filters_params(self, params: Any = None) -> dict[str, Any]:
        return {}

    def get_queryset(self, request: HttpRequest, exclude_parameters: Any = None) -> QuerySet[Any]:
        log: Any = self.model_admin
        self.filter_form = form = log.filter_form(request.GET)
        for name in ("since", "until"):
            form.fields[name].widget = LocalTimeInput()
        rows: QuerySet[Any] = log.listed(request).order_by("-timestamp", "-pk")
        rows = rows.defer(*log.deferred_fields)
        return rows.filter(form.condition()) if form.is_valid() else rows.none()


class LogAdmin(ConsoleAdmin):
    disabled_verbs = ("add", "change", "delete")
    change_list_template = "console/log_list.html"
    paginator = InfinitePaginator
    show_full_result_count = False
    sortable_by = ()
    filter_form: ClassVar[type[LogFilter]]
    # Columns that the list does not show.
    deferred_fields: ClassVar[tuple[str, ...]]

    def get_urls(self) -> list[URLPattern]:
        download = require_GET(self.download)
        exports = (
            self.url(f"{form}/", form, download, form=form) for form in downloads.MEDIA_TYPES
        )
        return [*exports, *super().get_urls()]

    def listed(self, request: HttpRequest) -> QuerySet[Any]:
        """The rows of the list, for someone who may open it."""
        if not self.has_view_permission(request):
            raise PermissionDenied
        return self.rows_for(actor_of(request))

    def rows_for(self, actor: Actor) -> QuerySet[Any]:
        raise NotImplementedError

    def download(self, request: HttpRequest, form: Format) -> HttpResponseBase:
        """Export every row that the list would show with this filter."""
        rows, chosen = self.listed(request), self.filter_form(request.GET)
        if not chosen.is_valid():
            return redirect(f"{url_of(self.model)}?{request.GET.urlencode()}")
        return downloads.download(request, rows, chosen, form, actor=actor_of(request))

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        try:  # A forged row may have the id of another, and Django's lookup would then fail.
            return self.get_queryset(request).filter(pk=object_id).first()
        except ValueError:
            return None

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> Any:
        return FilteredByForm


class CallLogAdmin(LogAdmin):
    list_display = [
        "timestamp",
        "agent",
        "user",
        "capability",
        "outcome",
        "labels",
        "took",
        "trace",
    ]
    filter_form = CallFilter
    deferred_fields = ("input_args", "output_summary")

    def get_urls(self) -> list[URLPattern]:
        return [
            self.url("trace/", "trace", require_GET(self.trace_page)),
            self.url("session/", "session", require_GET(self.session_page)),
            *super().get_urls(),
        ]

    def rows_for(self, actor: Actor) -> QuerySet[Any]:
        return current_calls(actor)

    def session_page(self, request: HttpRequest) -> HttpResponse:
        records, asked = self.listed(request), SessionQuery(request.GET)
        events = actor_of(request).restrict(Event.objects.all())
        if not (
            asked.is_valid()
            and (timeline := session_timeline.page(records, events, **asked.cleaned_data))
        ):
            raise Http404
        return self.page(request, "session", None, timeline=timeline, title=_("Session"))

    def trace_page(self, request: HttpRequest) -> HttpResponse:
        trace_id = request.GET.get("id", "")
        records = self.listed(request).filter(trace_id=trace_id)
        timeline = traces.timeline(records, actor_of(request).restrict(Event.objects.all()))
        if timeline is None:
            raise Http404
        context = {"timeline": timeline, "trace_id": trace_id, "title": _("Trace")}
        return self.page(request, "trace", None, **context)

    def object_page(self, request: HttpRequest, obj: CallRecord) -> HttpResponse:
        """Any row of a call opens the whole call."""
        actor = actor_of(request)
        rows = list(self.get_queryset(request).filter(call_id=obj.call_id).order_by("pk"))
        call = current_calls(actor).filter(call_id=obj.call_id).latest("pk")
        context = {
            "call": call,
            "facts": call_details.facts(call, actor),
            "history": call_details.history(rows, actor),
            "explain_url": call_details.explain_url(call, actor),
            "seal_states": {seal_state("calls", row) for row in rows},
            "may_settle": call.status == Status.UNKNOWN and actor.may_some("resolve", Call),
        }
        return self.page(request, "call", call, **context)

    @admin.display(description=_("Agent"))
    def agent(self, record: CallRecord) -> str:
        return record.agent_name

    @admin.display(description=_("User"))
    def user(self, record: CallRecord) -> str:
        name = user_name(Truncator(record.user_id).chars(60), is_verified(record))
        if not call_details.sign_in_of(record):
            return format_html("<div>{}</div>", name)
        return format_html('<div>{}<p class="text-xs">{}</p></div>', name, _("signed in"))

    @admin.display(description=_("Capability"))
    def capability(self, record: CallRecord) -> str:
        return _short(record.tool_name)

    @admin.display(description=_("Outcome"))
    def outcome(self, record: Any) -> str:
        code = format_html('<p class="text-xs">{}</p>', record.error_code)
        return format_html("<div>{}{}</div>", badge(record.current_status), code)

    @admin.display(description=_("Labels"))
    def labels(self, record: CallRecord) -> str:
        """The session's labels, and with a plus sign those that this call's data adds."""
        had = record.session_labels or []
        words = [*had, *(f"+{label}" for label in record.data_labels or () if label not in had)]
        return link(session_url(record), Truncator(", ".join(words)).chars(60)) if words else ""

    @admin.display(description=_("Took"))
    def took(self, record: CallRecord) -> str:
        return _("%d ms") % record.duration_ms

    @admin.display(description=_("Trace"))
    def trace(self, record: CallRecord) -> str:
        return format_html('<a href="{}">{}</a>', trace_url(record), _("Timeline"))


class EventLogAdmin(LogAdmin):
    list_display = ["timestamp", "actor", "action", "about", "changed"]
    filter_form = EventFilter
    deferred_fields = ()

    def rows_for(self, actor: Actor) -> QuerySet[Any]:
        return actor.restrict(Event.objects.all())

    def object_page(self, request: HttpRequest, obj: Event) -> HttpResponse:
        details = dict(obj.details)
        before, after = details.pop("before", None), details.pop("after", None)
        facts = {
            _("Time"): obj.timestamp,
            _("Actor"): filter_link(Event, "actor", obj.actor),
            _("Action"): obj.action,
            _("Subject"): filter_link(Event, "subject", obj.subject),
            **{key: as_json(value) for key, value in details.items()},
        }
        diff, states = changes.diff(before, after), {seal_state("events", obj)}
        return self.page(request, "event", obj, facts=facts, diff=diff, seal_states=states)

    @admin.display(description=_("Subject"))
    def about(self, event: Event) -> str:
        return _short(event.subject)

    @admin.display(description=_("Changed"))
    def changed(self, event: Event) -> str:
        keys = changes.keys(event.details.get("before"), event.details.get("after"))
        return _short(", ".join(keys))


def _short(text: str) -> str:
    return visible(Truncator(text).chars(60))
