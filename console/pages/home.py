"""The home page: the first steps, what waits for this person, and the dashboard."""

from typing import Any

from django.db.models import Model, QuerySet
from django.http import Http404, HttpRequest
from django.utils.translation import gettext_lazy as _

from acl.models import Agent, Key, Rule
from audit.models import CallRecord
from console import dashboard, inbox
from console.navigation import url_of
from console.pages.base import actor_of
from console.pages.keys import sign_in_agents
from gateway.models import Call
from gateway.queues import is_approver, open_tickets, unknown_calls, waiting_tickets
from registry.models import Capability, Connector
from search.models import model_problem

SHOWN = 5
FIRST_STEPS: list[tuple[type[Model], object, object]] = [
    (Capability, _("Register a tool"), _("One operation on one of your systems, in one form.")),
    (Agent, _("Add an agent"), _("A caller, and the roles that it holds.")),
    (Rule, _("Add a rule"), _("Nothing is allowed until a rule gives a role access.")),
    (Key, _("Create a key"), _("The agent sends it with every call.")),
]


def home_context(request: HttpRequest) -> dict[str, Any]:
    actor, period = actor_of(request), request.GET.get("period", "day")
    if period not in dashboard.PERIOD_NAMES:
        raise Http404
    context: dict[str, Any] = {"periods": dashboard.PERIOD_NAMES, "period": period}
    if actor.may("add", Connector):
        context["steps"] = _steps()
        context["search_problem"] = model_problem()
    if is_approver(actor):
        context["tickets"] = _queue(waiting_tickets(actor).order_by("expires_at"))
        context["ticket_rows"] = inbox.rows(list(context["tickets"]["first"]))
    if actor.may_some("view", Call):
        context["unknown"] = _queue(unknown_calls(actor))
    is_unused = context.get("steps") and not CallRecord.objects.exists()
    if actor.may_some("view", CallRecord) and not is_unused:
        context["figures"] = dashboard.figures(actor, period)
        context["held"] = _queue(open_tickets(actor).order_by("expires_at"))
    return context


def _queue(rows: QuerySet[Any]) -> dict[str, Any]:
    return {"count": rows.count(), "first": rows[:SHOWN]}


def _steps() -> list[dict[str, Any]]:
    done = {model: model._default_manager.exists() for model, *_texts in FIRST_STEPS}
    done[Key] = done[Key] or sign_in_agents().exists()
    return [
        {"title": title, "text": text, "url": url_of(model, "add"), "done": done[model]}
        for model, title, text in FIRST_STEPS
        if not all(done.values())
    ]
