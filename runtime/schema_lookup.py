"""Looking up the parts of a JSON Schema that apply to each place in a value (its shape)."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Any

import jsonschema_rs

from runtime.spelling import fold
from runtime.subschemas import IN_PLACE, UNIONS, Schema, closure, linked, referenced

TYPE_NAMES: dict[type, str] = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
ANY_TYPE = frozenset(TYPE_NAMES.values())
_CONTAINERS = frozenset({"array", "object"})
# `email` and `uri` are not among these, since many APIs clear such a field with an empty string.
NEVER_EMPTY_FORMATS = ("date", "date-time", "time", "duration", "uuid", "ipv4", "ipv6")


class Shapes:
    """The shapes of one schema. Each is made once, so a recursive schema has finitely many.

    A shape gathers every subschema that may apply to a value. With `certain`, it gathers only
    those that must: of a union, just the one branch that can hold an object or array.
    """

    def __init__(self, schema: Schema, *, certain: bool = False) -> None:
        self.schema = schema
        self.certain = certain
        self._shapes: dict[frozenset[int], Shape] = {}
        self._types: dict[int, tuple[Schema, frozenset[str]]] = {}
        self._admit_empty: dict[int, bool] = {}
        self.root = self.of([schema])

    def of(self, entries: Iterable[Any]) -> "Shape":
        nodes = [entry for entry in entries if isinstance(entry, dict)]
        key = frozenset(map(id, nodes))
        if key not in self._shapes:
            self._shapes[key] = Shape(self, nodes)
        return self._shapes[key]

    def in_place(self, node: Schema) -> Iterator[Schema]:
        yield from linked(self.schema, node, ["allOf"] if self.certain else IN_PLACE)
        for union in UNIONS if self.certain else ():
            branches = [
                branch for branch in node.get(union, ()) if self.types(branch) & _CONTAINERS
            ]
            if len(branches) == 1 and isinstance(branches[0], dict):
                yield branches[0]

    def types(self, node: Schema | bool) -> frozenset[str]:
        """The JSON types that `node` does not rule out."""
        if isinstance(node, bool):
            return ANY_TYPE if node else frozenset()
        if id(node) not in self._types:
            # Holding the node keeps its id from being reused.
            self._types[id(node)] = node, self._admitted(node)
        return self._types[id(node)][1]

    def admits_empty_string(self, node: Schema | bool) -> bool:
        if isinstance(node, bool):
            return node
        if id(node) not in self._admit_empty:
            parts = (*referenced(self.schema, node), *node.get("allOf", ()))
            self._admit_empty[id(node)] = (
                "string" in self.types(node)
                and "" in node.get("enum", [node.get("const", "")])
                and not node.get("minLength")
                and node.get("format") not in NEVER_EMPTY_FORMATS
                and _matcher(node.get("pattern", ""))("")
                and all(map(self.admits_empty_string, parts))
                and all(any(map(self.admits_empty_string, node.get(u, [True]))) for u in UNIONS)
            )
        return self._admit_empty[id(node)]

    def _admitted(self, node: Schema) -> frozenset[str]:
        types = set(ANY_TYPE)
        if "type" in node:
            named = {node["type"]} if isinstance(node["type"], str) else set(node["type"])
            types &= named | {"integer"} if "number" in named else named
        if "enum" in node or "const" in node:
            named = {TYPE_NAMES[type(value)] for value in node.get("enum", [node.get("const")])}
            types &= named | {"integer"} if "number" in named else named
        for part in (*referenced(self.schema, node), *node.get("allOf", ())):
            types &= self.types(part)
        for union in UNIONS:
            if union in node:
                types &= {name for branch in node[union] for name in self.types(branch)}
        return frozenset(types | {"null"} if node.get("nullable") is True else types)


class Shape:
    """The subschemas for one place in a value, with references and combinators expanded."""

    def __init__(self, shapes: Shapes, entries: list[Schema]) -> None:
        self._shapes = shapes
        self._entries = entries
        self.nodes = closure(entries, shapes.in_place)

    @cached_property
    def types(self) -> frozenset[str]:
        each = [self._shapes.types(entry) for entry in self._entries] or [ANY_TYPE]
        return each[0].intersection(*each) if self._shapes.certain else each[0].union(*each)

    @cached_property
    def admits_empty_string(self) -> bool:
        each = [self._shapes.admits_empty_string(entry) for entry in self._entries] or [True]
        return all(each) if self._shapes.certain else any(each)

    @cached_property
    def beneath(self) -> list[Schema]:
        """Every subschema for this place or for any place inside it."""
        return closure(self.nodes, lambda node: linked(self._shapes.schema, node))

    @cached_property
    def required(self) -> frozenset[str]:
        return frozenset(name for node in self.nodes for name in node.get("required", ()))

    @cached_property
    def fields(self) -> dict[str, "Shape"]:
        """The members that the schema names, in `properties` or only in `required`."""
        names = [name for node in self.nodes for name in node.get("properties", ())]
        return {name: self._member(name) for name in (*names, *sorted(self.required))}

    @cached_property
    def spellings(self) -> dict[str, str]:
        """Each field by its folded name. Fields that share a folded name are left out."""
        alike: dict[str, list[str]] = {}
        for name in self.fields:
            alike.setdefault(fold(name), []).append(name)
        return {folded: names[0] for folded, names in alike.items() if len(names) == 1}

    @cached_property
    def closed(self) -> bool:
        return any(_rest(node) is False for node in self.nodes)

    def allows_extra(self, name: str) -> bool:
        """Whether the schema explicitly allows an additional member of this name."""
        return self._open or any(_matcher(pattern)(name) for pattern in self._patterns)

    def field(self, name: str) -> "Shape":
        return self.fields.get(name) or (self._member(name) if self._patterns else self._other)

    def item(self, index: int) -> "Shape":
        items = self._items
        return items[index] if index < len(items) else items[-1]

    @cached_property
    def _open(self) -> bool:
        return any(_rest(node) not in (None, False) for node in self.nodes)

    @cached_property
    def _patterns(self) -> list[str]:
        return [pattern for node in self.nodes for pattern in node.get("patternProperties", ())]

    @cached_property
    def _other(self) -> "Shape":
        return self._shapes.of(map(_rest, self.nodes))

    def _member(self, name: str) -> "Shape":
        entries = []
        for node in self.nodes:
            patterns = node.get("patternProperties", {})
            own = [child for pattern, child in patterns.items() if _matcher(pattern)(name)]
            if name in node.get("properties", ()):
                own.append(node["properties"][name])
            entries += own or [node.get("additionalProperties")]
        if not any(entries):
            entries = [node.get("unevaluatedProperties") for node in self.nodes]
        return self._shapes.of(entries)

    @cached_property
    def _items(self) -> list["Shape"]:
        """A shape for each position of a tuple, then one for all later items."""
        layouts = []
        for node in self.nodes:
            items = node.get("items", node.get("unevaluatedItems"))
            if isinstance(items, list):
                layouts.append([*items, node.get("additionalItems")])
            else:
                layouts.append([*node.get("prefixItems", ()), items])
            if "contains" in node and not self._shapes.certain:
                layouts.append([node["contains"]])
        return [
            self._shapes.of(layout[min(index, len(layout) - 1)] for layout in layouts)
            for index in range(max(map(len, layouts), default=1))
        ]


def _rest(node: Schema) -> Any:
    return node.get("additionalProperties", node.get("unevaluatedProperties"))


@lru_cache(maxsize=1024)
def _matcher(pattern: str) -> Callable[[str], bool]:
    # Callers choose the names, so Python's backtracking engine is not safe here.
    options = jsonschema_rs.RegexOptions()
    return jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=options).is_valid
