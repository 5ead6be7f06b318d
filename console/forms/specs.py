"""A form made from a spec, so that a new key or type of connector needs no work here."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, get_origin

from django import forms
from django.http import QueryDict
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from pydantic.fields import FieldInfo

from console.forms.base import ConsoleForm, Section
from console.forms.fields import Checkboxes, Text, choice, field_for, plain_type
from runtime.specs import Spec

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

# The name of the hidden version field. No spec can have a key with this name.
VERSION = "_version"
_MULTILINE_KEYS = ("description", "query", "ca_cert")
_SPELLING = {
    **{word: word.upper() for word in ("url", "ca", "tls", "xml", "rpc")},
    "ms": "(ms)",
    "env": "from environment",
}


@dataclass(frozen=True)
class Layout:
    """The section of each key. An unlisted key goes first if it is required, and else last."""

    first: Sequence[str]
    folded: Mapping["StrOrPromise", Sequence[str]]
    # Keys that the page itself decides.
    fixed: Sequence[str] = ()


class SpecForm(ConsoleForm):
    """Edits an entry. A field that is left as it was shown keeps its stored value exactly."""

    def __init__(
        self,
        data: QueryDict | None,
        spec: type[Spec],
        entry: Mapping[str, Any],
        *,
        version: int,
        layout: Layout,
        choices: Mapping[str, list[str]],
    ) -> None:
        super().__init__(data)
        self.spec, self.stored, self.layout, self.choices = spec, entry, layout, choices
        self.fields[VERSION] = forms.IntegerField(initial=version, widget=forms.HiddenInput)
        self._add_fields(spec, entry, "")
        self.fields["name"].disabled = version > 0

    @property
    def version(self) -> int:
        """The version that the form was opened on, which is 0 for a new object."""
        return int(self.cleaned_data[VERSION]) if self.fields[VERSION].initial else 0

    def entry(self) -> dict[str, Any]:
        return self._edited(self.spec, self.stored, "")

    def sections(self) -> list[Section]:
        keys = self.spec.model_fields
        placed = {*self.layout.first, *(k for ks in self.layout.folded.values() for k in ks)}
        rest = [key for key in keys if key not in placed]
        groups: dict[StrOrPromise, Sequence[str]] = {
            "": [*self.layout.first, *(key for key in rest if keys[key].is_required())],
            **self.layout.folded,
            _("More"): [key for key in rest if not keys[key].is_required()],
        }
        sections = (self._section(str(title), group) for title, group in groups.items())
        return [section for section in sections if section.blocks]

    def _section(self, title: str, keys: Sequence[str]) -> Section:
        blocks, in_use = [], []
        for key in keys:
            if fields := [f for f in self.visible_fields() if f.name.partition(".")[0] == key]:
                headed = nested(self.spec.model_fields[key]) and len(keys) > 1
                blocks.append((key_name(key) if headed else "", fields))
                in_use += [key_name(key)] if key in self.stored else []
        return Section(title, blocks, ", ".join(in_use))

    def _keys(self, spec: type[Spec], prefix: str) -> Iterator[tuple[str, str, FieldInfo]]:
        for key, info in sorted(spec.model_fields.items(), key=lambda k: not k[1].is_required()):
            if prefix + key not in self.layout.fixed:
                yield key, prefix + key, info

    def _add_fields(self, spec: type[Spec], entry: Mapping[str, Any], prefix: str) -> None:
        for key, name, info in self._keys(spec, prefix):
            value = entry.get(key)
            if inner := nested(info):
                if _means_something_when_empty(info, inner):
                    self.fields[name] = forms.BooleanField(
                        label=_("In force"),
                        help_text=_("Filling in a field below turns this on. Untick to remove it."),
                        initial=value is not None,
                        required=False,
                    )
                self._add_fields(inner, value or {}, f"{name}.")
            elif not key.endswith("_env"):
                self.fields[name] = self._field(key, name, info, value)
            elif value is not None:
                field = self.fields[name] = Text(value, None)
                field.label, field.help_text = key_name(key), _("Only a manifest can change this.")
                field.disabled = True

    def _field(self, key: str, name: str, info: FieldInfo, value: Any) -> forms.Field:
        default = None if info.is_required() else info.get_default(call_default_factory=True)
        field: forms.Field
        if name in self.choices and get_origin(plain_type(info.annotation)) is list:
            # A manifest may name what does not exist yet, and saving the form must keep that.
            field, hint = (
                Checkboxes(dict.fromkeys([*self.choices[name], *(value or ())]), value),
                "",
            )
        elif name in self.choices:
            field, hint = choice(self.choices[name], value, default), ""
        elif name in _MULTILINE_KEYS:
            field, hint = Text(value, default, rows=2), ""
        else:
            field, hint = field_for(info.annotation, value, default)
        field.label = _(info.title) if info.title else key_name(key)
        field.help_text = f"{_(info.description) if info.description else ''} {hint}".strip()
        field.required = (
            name == key and info.is_required() and plain_type(info.annotation) is not bool
        )
        return field

    def _edited(self, spec: type[Spec], stored: Mapping[str, Any], prefix: str) -> dict[str, Any]:
        entry = dict(stored)
        for key, name, info in self._keys(spec, prefix):
            if inner := nested(info):
                value = self._edited(inner, stored.get(key) or {}, f"{name}.")
                ticked = self.cleaned_data.get(name, False)
                unticked = name in self.changed_data and not ticked
                entry[key] = value if ticked or (value and not unticked) else None
            elif name in self.changed_data:
                entry[key] = self.cleaned_data[name]
        return {key: value for key, value in entry.items() if value is not None}


def nested(info: FieldInfo) -> type[Spec] | None:
    kind = plain_type(info.annotation)
    return kind if isinstance(kind, type) and issubclass(kind, Spec) else None


def _means_something_when_empty(info: FieldInfo, inner: type[Spec]) -> bool:
    """`approval: {}` is not the same as no approval, and blank fields cannot tell them apart."""
    return info.default is None and not any(f.is_required() for f in inner.model_fields.values())


def key_name(key: str) -> str:
    return _(in_words(key))


def in_words(key: str) -> str:
    return str(capfirst(" ".join(_SPELLING.get(word, word) for word in key.split("_"))))
