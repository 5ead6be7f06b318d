"""Filtering a list by its query, with a Django form, as the console does."""

from typing import Any, ClassVar

from django import forms
from django.db.models import Q
from rest_framework import filters
from rest_framework.request import Request

from gateway.queues import MAX_SEARCH_WORDS
from runtime.errors import ConfigError, ConfigErrors
from runtime.specs import unknown_key


class ExactFilter(forms.Form):
    """Each field that is given must equal its column."""

    lookups: ClassVar[dict[str, str]] = {}

    def condition(self) -> Q:
        given = (item for item in self.cleaned_data.items() if item[1] not in (None, ""))
        return Q(*((self.lookups.get(name, name), value) for name, value in given))


class TrueOrFalse(forms.TypedChoiceField):
    """Django's own field would take any other word for no filter at all."""

    def __init__(self, **options: Any) -> None:
        choices = [("true", "true"), ("false", "false")]
        super().__init__(choices=choices, coerce="true".__eq__, required=False, **options)


def checked_form(shape: type[forms.Form], request: Request, others: list[str]) -> Any:
    """A misspelt filter is refused, since ignoring it would choose every row."""
    form = shape(request.query_params)
    known = [*form.fields, *others]
    errors = [unknown_key((key,), known) for key in request.query_params if key not in known]
    errors += [ConfigError(" ".join(map(str, texts)), (key,)) for key, texts in form.errors.items()]
    if errors:
        raise ConfigErrors(errors[:20])
    return form


def query_parameters(shape: type[forms.Form]) -> list[dict[str, Any]]:
    """The form's fields, as OpenAPI describes them."""
    return [
        {"name": name, "in": "query", "description": str(field.label or ""), "schema": _type(field)}
        for name, field in shape.base_fields.items()
    ]


def _type(field: Any) -> dict[str, Any]:
    if isinstance(field, TrueOrFalse):
        return {"type": "boolean"}
    if isinstance(field, forms.ChoiceField):
        choices: Any = field.choices
        return {"type": "string", "enum": [value for value, _label in choices if value]}
    is_time = isinstance(field, forms.DateTimeField)
    return {"type": "string", "format": "date-time"} if is_time else {"type": "string"}


class FormFilter(filters.BaseFilterBackend):
    """Applies the view's `filter_form`."""

    def filter_queryset(self, request: Request, queryset: Any, view: Any) -> Any:
        return queryset.filter(view.query.condition())

    def get_schema_operation_parameters(self, view: Any) -> list[dict[str, Any]]:
        return query_parameters(view.filter_form)


class Search(filters.SearchFilter):
    search_param = "q"
    search_description = "Words that must each occur in the row."

    def get_search_terms(self, request: Request) -> list[str]:
        if len(words := super().get_search_terms(request)) > MAX_SEARCH_WORDS:
            raise ConfigError(f"Search for at most {MAX_SEARCH_WORDS} words.", ("q",))
        return words

    def get_schema_operation_parameters(self, view: Any) -> list[Any]:
        return super().get_schema_operation_parameters(view) if view.search_fields else []
