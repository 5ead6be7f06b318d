"""Expanding a capability's shorthands: an inline connector, and `parameters`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from connectors.base import connector_types
from manifests.layout import Listing, Manifests
from registry.models import Connector, no_connector
from registry.names import normalise
from registry.specs import CapabilitySpec, capability_spec, connector_spec
from runtime.errors import ConfigError, ConfigErrors, Place, did_you_mean
from runtime.specs import unknown_key
from runtime.subschemas import Schema, walk

KEYWORDS = (
    "type", "description", "default", "enum", "const", "title", "examples", "format", "nullable",
    "deprecated", "readOnly", "writeOnly", "$comment",
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf",
    "minLength", "maxLength", "pattern", "contentEncoding", "contentMediaType", "contentSchema",
    "items", "prefixItems", "minItems", "maxItems", "uniqueItems", "unevaluatedItems",
    "contains", "minContains", "maxContains",
    "properties", "required", "additionalProperties", "patternProperties", "propertyNames",
    "minProperties", "maxProperties", "unevaluatedProperties", "dependentRequired",
    "dependentSchemas", "allOf", "anyOf", "oneOf", "not", "if", "then", "else", "$ref",
)  # fmt: skip


def split_inline_connector(
    listing: Listing, types: Mapping[str, str], manifests: Manifests
) -> list[Listing]:
    """The inline connector, if there is one, and then the capability without unknown keys.

    `types` gives the type of each connector that may be named.
    """
    entry, report = listing.entry, manifests.report
    named = str(entry.get("connector"))
    kind = named if named in connector_types() and named not in types else _type(named, types)
    own, others = keys_of(kind)
    inline = named == kind and (named not in types or any(key in entry for key in others))
    for key in entry:
        if key in others and not inline:
            advice = f"'{key}' is a connector's key. Move it there, or write 'connector: {kind}'."
            report.add(listing.where, ConfigError(advice, (key,)))
        elif key not in own and key not in others:
            report.add(listing.where, unknown_key((key,), own + others if inline else own))
    capability = {key: entry[key] for key in entry if key in own}
    if not inline:
        return [replace(listing, entry=capability)]
    name = normalise(str(entry.get("name", "")))
    written = {key: entry[key] for key in entry if key in others}
    connector = {"name": name, "type": kind} | manifests.expanded(written, listing.where)
    return [
        replace(listing, model=Connector, entry=connector),
        replace(listing, entry=capability | {"connector": name}),
    ]


def parse_capability(written: dict[str, Any], types: Mapping[str, str]) -> CapabilitySpec:
    entry = dict(written)
    errors: list[ConfigError] = []
    connector = entry.get("connector")
    if isinstance(connector, str) and connector not in types:
        errors.append(no_connector(connector, [*types, *connector_types()]))
    short = "parameters" in entry and "input_schema" not in entry
    listed = entry.pop("parameters", None)
    if short:
        entry["input_schema"], found = _parameters_to_schema(listed)
        errors += found
    elif "parameters" in written:
        errors.append(ConfigError("Give either 'parameters' or 'input_schema'.", ("parameters",)))
    try:
        spec = capability_spec(_type(str(connector), types)).parse(entry)
    except ConfigError as error:
        errors += [_relocate_error(one, listed) if short else one for one in error.each()]
    if errors:
        raise ConfigErrors(errors)
    return spec


def _type(connector: str, types: Mapping[str, str]) -> str:
    """An entry whose connector is unknown is still validated, as an HTTP capability."""
    return types[connector] if types.get(connector) in connector_types() else "http"


@cache
def keys_of(kind: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """A capability's keys, and those that only its connector has."""
    own = (*capability_spec(kind).model_fields, "parameters")
    return own, tuple(key for key in connector_spec(kind).model_fields if key not in (*own, "type"))


def _parameters_to_schema(parameters: Any) -> tuple[Schema, list[ConfigError]]:
    """Returns the valid part of the schema too, so that the rest of the entry can be checked."""
    properties: dict[str, Schema] = {}
    required: list[str] = []
    errors: list[ConfigError] = []
    if not isinstance(parameters, list | None):
        advice = "Give a list such as [{name: city, type: string}], or use 'input_schema'."
        return {"type": "object"}, [ConfigError(advice, ("parameters",))]
    for index, parameter in enumerate(parameters or ()):
        place = ("parameters", index)
        if not isinstance(parameter, dict) or not isinstance(parameter.get("name"), str):
            advice = "A parameter is a mapping with a 'name', such as {name: city, type: string}."
            errors.append(ConfigError(advice, place))
            continue
        schema = dict(parameter)
        name = schema.pop("name")
        if name in properties:
            errors.append(ConfigError(f"The parameter '{name}' is repeated. Keep one.", place))
            continue
        # A list is JSON Schema's own `required`, which names the members of an object.
        if not (isinstance(schema.get("required"), list) and "properties" in schema):
            needed = schema.pop("required", False)
            if not isinstance(needed, bool):
                errors.append(ConfigError("'required' is true or false.", (*place, "required")))
            elif needed:
                required.append(name)
        errors += _misspellings(schema, place)
        properties[name] = schema
    schema = {"type": "object", "properties": properties}
    return schema | ({"required": required} if required else {}), errors


def _relocate_error(error: ConfigError, parameters: Any) -> ConfigError:
    """Move an error in the generated schema to the parameter that caused it."""
    match error.place:
        case ("input_schema", "properties", name, *inside):
            names = [isinstance(one, dict) and one.get("name") for one in parameters]
            return ConfigError(str(error), ("parameters", names.index(name), *inside))
        case ("input_schema", *_):
            return ConfigError(str(error), ("parameters",))
    return error


def _misspellings(schema: Schema, place: Place) -> list[ConfigError]:
    """JSON Schema ignores unknown keywords, so a misspelt limit would not be enforced."""
    return [
        ConfigError(
            f"Unknown key '{key}'.{did_you_mean(key, KEYWORDS) or ' Use a JSON Schema keyword.'}",
            (*path, key),
        )
        for path, node in walk(schema, place)
        for key in node
        if key not in KEYWORDS and not key.startswith("x-")
    ]
