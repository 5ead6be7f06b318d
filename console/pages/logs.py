"""The call log and the event log. Their rows are never counted, so large logs stay fast.

Link to `url_of(CallRecord)` with any of these, each an exact match: `agent`, `user`, `capability`,
`connector`, `outcome` (a `Status`), `error_code` and `id` (of a trace or a call). With `user` or
`since`, it also takes `client` (a connection's id) and `group`. Link to `url_of(Event)`
with `subject`, `actor`, `kind` (the start of an action) and `show=configuration`.
Both take `since` and `until` (ISO times with an offset; `until` is left out).
A trace is drawn at `url_of(CallRecord, "trace")`, with `id`, and a session at
`url_of(CallRecord, "session")`, with `key`.
"""

from collections.abc import AsyncIterator, Iterator
from typing import Any, ClassVar
from urllib.parse import urlencode

from asgiref.sync import sync_to_async
from django import forms
from django.contrib import admin
from django.contrib.admin.views.main import ChangeList
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.shortcuts import redirect
from django.template.defaultfilters import yesno
from django.urls import URLPattern
from django.utils import timezone
from django.utils.html import format_html
from django.utils.http import content_disposition_header
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_GET
from unfold.paginator import InfinitePaginator

from acl.callers import CLIENT_PREFIX
from acl.sign_in.models import ClientConnection
from audit.export import Format, export
from audit.filters import EventFilter, LogFilter, TimeField
from audit.models import CallRecord, Event
from console import changes, session_timeline, traces
from console.display import as_json, badge, link, visible
from console.navigation import url_of
from console.pages.base import ConsoleAdmin, actor_of
from console.time_zones import LocalTimeInput
from gateway.calls.log import CallFilter, current_calls
from runtime.actors import Actor

_MEDIA_TYPES: dict[Format, str] = {
    "jsonl": "application/x-ndjson",
    "csv": "text/csv; charset=utf-8",
}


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
        rows = log.listed(request).defer(*log.deferred_fields).order_by("-timestamp", "-pk")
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
        exports = (self.url(f"{form}/", form, download, form=form) for form in _MEDIA_TYPES)
        return [*exports, *super().get_urls()]

    def listed(self, request: HttpRequest) -> QuerySet[Any]:
        """The rows of the list, for someone who may open it."""
        if not self.has_view_permission(request):
            raise PermissionDenied
        return self.rows_for(actor_of(request))

    def rows_for(self, actor: Actor) -> QuerySet[Any]:
        return actor.restrict(self.model.objects.all())

    def download(self, request: HttpRequest, form: Format) -> HttpResponseBase:
        """Export every row that the list would show with this filter."""
        rows, chosen = self.listed(request), self.filter_form(request.GET)
        if not chosen.is_valid():
            return redirect(f"{url_of(self.model)}?{request.GET.urlencode()}")
        filters = {name: str(value) for name, value in chosen.cleaned_data.items() if value}
        rows = rows.filter(chosen.condition())
        chunks = export(rows, form, actor=actor_of(request), filter=filters)
        name = f"{self.opts.model_name}-{timezone.now():%Y%m%dT%H%M%SZ}.{form}"
        return StreamingHttpResponse(
            _stream(chunks),
            content_type=_MEDIA_TYPES[form],
            headers={"Content-Disposition": content_disposition_header(True, name)},
        )

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> Any:
        return FilteredByForm

    def filter_link(self, name: str, value: object) -> str:
        """A link to the rows that share this value."""
        return link(f"{url_of(self.model)}?{urlencode({name: value})}", value) if value else ""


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
        facts = {
            _("Time"): obj.timestamp,
            _("Outcome"): badge(obj.status),
            _("Error code"): obj.error_code,
            _("Agent"): self.filter_link("agent", obj.agent_name),
            _("User"): self.filter_link("user", obj.user_id),
            _("User verified"): None if obj.user_verified is None else yesno(obj.user_verified),
            **_sign_in_facts(obj),
            _("Tenant"): obj.tenant and visible(obj.tenant),
            _("Capability"): self.filter_link("capability", obj.tool_name),
            _("Version"): obj.version,
            _("Connector"): self.filter_link("connector", obj.connector),
            _("Arguments, masked"): None if obj.input_args is None else as_json(obj.input_args),
            _("Result, masked"): obj.output_summary and visible(obj.output_summary),
            _("Rule"): obj.rule and visible(obj.rule),
            _("Narrowed by"): as_json(obj.narrowing) if obj.narrowing else None,
            _("Approvers"): ", ".join(obj.approvers),
            _("Rejected by"): obj.rejected_by,
            _("Settled by"): obj.settled_by,
            _("Attempts"): obj.attempts,
            _("Took"): self.took(obj),
            _("Cost"): f"{obj.cost:g}",
            _("Call"): self.filter_link("id", obj.call_id),
            _("Parent call"): self.filter_link("id", obj.parent_call_id),
            _("Trace"): link(_trace_url(obj), obj.trace_id),
            _("Session"): obj.session_id and visible(obj.session_id),
            _("Labels of the session"): ", ".join(obj.session_labels or ()),
            _("Labels of the data"): ", ".join(obj.data_labels or ()),
            _("Session's timeline"): obj.session_key and link(_session_url(obj), _("Timeline")),
            _("Interface"): obj.door,
            _("Key"): obj.key_id,
            _("Digest of the arguments"): obj.args_digest,
        }
        return self.page(request, "facts", obj, facts=facts)

    @admin.display(description=_("Agent"))
    def agent(self, record: CallRecord) -> str:
        return record.agent_name

    @admin.display(description=_("User"))
    def user(self, record: CallRecord) -> str:
        if not _sign_in_of(record):
            return _short(record.user_id)
        note = format_html('<p class="text-xs">{}</p>', _("signed in"))
        return format_html("<div>{}{}</div>", _short(record.user_id), note)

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
        return link(_session_url(record), Truncator(", ".join(words)).chars(60)) if words else ""

    @admin.display(description=_("Took"))
    def took(self, record: CallRecord) -> str:
        return _("%d ms") % record.duration_ms

    @admin.display(description=_("Trace"))
    def trace(self, record: CallRecord) -> str:
        return format_html('<a href="{}">{}</a>', _trace_url(record), _("Timeline"))


class EventLogAdmin(LogAdmin):
    list_display = ["timestamp", "actor", "action", "about", "changed"]
    filter_form = EventFilter
    deferred_fields = ()

    def object_page(self, request: HttpRequest, obj: Event) -> HttpResponse:
        details = dict(obj.details)
        before, after = details.pop("before", None), details.pop("after", None)
        facts = {
            _("Time"): obj.timestamp,
            _("Actor"): self.filter_link("actor", obj.actor),
            _("Action"): obj.action,
            _("Subject"): self.filter_link("subject", obj.subject),
            **{key: as_json(value) for key, value in details.items()},
        }
        return self.page(request, "event", obj, facts=facts, diff=changes.diff(before, after))

    @admin.display(description=_("Subject"))
    def about(self, event: Event) -> str:
        return _short(event.subject)

    @admin.display(description=_("Changed"))
    def changed(self, event: Event) -> str:
        keys = changes.keys(event.details.get("before"), event.details.get("after"))
        return _short(", ".join(keys))


async def _stream(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    """Under ASGI, Django would read an ordinary iterator whole before sending any of it."""
    while chunk := await sync_to_async(lambda: next(chunks, b""))():
        yield chunk


def _sign_in_of(record: CallRecord) -> dict[str, Any] | None:
    return record.narrowing.get("sign_in") if record.narrowing else None


def _sign_in_facts(record: CallRecord) -> dict[Any, Any]:
    if not (sign_in := _sign_in_of(record)):
        return {}
    client_id, is_own = sign_in["connection"], record.key_id.startswith(CLIENT_PREFIX)
    query = urlencode({"user": record.user_id, "client": client_id})
    calls = link(f"{url_of(CallRecord)}?{query}", client_id)
    return {
        _("Signed in"): _("Yes") if is_own else _("Yes, at the start of a chain of agents"),
        _("Connected client"): calls,
        _("Client’s name, not verified"): _client_name(record.user_id, client_id),
        _("Groups at the time"): visible(", ".join(sign_in.get("groups", ()))),
    }


def _client_name(username: str, connection_id: str) -> str | None:
    """A connection that has ended has no row, but the event log still has its client's name."""
    connections = ClientConnection.objects.filter(pk=connection_id)
    events = Event.objects.filter(subject=username, details__connection=connection_id)
    name = (
        connections.values_list("client_name", flat=True).first()
        or events.values_list("details__client_name", flat=True).first()
    )
    return name and visible(name)


def _trace_url(record: CallRecord) -> str:
    return f"{url_of(CallRecord, 'trace')}?{urlencode({'id': record.trace_id})}"


def _session_url(record: CallRecord) -> str:
    return f"{url_of(CallRecord, 'session')}?{urlencode({'key': record.session_key})}"


def _short(text: str) -> str:
    return visible(Truncator(text).chars(60))
