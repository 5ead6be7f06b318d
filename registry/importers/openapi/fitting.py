"""Writing a self-contained schema that is small enough for a model to read."""

import re
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from typing import Any

from connectors.files import FILE_PREFIX
from registry.importers.loosening import is_guarded, unchecked
from registry.importers.openapi.description import Node, mapping, shorten, text
from registry.importers.openapi.schemas import MEMBERS, Schemas
from runtime import jsontext
from runtime.subschemas import Schema, closure

MAX_SCHEMA_BYTES = 16_000
# The search for fields to mask or screen covers this many views, the nearest first.
_MAX_SEARCHED = 5000
_FILE_NOTE = f"A file's reference ({FILE_PREFIX}…), or its text."
_REWRITTEN = {"properties", "required", "anyOf", "description", "default", "readOnly", "xml"}
_REWRITTEN.update(MEMBERS)


@dataclass(frozen=True)
class _Detail:
    max_depth: int  # An object at this depth accepts any fields. The arguments are at depth 1.
    description_depth: int
    max_description: int
    max_enum: int


_DETAILS = (
    _Detail(10, 10, 400, 1000),
    _Detail(10, 2, 200, 300),
    *(_Detail(depth, 1, 200, 60) for depth in (10, 6, 5, 4, 3, 2)),
    _Detail(2, 1, 80, 20),
    _Detail(1, 1, 80, 20),
)


def fit_schema(schemas: Schemas, root: Node, *, xml: bool) -> Schema:
    """The schema with as much detail as fits the size limit. It keeps every argument."""
    guarded = _leading_to_guards(schemas, schemas.view(root))
    for detail in _DETAILS:
        schema = _Writer(schemas, detail, xml, guarded).document(schemas.view(root))
        if len(jsontext.dumps(schema)) <= MAX_SCHEMA_BYTES:
            break
    return {"type": "object", "properties": {}} | schema


def _members(schemas: Schemas, view: Schema) -> list[Schema]:
    members = [view[key] for key in MEMBERS if isinstance(view.get(key), dict)]
    return list(map(schemas.view, [*members, *schemas.properties(view).values()]))


def _leading_to_guards(schemas: Schemas, root: Schema) -> set[int]:
    """The ids of the views that are masked or screened, or that hold such a view."""
    parents: dict[int, list[Schema]] = defaultdict(list)

    def inside(view: Schema) -> list[Schema]:
        if len(parents) > _MAX_SEARCHED:
            return []
        children = [*view.get("anyOf", ()), *_members(schemas, view)]
        for child in children:
            parents[id(child)].append(view)
        return children

    guarded = filter(is_guarded, closure([root], inside))
    return set(map(id, closure(guarded, lambda view: parents[id(view)])))


class _Writer:
    def __init__(self, schemas: Schemas, detail: _Detail, xml: bool, guarded: set[int]) -> None:
        self._guarded = guarded
        self._schemas, self._detail, self._xml = schemas, detail, xml
        self._depths: dict[int, int] = {}
        self._uses: Counter[int] = Counter()
        self._names: dict[int, str] = {}
        self._definitions: dict[str, Schema] = {}

    def document(self, root: Schema) -> Schema:
        self._survey(root)
        schema = self._write(root)
        return schema | {"$defs": self._definitions} if self._definitions else schema

    def _survey(self, root: Schema) -> None:
        """Find the smallest depth of each view, and count its uses."""
        waiting = deque([(root, 0)])
        while waiting:
            view, depth = waiting.popleft()
            self._uses[id(view)] += 1
            if id(view) in self._depths:
                continue
            self._depths[id(view)] = depth
            waiting.extendleft((branch, depth) for branch in view.get("anyOf", ()))
            if depth < self._detail.max_depth or id(view) in self._guarded:
                members = _members(self._schemas, view)
                waiting.extend((one, depth + 1) for one in members if self._is_kept(one, depth))

    def _is_kept(self, member: Schema, depth: int) -> bool:
        """Below the deepest level, only what masking and screening need is written."""
        return depth < self._detail.max_depth or id(member) in self._guarded

    def _inline_or_ref(self, view: Schema) -> Schema:
        """Inline a view, or move it to `$defs` if it is large and reused, as circular ones are."""
        opened = self._is_kept(view, self._depths[id(view)])
        large = opened and not view.keys().isdisjoint(("properties", *MEMBERS))
        large = large or "anyOf" in view or len(view.get("enum", ())) > 10
        if self._uses[id(view)] == 1 or not large:
            return self._write(view)
        if id(view) not in self._names:
            name = re.sub(r"[^\w.-]", "", self._schemas.names.get(id(view), ""), flags=re.ASCII)
            if not name or name in self._definitions:
                name = f"{name or 'shape'}_{len(self._definitions) + 1}"
            self._names[id(view)], self._definitions[name] = name, {}
            self._definitions[name] = self._write(view)
        return {"$ref": f"#/$defs/{self._names[id(view)]}"}

    def _member(self, node: Any) -> Schema:
        return self._inline_or_ref(self._schemas.view(node))

    def _write(self, view: Schema) -> Schema:
        depth = self._depths[id(view)]
        schema = {key: value for key, value in view.items() if key not in _REWRITTEN}
        if len(schema.get("enum", ())) > self._detail.max_enum:
            del schema["enum"]
        if depth <= self._detail.description_depth and (prose := self._description(view)):
            schema["description"] = prose
        if "anyOf" in view:
            schema |= _union(list(map(self._inline_or_ref, view["anyOf"])), schema)
        if depth >= self._detail.max_depth:
            return self._cut(view, schema)
        fields = {name: self._field(name, n) for name, n in self._schemas.properties(view).items()}
        if fields:
            schema["properties"] = dict(fields.values())
        if required := self._schemas.required(view):
            schema["required"] = [fields[n][0] if n in fields else n for n in required]
        for key in MEMBERS:
            if key in view:
                schema[key] = view[key] if isinstance(view[key], bool) else self._member(view[key])
        return schema

    def _cut(self, view: Schema, schema: Schema) -> Schema:
        if "items" in view:
            schema["items"] = {}  # Some model vendors refuse an array with no `items`.
        if id(view) not in self._guarded:
            return schema

        def is_needed(node: Any) -> bool:
            return isinstance(node, dict) and id(self._schemas.view(node)) in self._guarded

        fields = self._schemas.properties(view)
        if kept := [self._field(name, node) for name, node in fields.items() if is_needed(node)]:
            schema["properties"] = dict(kept)
        for key in filter(lambda key: is_needed(view.get(key)), MEMBERS):
            # The fields that are left out here would otherwise be checked against it.
            schema[key] = unchecked(self._member(view[key]))
        return schema

    def _field(self, name: str, node: Any) -> tuple[str, Schema]:
        """A property's name and schema. For an XML body, they follow its `xml` keyword."""
        view, schema = self._schemas.view(node), self._member(node)
        if not self._xml:
            return name, schema
        xml = view.get("xml", {})
        own = text(xml.get("name")) or name
        if "items" not in view:
            return f"@{own}" if xml.get("attribute") else own, schema
        item = text(mapping(self._schemas.view(view["items"]).get("xml")).get("name"))
        if xml.get("wrapped"):
            return own, {"type": "object", "properties": {item or own: schema}}
        return item or name, schema

    def _description(self, view: Schema) -> str:
        notes = [shorten(text(view.get("description")), self._detail.max_description)]
        if view.get("format") == "binary":
            notes.append(_FILE_NOTE)
        # The gateway fills in a `default` keyword, so an update would reset the omitted fields.
        if "default" in view:
            notes.append(f"Default: {shorten(jsontext.dumps(view['default']).decode(), 80)}.")
        return " ".join(filter(None, notes))


def _union(branches: list[Schema], beside: Schema) -> Schema:
    distinct = list({jsontext.dumps(branch): branch for branch in branches}.values())
    if all("enum" in b and b.keys() <= {"enum", "description"} for b in distinct):
        plain = not any("description" in branch for branch in distinct)
        if plain and "enum" not in beside:
            return {"enum": [value for branch in distinct for value in branch["enum"]]}
    return {"anyOf": distinct}
