"""Converting OpenAPI schemas to plain JSON Schema for a request, one level at a time.

A converted schema may accept more than the original but never less, so no valid request is refused.
"""

from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any

from connectors.http import styles
from registry.importers.openapi.description import Description, Node, items, mapping, text
from registry.schemas import compile_schema, with_null
from runtime import jsontext
from runtime.schema_lookup import ANY_TYPE
from runtime.subschemas import Schema

# Keywords whose value is one schema, still as the description wrote it.
MEMBERS = ("items", "additionalProperties")
_MAX_STEPS = 5000


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**31


@lru_cache(maxsize=4096)
def _compiles(pattern: str) -> bool:
    try:
        compile_schema({"pattern": pattern})
    except ValueError:
        return False
    return True


_KEPT: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("description", "format"), text),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _is_number),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), _is_count),
    **dict.fromkeys(("minProperties", "maxProperties"), _is_count),
    **dict.fromkeys(("uniqueItems", "readOnly"), lambda value: value is True),
    **dict.fromkeys(("properties", "items", "xml"), mapping),
    "additionalProperties": lambda value: isinstance(value, bool | dict),
    "multipleOf": lambda value: _is_number(value) and value > 0,
    "pattern": lambda value: text(value) and _compiles(value),
    "default": lambda value: value not in (None, "", [], {}),
    "enum": lambda value: items(value) and not jsontext.has_nul(value),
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

    def _build(self, node: Node, inherited: bool) -> Schema:
        parents = items(node.get("allOf"))
        extends = inherited or len(parents) > 1 or "properties" in node
        parts = [self.view(parent, inherited=extends) for parent in parents]
        if reference := text(node.get("$ref")):
            parts.append(self.view(self._description.target(reference), inherited=inherited))
            self.names.setdefault(id(parts[-1]), reference.rpartition("/")[2])
        # Once simplified, two branches of a `oneOf` might both match.
        union = items(node.get("oneOf")) or items(node.get("anyOf"))
        if branches := list(map(self.view, union)) or ([] if inherited else self._subtypes(node)):
            parts.append(branches[0] if len(branches) == 1 else {"anyOf": branches})
        view: Schema = reduce(_merge, filter(None, [*parts, _own_keywords(node)]), {})
        return with_null(view) if True in (node.get("nullable"), node.get("x-nullable")) else view

    def _subtypes(self, node: Node) -> list[Schema]:
        """The schemas in a discriminator's mapping, whose fields the parent must accept too."""
        discriminator = mapping(node.get("discriminator"))
        values: dict[str, list[str]] = {}
        for value, reference in mapping(discriminator.get("mapping")).items():
            if text(reference).startswith("#"):
                values.setdefault(reference, []).append(value)
        name = text(discriminator.get("propertyName"))
        branches = [
            _merge(self.view({"$ref": reference}), {"properties": {name: {"enum": chosen}}})
            for reference, chosen in values.items()
        ]
        # The mapping need not be complete.
        return branches and [*branches, {"type": "object"}]


def _own_keywords(node: Node) -> Schema:
    view = {key: value for key, value in node.items() if key in _KEPT and _KEPT[key](value)}
    written = items(node.get("type")) or [node.get("type")]
    if "file" in written or ("contentMediaType" in node and "contentEncoding" not in node):
        written, view["format"] = ["string", *written], "binary"
    if types := list(dict.fromkeys(name for name in map(text, written) if name in ANY_TYPE)):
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
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if node.get(flag) is True and bound in view:
            view[flag] = view.pop(bound)
    if "patternProperties" in node:
        view["additionalProperties"] = True
    if "prefixItems" in node:
        view.pop("items", None)
    return view


def _merge(one: Schema, other: Schema) -> Schema:
    if not one:
        return other
    view = one | other
    if "required" in one and "required" in other:
        view["required"] = list(dict.fromkeys(one["required"] + other["required"]))
    if "properties" in one and "properties" in other:
        first, second = one["properties"], other["properties"]
        shared = {name: {"allOf": [first[name], second[name]]} for name in first if name in second}
        view["properties"] = first | second | shared
    return view
