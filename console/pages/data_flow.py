"""The leak check, and the page that describes a connector and writes its rules."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext_lazy as _

from acl.models import Agent, Rule
from audit.models import CallRecord
from console.forms.data_flow import SENDS, DataFlowForm
from console.navigation import url_of
from console.pages import policy
from console.pages.base import actor_of, current_config, posted, show_warnings
from console.pages.importing import ImportingAdmin
from gateway.actions import collect_warnings
from gateway.simulation import leak_notes, leaks, replay
from manifests.data_flow import proposals
from manifests.data_flow.rules import ConnectorRules, describe
from registry.models import Capability, Connector
from runtime import yamltext

VERBS = {
    "create": _("Will be added"),
    "update": _("Will be changed"),
    "remove": _("Will be removed"),
    "keep": _("Already saved"),
    "edited": _("Edited elsewhere, so it is left as it is"),
}
NAMES_SHOWN = 10


class DataFlowAdmin(ImportingAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [
            self.url("leaks/", "leaks", self.leaks_page),
            self.object_url("describe", self.describe_page),
            *super().get_urls(),
        ]

    def may_check_leaks(self, request: HttpRequest) -> bool:
        """These pages show every team's agents, rules and capabilities."""
        actor = actor_of(request)
        return all(actor.may("view", model) for model in (Agent, Rule, Capability, Connector))

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        context: dict[str, Any] = {"may_check_leaks": self.may_check_leaks(request)}
        return super().changelist_view(request, context | (extra_context or {}))

    def leaks_page(self, request: HttpRequest) -> HttpResponse:
        if not self.may_check_leaks(request):
            raise PermissionDenied
        config = current_config()
        report = leaks.check(config)
        connectors = sorted(
            config.catalogue.connectors.values(),
            key=lambda one: (one.name not in report.undescribed, one.name),
        )
        paths = [
            (leak, [(s, leak_notes.action(s), list(leak_notes.notes(s))) for s in leak.steps])
            for leak in report.leaks
        ]
        return self.page(
            request,
            "data_flow/leaks",
            None,
            title=_("Leak check"),
            paths=paths,
            undescribed=report.undescribed,
            connectors=[
                (c, c.spec.data_flow and SENDS[c.spec.data_flow.sends]) for c in connectors
            ],
        )

    def describe_page(self, request: HttpRequest, connector: Connector) -> HttpResponse:
        if not self.may_check_leaks(request):
            raise PermissionDenied
        catalogue, rules = current_config().catalogue, ConnectorRules(connector)
        tools = [tool for tool in catalogue.tools.values() if tool.connector.id == connector.pk]
        form = DataFlowForm(posted(request), rules, proposals.propose(connector.spec(), tools))
        flow, conditions = form.answers()
        changes = rules.changes(flow, conditions)
        url_reads = sorted(tool.name for tool in tools if tool.effect == "read" and tool.takes_url)
        context = {
            "title": _("Describe %s") % connector,
            "list_url": url_of(Connector, "leaks"),
            "changes": [(one, VERBS[one.verb], _yaml(one.entry)) for one in changes],
            "entry": _yaml({"data_flow": flow.document()}),
            "url_reads": url_reads[:NAMES_SHOWN],
            "more_url_reads": len(url_reads[NAMES_SHOWN:]),
            "held_reads": flow.sends == "writes" and proposals.reads_held_as_writes(tools),
            "sensitive": sum(tool.spec.sensitive for tool in tools),
            "periods": actor_of(request).may("view", CallRecord) and policy.PERIODS,
        }

        def submit() -> HttpResponse:
            revision, actor = form.cleaned_data["revision"], actor_of(request)
            change = partial(describe, connector, flow, conditions, revision=revision, actor=actor)
            if "_replay" not in request.POST:
                return _save(request, connector, change)
            _changed, today, draft = replay.load_draft(change, current_config())
            days = request.POST["_replay"]
            replayed = policy.replay_context(today, draft, days) if context["periods"] else {}
            return self.page(
                request, "data_flow/describe", connector, form=form, **context, **replayed
            )

        return self.form_page(request, form, submit, connector, "data_flow/describe", **context)


def _save(request: HttpRequest, connector: Connector, change: Callable[[], bool]) -> HttpResponse:
    with collect_warnings(actor_of(request)) as warnings:
        changed = change()
    show_warnings(request, warnings)
    messages.success(request, _("Saved %s.") % connector if changed else _("Nothing changed."))
    return HttpResponseRedirect(url_of(Connector, "leaks"))


def _yaml(entry: dict[str, Any]) -> str:
    return yamltext.dumps(entry).decode().strip()
