"""The base form and shared fields. A form has sections, and shows errors beside fields."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cryptography.exceptions import InvalidTag
from django import forms
from django.utils.safestring import SafeString
from django.utils.translation import gettext as _

from console.time_zones import LocalTimeInput
from runtime import keyring
from runtime.errors import ConfigError


@dataclass(frozen=True)
class Section:
    """Fields shown together. One with a title is folded away until it is needed."""

    title: str
    # Groups of fields, each under a heading that may be empty.
    blocks: list[tuple[str, list[forms.BoundField]]]
    summary: str = ""
    # A class for the stylesheet.
    style: str = ""

    @property
    def has_errors(self) -> bool:
        return any(field.errors for _, fields in self.blocks for field in fields)


class ConsoleForm(forms.Form):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        # The options of each `<datalist>`, by its id.
        self.datalists: dict[str, list[str]] = {}

    def suggest(self, options: list[str], *names: str) -> None:
        """Give these text fields a picker. Any other value can still be typed."""
        if not options:
            return
        self.datalists[list_id := f"options_{names[0]}"] = options
        for name in names:
            widget = self.fields[name].widget
            widget.attrs["data-list" if isinstance(widget, forms.Textarea) else "list"] = list_id

    def sections(self) -> list[Section]:
        return [Section("", [("", self.visible_fields())])]

    def add_config_error(self, error: ConfigError) -> None:
        """Attach each error to the field nearest to its place. A dot in a name means nesting."""
        names = [field.name for field in self.visible_fields()]
        for one in error.each():
            place = ".".join(map(str, one.place))
            around = [name for name in names if f"{place}.".startswith(f"{name}.")]
            within = (name for name in names if name.startswith(f"{place}."))
            name = max(around, key=len) if around else next(within, None)
            rest = place[len(name) + 1 :] if name else place
            self.add_error(name, f"{rest}: {one}" if rest and not rest.isdigit() else str(one))


class DateTimeField(forms.DateTimeField):
    def __init__(self, **options: Any) -> None:
        super().__init__(widget=LocalTimeInput(), **options)


class _WriteOnly(forms.Widget):
    """It never shows its value. A form that is shown again carries what was typed, encrypted."""

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> SafeString:
        if not value or attrs.get("aria-invalid"):
            return super().render(name, None, attrs, renderer)
        attrs = attrs | {"placeholder": _("What you typed is kept."), "required": False}
        kept = forms.HiddenInput().render(f"{name}-kept", _cipher().encrypt(value.encode()))
        return super().render(name, None, attrs, renderer) + kept

    def value_from_datadict(self, data: Any, files: Any, name: str) -> Any:
        if not data.get(name) and (kept := data.get(f"{name}-kept")):
            with suppress(InvalidTag, ValueError):
                return _cipher().decrypt(kept).decode()
        return data.get(name)


class _WriteOnlyTextarea(_WriteOnly, forms.Textarea):
    pass


class _WriteOnlyInput(_WriteOnly, forms.PasswordInput):
    pass


class SecretField(forms.CharField):
    """Text of one line or many, such as PEM, that is never sent back to the browser."""

    def __init__(self, **options: Any) -> None:
        attrs = {"class": "code secret", "rows": 2, "autocomplete": "off", "spellcheck": "false"}
        super().__init__(widget=_WriteOnlyTextarea(attrs), strip=False, **options)

    def to_python(self, value: Any) -> str:
        text = str(super().to_python(value))
        # Spaces or a newline that are pasted with a token would break the header that carries it.
        return text.strip(" \t") if "\n" in text.strip() else text.strip()


def password_field(*, strip: bool = False, **options: Any) -> forms.CharField:
    """A field whose value is never sent back to the browser."""
    widget = _WriteOnlyInput({"autocomplete": "new-password"})
    return forms.CharField(widget=widget, strip=strip, **options)


def _cipher() -> keyring.Keyring:
    """It has a key of its own, so that a form cannot be given a secret from the database."""
    return keyring.Keyring(keyring.current().digest(b"typed secret", b""))
