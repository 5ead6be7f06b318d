"""Converting OpenAPI schemas to plain JSON Schema for a request, one level at a time.

A converted schema may accept more than the original but never less, so no valid request is refused.
"""

import re
from collections.abc import Callable
from functools import reduce
from typing import Any

from connectors.http import styles
from registry.importers.loosening import (
    GUARDED_FORMATS,
    broken_reference,
    unchecked,
    usable_keywords,
)
from registry.importers.openapi.description import Description, Node, items, mapping, text
from registry.importers.openapi.files import is_reference
from registry.schemas import with_null
from runtime.subschemas import Schema

# Keywords whose value is one schema, still as the description wrote it.
MEMBERS = ("items", "additionalProperties")
_MAX_STEPS = 5000


# The keywords that a view keeps, each with a test of whether its value says anything.
_KEPT: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("description", "format", "pattern"), text),
    **dict.fromkeys(("uniqueItems", "readOnly", "writeOnly"), bool),
    **dict.fromkeys(("properties", "items", "xml"), mapping),
    **dict.fromkeys(
        (
            "minimum",
            "maximum",
            "exclusiveMinimum",
            "exclusiveMaximum",
            "multipleOf",
            "additionalProperties",
        ),
        lambda _: True,
    ),
    **dict.fromkeys(
        ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
        lambda value: value < 2**31,
    ),
    "default": lambda value: value not in (None, "", [], {}),
    "enum": items,
}


class Schemas:
    """A view is one level of a schema, with no `$ref`, `allOf`, `oneOf` or `nullable`.

    The branches of its `anyOf` are views too. Its properties and items are left as written, so
    that a circular reference is never followed.
    """

    def __init__(self, description: Description) -> None:
        self._description = description
        # The key holds the node's id. The value keeps the node alive, so the id is not reused.
        self._views: dict[tuple[int, bool], tuple[Any, Schema]] = {}
        self._open: list[int] = []
        self._cuts = self._steps = 0
        self.names: dict[int, str] = {}

    def view(self, node: Any, *, inherited: bool = False) -> Schema:
        """Returns the same object for the same node, so that callers can detect reuse."""
        if known := self._views.get((id(node), inherited)):
            return known[1]
        self._steps = self._steps + 1 if self._open else 0
        if id(node) in self._open or self._steps > _MAX_STEPS:
            self._cuts += 1
            return {}
        cuts = self._cuts
        self._open.append(id(node))
        try:
            view = self._build(mapping(node), inherited)
        finally:
            self._open.pop()
        if cuts == self._cuts or not self._open:
            self._views[id(node), inherited] = node, view
        return view

    def properties(self, view: Schema) -> Node:
        """The properties that a request may hold, which excludes the read-only ones."""
        written = view.get("properties", {})
        return {name: node for name, node in written.items() if "readOnly" not in self.view(node)}

    def required(self, view: Schema) -> list[str]:
        written = view.get("properties", {})
        names = view.get("required", ())
        return [name for name in names if "readOnly" not in self.view(written.get(name))]

    def _build(self, written: Node, inherited: bool) -> Schema:
        node = _usable(written, self._description)
        parents = items(node.get("allOf"))
        extends = inherited or len(parents) > 1 or "properties" in node
        parts = [self.view(parent, inherited=extends) for parent in parents]
        if reference := text(node.get("$ref")):
            parts.append(self.view(self._target(reference), inherited=inherited))
            name = re.sub(r"\.(ya?ml|json)$", "", reference.rpartition("/")[2])
            self.names.setdefault(id(parts[-1]), name)
        # Once simplified, two branches of a `oneOf` might both match.
        union = items(node.get("oneOf")) + items(node.get("anyOf"))
        if branches := list(map(self.view, union)) or ([] if inherited else self._subtypes(node)):
            parts.append(branches[0] if len(branches) == 1 else {"anyOf": branches})
        for branch in (node[keyword] for keyword in ("then", "else") if keyword in node):
            fields = self.view(branch).get("properties", {})
            parts.append({"properties": {name: unchecked(fields[name]) for name in fields}})
        view: Schema = reduce(_merge, filter(None, [*parts, _own_keywords(node)]), {})
        return with_null(view) if True in (node.get("nullable"), node.get("x-nullable")) else view

    def _target(self, reference: str) -> Node | None:
        if (target := self._description.target(reference)) is None:
            target = self._description.schema_named(reference)
            self._description.warn(broken_reference(reference, is_found=target is not None))
        return target

    def _subtypes(self, node: Node) -> list[Schema]:
        """The schemas in a discriminator's mapping, whose fields the parent must accept too."""
        discriminator = mapping(node.get("discriminator"))
        values: dict[str, list[str]] = {}
        for value, reference in mapping(discriminator.get("mapping")).items():
            if is_reference(reference):
                values.setdefault(reference, []).append(value)
        name = text(discriminator.get("propertyName"))
        branches = [
            _merge(self.view({"$ref": reference}), {"properties": {name: {"enum": chosen}}})
            for reference, chosen in values.items()
        ]
        # The mapping need not be complete.
        return branches and [*branches, {"type": "object"}]


def _usable(written: Node, description: Description) -> Schema:
    """A null counts as absent, and the annotations that no view keeps are not worth a warning."""
    node = {k: v for k, v in written.items() if k == "const" or v is not None}
    node = {k: v for k, v in node.items() if k not in ("examples", "title")}
    if None in items(node.get("allOf")):
        node["allOf"] = [part or {} for part in node["allOf"]]
    if reference := text(mapping(node.get("properties")).get("$ref")):
        node["properties"] = description.target(reference)
    if "file" in (types := items(node.get("type")) or [node.get("type")]):
        node = node | {
            "type": ["string", *(t for t in types if t not in ("file", "string"))],
            "format": "binary",
        }
    return usable_keywords(node, description.warn)


def _own_keywords(node: Node) -> Schema:
    view = {key: value for key, value in node.items() if key in _KEPT and _KEPT[key](value)}
    types = items(node.get("type")) or ([node["type"]] if "type" in node else [])
    if "contentMediaType" in node and "contentEncoding" not in node:
        types, view["format"] = list(dict.fromkeys(["string", *types])), "binary"
    if types:
        view = {"type": types if len(types) > 1 else types[0]} | view
    if "const" in node:
        view["enum"] = [node["const"]]
    if "enum" in view and types == ["string"]:
        # YAML reads an unquoted 1 or true as something else.
        view["enum"] = [None if v is None else styles.plain(v) for v in view["enum"]]
    if "enum" in view and types == ["array"] and not isinstance(view["enum"][0], list):
        view["items"] = {"allOf": [view.get("items"), {"enum": view.pop("enum")}]}
    if required := list(dict.fromkeys(filter(None, map(text, items(node.get("required")))))):
        view["required"] = required
    if "patternProperties" in node:
        others = (*node["patternProperties"].values(), view.get("additionalProperties"))
        view["additionalProperties"] = unchecked(*others)
    if "prefixItems" in node:
        view["items"] = unchecked(*node["prefixItems"], view.get("items"))
    return view


def _merge(one: Schema, other: Schema) -> Schema:
    if not one:
        return other
    view = one | other
    if one.get("format") in GUARDED_FORMATS:
        view["format"] = one["format"]
        view |= {"writeOnly": True} if other.get("format") == "password" else {}
    if "anyOf" in one and "anyOf" in other:
        view["anyOf"] = list({id(form): form for form in one["anyOf"] + other["anyOf"]}.values())
    for key in MEMBERS:
        if isinstance(one.get(key), dict) and isinstance(other.get(key), dict):
            view[key] = {"allOf": [one[key], other[key]]}
    if "required" in one and "required" in other:
        view["required"] = list(dict.fromkeys(one["required"] + other["required"]))
    if "properties" in one and "properties" in other:
        first, second = one["properties"], other["properties"]
        shared = {name: {"allOf": [first[name], second[name]]} for name in first if name in second}
        view["properties"] = first | second | shared
    return view
