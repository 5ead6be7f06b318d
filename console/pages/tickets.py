"""The approver's inbox, and the page on which a ticket is decided."""

from collections.abc import Iterator
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.http import urlencode
from django.utils.translation import gettext_lazy as _

from api.rest.files import download
from approvals import quorum
from approvals.actions import MAX_COMMENT, decision_error, may_see_unmasked
from approvals.models import Ticket, TicketState
from audit.masking import mask_text
from audit.models import CallRecord
from audit.writer import record_event
from console import arguments, display, earlier_calls, inbox, ticket_details, ticket_reasons
from console.forms.base import ConsoleForm
from console.navigation import url_of
from console.pages.base import ConsoleAdmin, actor_of, current_config, posted
from gateway.calls import actions
from gateway.queues import ALL, WAITING, find_tickets, is_approver, waiting_tickets
from runtime.actors import Forbidden
from runtime.errors import ConfigError

FEW_RESULTS = 500


class DecisionForm(ConsoleForm):
    decision = forms.ChoiceField(choices=[("approve", "approve"), ("reject", "reject")])
    comment = forms.CharField(
        label=_("Comment"),
        help_text=_("Optional. The agent receives it."),
        required=False,
        max_length=MAX_COMMENT,
        widget=forms.Textarea({"rows": 2}),
    )


class InboxFilter(admin.SimpleListFilter):
    title = _("state")
    parameter_name = "show"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [(ALL, _("All")), *((state.value, _(state.value)) for state in TicketState)]

    def choices(self, changelist: Any) -> Iterator[Any]:
        unfiltered, *others = super().choices(changelist)
        yield {**unfiltered, "display": _("Waiting for you")}
        yield from others

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        found = _found(request, self.value() or WAITING)
        if not request.GET.get("q"):
            return found
        # A search that finds little reads every ticket. This spares the count from doing so again.
        ids = list(found.order_by().values_list("pk", flat=True)[:FEW_RESULTS])
        return queryset.filter(pk__in=ids) if len(ids) < FEW_RESULTS else found


class TicketAdmin(ConsoleAdmin):
    disabled_verbs = ("add", "change", "delete")
    list_filter = [InboxFilter]
    change_list_template = "console/inbox.html"
    # The total would count tickets that are not this person's to decide.
    show_full_result_count = False
    # This shows the search box. `InboxFilter` does the search.
    search_fields = ["id"]
    search_help_text = _("Search arguments, names and ids")

    def get_urls(self) -> list[URLPattern]:
        return [
            self.object_url("context", ticket_details.context_part),
            self.object_url("file", _download),
            *super().get_urls(),
        ]

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return is_approver(actor_of(request)) or super().has_view_permission(request)

    def may_post(self, request: HttpRequest, obj: Any) -> bool:
        # The action checks the right to decide, and its error gives the reason.
        return True

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).defer("encrypted_arguments")

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> Any:
        return queryset, False

    def waiting(self, request: HttpRequest) -> int:
        return waiting_tickets(actor_of(request)).count()

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        response: Any = super().changelist_view(request, extra_context)
        if listed := getattr(response, "context_data", {}).get("cl"):
            # This hides the heading's count, which the page does not refresh.
            listed.full_result_count = listed.result_count
            response.context_data["rows"] = inbox.rows(list(listed.result_list))
        return response

    def object_page(self, request: HttpRequest, obj: Ticket) -> HttpResponse:
        form, actor = DecisionForm(posted(request)), actor_of(request)

        def vote() -> HttpResponse:
            approve = form.cleaned_data["decision"] == "approve"
            comment = form.cleaned_data["comment"]
            try:
                decided = actions.decide(
                    current_config(), obj.pk, approve=approve, comment=comment, actor=actor
                )
            except actions.Superseded as refusal:
                messages.error(request, str(refusal))
                return HttpResponseRedirect(request.get_full_path())
            return _go_to_next(request, decided)

        unmasked, standing = may_see_unmasked(obj, actor), quorum.standing(obj)
        details = ticket_details.of_call(request, obj, unmasked=unmasked)
        details |= {
            "unmasked": unmasked,
            "named_user": inbox.named_user(obj, details["call"]),
            "standing": standing,
            "shortfall": quorum.ticket_shortfall(obj),
            "votes": [
                (v, v.comment if unmasked else mask_text(v.comment)) for v in obj.votes.all()
            ],
            "decision_error": decision_error(obj, actor),
            "denied_message": actions.denied_message(),
            "reason": ticket_reasons.sentence(obj, by_user=False),
            "origins": ticket_reasons.label_origins(obj, actor.restrict(CallRecord.objects.all())),
        }
        if "X-Refresh" not in request.headers:
            details["earlier_calls"] = earlier_calls.of_ticket(obj, details["call"], actor)
        return self.form_page(request, form, vote, obj, "ticket", **details)


def _found(request: HttpRequest, show: str) -> QuerySet[Ticket]:
    try:
        return find_tickets(actor_of(request), show, request.GET.get("q", ""))
    except ConfigError as error:
        messages.error(request, str(error))
        return Ticket.objects.none()


def _go_to_next(request: HttpRequest, decided: Ticket) -> HttpResponse:
    """Open the ticket below this one in the inbox, within the same search, if one still waits."""
    said = {
        TicketState.APPROVED: _("Approved."),
        TicketState.REJECTED: _("Rejected."),
        TicketState.OPEN: _("Your approval is recorded. The call still waits for someone else."),
    }[TicketState(decided.state)]
    waiting = _found(request, WAITING).only("pk")
    following = waiting.filter(created_at__lte=decided.created_at).first() or waiting.first()
    if following is None:
        messages.success(request, said)
        return HttpResponseRedirect(request.get_full_path())
    back = display.link(url_of(Ticket, "change", decided.pk), _("See the previous one"))
    messages.success(request, format_html("{} {} {}", said, _("This is the next ticket."), back))
    search = f"?{urlencode({'q': request.GET['q']})}" if request.GET.get("q") else ""
    return HttpResponseRedirect(url_of(Ticket, "change", following.pk) + search)


def _download(request: HttpRequest, ticket: Ticket) -> HttpResponse:
    """A file in the ticket's arguments, for someone who may see those unmasked."""
    if not may_see_unmasked(ticket, actor := actor_of(request)):
        raise Forbidden
    files = arguments.files_in(ticket.arguments(), ticket.owner)
    if (blob := files.get(request.GET.get("reference", ""))) is None:
        raise Http404
    record_event(actor, "file.read", blob.id, ticket=str(ticket.pk))
    return download(blob)  # type: ignore[return-value]
