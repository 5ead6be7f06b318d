"""Making an upstream's JSON Schemas usable, since the operator cannot correct them.

What the gateway cannot check is left to the upstream. The keywords that turn on masking or
screening are always kept, even when the part of the schema that holds them is not.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jsonschema_rs

from registry import schemas
from registry.validation_errors import format_value
from runtime import jsontext
from runtime.schema_lookup import ANY_TYPE, Shapes
from runtime.subschemas import (
    DEFINITIONS,
    IN_PLACE,
    SUBSCHEMA_KEYWORDS,
    Schema,
    bundled,
    closure,
    linked,
    resolve,
    rewrite,
    walk,
    with_children,
)

Warn = Callable[[str], None]

SCREENED_FORMATS = ("uri", "url", "iri")
GUARDED_FORMATS = ("password", *SCREENED_FORMATS)
_ANY_ARGUMENTS: Schema = {"type": "object", "additionalProperties": True}
_MASKED = re.compile(rb'"(format|type)":\[?"password"|"writeOnly":(?!false|"false"|null)')
_SCREENED = re.compile(rb'"(format|type)":\[?"(uri|url|iri)"')
# JavaScript's and PHP's /^…$/i compiles here, but it matches nothing.
_DELIMITED = re.compile(r"/(\^.*|.*\$)/[a-z]*", re.DOTALL)
_SAME_VALUE = (*IN_PLACE, "if", "not")
# Under these keywords, a subschema that accepts more can make the whole schema accept less.
_NOT_MONOTONIC = ("oneOf", "not", "if", "maxContains", "unevaluatedProperties", "unevaluatedItems")


def loosen_entry(entry: dict[str, Any], warn: Warn) -> dict[str, Any]:
    """A capability's entry, as an importer found it, with usable schemas and description."""
    entry = dict(entry)
    if "description" in entry:
        prose = entry["description"]
        entry["description"] = without_nul(prose) if isinstance(prose, str) else ""
    if "input_schema" in entry:
        entry["input_schema"] = _loosen_arguments(entry["input_schema"], warn)
    if entry.get("output_schema"):
        entry["output_schema"] = loosen(entry["output_schema"], warn)
    return entry


def loosen(schema: Schema, warn: Warn) -> Schema:
    """`schema` in Draft 2020-12, which models are shown. One with no faults keeps its form."""
    faults: list[str] = []
    plain = schemas.modernised(schema)
    if jsontext.has_nul(plain):
        faults.append("NUL characters are removed from its schema.")
        plain = without_nul(plain)

    def repair(node: Schema) -> Schema:
        return with_children(usable_keywords(node, faults.append), repair)

    def find(_: Schema, reference: str) -> Schema:
        with suppress(LookupError):
            return repair(resolve(plain, reference))
        found = _find_misplaced(schema, reference)
        faults.append(broken_reference(reference, is_found=found is not None))
        return repair(without_nul(found or {}))

    repaired = bundled(repair(plain), find)
    _break_loops(repaired, faults.append)
    if not faults:
        return plain
    repaired = rewrite(repaired, lambda node: _relax(node, faults.append))
    for fault in dict.fromkeys(faults):
        warn(fault)
    return repaired


def usable_keywords(written: Schema, warn: Warn) -> Schema:
    """One level of a schema, with each keyword corrected or left out. Subschemas stay as given."""
    node = schemas.modernised_node(written)
    for keyword in ("$dynamicRef", "$recursiveRef"):
        if keyword in node:
            warn(f"{keyword} is read as $ref.")
            node.setdefault("$ref", node.pop(keyword))
    _correct_type(node, warn)
    _correct_properties(node, warn)
    _correct_pattern_properties(node, warn)
    for keyword in [keyword for keyword in node if not _is_usable(node, keyword)]:
        value = node.pop(keyword)
        shown = "" if isinstance(value, dict) else f" {format_value(value)}"
        warn(f"The {keyword}{shown} cannot be checked here, and is left to the upstream.")
        _keep_guards(node, {keyword: value})
    return node


def unchecked(*nodes: Any) -> Schema:
    """A schema that accepts any value, while masking and screening still follow `nodes`."""
    return {"anyOf": [*(node for node in nodes if isinstance(node, dict)), {}]}


def is_guarded(node: Schema) -> bool:
    """Whether this level of a schema turns on masking or screening."""
    return bool(node.get("writeOnly")) or node.get("format") in GUARDED_FORMATS


def broken_reference(reference: str, *, is_found: bool) -> str:
    outcome = "the definition of that name is used" if is_found else "any value is accepted there"
    return f"The $ref {format_value(reference)} leads nowhere, so {outcome}."


def _loosen_arguments(schema: Any, warn: Warn) -> Schema:
    if not isinstance(schema, dict):
        warn("It has no input schema, so any arguments are passed on.")
        return _ANY_ARGUMENTS
    if schema and all(map(_is_argument, schema, schema.values())):
        warn("Its input schema lacks 'properties', so its keys are read as the arguments.")
        schema = {"type": "object", "properties": schema}
    loosened = loosen(schema, warn)
    root = Shapes(loosened).root
    if "object" not in root.types:
        warn("Its input schema is not of an object, so any arguments are passed on.")
        definitions = (loosened := bundled(loosened)).pop("$defs", {})
        return _ANY_ARGUMENTS | unchecked(loosened) | {"$defs": definitions}
    # The gateway passes on only declared arguments, and the declarations may have been lost.
    is_lost = not root.fields or ("$ref" in loosened and {} in root.nodes)
    return (
        loosened | _ANY_ARGUMENTS
        if is_lost and loosened != schemas.modernised(schema)
        else loosened
    )


def _is_argument(name: str, value: Any) -> bool:
    """Whether this member of a schema is not a keyword, but is itself the schema of a value."""
    is_schema = isinstance(value, dict) and isinstance(value.get("type"), str)
    return is_schema and name not in ("properties", "additionalProperties", "items", "not")


def _is_usable(node: Schema, keyword: str) -> bool:
    value = node[keyword]
    if keyword == "pattern":
        return isinstance(value, str) and _is_pattern(value)
    if (keyword == "enum" and value == []) or schemas.mark_error(node, keyword):
        return False
    # Subschemas are judged on their own, so that a fault in one does not remove the others.
    return jsonschema_rs.meta.is_valid(with_children({keyword: value}, lambda _: {}))


def _is_pattern(pattern: str) -> bool:
    return schemas.is_pattern(pattern) and not _DELIMITED.fullmatch(pattern)


def _correct_type(node: Schema, warn: Warn) -> None:
    written = node.get("type", "object")
    names = written if isinstance(written, list) else [written]
    meant = [schemas.TYPE_SYNONYMS.get(name, name) for name in (str(n).lower() for n in names)]
    meant = list(dict.fromkeys(meant))
    if written is not None and meant != names and ANY_TYPE.issuperset(meant):
        node["type"] = meant if len(meant) > 1 else meant[0]
        warn(f"The type {format_value(written)} is read as {format_value(node['type'])}.")


def _correct_properties(node: Schema, warn: Warn) -> None:
    written = node.get("required", [])
    required = [written] if isinstance(written, str) else written
    required = (
        [name for name in required if isinstance(name, str)] if type(required) is list else []
    )
    for keyword in ("properties", *DEFINITIONS):
        if isinstance(node.get(keyword), dict):
            node[keyword] = members = dict(node[keyword])
            for name, child in members.items():
                if not isinstance(child, dict | bool):
                    warn(f"{format_value(name)} has no schema, so any value is accepted there.")
                    members[name] = _keep_guards({}, {"type": child})
                elif isinstance(child, dict) and child.get("required") is True:
                    required += [name] if keyword == "properties" else []
    if (required := list(dict.fromkeys(required))) != written:
        warn("'required' is not a list of distinct names on the object, and is read as one.")
        node.pop("required", None)
        node |= {"required": required} if required else {}


def _correct_pattern_properties(node: Schema, warn: Warn) -> None:
    patterns = node.get("patternProperties")
    if isinstance(patterns, dict) and not all(map(_is_pattern, patterns)):
        warn("The patternProperties cannot be checked here, and are left to the upstream.")
        others = node.pop("additionalProperties", node.get("unevaluatedProperties"))
        node["patternProperties"] = {"": unchecked(*patterns.values(), others)}


def _keep_guards(node: Schema, dropped: Schema) -> Schema:
    """Mask or screen the whole value, if a part of it was meant to be."""
    written = jsontext.dumps(dropped)
    # What a reference among the dropped subschemas leads to is not known here.
    hides_reference = b'"$ref"' in written and not SUBSCHEMA_KEYWORDS.isdisjoint(dropped)
    if hides_reference or _MASKED.search(written):
        node["writeOnly"] = True
    if _SCREENED.search(written):
        node |= {"writeOnly": True} if node.get("format") == "password" else {}
        node["format"] = "uri"
    return node


def _find_misplaced(root: Schema, reference: str) -> Schema | None:
    """Generators often nest a schema, or rename `definitions`, and leave its references as is."""
    with suppress(LookupError):
        return resolve(root, reference)
    name = reference.rpartition("/")[2].removeprefix("#")
    for _, node in walk(root):
        if reference == node.get("$id") or name == node.get("$dynamicAnchor"):
            return node
        for keyword in DEFINITIONS:
            if isinstance(held := node.get(keyword), dict) and isinstance(held.get(name), dict):
                return dict(held[name])
    return None


def _break_loops(root: Schema, warn: Warn) -> None:
    """Replace each reference that leads back to itself through no property or item."""
    if not schemas.looping_reference(root):
        return
    warn("A $ref leads back to itself without end, so any value is accepted there.")
    loops = []
    for _, node in walk(root):
        if "$ref" in node:
            start = [resolve(root, node["$ref"])]
            reached = closure(start, lambda other: linked(root, other, _SAME_VALUE))
            if any(other is node for other in reached):
                own = ({k: n[k] for k in n if k not in ("$ref", *_SAME_VALUE)} for n in reached)
                loops.append((node, unchecked(*own)))
    for node, replacement in loops:
        del node["$ref"]
        node["allOf"] = [*node.get("allOf", ()), replacement]


def _relax(node: Schema, warn: Warn) -> Schema:
    for keyword in _NOT_MONOTONIC:
        if keyword not in node:
            continue
        warn(f"Since the schema is loosened, its {keyword} is left to the upstream too.")
        value, parts = node.pop(keyword), []
        if keyword == "oneOf":
            parts = [{"anyOf": value}]
        elif keyword == "if":
            parts = [unchecked(node.pop("then", None), node.pop("else", None))]
        elif keyword.startswith("unevaluated") and value is not False:
            node[keyword] = unchecked(value)
        if parts:
            node["allOf"] = [*node.get("allOf", ()), *parts]
    return node


def without_nul(value: Any) -> Any:
    if isinstance(value, dict):
        return {without_nul(key): without_nul(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(without_nul, value))
    return value.replace("\0", "") if isinstance(value, str) else value
