"""Finding, following and rewriting the schemas inside a JSON Schema."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]
Path = tuple[str | int, ...]

UNIONS = ("anyOf", "oneOf")
DEFINITIONS = ("$defs", "definitions")
# Keywords whose schemas describe the same value as the schema that holds them.
IN_PLACE = ("allOf", *UNIONS, "then", "else", "dependentSchemas", "dependencies")

_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "dependencies", *DEFINITIONS}
SUBSCHEMA_KEYWORDS = _BY_NAME | {
    *IN_PLACE, "if", "not", "additionalProperties", "unevaluatedProperties", "propertyNames",
    "items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "contentSchema",
}  # fmt: skip


def children(node: Schema, keywords: Iterable[str] | None = None) -> Iterator[tuple[Path, Schema]]:
    """The schemas directly inside `node`, each with its path."""
    for keyword in node if keywords is None else keywords:
        if keyword not in SUBSCHEMA_KEYWORDS:
            continue
        held = node.get(keyword)
        found: Iterable[tuple[Path, Any]]
        if isinstance(held, list):
            found = (((keyword, index), child) for index, child in enumerate(held))
        elif isinstance(held, dict) and keyword in _BY_NAME:
            found = (((keyword, name), child) for name, child in held.items())
        else:
            found = [((keyword,), held)]
        yield from ((path, child) for path, child in found if isinstance(child, dict))


def walk(node: Schema, path: Path = ()) -> Iterator[tuple[Path, Schema]]:
    """`node` and every schema written inside it. References are not followed."""
    yield path, node
    for step, child in children(node):
        yield from walk(child, path + step)


def with_children(
    node: Schema, change: Callable[[Schema], Schema], keywords: Iterable[str] | None = None
) -> Schema:
    """A copy of `node` with `change` applied to each schema directly inside it."""
    copy = dict(node)
    for path, child in children(node, keywords):
        keyword = str(path[0])
        if len(path) == 1:
            copy[keyword] = change(child)
            continue
        if copy[keyword] is node[keyword]:
            copy[keyword] = node[keyword].copy()
        copy[keyword][path[1]] = change(child)
    return copy


def rewrite(node: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """A copy of `node` with `change` applied to every schema in it, innermost first."""
    return change(with_children(node, lambda child: rewrite(child, change)))


def resolve(root: Schema, reference: str) -> Schema:
    """The schema that a local `$ref` names. Raises LookupError if there is none."""
    if not reference.startswith("#"):
        raise LookupError(reference)
    fragment = unquote(reference[1:])
    target: Any = root
    if fragment and not fragment.startswith("/"):
        anchored = (
            node
            for _, node in walk(root)
            if node.get("$anchor") == fragment or node.get("$id") == reference
        )
        target = next(anchored, None)
    else:
        for step in fragment.split("/")[1:]:
            if isinstance(target, list) and step.isdecimal():
                target = target[int(step)]
            elif isinstance(target, dict):
                target = target[step.replace("~1", "/").replace("~0", "~")]
            else:
                raise LookupError(reference)
    if isinstance(target, bool):
        return {} if target else {"not": {}}
    if not isinstance(target, dict):
        raise LookupError(reference)
    return target


def referenced(root: Schema, node: Schema) -> list[Schema]:
    """The target of the node's `$ref`, as a list of one or none."""
    return [resolve(root, node["$ref"])] if "$ref" in node else []


def linked(root: Schema, node: Schema, keywords: Iterable[str] | None = None) -> list[Schema]:
    """The target of the node's `$ref`, and then the schemas directly inside the node."""
    return [*referenced(root, node), *(child for _, child in children(node, keywords))]


def closure(start: Iterable[Schema], step: Callable[[Schema], Iterable[Schema]]) -> list[Schema]:
    """Every schema that repeating `step` reaches, once each, nearest first."""
    seen = {id(node): node for node in start}
    found = list(seen.values())
    for node in found:
        for other in step(node):
            if id(other) not in seen:
                seen[id(other)] = other
                found.append(other)
    return found


def bundled(root: Schema, find: Callable[[Schema, str], Schema] = resolve) -> Schema:
    """The same schema, with every `$ref` naming an entry of `$defs` and no entry unused.

    After this, any part can be moved or changed without breaking a reference into it.
    """
    names: dict[str, str] = {}
    taken: set[str] = set()
    pending: list[str] = []

    def repoint(node: Schema) -> Schema:
        kept = {k: v for k, v in node.items() if k not in (*DEFINITIONS, "$id", "$anchor")}
        reference = kept.get("$ref")
        if reference is not None:
            if reference not in names:
                name = re.sub(r"[^A-Za-z0-9_.-]", "", reference.rpartition("/")[2]) or "root"
                while name in taken:
                    name += "_"
                taken.add(name)
                names[reference] = name
                pending.append(reference)
            kept["$ref"] = f"#/$defs/{names[reference]}"
        return with_children(kept, repoint)

    result = repoint(root)
    for reference in pending:
        definition = repoint(find(root, reference))
        definition.pop("$schema", None)
        result.setdefault("$defs", {})[names[reference]] = definition
    return result


def unmarked(schema: Schema) -> Schema:
    """`schema` without the marks that are meant for the gateway."""
    return rewrite(schema, lambda n: {k: v for k, v in n.items() if not k.startswith("x-reach-")})
