"""Converting a JSON Schema to the subset that OpenAI accepts in strict mode.

There every object is closed and every member is required, so a model sends null for each member
that it leaves out. Argument repair drops such a null wherever the real schema does not admit it.
"""

import re
from typing import Any

from registry.flattening import alternatives, values_of
from registry.schemas import with_null
from registry.validation_errors import format_value
from runtime.schema_lookup import TYPE_NAMES, Shape, Shapes
from runtime.subschemas import Schema

# OpenAI's limits for one schema.
_MAX_DEPTH = 10
_LIMITS = {"properties": 5000, "characters": 120_000, "values": 1000}
_LONG_ENUM_VALUES, _LONG_ENUM_CHARACTERS = 250, 15_000
# References are written out, and unions can multiply them without adding a property.
_MAX_SCHEMAS = 10_000

_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_KEPT = {"integer": _BOUNDS, "number": _BOUNDS, "array": ("minItems", "maxItems")}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
# Syntax that regular expression engines do not all have.
_RARE_SYNTAX = re.compile(r"\\[pPAzZ]|\(\?(?!:)|\[:")


class _NotStrict(Exception):
    pass


def strict_parameters(schema: Schema, original: Schema) -> Schema | None:
    """The strict form of `schema`, a plain object. `original` is what calls are validated against.

    It is None if strict mode would keep a model from making some valid call, or from leaving an
    optional member out.
    """
    try:
        conversion, shape = _Conversion(schema), Shapes(original, certain=True).root
        return conversion.of_object({"additionalProperties": False} | schema, shape, 1)
    except _NotStrict:
        return None


class _Conversion:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._left = _LIMITS | {"schemas": _MAX_SCHEMAS}

    def of_object(self, form: Schema, shape: Shape, depth: int) -> Schema:
        members, required = form.get("properties", {}), form.get("required", ())
        others = form.get("additionalProperties", form.get("unevaluatedProperties", not members))
        if others is not False or form.get("patternProperties") or set(required) - members.keys():
            raise _NotStrict
        self._spend(properties=len(members), characters=sum(map(len, members)))
        properties = {}
        for name, member in members.items():
            if member is not False:
                converted = self._convert(member, shape.field(name), depth)
                properties[name] = (
                    converted if name in required else _optional(converted, shape, name)
                )
        return {
            "type": "object",
            "properties": properties,
            "required": list(properties),
            "additionalProperties": False,
        }

    def _convert(self, node: Any, shape: Shape, depth: int) -> Schema:
        options: list[Schema] = []
        for form in alternatives(self._root, node if isinstance(node, dict) else {}):
            self._spend(schemas=1)
            if (option := self._typed(form, shape, depth)) and option not in options:
                options.append(option)
        if not options:
            raise _NotStrict
        return options[0] if len(options) == 1 else {"anyOf": options}

    def _typed(self, form: Schema, shape: Shape, depth: int) -> Schema | None:
        """None if the form's `enum` has no value of its type."""
        name = form.get("type")
        if name is None or "prefixItems" in form:
            raise _NotStrict
        if name == "null":
            return {"type": name}
        if name in ("object", "array") and (depth == _MAX_DEPTH or values_of(form)):
            raise _NotStrict
        result = {key: form[key] for key in ("type", *_KEPT.get(name, ())) if key in form}
        if name == "object":
            result = self.of_object(form, shape, depth + 1)
        elif name == "array":
            result["items"] = self._convert(form.get("items"), shape.item(0), depth + 1)
        elif values := values_of(form):
            if not (values := [value for value in values if _has_type(value, name)]):
                return None
            result["enum"] = self._counted(values)
        elif name == "string":
            if form.get("format") in _FORMATS:
                result["format"] = form["format"]
            elif "pattern" in form and not _RARE_SYNTAX.search(form["pattern"]):
                result["pattern"] = form["pattern"]
        notes = [form.get("description")]
        if form.get("default") is not None:
            notes.append(f"Default: {format_value(form['default'])}.")
        if description := " ".join(filter(None, notes)):
            result["description"] = description
        return result

    def _counted(self, values: list[Any]) -> list[Any]:
        characters = sum(len(str(value)) for value in values)
        if len(values) > _LONG_ENUM_VALUES and characters > _LONG_ENUM_CHARACTERS:
            raise _NotStrict
        self._spend(values=len(values), characters=characters)
        return values

    def _spend(self, **amounts: int) -> None:
        for what, amount in amounts.items():
            self._left[what] -= amount
            if self._left[what] < 0:
                raise _NotStrict


def _optional(converted: Schema, shape: Shape, name: str) -> Schema:
    """Null must mean the same as leaving the member out. In a PATCH, it could clear a value."""
    field = shape.field(name)
    is_dropped = "null" not in field.types and name not in shape.required
    if not (is_dropped or any(node.get("default", ...) is None for node in field.nodes)):
        raise _NotStrict
    options = converted.get("anyOf", [converted])
    if {"type": "null"} in options:
        return converted
    # A null in an `enum` would count towards the limit on values.
    return {"anyOf": [*options, {"type": "null"}]} if "enum" in converted else with_null(converted)


def _has_type(value: Any, name: str) -> bool:
    return TYPE_NAMES[type(value)] == name or (name == "number" and type(value) is int)
