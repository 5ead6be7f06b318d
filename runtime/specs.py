"""The pydantic base class and field types for what operators declare, and their errors."""

import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Self, get_args

from django.utils.translation import gettext as _
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
)
from pydantic_core import ErrorDetails

from runtime import jsontext
from runtime.errors import ConfigError, ConfigErrors, Place, did_you_mean
from runtime.translation import gettext_noop

MAX_NAME = 200
STORED = "stored"
# The errors of pydantic that a form often shows, in words that can be translated.
_COMMON_ERRORS = {
    "greater_than_equal": gettext_noop("Give a number that is at least %(ge).15g."),
    "less_than_equal": gettext_noop("Give a number that is at most %(le).15g."),
    "int_parsing": gettext_noop("Give a whole number."),
    "int_from_float": gettext_noop("Give a whole number."),
    "float_parsing": gettext_noop("Give a number."),
    "dict_type": gettext_noop("Give a mapping of keys to values."),
}


def checked_label(text: str) -> str:
    if not re.fullmatch(rf"\w[\w.-]{{0,{MAX_NAME - 1}}}", text):
        raise ValueError(_("Use up to %d letters, digits, '_', '-' and '.'.") % MAX_NAME)
    return text


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(_("Give a number, not true or false."))
    return value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Label = Annotated[str, AfterValidator(checked_label)]
Count = Annotated[int, Field(ge=1, le=2**31 - 1), BeforeValidator(_not_boolean)]
Amount = Annotated[float, Field(ge=0, le=1e12), BeforeValidator(_not_boolean)]
JsonObject = dict[str, JsonValue]
OneOrMany = BeforeValidator(_listed)


class Spec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, entry: Mapping[str, Any]) -> Self:
        """Validate what an operator wrote. Raises `ConfigError`, with every problem found."""
        try:
            spec = cls.model_validate(entry)
            document = jsontext.loads(jsontext.dumps(spec.document()))
        except ValidationError as error:
            raise ConfigErrors(
                [_config_error(cls, details) for details in error.errors()]
            ) from None
        except ValueError as error:
            raise ConfigError(_("This cannot be stored: %(error)s.") % {"error": error}) from None
        for key, value in document.items():
            if jsontext.has_nul(value):
                raise ConfigError(_("Remove the NUL character."), (key,))
        return spec

    @classmethod
    def stored(cls, entry: Mapping[str, Any]) -> Self:
        """Load an entry that `parse` accepted earlier, without repeating its costly checks."""
        return cls.model_validate(entry, context=STORED)

    def document(self) -> dict[str, Any]:
        """The shortest entry that parses to this spec."""
        return self.model_dump(exclude_defaults=True)


def nested_spec(annotation: Any) -> type[Spec] | None:
    """The spec that a field holds, whether alone, optional or in a container."""
    if isinstance(annotation, type) and issubclass(annotation, Spec):
        return annotation
    return next(filter(None, map(nested_spec, get_args(annotation))), None)


def unknown_key(place: Place, known: Collection[str]) -> ConfigError:
    fix = did_you_mean(str(place[-1]), known) or " " + _("The keys are: %s.") % ", ".join(known)
    return ConfigError(_("Unknown key '%s'.") % place[-1] + fix, place)


def _config_error(spec: type[Spec], details: ErrorDetails) -> ConfigError:
    place, context = details["loc"], details.get("ctx", {})
    match details["type"]:
        case "extra_forbidden":
            return unknown_key(place, _keys_at(spec, place[:-1]))
        case "missing":
            return ConfigError(_("'%s' is required.") % place[-1], place)
        case "value_error":
            error = context["error"]
            return ConfigError(str(error), place + getattr(error, "place", ()))
        case "literal_error":
            choices = context["expected"].split("'")[1::2]
            return ConfigError(
                f"{details['msg']}.{did_you_mean(str(details['input']), choices)}", place
            )
        case "model_type":
            return ConfigError(
                _("Give a mapping of: %s.") % ", ".join(_keys_at(spec, place)), place
            )
        case "string_type":
            return ConfigError(_("Give text here; put a number or a date in quotes."), place)
        case kind if kind in _COMMON_ERRORS:
            return ConfigError(_(_COMMON_ERRORS[kind]) % context, place)
    return ConfigError(f"{details['msg']}.", place)


def _keys_at(spec: type[Spec], place: Place) -> list[str]:
    for step in place:
        if isinstance(step, str) and step in spec.model_fields:
            spec = nested_spec(spec.model_fields[step].annotation) or spec
    return list(spec.model_fields)


class FieldError(ConfigError, ValueError):
    """Raised by a validator that checks several keys, to name the key to change."""
