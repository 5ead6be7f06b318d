"""Argument names that model vendors accept, and reading them back as the real names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from typing import Any

from registry.arguments import InvalidArguments
from registry.flattening import merged
from registry.validation_errors import Problem, format_value, problem, truncate
from runtime import jsontext
from runtime.schema_lookup import Shape, Shapes
from runtime.spelling import fold
from runtime.subschemas import IN_PLACE, Path, Schema, bundled, resolve, walk, with_children

# Anthropic checks the top level, and MCP clients pass their tools on to it.
_LEGAL = re.compile(r"[A-Za-z0-9_.-]{1,64}")
# Gemini checks every level. What it accepts, every vendor does.
_LEGAL_FOR_GEMINI = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
_ILLEGAL_PART = re.compile(r"[^A-Za-z0-9_]|^(?=[0-9])")
_MAX_STEM = 48
_INDEX = re.compile(r"\[(\d{1,9})\]\.?")


class ArgumentNames:
    """The substitutes for one schema's names. A name has the same substitute in every format."""

    def __init__(self, schema: Schema, reserved: Collection[str] = ()) -> None:
        """`reserved` holds the top-level names that the schema does not show."""
        self._schema, self._reserved = schema, reserved
        self._root = Shapes(schema).root
        self._illegal = {name for _, node in walk(schema) for name in _illegal_names(node)}
        self._substitutes: dict[Shape, dict[str, str]] = {}
        self._real_names: dict[Shape, dict[str, str]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._schema, self._reserved)

    def as_aliases(self) -> dict[str, list[str]]:
        """The substitutes that differ from their names by more than punctuation, at any depth."""
        return {name: [_with_digest(name)] for name in self._illegal}

    def shown(self, schema: Schema) -> Schema:
        """A form of the schema, with legal names at its top level."""
        if not self._top_level:
            return schema
        root = bundled(schema)

        def rename(node: Schema) -> Schema:
            if "$ref" in node:
                # Inlined, because a nested value may share the definition and keeps its names.
                node = dict(node)
                node["allOf"] = [resolve(root, node.pop("$ref")), *node.get("allOf", ())]
            renamed = _renamed(root, node, self._top_level)
            return with_children(renamed, rename, (*IN_PLACE, "if", "not"))

        return bundled(rename(root))

    def shown_to_gemini(self, schema: Schema) -> Schema:
        """Gemini's form of the schema, with legal names at every level."""

        def rename(node: Schema, shape: Shape) -> Schema:
            node = with_children(node, lambda option: rename(option, shape), ["anyOf"])
            node = with_children(node, lambda items: rename(items, shape.item(0)), ["items"])
            if "properties" not in node:
                return node
            members = {k: rename(v, shape.field(k)) for k, v in node["properties"].items()}
            # The later items of a tuple have fields that its first item lacks.
            substitutes = {name: _with_digest(name) for name in _illegal_names(node)}
            substitutes |= self._substitutes_in(shape)
            return _renamed(schema, node | {"properties": members}, substitutes)

        return rename(schema, self._root) if self._illegal else schema

    def restore(self, given: dict[str, Any], used: dict[str, str]) -> dict[str, Any]:
        """`given` under the real names. Raises `InvalidArguments`.

        Each name that could have a substitute is added to `used`, with the caller's spelling.
        """
        return self._restore(given, self._root, (), used) if self._illegal else given

    def reworded(
        self, problems: list[Problem], used: Mapping[str, str], *, for_model: bool
    ) -> list[Problem]:
        """`problems` in the caller's spellings, or else in those that a model was shown."""
        if not self._illegal:
            return problems
        # A request does not name its format, but only Gemini is shown these substitutes.
        is_gemini = any(used[name] != name and name not in self._top_level for name in used)

        def spellings(shape: Shape) -> dict[str, str]:
            shown = self._top_level if for_model and shape is self._root else {}
            return {**(self._substitutes_in(shape) if is_gemini else shown), **used}

        def reword(found: Problem) -> Problem:
            shape, rest, path = self._root, found["path"], list[str | int]()
            while rest:
                if name := _first_field(shape, rest):
                    path.append(spellings(shape).get(name, name))
                    shape, rest = shape.field(name), rest[len(truncate(name)) :].removeprefix(".")
                elif index := _INDEX.match(rest):
                    path.append(int(index[1]))
                    shape, rest = shape.item(int(index[1])), rest[index.end() :]
                else:
                    break
            message = found["message"]
            if not path:  # A message about an unknown argument, or about them all, names others.
                message = _replaced(message, spellings(shape))
            known = problem(tuple(path), message)
            return known | {"path": ".".join(filter(None, [known["path"], rest]))}

        return list(map(reword, problems))

    @cached_property
    def _top_level(self) -> dict[str, str]:
        substitutes = self._substitutes_in(self._root)
        return {name: other for name, other in substitutes.items() if not _LEGAL.fullmatch(name)}

    def _substitutes_in(self, shape: Shape) -> dict[str, str]:
        if shape not in self._substitutes:
            is_root, found = shape is self._root, {}
            taken = {*shape.fields, *(self._reserved if is_root else ())}
            alike = Counter(map(fold, taken))
            for name in sorted(self._illegal.intersection(shape.fields)):
                other = _ILLEGAL_PART.sub("_", name)
                is_clear = fold(other) == fold(name) and alike[fold(name)] == 1
                is_free = is_root or not shape.allows_extra(other)
                if not (is_clear and is_free and _LEGAL_FOR_GEMINI.fullmatch(other)):
                    other = _with_digest(name)
                while other in taken:
                    other += "_"
                taken.add(other)
                found[name] = other
            self._substitutes[shape] = found
        return self._substitutes[shape]

    def _real_names_in(self, shape: Shape) -> dict[str, str]:
        """A name with a digest is always accepted, so it outlasts a change to the other names."""
        if shape not in self._real_names:
            substitutes = self._substitutes_in(shape)
            found = {_with_digest(name): name for name in substitutes}
            found |= {other: name for name, other in substitutes.items()}
            self._real_names[shape] = {k: v for k, v in found.items() if k not in shape.fields}
        return self._real_names[shape]

    def _restore(self, value: Any, shape: Shape, path: Path, used: dict[str, str]) -> Any:
        if not shape.nodes:
            return value
        if isinstance(value, str) and "string" not in shape.types:
            value = _structure_in(value, len(path))
        if isinstance(value, list):
            return [
                self._restore(item, shape.item(index), (*path, index), used)
                for index, item in enumerate(value)
            ]
        if not isinstance(value, dict):
            return value
        real_names, restored = self._real_names_in(shape), dict[str, Any]()
        for key, member in value.items():
            name = real_names.get(key, str(key))
            if name != key and (name in value or name in restored):
                message = f"is the same argument as {format_value(name)}; give only one of them"
                raise InvalidArguments([problem((*path, key), message)])
            if name in self._illegal:
                used[name] = key
            meant = name if name in shape.fields else shape.spellings.get(fold(name), name)
            restored[name] = self._restore(member, shape.field(meant), (*path, key), used)
        return restored


def _illegal_names(node: Schema) -> list[str]:
    names = (*node.get("properties", ()), *node.get("required", ()))
    return [name for name in names if not _LEGAL_FOR_GEMINI.fullmatch(name)]


def _with_digest(name: str) -> str:
    """Such as `created_1f0c9a3e` for `created>`, or `arg_5d41402a` for a Chinese name."""
    unaccented = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    stem = _ILLEGAL_PART.sub("_", "_".join(re.findall(r"[A-Za-z0-9]+", unaccented))) or "arg"
    return f"{stem[:_MAX_STEM]}_{sha256(name.encode()).hexdigest()[:8]}"


def _renamed(root: Schema, node: Schema, substitutes: Mapping[str, str]) -> Schema:
    """A copy of `node` with its members renamed, and each real name in a description."""

    def described(name: str, member: Any) -> Any:
        if name not in substitutes or member is False:
            return member
        member = {} if member is True else member
        description = merged(root, member).get("description", "")
        return member | {"description": f'Stands for "{name}". {description}'.rstrip()}

    def renamed(names: Any) -> Any:
        return [substitutes.get(name, name) for name in names] if type(names) is list else names

    node = dict(node)
    if "properties" in node:
        members = node["properties"].items()
        node["properties"] = {substitutes.get(k, k): described(k, v) for k, v in members}
    if "required" in node:
        node["required"] = renamed(node["required"])
    for keyword in node.keys() & {"dependentRequired", "dependentSchemas", "dependencies"}:
        node[keyword] = {substitutes.get(k, k): renamed(v) for k, v in node[keyword].items()}
    return node


def _structure_in(text: str, depth: int) -> Any:
    """The object or array that a model wrote as a string, or else the string."""
    with suppress(jsontext.BadJson):
        parsed = jsontext.loads(text, depth=depth)
        if isinstance(parsed, dict | list) and not jsontext.has_nul(parsed):
            return parsed
    return text


def _first_field(shape: Shape, path: str) -> str | None:
    """The field that a formatted path starts with. A name may itself hold a dot or a bracket."""
    for name in sorted(shape.fields, key=len, reverse=True):
        start = truncate(name)
        rest = path[len(start) :]
        if path.startswith(start) and (rest[:1] in ("", ".") or _INDEX.match(rest)):
            return name
    return None


def _replaced(message: str, spellings: Mapping[str, str]) -> str:
    """`message` with each name respelt, where it is quoted or stands as a word."""
    forms = {truncate(name): other for name, other in spellings.items() if name}
    forms |= {format_value(name): format_value(other) for name, other in spellings.items()}
    names = "|".join(map(re.escape, sorted(forms, key=len, reverse=True))) or "(?!)"
    return re.sub(rf"(?<!\S)(?:{names})(?![^\s,;?])", lambda found: forms[found[0]], message)
