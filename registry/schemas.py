"""Checking a capability's JSON Schemas when they are saved, and compiling them for use."""

from collections.abc import Collection, Iterable
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any, NoReturn

import jsonschema_rs
from jsonschema_rs import ValidationError, Validator

from registry.injection_checks import KIND_MARK, KINDS, ROOT_MARK, is_root
from registry.validation_errors import describe, format_path, format_value
from runtime.schema_lookup import ANY_TYPE, Shapes
from runtime.specs import FieldError
from runtime.spelling import nearest
from runtime.subschemas import (
    IN_PLACE,
    UNIONS,
    Path,
    Schema,
    bundled,
    linked,
    resolve,
    rewrite,
    walk,
    with_children,
)
from runtime.translation import gettext as _

_MARKS: dict[str, Collection[Any]] = {KIND_MARK: (*KINDS,), "x-reach-sensitive": (True, False)}
TYPE_SYNONYMS = {
    "str": "string", "text": "string", "int": "integer", "long": "integer", "float": "number",
    "double": "number", "bool": "boolean", "list": "array", "dict": "object", "map": "object",
    "none": "null",
}  # fmt: skip
_COMBINING = ("$ref", "allOf", *UNIONS, "not", "if", "const")
_ANNOTATIONS = ("$schema", "$defs", "title", "description", "default")


def compile_schema(schema: Schema) -> Validator:
    """A validator that fetches nothing and matches patterns in linear time."""
    return _compile(standard(schema))


def standard(schema: Schema) -> Schema:
    """`schema`, bundled, with OpenAPI's `nullable` converted to plain JSON Schema."""
    return rewrite(bundled(schema), _admit_null)


def modernised(schema: Schema) -> Schema:
    """`schema` with the keywords of older drafts converted to Draft 2020-12."""
    return rewrite(schema, modernised_node)


def modernised_node(node: Schema) -> Schema:
    """The same for one level of a schema."""
    node = {keyword: value for keyword, value in node.items() if keyword not in ("$schema", "$id")}
    if isinstance(node.get("items"), list):
        node["prefixItems"], node["items"] = node["items"], node.pop("additionalItems", {})
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(flag), bool) and node.pop(flag) and bound in node:
            node[flag] = node.pop(bound)
    return node


@lru_cache(maxsize=4096)
def is_pattern(pattern: str) -> bool:
    """Whether this is a regular expression that runs in linear time."""
    try:
        _compile({"pattern": pattern})
    except ValidationError:
        return False
    return True


def with_null(node: Schema) -> Schema:
    """A copy of `node` whose `type`, `enum` and `anyOf` also accept null."""
    node = dict(node)
    if "type" in node:
        types = [node["type"]] if isinstance(node["type"], str) else node["type"]
        node["type"] = list(dict.fromkeys([*types, "null"]))
    if "enum" in node and None not in node["enum"]:
        node["enum"] = [*node["enum"], None]
    if "anyOf" in node:
        node["anyOf"] = [*node["anyOf"], {"type": "null"}]
    return node


def check_schema(schema: Schema, *, arguments: bool = True) -> None:
    """Raise ValueError, which says where and what to change, unless `schema` is usable."""
    if not isinstance(schema, dict):
        _refuse((), _("must be a JSON Schema object, such as {type: object}"))
    try:
        _check_nodes(schema)
        _check_loops(bundled(schema))
        compile_schema(schema)
        types = Shapes(schema).root.types
    except ValidationError as error:
        _refuse(*next(describe(error)))
    except RecursionError:
        _refuse((), _("is nested too deeply"))
    if arguments and "object" not in types:
        _refuse(
            ("type",), _("must be object, as arguments have names; put this under `properties`")
        )


def without(schema: Schema, names: Collection[str]) -> Schema:
    """`schema` as agents see it: with no top-level argument called one of `names`."""
    if not names:
        return schema
    root = bundled(schema)

    def strip(node: Schema) -> Schema:
        node = dict(node)
        if "$ref" in node:
            # Inlined, because a nested value may share the definition and keeps its members.
            node["allOf"] = [resolve(root, node.pop("$ref")), *node.get("allOf", ())]
        for keyword in ("dependentRequired", "dependencies"):
            for trigger, needed in node.get(keyword, {}).items():
                if isinstance(needed, list):
                    node[keyword] = {**node[keyword], trigger: _omit(needed, names)}
        if "properties" in node:
            node["properties"] = {k: v for k, v in node["properties"].items() if k not in names}
        if required := _omit(node.pop("required", ()), names):
            node["required"] = required
        return with_children(node, strip, IN_PLACE)

    return bundled(strip(root))


def _omit(listed: Iterable[str], names: Collection[str]) -> list[str]:
    return [name for name in listed if name not in names]


def _compile(schema: Schema) -> Validator:
    return jsonschema_rs.validator_for(
        schema, offline=True, validate_formats=False, pattern_options=jsonschema_rs.RegexOptions()
    )


def _admit_null(node: Schema) -> Schema:
    if node.pop("nullable", None) is not True:
        return node
    if any(keyword in node for keyword in _COMBINING):
        outer = {keyword: node.pop(keyword) for keyword in _ANNOTATIONS if keyword in node}
        return {**outer, "anyOf": [node, {"type": "null"}]}
    return with_null(node)


def _check_nodes(schema: Schema) -> None:
    """Check for common errors first, since the metaschema's messages for them are unclear."""
    parts: list[tuple[Path, Schema]] = [((), schema)]
    nodes = list(walk(schema))
    seen = {id(node) for _path, node in nodes}
    for path, node in nodes:
        _check_names(path, node)
        _check_types(path, node)
        _check_patterns(path, node)
        for keyword in node:
            if error := mark_error(node, keyword):
                _refuse((*path, keyword), error)
        if isinstance(node.get("required"), bool):
            _refuse((*path, "required"), _("must be a list of names, on the enclosing object"))
        for keyword in ("$dynamicRef", "$recursiveRef"):
            if keyword in node:
                _refuse((*path, keyword), _("is not supported; use $ref"))
        if "$ref" in node:
            target = _target(schema, (*path, "$ref"), node["$ref"])
            # A reference may lead outside the standard keywords, as into `components`.
            if id(target) not in seen and target:
                parts.append((tuple(node["$ref"].split("/")[1:]), target))
                found = list(walk(target, parts[-1][0]))
                seen.update(id(other) for _path, other in found)
                nodes += found
    draft = {"$schema": schema["$schema"]} if "$schema" in schema else {}
    for path, part in parts:
        _check_against_draft(path, {**part, **draft})
        # An older draft ignores the keywords of later drafts, but the gateway reads them.
        if draft:
            _check_against_draft(path, modernised(part))


def _check_against_draft(path: Path, part: Schema) -> None:
    try:
        # Without its references, the part stands alone as written, and errors name real places.
        _compile(rewrite(part, lambda node: {k: v for k, v in node.items() if k != "$ref"}))
    except ValidationError as error:
        if error.kind.name == "$ref":
            _refuse(("$schema",), _("is not a known JSON Schema draft; remove it to use 2020-12"))
        place, message = next(describe(error))
        _refuse(path + place, message)


def _check_names(path: Path, node: Schema) -> None:
    properties = node.get("properties")
    for name in (*node, *(properties if isinstance(properties, dict) else ())):
        if not isinstance(name, str):
            _refuse(
                path,
                _("the name %(name)s is not a string; quote it") % {"name": format_value(name)},
            )


def _check_types(path: Path, node: Schema) -> None:
    named = node.get("type", [])
    for name in named if isinstance(named, list) else [named]:
        if not isinstance(name, str) or name not in ANY_TYPE:
            meant = TYPE_SYNONYMS.get(str(name).lower()) or nearest(str(name), ANY_TYPE)
            fix = (
                _('did you mean "%(meant)s"?') % {"meant": meant}
                if meant
                else _("use %(types)s") % {"types": ", ".join(sorted(ANY_TYPE))}
            )
            _refuse(
                (*path, "type"),
                _("%(name)s is not a JSON Schema type; %(fix)s")
                % {"name": format_value(name), "fix": fix},
            )


def _check_patterns(path: Path, node: Schema) -> None:
    patterns = [("pattern", node["pattern"])] if "pattern" in node else []
    if isinstance(node.get("patternProperties"), dict):
        patterns += [("patternProperties", pattern) for pattern in node["patternProperties"]]
    for keyword, pattern in patterns:
        if not (isinstance(pattern, str) and is_pattern(pattern)):
            _refuse(
                (*path, keyword),
                _(
                    "%(pattern)s is not a regular expression that runs in linear time; check its "
                    "syntax, and write it without lookaround or backreferences"
                )
                % {"pattern": format_value(pattern)},
            )


def mark_error(node: Schema, keyword: str) -> str | None:
    """A misspelt mark would be ignored, and leave its value unchecked or unmasked."""
    value = node[keyword]
    if keyword == ROOT_MARK:
        if node.get(KIND_MARK) != "path" or not is_root(value):
            return _("must be an absolute folder, beside %(mark)s: path") % {"mark": KIND_MARK}
    elif keyword in _MARKS:
        if value not in _MARKS[keyword]:
            allowed = ", ".join(map(format_value, _MARKS[keyword]))
            return _("must be one of %(allowed)s, not %(value)s") % {
                "allowed": allowed,
                "value": format_value(value),
            }
    elif keyword.lower().startswith(("x", "reach")):
        meant = nearest(keyword, [*_MARKS, ROOT_MARK])
        if meant or keyword.lower().startswith("x-reach"):
            return _("is not a mark; use %(marks)s") % {"marks": meant or " or ".join(_MARKS)}
    return None


def _target(schema: Schema, path: Path, reference: Any) -> Schema:
    if not isinstance(reference, str) or not reference.startswith("#"):
        _refuse(
            path,
            _(
                "%(reference)s is outside this schema, and nothing is fetched; copy it under "
                '$defs and refer to "#/$defs/NAME"'
            )
            % {"reference": format_value(reference)},
        )
    try:
        return resolve(schema, reference)
    except LookupError:
        places = ("/".join(map(str, ("#", *place))) for place, _node in walk(schema))
        meant = nearest(reference, list(places))
        fix = (
            _('did you mean "%(meant)s"?') % {"meant": meant}
            if meant
            else _("define it under $defs")
        )
        _refuse(
            path,
            _("%(reference)s points to no schema; %(fix)s")
            % {"reference": format_value(reference), "fix": fix},
        )


def looping_reference(root: Schema) -> str | None:
    """A reference in a cycle that passes through no property or item, if there is one."""
    graph: TopologicalSorter[int] = TopologicalSorter()
    nodes = {id(node): node for _path, node in walk(root)}
    for key, node in nodes.items():
        same_value = linked(root, node, (*IN_PLACE, "if", "not"))
        graph.add(key, *map(id, same_value))
    try:
        graph.prepare()
    except CycleError as error:
        return str(next(nodes[key]["$ref"] for key in error.args[1] if "$ref" in nodes[key]))
    return None


def _check_loops(root: Schema) -> None:
    if reference := looping_reference(root):
        _refuse(
            ("$ref",),
            _(
                "%(reference)s leads back to itself without end; a schema may refer to itself "
                "only inside a property or an item"
            )
            % {"reference": format_value(reference)},
        )


def _refuse(path: Path, message: str) -> NoReturn:
    raise FieldError(f"{format_path(path) or 'the schema'}: {message}", path) from None
