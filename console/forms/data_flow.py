"""The three questions about a connector, with the conditions of its two label rules."""

from collections.abc import Mapping
from typing import Any

from django import forms
from django.http import QueryDict
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _

from acl.specs import EVERYONE, RuleSpec
from console.forms.base import ConsoleForm, Section
from gateway.simulation.leaks import LABELS
from manifests.data_flow.proposals import Answer
from manifests.data_flow.rules import ConnectorRules
from registry.specs import DataFlow
from runtime.errors import ConfigError

YES_OR_NO = {"yes": _("Yes"), "no": _("No")}
SENDS = {"writes": _("Yes, its writes"), "all": _("Yes, its reads too"), "none": _("No")}


def _question(label: Any, choices: Mapping[str, Any], help_text: Any) -> forms.ChoiceField:
    return forms.ChoiceField(
        label=label, choices=choices.items(), widget=forms.RadioSelect, help_text=help_text
    )


def _condition(example: str) -> forms.CharField:
    return forms.CharField(
        label=_("Only when"),
        required=False,
        widget=forms.TextInput({"class": "code", "placeholder": example, "spellcheck": "false"}),
        help_text=_(
            "Optional. CEL over args and result. Where it cannot be evaluated, the label is added."
        ),
    )


class DataFlowForm(ConsoleForm):
    revision = forms.CharField(widget=forms.HiddenInput)
    untrusted = _question(
        _("Can outsiders write what it returns?"),
        YES_OR_NO,
        _("Web pages, mail, public issues and customers' messages are examples."),
    )
    untrusted_when = _condition("args.folder == 'inbox'")
    private = _question(
        _("Is it private?"), YES_OR_NO, _("Answer yes if outsiders must not see some of it.")
    )
    private_when = _condition("args.owner + '/' + args.repo != 'acme/site'")
    sends = _question(
        _("Can it send data out?"),
        SENDS,
        _(
            "A read sends data out if outsiders see its arguments, as in a web search. "
            "A call that takes a URL counts whatever you answer."
        ),
    )

    def __init__(
        self, data: QueryDict | None, rules: ConnectorRules, proposed: Mapping[str, Answer]
    ) -> None:
        saved = rules.connector.spec().data_flow
        super().__init__(data, initial={"revision": rules.revision})
        for key, answer in proposed.items():
            value = getattr(saved, key) if saved else answer.value
            self.initial[key] = value if isinstance(value, str) else "yes" if value else "no"
            if not saved:
                self.fields[key].help_text = format_html(
                    "{}<br>{} {}",
                    self.fields[key].help_text,
                    _("Why this is proposed:"),
                    answer.reason,
                )
        for label in LABELS:
            self.initial[f"{label}_when"] = rules.condition(label)
            self.fields[f"{label}_when"].disabled = rules.is_edited(label)

    def sections(self) -> list[Section]:
        groups = [*([label, f"{label}_when"] for label in LABELS), ["sends"]]
        return [Section("", [("", [self[name] for name in group])]) for group in groups]

    def clean(self) -> None:
        for label in LABELS:
            when = self.cleaned_data.get(f"{label}_when")
            if when and self.cleaned_data.get(label) == "yes":
                rule = {"name": label, "role": EVERYONE, "match": "*", "label": label}
                try:
                    RuleSpec.parse(rule | {"when": when})
                except ConfigError as error:
                    self.add_error(f"{label}_when", str(error.each()[0]))

    def answers(self) -> tuple[DataFlow, dict[str, str]]:
        """What was sent, or else what the form shows."""
        values = self.cleaned_data if self.is_valid() else self.initial
        flow = {label: values[label] == "yes" for label in LABELS} | {"sends": values["sends"]}
        return DataFlow.parse(flow), {label: values[f"{label}_when"] for label in LABELS}
