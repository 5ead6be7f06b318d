"""Converting a JSON Schema to the subset of OpenAPI that Gemini accepts as `parameters`."""

from typing import Any

from registry.flattening import alternatives, values_of
from registry.validation_errors import format_choices
from runtime.subschemas import Schema

_MAX_DEPTH = 8
_MAX_SCHEMAS = 500
_KEPT = {
    "string": ("minLength", "maxLength", "pattern"),
    "integer": ("minimum", "maximum"),
    "number": ("minimum", "maximum"),
    "array": ("minItems", "maxItems"),
}
_FORMATS = {"string": ("date-time",), "integer": ("int32", "int64"), "number": ("float", "double")}


class _TooLarge(Exception):
    pass


def gemini_parameters(schema: Schema) -> Schema:
    """Gemini has no references, so they are inlined as deep as the size limit allows."""
    for depth in range(_MAX_DEPTH, 1, -1):
        try:
            return _Conversion(schema, _MAX_SCHEMAS).convert(schema, depth)
        except _TooLarge:
            continue
    return _Conversion(schema, float("inf")).convert(schema, 1)


class _Conversion:
    def __init__(self, root: Schema, budget: float) -> None:
        self._root = root
        self._budget = budget

    def convert(self, node: Any, depth: int) -> Schema:
        self._budget -= 1
        if self._budget < 0:
            raise _TooLarge
        forms = alternatives(self._root, node if isinstance(node, dict) else {})
        forms = [{"type": "string"} | form for form in forms]
        options: list[Schema] = []
        for form in forms:
            if form["type"] != "null" and (option := self._typed(form, depth)) not in options:
                options.append(option)
        options = options or [{"type": "string"}]
        if any(form["type"] == "null" for form in forms):
            options[0]["nullable"] = True
        # Gemini allows no other keyword beside `anyOf`.
        return options[0] if len(options) == 1 else {"anyOf": options}

    def _typed(self, form: Schema, depth: int) -> Schema:
        name = form["type"]
        result = {key: form[key] for key in ("type", *_KEPT.get(name, ())) if key in form}
        notes = [form.get("description")]
        if form.get("format") in _FORMATS.get(name, ()):
            result["format"] = form["format"]
        if values := values_of(form):
            if name == "string" and all(isinstance(value, str) and value for value in values):
                result["enum"] = values
            else:
                notes.append(f"One of {format_choices(values)}.")
        if form.get("default") is not None:
            notes.append(f"Default: {format_choices([form['default']])}.")

        if name == "array" and depth:
            items = {"anyOf": form["prefixItems"]} if "prefixItems" in form else form.get("items")
            result["items"] = self.convert(items, depth - 1)
        elif name == "object" and depth and form.get("properties"):
            members = {k: self.convert(v, depth - 1) for k, v in form["properties"].items()}
            result["properties"] = members
            if required := [key for key in form.get("required", ()) if key in members]:
                result["required"] = required
        elif name in ("array", "object"):
            # Gemini refuses these without their contents. Argument repair parses the text.
            result = {"type": "string"}
            notes.append(f"A JSON {name}, written as a string.")
        if description := " ".join(filter(None, notes)):
            result["description"] = description
        return result
