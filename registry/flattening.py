"""Merging references and combinators into one plain schema, for vendors that refuse them.

The result may accept more than the original. It only guides a model: calls are validated against
the original.
"""

from typing import Any

from runtime.schema_lookup import TYPE_NAMES
from runtime.subschemas import UNIONS, Schema, closure, linked

_MAX_ALTERNATIVES = 500


def merged(root: Schema, node: Schema) -> Schema:
    """`node` with its `$ref` and `allOf` merged in. On a conflict, the outermost value wins."""
    result: Schema = {}
    for part in closure([node], lambda one: linked(root, one, ["allOf"])):
        _absorb(result, {k: v for k, v in part.items() if k not in ("$ref", "allOf")})
    return result


def flattened(root: Schema) -> Schema:
    """`root`, merged, and with the properties of every branch of its unions, as one object."""
    result = merged(root, root)
    required = list(result.get("required", ()))
    for union in UNIONS:
        branches = [merged(root, branch) for branch in schemas_in(result.pop(union, ()))]
        needs = [b.get("required", []) for b in branches if "object" in b.get("type", "object")]
        required += [name for name in (needs or [[]])[0] if all(name in need for need in needs)]

    forms: dict[str, list[Any]] = {}
    for part in closure([root], lambda one: linked(root, one, ["allOf", *UNIONS])):
        for name, form in part.get("properties", {}).items():
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
    optional = {name: f[0] if len(f) == 1 else {"anyOf": f} for name, f in forms.items()}
    certain = result.get("properties", {})
    result["properties"] = {name: certain.get(name) or form for name, form in optional.items()}
    if required:
        result["required"] = list(dict.fromkeys(required))
    return result


def alternatives(root: Schema, node: Schema) -> list[Schema]:
    """The forms that `node` allows. Each has no combinator, and one type or none."""
    forms = []
    pending = [merged(root, node)]
    for form in pending:
        union = next((keyword for keyword in UNIONS if keyword in form), None)
        branches = schemas_in(form.pop(union)) if union else []
        if branches and len(pending) < _MAX_ALTERNATIVES:
            pending += [merged(root, {**form, "allOf": [each]}) for each in branches]
        else:
            forms += [{**form, "type": name} for name in _types(form)] or [form]
    return forms


def values_of(form: Schema) -> list[Any]:
    """The values other than null that its `const` or `enum` lists."""
    values = [form["const"]] if "const" in form else form.get("enum", [])
    return [value for value in values if value is not None]


def _types(form: Schema) -> list[str]:
    if "type" in form:
        return [form["type"]] if isinstance(form["type"], str) else form["type"]
    if values := values_of(form):
        return list(dict.fromkeys(TYPE_NAMES[type(value)] for value in values))
    return ["object"] if "properties" in form else ["array"] if "items" in form else []


def schemas_in(listed: Any) -> list[Schema]:
    return [schema for schema in listed if isinstance(schema, dict)]


def _absorb(result: Schema, part: Schema) -> None:
    for keyword, value in part.items():
        if keyword == "required":
            result[keyword] = list(dict.fromkeys([*result.get(keyword, ()), *value]))
        elif keyword == "properties":
            properties = result.setdefault(keyword, {})
            for name, form in value.items():
                known = properties.get(name, form)
                properties[name] = form if known == form else {"allOf": [known, form]}
        else:
            result.setdefault(keyword, value)
