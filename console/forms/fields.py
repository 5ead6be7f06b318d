"""The form field for each type of value in a spec. Each cleans to None when it is left blank."""

from collections.abc import Iterable
from contextlib import suppress
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from django import forms
from django.utils.text import normalize_newlines
from django.utils.translation import gettext as _

from runtime import jsontext, yamltext
from runtime.errors import ConfigError


class Text(forms.CharField):
    def __init__(self, value: Any, default: Any, rows: int = 1) -> None:
        shown = "" if value is None else self.write(value)
        attrs = {"placeholder": self.write(default) if default or default == 0 else ""}
        rows = min(24, max(rows, len(shown.splitlines())))
        widget = forms.Textarea({**attrs, "rows": rows}) if rows > 1 else forms.TextInput(attrs)
        super().__init__(initial=shown, widget=widget, required=False)

    def write(self, value: Any) -> str:
        return str(value)

    def read(self, text: str) -> Any:
        return text

    def clean(self, value: Any) -> Any:
        text = _normalize(super().clean(value))
        return self.read(text) if text else None

    def has_changed(self, initial: Any, data: Any) -> bool:
        return not self.disabled and _normalize(initial) != _normalize(data or "")


class Number(Text):
    def write(self, value: Any) -> str:
        return str(value).removesuffix(".0")

    def read(self, text: str) -> Any:
        with suppress(jsontext.BadJson):
            return jsontext.loads(text)
        return text

    def widget_attrs(self, widget: forms.Widget) -> dict[str, Any]:
        return {"inputmode": "decimal"}


class Lines(Text):
    def write(self, value: Any) -> str:
        return "\n".join(value)

    def read(self, text: str) -> Any:
        return [line.strip() for line in text.split("\n") if line.strip()]


class Document(Text):
    def write(self, value: Any) -> str:
        return yamltext.dumps(value).decode().strip()

    def read(self, text: str) -> Any:
        # JSON is tried first, because YAML refuses the tabs and surrogate pairs that JSON allows.
        with suppress(jsontext.BadJson):
            return jsontext.loads(text)
        try:
            return yamltext.loads(f"{text}\n")
        except ConfigError as error:
            problems = [
                _("Line %(line)d: %(text)s") % {"line": getattr(one, "line", 1), "text": one}
                for one in error.each()
            ]
            raise forms.ValidationError(problems) from None

    def widget_attrs(self, widget: forms.Widget) -> dict[str, Any]:
        return {"class": "code", "spellcheck": "false"}


def choice(options: list[Any], value: Any, default: Any) -> forms.Field:
    by_text = {str(option): option for option in options}
    blank = [("", "—")] if default is None else []
    return forms.TypedChoiceField(
        choices=blank + [(text, text) for text in by_text],
        coerce=by_text.__getitem__,
        empty_value=None,
        initial=default if value is None else value,
        required=False,
    )


def field_for(annotation: Any, value: Any, default: Any) -> tuple[forms.Field, str]:
    """The field for a value of this type, and a hint on how to fill it in."""
    kind = plain_type(annotation)
    item = plain_type(get_args(kind)[0]) if get_origin(kind) is list else None
    if kind is bool and default is not None:
        return forms.BooleanField(initial=default if value is None else value, required=False), ""
    if kind is bool or get_origin(kind) is Literal:
        return choice(list(get_args(kind)) or [True, False], value, default), ""
    if kind is str:
        return Text(value, default), ""
    if kind in (int, float):
        return Number(value, default), ""
    if item is str:
        return Lines(value, default, rows=3), _("One on each line.")
    if get_origin(item) is Literal and not default:
        return Checkboxes(get_args(item), value), ""
    return Document(value, default, rows=4), _("YAML or JSON.")


class Checkboxes(forms.TypedMultipleChoiceField):
    def __init__(self, options: Iterable[str], value: Any) -> None:
        super().__init__(
            choices=[(option, option) for option in options],
            widget=forms.CheckboxSelectMultiple,
            empty_value=None,
            initial=value,
            required=False,
        )

    def has_changed(self, initial: Any, data: Any) -> bool:
        return set(initial or ()) != set(data or ())


def plain_type(annotation: Any) -> Any:
    """A type without its validators and without `| None`."""
    if get_origin(annotation) is Annotated:
        return plain_type(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        members = [member for member in get_args(annotation) if member is not NoneType]
        if len(members) == 1:
            return plain_type(members[0])
    return annotation


def _normalize(text: str) -> str:
    return normalize_newlines(text).strip()
