"""The base page of entries whose secrets can be entered in place of environment variables."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from console.forms.base import Section, password_field
from console.forms.specs import SpecForm
from console.pages.base import actor_of, show_warnings
from console.pages.config_objects import ConfigObjectAdmin
from gateway import actions
from runtime.actors import Actor


class SecretsForm(SpecForm):
    """Adds write-only fields for the secrets, which are not part of the entry."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.secret_fields: dict[str, forms.Field] = {}
        if not any(key.endswith("_env") for key in self.stored):
            for key, (label, help_text) in self.secret_labels().items():
                if f"{key}_env" in self.spec.model_fields:
                    field = password_field(
                        label=label, help_text=help_text, required=False, strip=True
                    )
                    self.fields[key] = self.secret_fields[key] = field

    def secret_labels(self) -> dict[str, tuple[str, str]]:
        """The label and the help text of each secret."""
        raise NotImplementedError

    def sections(self) -> list[Section]:
        first, *others = super().sections()
        first.blocks.append(("", [self[key] for key in self.secret_fields]))
        return [first, *others]


class EntryWithSecretsAdmin(ConfigObjectAdmin):
    def store_secrets(self, obj: Any, secrets: dict[str, str], actor: Actor) -> None:
        raise NotImplementedError

    def save(self, request: HttpRequest, form: Any, obj: Any) -> HttpResponse:
        secrets = {key: form.cleaned_data[key] for key in form.secret_fields}
        if not any(secrets.values()):
            return super().save(request, form, obj)
        actor = actor_of(request)
        change, warnings = actions.save_entry(
            self.model,
            form.entry(),
            actor=actor,
            version=form.version,
            store_secrets=lambda saved: self.store_secrets(saved, secrets, actor),
        )
        show_warnings(request, warnings)
        return self.done(request, _("Saved %s.") % change.target, change.target)
