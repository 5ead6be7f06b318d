"""The pages that show what the rules do: explain, reach, unused grants, and a rule's preview."""

import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice
from typing import Any

from django import forms
from django.contrib.admin import AdminSite
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.utils.translation import gettext_lazy as _
from django.views.decorators.debug import sensitive_post_parameters

from acl.callers import CompiledAgent, TokenRestrictions
from acl.models import Agent, Rule
from audit.models import CallRecord
from console.forms.base import ConsoleForm
from console.forms.specs import SpecForm
from console.pages.base import actor_of, current_config, posted
from gateway.actions import save_entry
from gateway.simulation import effective_access, explain, replay, unused_grants
from gateway.simulation.effective_access import EffectiveAccess
from gateway.simulation.evaluate import Verdict
from gateway.simulation.history import Period
from gateway.simulation.rights import labels_to_assume, require_overview
from gateway.snapshot import Snapshot
from registry.models import Capability
from runtime.errors import ConfigError, did_you_mean
from runtime.specs import MAX_NAME

# The keys are numbers of days.
PERIODS = {"1": _("Last day"), "7": _("Last 7 days"), "30": _("Last 30 days")}
PAGE_SIZE = 50
MAX_DIFFERENCES = 200
VERDICTS = {
    Verdict.ALLOWED: (_("Allowed"), "success"),
    Verdict.APPROVAL: (_("Needs approval"), "warning"),
    Verdict.DENIED: (_("Denied"), "danger"),
    Verdict.INVALID: (_("Invalid arguments"), "danger"),
    Verdict.ABSENT: (_("Absent"), "danger"),
    Verdict.UNDETERMINED: (_("Cannot tell"), "info"),
    Verdict.MAY_NEED_APPROVAL: (_("May need approval"), "warning"),
    Verdict.MAY_BE_DENIED: (_("May be denied"), "danger"),
}

Context = dict[str, Any]


class ExplainForm(ConsoleForm):
    agent = forms.CharField(label=_("Agent"))
    capability = forms.CharField(label=_("Capability"), max_length=MAX_NAME)
    arguments = forms.CharField(
        label=_("Arguments"),
        required=False,
        help_text=_("JSON."),
        widget=forms.Textarea({"class": "code", "rows": 3, "spellcheck": "false"}),
    )
    role = forms.CharField(
        label=_("Role"), required=False, help_text=_("Use only this one of its roles.")
    )
    person = forms.CharField(
        label=_("Person"),
        required=False,
        help_text=_("The username of a person who signs in. Their current groups apply."),
    )
    groups = forms.CharField(
        label=_("Groups"),
        required=False,
        help_text=_("Explain as a person in just these groups. Separate them with commas."),
    )
    client = forms.CharField(
        label=_("Connected client's id"),
        required=False,
        help_text=_("Use the labels of this client of the person's."),
    )
    user = forms.CharField(
        label=_("User"),
        required=False,
        help_text=_("The user, tenant and session are those that a program's token is bound to."),
    )
    tenant = forms.CharField(label=_("Tenant"), required=False)
    session_id = forms.CharField(label=_("Session"), required=False)
    labels = forms.CharField(
        label=_("Labels"),
        required=False,
        help_text=_(
            "Explain with just these labels. Separate them with commas. If this is blank and you "
            "may view the call log, the session's real labels are used."
        ),
    )


def urls(site: AdminSite) -> list[URLPattern]:
    def page(route: str, name: str, context_of: Callable[..., Context]) -> URLPattern:
        @sensitive_post_parameters()
        def view(request: HttpRequest, **keys: int) -> HttpResponse:
            require_overview(actor_of(request))
            context = {**site.each_context(request), "tab": name, **context_of(request, **keys)}
            return TemplateResponse(request, f"console/policy/{name}.html", context)

        return path(route, site.admin_view(view), name=f"policy_{name}")

    return [
        page("explain/", "explain", _explain),
        page("<int:pk>/reach/", "reach", _reach),
        page("<int:pk>/unused/", "unused", _unused),
        page("reaching/<int:pk>/", "reaching", _reaching),
    ]


def preview(request: HttpRequest, form: SpecForm, stored: Rule | None) -> Context:
    """What saving this rule would do to past calls. One that stays off is tried as if on."""
    entry, actor = form.entry(), actor_of(request)
    require_overview(actor, CallRecord)
    if stays_off := not entry.get("enabled", True) and not (stored and stored.enabled):
        entry["enabled"] = True
    save = partial(save_entry, Rule, entry, actor=actor, version=form.version)
    (_change, warnings), today, draft = replay.load_draft(save, current_config())
    replayed = replay_context(today, draft, request.POST["_replay"])
    return replayed | {"stays_off": stays_off, "warnings": warnings}


def replay_context(today: Snapshot, draft: Snapshot, days: str) -> Context:
    """For the template `console/policy/replay.html`. `days` is a key of `PERIODS`."""
    days, period = _period(days)
    replayed = replay.replay(today, draft, period)
    differences = replayed.differences
    return {
        "replay": replayed,
        "period": PERIODS[days],
        "totals": [(VERDICTS[verdict], calls) for verdict, calls in replayed.totals.items()],
        "differences": [
            (one, VERDICTS[one.today], VERDICTS[one.draft]) for one in differences[:MAX_DIFFERENCES]
        ],
        "more": len(differences[MAX_DIFFERENCES:]),
    }


def _explain(request: HttpRequest) -> Context:
    form = ExplainForm(posted(request), initial=request.GET.dict())
    context: Context = {"title": _("Explain a call"), "form": form}
    if not form.is_valid():
        return context
    asked, config = form.cleaned_data, current_config()
    if (agent := config.policy.agents.get(asked["agent"])) is None:
        fix = did_you_mean(asked["agent"], config.policy.agents)
        form.add_error("agent", _("There is no such agent.") + fix)
        return context
    bound = {key: asked[key] or None for key in ("role", "user", "tenant", "session_id")}
    if person := asked["person"]:
        require_overview(actor_of(request), CallRecord)
    groups, labels = (re.findall(r"[^\s,，]+", asked[key]) for key in ("groups", "labels"))
    try:
        caller = explain.caller_for(
            config, agent, TokenRestrictions(**bound), person, groups, asked["client"]
        )
    except ConfigError as error:
        form.add_config_error(error)
        return context
    assumed = labels_to_assume(actor_of(request), labels)
    arguments = asked["arguments"] or None
    found = explain.explain(config, caller, asked["capability"], arguments, assumed)
    grants = [(g, datetime.fromtimestamp(g.expires, UTC)) for g in found.temporary_roles]
    return context | {"found": found, "verdict": VERDICTS[found.verdict], "grants": grants}


def _reach(request: HttpRequest, pk: int) -> Context:
    config, agent, context = _agent(pk)
    return context | _paged(effective_access.of_agent(config, agent, request.GET.get("after", "")))


def _reaching(request: HttpRequest, pk: int) -> Context:
    capability, config = get_object_or_404(Capability, pk=pk), current_config()
    if (tool := config.catalogue.tools.get(capability.name)) is None:
        raise Http404
    context = {"title": _("Who can reach %s") % tool.name, "capability": capability}
    return context | _paged(effective_access.to_tool(config, tool, request.GET.get("after", "")))


def _unused(request: HttpRequest, pk: int) -> Context:
    require_overview(actor_of(request), CallRecord)
    config, agent, context = _agent(pk)
    days, period = _period(request.GET.get("days", "30"))
    return context | {
        "review": unused_grants.review(config, period, [agent]),
        "periods": PERIODS,
        "days": days,
    }


def _agent(pk: int) -> tuple[Snapshot, CompiledAgent, Context]:
    row, config = get_object_or_404(Agent, pk=pk), current_config()
    if (agent := config.policy.agents.get(row.name)) is None:
        raise Http404
    return config, agent, {"title": row.name, "agent": row}


def _paged(found: Iterator[EffectiveAccess]) -> Context:
    rows = list(islice(found, PAGE_SIZE + 1))
    return {"rows": rows[:PAGE_SIZE], "last": rows[-2] if len(rows) > PAGE_SIZE else None}


def _period(days: str) -> tuple[str, Period]:
    if days not in PERIODS:
        raise Http404
    now = datetime.now(UTC)
    return days, Period(now - timedelta(days=int(days)), now)
