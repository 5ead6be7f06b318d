"""The form with which a person tries a capability: a field for each argument of its schema."""

import json
from typing import Any
from uuid import uuid4

from django import forms
from django.http import QueryDict
from django.utils.translation import gettext as _

from console.forms.base import ConsoleForm
from console.forms.fields import Number
from console.preview import Parameter
from runtime import jsontext

_ARGUMENT = "arguments."
# An argument that may be text or something else has a box with this prefix.
_IS_JSON = "is_json."


class TrialForm(ConsoleForm):
    # The call's message_id, so that sending the same form again repeats no write.
    attempt = forms.UUIDField(initial=uuid4, widget=forms.HiddenInput)

    def __init__(
        self, data: QueryDict | None, agents: list[str], parameters: list[Parameter], *, free: bool
    ) -> None:
        """`free` says that the schema takes arguments which it does not name."""
        super().__init__(data)
        self.fields["agent"] = forms.ChoiceField(
            label=_("As the agent"), choices=[(name, name) for name in agents]
        )
        for parameter in parameters:
            self._add_fields(parameter)
        if free:
            self.fields["others"] = _JsonField(label=_("Other arguments"), required=False)

    def _add_fields(self, parameter: Parameter) -> None:
        field, box = _field(parameter), _IS_JSON + parameter.name
        has_box = isinstance(field, _TextField) and parameter.types != ["string"]
        if has_box and self.data.get(box):
            field = _JsonField()
        label = field.label = parameter.title or parameter.name
        field.required = parameter.required
        field.help_text = f"{parameter.description} {field.help_text}".strip()
        self.fields[_ARGUMENT + parameter.name] = field
        if has_box:
            self.fields[box] = forms.BooleanField(
                label=_("Read %s as JSON") % label,
                required=False,
                help_text=_("Tick it to send a number, a list or anything else that is not text."),
            )

    def clean_others(self) -> dict[str, Any]:
        others = self.cleaned_data["others"]
        if not isinstance(others, dict | None):
            raise forms.ValidationError(_("Give each argument's name and its value."))
        return others or {}

    def arguments(self) -> dict[str, Any]:
        named = {
            name.removeprefix(_ARGUMENT): value
            for name, value in self.cleaned_data.items()
            if name.startswith(_ARGUMENT) and value is not None
        }
        return {**self.cleaned_data.get("others", {}), **named}

    def fill(self, agent: str, arguments: dict[str, Any]) -> None:
        """Start from an earlier call."""
        others = {name: v for name, v in arguments.items() if _ARGUMENT + name not in self.fields}
        self.initial = {"agent": agent, "others": _dumps(others) if others else ""}
        for name in arguments.keys() - others.keys():
            value, key = arguments[name], _ARGUMENT + name
            is_text = isinstance(value, str) and isinstance(self.fields[key], _TextField)
            if value is not None:
                self.initial[key] = value if is_text else _dumps(value)
                self.initial[_IS_JSON + name] = not is_text

    def renew(self) -> None:
        """Keep what was typed, and let the next press be a new call."""
        self.data = {**{name: self.data[name] for name in self.data}, "attempt": str(uuid4())}


class _TextField(forms.CharField):
    def __init__(self, placeholder: str) -> None:
        widget = forms.Textarea({"class": "growing", "rows": 1, "placeholder": placeholder})
        super().__init__(widget=widget, strip=False, empty_value=None)


class _JsonField(forms.CharField):
    """It takes no YAML, which would read `Order #123` as `Order` and `0x1F` as 31."""

    def __init__(self, **options: Any) -> None:
        widget = forms.Textarea({"class": "code", "rows": 3, "spellcheck": "false"})
        super().__init__(widget=widget, help_text=_("JSON."), **options)

    def clean(self, value: Any) -> Any:
        try:
            return jsontext.loads(text) if (text := super().clean(value)) else None
        except jsontext.BadJson:
            message = _("This is not JSON. Put each name and each text in double quotes.")
            raise forms.ValidationError(message) from None


def _field(parameter: Parameter) -> forms.Field:
    types, default = parameter.types, parameter.default
    if options := parameter.options or ([True, False] if types == ["boolean"] else []):
        shown = [(_dumps(one), one if isinstance(one, str) else _dumps(one)) for one in options]
        return forms.TypedChoiceField(
            choices=[("", "—"), *shown], coerce=json.loads, empty_value=None
        )
    if "string" in types or not types:
        return _TextField("" if default is None else str(default))
    return Number(None, default) if types in (["integer"], ["number"]) else _JsonField()


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
