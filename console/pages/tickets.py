"""The approver's inbox, and the page on which a ticket is decided."""

from collections.abc import Iterator
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext_lazy as _

from approvals import quorum
from approvals.actions import MAX_COMMENT, decision_error, may_see_unmasked
from approvals.models import Ticket, TicketState
from audit.masking import mask_text
from audit.models import CallRecord
from console import arguments, ticket_reasons
from console.forms.base import ConsoleForm
from console.pages.base import ConsoleAdmin, actor_of, current_config, posted
from gateway.calls import actions, store, waiting
from gateway.models import MAY_APPLY, Call, State
from gateway.outcomes import Code
from gateway.queues import is_approver, waiting_tickets
from runtime.actors import Actor

MAX_STEPS = 30
MAX_IDENTICAL = 5
CALL_STATUS_TEXTS = {
    State.AWAITING_APPROVAL: _("Nothing has been sent."),
    State.QUEUED: _("The call is about to be sent."),
    State.RUNNING: _("The call is being sent."),
    State.SUCCEEDED: _("The call was sent, and succeeded."),
    State.FAILED: _("The call failed."),
    State.UNKNOWN: _("The call may have been sent; whether it took effect is not known."),
    State.REJECTED: _("The call was never sent."),
    State.EXPIRED: _("The call was never sent: its time ran out."),
    State.CANCELLED: _("The call was never sent: it was withdrawn, or its terms changed."),
}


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
        return [("all", _("All")), *((state.value, _(state.value)) for state in TicketState)]

    def choices(self, changelist: Any) -> Iterator[Any]:
        unfiltered, *others = super().choices(changelist)
        yield {**unfiltered, "display": _("Waiting for you")}
        yield from others

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if not self.value():
            return queryset & waiting_tickets(actor_of(request))
        return queryset if self.value() == "all" else queryset.filter(state=self.value())


class TicketAdmin(ConsoleAdmin):
    disabled_verbs = ("add", "change", "delete")
    list_filter = [InboxFilter]
    change_list_template = "console/inbox.html"
    search_fields = ["capability", "agent_name", "user", "user_hint", "trace_id", "id"]

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return is_approver(actor_of(request)) or super().has_view_permission(request)

    def may_post(self, request: HttpRequest, obj: Any) -> bool:
        # The action checks the right to decide, and its error gives the reason.
        return True

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).defer("encrypted_arguments")

    def waiting(self, request: HttpRequest) -> int:
        return waiting_tickets(actor_of(request)).count()

    def object_page(self, request: HttpRequest, obj: Ticket) -> HttpResponse:
        form, actor = DecisionForm(posted(request)), actor_of(request)

        def vote() -> HttpResponse:
            approve = form.cleaned_data["decision"] == "approve"
            comment = form.cleaned_data["comment"]
            try:
                actions.decide(
                    current_config(), obj.pk, approve=approve, comment=comment, actor=actor
                )
            except actions.Superseded as refusal:
                messages.error(request, str(refusal))
                return HttpResponseRedirect(request.path)
            return self.done(request, str(_("Approved.") if approve else _("Rejected.")), obj)

        unmasked = may_see_unmasked(obj, actor)
        context = call_context(request, obj, unmasked=unmasked)
        context |= {
            "unmasked": unmasked,
            "shortfall": quorum.ticket_shortfall(obj),
            "votes": [
                (v, v.comment if unmasked else mask_text(v.comment)) for v in obj.votes.all()
            ],
            "decision_error": decision_error(obj, actor),
            "reason": ticket_reasons.sentence(obj, by_user=False),
            "origins": ticket_reasons.label_origins(obj, actor.restrict(CallRecord.objects.all())),
            "earlier_calls": _earlier_calls(obj, context["call"], actor),
        }
        return self.form_page(request, form, vote, obj, "ticket", **context)


def call_context(request: HttpRequest, ticket: Ticket, *, unmasked: bool) -> dict[str, Any]:
    """What an approver, and a person who confirms their own call, are shown of that call."""
    config, calls = current_config(), Call.objects.defer("encrypted_arguments", "encrypted_outcome")
    call = get_object_or_404(calls, pk=ticket.pk)
    tool = config.catalogue.tools.get(ticket.capability)
    # The titles of another schema could give an argument another meaning.
    spec = tool.spec if tool and tool.terms == call.terms else None
    obstacle = waiting.obstacle(config, call) if ticket.state == TicketState.OPEN else None
    context: dict[str, Any] = {
        "ticket": ticket,
        "description": spec and spec.description,
        "superseded": obstacle == Code.SUPERSEDED,
        "denied": obstacle == Code.DENIED and actions.denied_message(),
        "call": call,
        "ending": CALL_STATUS_TEXTS[State(call.state)],
        "identical": _identical_calls(call),
    }
    # The arguments never change and may be large, so a page that refreshes itself omits them.
    if "X-Refresh" not in request.headers:
        shown = ticket.arguments() if unmasked else call.record["input_args"]
        context["rows"] = arguments.rows(shown, spec.input_schema if spec else {})
    return context


def _identical_calls(call: Call) -> dict[str, Any]:
    """The stored calls with the same owner, capability and arguments."""
    identical = Call.objects.filter(fingerprint=call.fingerprint or "").exclude(pk=call.pk)
    latest = identical.only("state", "created_at")[:MAX_IDENTICAL]
    ran = identical.filter(MAY_APPLY).exclude(state=State.AWAITING_APPROVAL)
    return {"latest": latest, "ran": ran.count()}


def _earlier_calls(ticket: Ticket, call: Call, actor: Actor) -> dict[str, Any]:
    """The trace's and the session's earlier calls, with whether the actor may read each one."""
    before = CallRecord.objects.filter(timestamp__lte=ticket.created_at)
    session = before.filter(session_key=call.record.get("session_key") or "").order_by("-timestamp")
    # A call may have several rows, so more are read than are shown.
    in_session = Q(pk__in=list(session.values_list("pk", flat=True)[: 4 * MAX_STEPS]))
    before = before.filter(Q(trace_id=ticket.trace_id) | in_session)
    readable = actor.restrict(before)
    # An agent picks its own trace id, so the id alone does not open others' calls to an approver.
    chain = store.restrictions(call).chain
    same_tenant = Q(tenant=ticket.tenant) | Q(tenant=None)  # Release 0.1.0 logged no tenant.
    in_chain = Q(call_id__in=chain.calls if chain else ())
    related = Q(same_tenant, agent_name=ticket.agent_name) | in_chain | in_session
    shown = before.filter(related | Q(pk__in=readable.values("pk"))).exclude(call_id=call.pk)
    latest_rows = shown.order_by("-timestamp", "call_id", "-pk").distinct("timestamp", "call_id")
    rows = list(latest_rows[: MAX_STEPS + 1])
    opened = set(readable.filter(pk__in=[row.pk for row in rows]).values_list("pk", flat=True))
    steps = [(row, row.pk in opened) for row in reversed(rows[:MAX_STEPS])]
    return {"steps": steps, "has_earlier": len(rows) > MAX_STEPS}
