"""What the audit log keeps of arguments and results: a masked copy of bounded size."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from audit.sensitive_names import is_sensitive, names_a_thing
from audit.sensitive_patterns import ANY_HINT, MAX_MATCH_LENGTH, private_spans
from runtime import jsontext
from runtime.schema_lookup import TYPE_NAMES, Shape, Shapes
from runtime.spelling import fold, nearest
from runtime.subschemas import Schema

MASK = "[masked]"
CUT = "[masked: cut]"

_ARGUMENT_BYTES = 8000
_SUMMARY_CHARACTERS = 500
_KEY_CHARACTERS = 100
_RESERVED_PER_MEMBER = 48
_MAX_DEPTH = 64
_MIN_PHONE_NUMBER = 10**10
_MIN_HUGE_NUMBER = 10**100
_NAMES = frozenset({"name", "Name", "NAME", "names"})

_OPENS_JSON = re.compile(r"""\s*+(?:\{|\[\s*+(?:["'{\[\d-]|true|false|null))""")
# Most strings are short, and hold no hint, no JSON and nothing that takes more than a byte.
_NEEDS_A_SEARCH = re.compile(rf'[^ -~]|["{{\[]|{ANY_HINT}').search
_SHORT = _RESERVED_PER_MEMBER - 2

_encode = msgspec.json.Encoder().encode


def mask_text(text: str) -> str:
    """`text` without the secrets and personal data that a pattern recognises."""
    return _masked_head(text, len(text))


def is_masked(value: Any) -> bool:
    """Whether any part of a stored value was masked or cut."""
    return b"[masked" in _encode(value)


class Masker:
    """Masks the arguments and results of one version of one capability."""

    def __init__(
        self,
        schema: Schema | None,
        output_schema: Schema | None,
        fields_only: bool,
        aliases: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self._fields_only = fields_only
        self._input = _SensitiveFields(schema or {}, aliases or {})
        # An upstream often echoes what it was sent.
        self._output = _SensitiveFields(output_schema or {}, {}, self._input.names)

    def arguments(self, value: Any) -> Any:
        """A masked copy of about 8 KB at most. `value` need not be valid, or even an object."""
        return self._copy(value, self._input, _ARGUMENT_BYTES)

    def summary(self, value: Any) -> str:
        """The masked start of a result, in at most 500 characters."""
        masked = self._copy(value, self._output, _SUMMARY_CHARACTERS - 50)
        text = masked if isinstance(masked, str) else _encode(masked).decode()
        if len(text) > _SUMMARY_CHARACTERS:
            return text[: _SUMMARY_CHARACTERS - len(CUT)] + CUT
        return text

    def _copy(self, value: Any, sensitive: "_SensitiveFields", budget: int) -> Any:
        copier = _MaskedCopier(sensitive, budget)
        if self._fields_only:
            return copier.members(value, None, "", 0, blank=True) if type(value) is dict else MASK
        return copier.copy(value, sensitive.root, "", 0)


def _is_marked(node: Schema) -> bool:
    return bool(
        node.get("x-reach-sensitive") or node.get("writeOnly") or node.get("format") == "password"
    )


class _SensitiveFields:
    """The fields that a schema marks as sensitive. A shape of None contains no such field."""

    def __init__(
        self,
        schema: Schema,
        aliases: Mapping[str, Sequence[str]],
        inherited: frozenset[str] = frozenset(),
    ) -> None:
        shapes = Shapes(schema)
        self._relevant: dict[Shape, Shape | None] = {}
        self.marked: set[Shape] = set()
        self.root = self.relevant(shapes.root)
        self._aliases = {fold(alias): name for name in aliases for alias in aliases[name]}
        names = {
            name
            for node in (shapes.root.beneath if self.root else ())
            for name, member in node.get("properties", {}).items()
            if any(map(_is_marked, shapes.of([member]).nodes))
        }
        others = {
            alias for alias, name in self._aliases.items() if name in names or is_sensitive(name)
        }
        self.names = inherited | others | frozenset(map(fold, names))

    def relevant(self, shape: Shape) -> Shape | None:
        if shape not in self._relevant:
            if any(map(_is_marked, shape.nodes)):
                self.marked.add(shape)
            self._relevant[shape] = shape if any(map(_is_marked, shape.beneath)) else None
        return self._relevant[shape]

    def member(self, shape: Shape, key: str) -> Shape | None:
        """The shape of a member, also when its name is an alias or is misspelt."""
        if key not in shape.fields and not self.relevant(shape.field(key)):
            meant = nearest(key, [*shape.fields, *self._aliases]) or key
            key = self._aliases.get(meant, meant)
        return self.relevant(shape.field(key))

    def is_misplaced(self, key: str, shape: Shape | None) -> bool:
        """Whether `key` is a sensitive name in a place where the schema does not describe it."""
        if shape is None:
            return fold(key) in self.names
        return key not in shape.fields and nearest(key, self.names) is not None


class _MaskedCopier:
    """Makes one masked copy. It stops when its byte budget is used, so its time is bounded too."""

    __slots__ = ("_budget", "_sensitive")

    def __init__(self, sensitive: _SensitiveFields, budget: int) -> None:
        self._sensitive = sensitive
        self._budget = budget

    def copy(self, value: Any, shape: Shape | None, name: str, depth: int) -> Any:
        if shape and shape in self._sensitive.marked:
            return self._charge(MASK)
        if isinstance(value, str):
            if shape or len(value) > _SHORT or _NEEDS_A_SEARCH(value):
                return self._string(value, shape, name, depth)
            self._budget -= len(value) + 3
            return value
        if shape and value is not None and TYPE_NAMES[type(value)] not in shape.types:
            # The value does not fit the schema, so any part of it could be the sensitive one.
            return self._charge(MASK)
        if isinstance(value, dict):
            return self.members(value, shape, name, depth) if depth < _MAX_DEPTH else CUT
        if isinstance(value, list):
            return self._items(value, shape, name, depth) if depth < _MAX_DEPTH else CUT
        if value is None or abs(value) < _MIN_PHONE_NUMBER:
            self._budget -= len(str(value)) + 1
            return value
        if isinstance(value, int) and abs(value) >= _MIN_HUGE_NUMBER:
            return self._charge(CUT)
        digits = str(value).removesuffix(".0")
        self._budget -= len(digits) + 1
        return MASK if digits.isdigit() and private_spans(digits) else value

    def members(
        self, value: dict[str, Any], shape: Shape | None, name: str, depth: int, blank: bool = False
    ) -> dict[str, Any]:
        sensitive = self._sensitive
        copy: dict[str, Any] = {}
        left = len(value)
        self._budget -= 3
        for key, member in value.items():
            if self._budget <= 0:
                copy[CUT] = left
                break
            left -= 1
            key = key[: _KEY_CHARACTERS + MAX_MATCH_LENGTH]
            label, size, private = _read_key(key)
            if label in copy:
                label = f"{label} {len(copy)}"
            self._budget -= size + 2

            if key in _NAMES:
                private = not names_a_thing(value, name)
            if sensitive.names and not private:
                private = sensitive.is_misplaced(key, shape)
            inner = sensitive.member(shape, key) if shape else None
            # A flag such as `include_address` reveals nothing.
            if blank or (private and member is not None and not isinstance(member, bool)):
                copy[label] = self._charge(MASK)
            elif depth or not left:
                copy[label] = self.copy(member, inner, key, depth + 1)
            else:
                # One long argument must not push the later ones out of the record.
                reserved = min(left * _RESERVED_PER_MEMBER, self._budget // 2)
                self._budget -= reserved
                copy[label] = self.copy(member, inner, key, depth + 1)
                self._budget += reserved
        return copy

    def _items(self, value: list[Any], shape: Shape | None, name: str, depth: int) -> list[Any]:
        copy = []
        self._budget -= 3
        for index, item in enumerate(value):
            if self._budget <= 0:
                copy.append(CUT)
                break
            inner = self._sensitive.relevant(shape.item(index)) if shape else None
            copy.append(self.copy(item, inner, name, depth + 1))
        return copy

    def _string(self, text: str, shape: Shape | None, name: str, depth: int) -> str:
        budget = max(self._budget, _RESERVED_PER_MEMBER)
        head = text[:budget]
        size = len(_encode(head))
        self._budget -= min(size, budget) + 1
        # If this text should be a structure but cannot be parsed, any part may be sensitive.
        unreadable = shape is not None and (depth == 0 or "string" not in shape.types)
        if _OPENS_JSON.match(head):
            try:
                parsed = jsontext.loads(head)
            except jsontext.BadJson:
                unreadable = bool(shape or self._sensitive.names)
            else:
                masked = _MaskedCopier(self._sensitive, budget).copy(parsed, shape, name, depth + 1)
                if masked != parsed:
                    return _encode(masked).decode()
                unreadable = False
        if unreadable:
            return MASK
        return _masked_head(text, len(head) if size <= budget else len(head) * budget // size)

    def _charge(self, text: str) -> str:
        self._budget -= len(text) + 3
        return text


@lru_cache(maxsize=4096)
def _read_key(key: str) -> tuple[str, int, bool]:
    """The key as it is stored, the bytes that takes, and whether its value is private."""
    label = _masked_head(key, _KEY_CHARACTERS)
    return label, len(_encode(label)), is_sensitive(key)


def _masked_head(text: str, length: int) -> str:
    """The first `length` characters, masked. A value that crosses the cut is matched whole."""
    spans = private_spans(text[: length + MAX_MATCH_LENGTH])
    if not spans and len(text) <= length:
        return text
    pieces: list[str] = []
    position = 0
    for start, end in spans:
        if start >= length:
            break
        if start > position or not pieces:
            pieces += [text[position:start], MASK]
        position = max(position, end)
    pieces.append(text[position:length])
    return "".join(pieces) + (CUT if len(text) > length else "")
