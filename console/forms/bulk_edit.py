"""The form that changes the approval or the effect of many capabilities."""

from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from console.forms.base import ConsoleForm
from console.forms.fields import Lines
from registry.models import Capability
from registry.specs import CapabilitySpec, capability_spec
from runtime.errors import ConfigError

EFFECTS = [("read", _("Read")), ("idempotent_write", _("Idempotent write")), ("write", _("Write"))]
_KEEP = ("", _("Leave as it is"))


class BulkEditForm(ConsoleForm):
    version = forms.CharField(widget=forms.HiddenInput)
    approval = forms.ChoiceField(
        label=_("Approval"),
        required=False,
        choices=[_KEEP, ("always", _("Always")), ("never", _("Never"))],
        help_text=_("“Always” removes any condition. “Never” removes the approvers too."),
    )
    groups = Lines(None, None, rows=2)
    groups.label = _("Groups that decide")
    groups.help_text = _("For “Always”. One on each line. Leave it blank to keep what each has.")
    effect = forms.ChoiceField(
        label=_("Effect"),
        required=False,
        choices=[_KEEP, *EFFECTS, ("default", _("What the operation implies"))],
        help_text=_("A read or an idempotent write may be sent again after a failure."),
    )

    def clean(self) -> None:
        if self.cleaned_data.get("groups") and self.cleaned_data.get("approval") != "always":
            self.add_error("groups", _("Choose “Always” to name groups."))

    def edited(self, capability: Capability) -> CapabilitySpec:
        chosen, entry = self.cleaned_data, capability.entry()
        if chosen["approval"] == "never":
            entry |= {"sensitive": False, "approval": None}
        elif chosen["approval"] == "always":
            entry |= self._always(entry)
        if chosen["effect"]:
            entry["effect"] = None if chosen["effect"] == "default" else chosen["effect"]
        try:
            return capability_spec(capability.connector.type).parse(entry)
        except ConfigError as error:
            raise ConfigError(f"{capability}: {error}") from None

    def _always(self, entry: dict[str, Any]) -> dict[str, Any]:
        groups = self.cleaned_data["groups"]
        if "approval" not in entry and not groups:
            return {"sensitive": True}
        named = {"groups": groups} if groups else {}
        return {"approval": entry.get("approval", {}) | {"when": None} | named}
