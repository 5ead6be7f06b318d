"""Reading and writing YAML as JSON data, with the scalar rules of YAML 1.2.

Values are built here from libyaml's events, because the stock loaders read `no` and `012` as
something else, let a repeated key win, and expand aliases and nesting without limit.
"""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any, Self

import yaml
from django.conf import settings
from yaml import AliasEvent, CollectionEndEvent, MappingStartEvent, NodeEvent, ScalarEvent
from yaml.reader import ReaderError

from runtime.errors import ConfigError, ConfigErrors, Place
from runtime.translation import gettext as _

MERGE = "<<"
TEXT_TAG = "tag:yaml.org,2002:str"
# Some tools write the tag of every value. These say nothing that JSON cannot.
_VALUE_TAGS = {
    f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float", "map", "seq")
}
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
# YAML 1.2's numbers, except forms such as 012 and +4420, which would lose a character as numbers.
_INTEGER = re.compile(r"-?(0|[1-9][0-9]*)|0o[0-7]+|0x[0-9a-fA-F]+")
_FLOAT = re.compile(r"-?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
# Numbers in YAML 1.2 only. A YAML 1.1 tool, such as PyYAML, writes such text without quotes.
_AMBIGUOUS = re.compile(r"-?[0-9]+[eE][-+]?[0-9]+|-?[0-9.]+[eE][0-9]+|0o[0-7]+")
# These keys hold a mapping of texts, and the next ones hold a text or a list of texts.
_TEXT_MAPS = ("env", "headers", "token_fields")
_TEXT_KEYS = frozenset({
    "name", "description", "title", "pattern", "required", "connector", "tool", "operation",
    "secret", "username", "client_id", "command",
})  # fmt: skip
# Text that a tool of either version may read as a number or a boolean.
_NEEDS_QUOTES = re.compile(
    r"[-+]?\.?[0-9][0-9._]*([eE][-+]?[0-9]+)?|[-+]?0[box][0-9a-fA-F_]+|[yYnN]"
)
_FENCE = re.compile(r"(?m)^(```|~~~)")
# Many API descriptions are written for YAML 1.1, where these flags may be `yes` or `no`.
_FLAGS = ("required", "nullable", "deprecated", "readOnly", "writeOnly", "explode", "uniqueItems")
_OLD_BOOLEANS = {"yes": True, "on": True, "no": False, "off": False}


class BadText(ConfigError):
    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line

    @classmethod
    def at(cls, message: str, text: str, position: int) -> Self:
        return cls(message, text.count("\n", 0, position) + 1)


Warn = Callable[[BadText], None]


def fence_error(text: str) -> BadText | None:
    """For text that cannot be parsed: the error, if it was copied with a Markdown code fence."""
    if fence := _FENCE.search(text):
        message = _("This is a Markdown code fence. Keep only what is between the two fences.")
        return BadText.at(message, text, fence.start())
    return None


def loads(text: str, warn: Warn | None = None) -> Any:
    """The one document in `text`. Raises `BadText`, or `ConfigErrors` holding several.

    With `warn`, the text is someone else's, and what common tools accept is only reported.
    """
    reader = _Reader(text, warn=warn)
    document = reader.document()
    if reader.errors:
        raise ConfigErrors(reader.errors)
    return document


def lines(text: str) -> dict[Place, int]:
    """The line of each key and item, as far as the text can be read."""
    reader = _Reader(text, with_lines=True)
    try:
        reader.document()
    except BadText as error:
        reader.lines[()] = error.line
    return reader.lines


def dumps(document: Any) -> bytes:
    """UTF-8 that `loads` reads back as `document`."""
    return yaml.dump(
        document,
        Dumper=_Dumper,
        encoding="utf-8",
        allow_unicode=True,
        sort_keys=False,
        default_flow_style=None,
        width=100,
    )


class _Dumper(yaml.CSafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        quoted = _NEEDS_QUOTES.fullmatch(text) or not text.isprintable()
        return self.represent_scalar(TEXT_TAG, text, '"' if quoted else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def _holds_text(place: Place) -> bool:
    *_, parent, key = "", "", *place
    return parent in _TEXT_MAPS or (parent if isinstance(key, int) else key) in _TEXT_KEYS


def _plain_value(text: str) -> Any:
    """What a scalar without quotes stands for. Raises ValueError for a number out of range."""
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text, 0)
    if not _FLOAT.fullmatch(text):
        return text
    if math.isinf(number := float(text)):
        raise ValueError(text)
    return number


class _Reader:
    def __init__(self, text: str, *, with_lines: bool = False, warn: Warn | None = None) -> None:
        self.errors: list[ConfigError] = []
        self.lines: dict[Place, int] = {}
        self._text, self._warn = text, warn
        # The text of each number that may have been meant as text.
        self._ambiguous: dict[Place, str] = {}
        self._with_lines = with_lines
        self._events: Iterator[Any] = yaml.parse(text, yaml.CSafeLoader)
        # Each anchor's value, with the size and the depth that an alias to it adds.
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._bytes_left: int = settings.REACH_MAX_MANIFEST_BYTES
        self._max_depth: int = settings.REACH_MAX_DEPTH
        self._deepest = 0

    def document(self) -> Any:
        document = None
        try:
            for root in (event for event in self._events if isinstance(event, NodeEvent)):
                if document is not None and getattr(root, "value", None) != "":
                    advice = _("A file holds one manifest. Move this one to another file.")
                    self._fault(root, advice, "Only the first document is read.")
                    break
                self.lines.setdefault((), _line(root))
                document = self._value(root, ()) if document is None else document
        except yaml.MarkedYAMLError as error:
            raise fence_error(self._text) or _syntax_error(error, self._text) from None
        except ReaderError as error:
            line = self._text.partition(chr(error.character))[0].count("\n") + 1
            advice = _("Remove it, and check that the file is saved as UTF-8.")
            raise BadText(
                _("U+%(code)s is not text. %(advice)s")
                % {"code": f"{error.character:04X}", "advice": advice},
                line,
            ) from None
        return document

    def _value(self, event: Any, place: Place) -> Any:
        depth = len(place)
        if isinstance(event, AliasEvent):
            if event.anchor not in self._anchors:
                raise _error_at(
                    event,
                    _(
                        "*%(name)s needs an anchor &%(name)s that ends before it. "
                        "If it is a pattern, put it in quotes."
                    )
                    % {"name": event.anchor},
                )
            value, size, height = self._anchors[event.anchor]
            self._check_limits(event, size, depth + height)
            return value
        if event.tag not in (None, "!", TEXT_TAG, *_VALUE_TAGS):
            advice = _("Remove the tag, or quote text that starts with '!'.")
            self._fault(event, advice, f"The tag {event.tag} is ignored.")
        bytes_left, deepest, self._deepest = self._bytes_left, self._deepest, depth
        if isinstance(event, ScalarEvent):
            self._check_limits(event, len(event.value.encode()) + 2, depth)
            value = self._scalar(event, place)
        else:
            self._check_limits(event, 2, depth)
            read = self._mapping if isinstance(event, MappingStartEvent) else self._sequence
            value = read(place)
        if event.anchor:
            self._anchors[event.anchor] = (
                value,
                bytes_left - self._bytes_left,
                self._deepest - depth,
            )
        self._deepest = max(deepest, self._deepest)
        return value

    def _members(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), CollectionEndEvent):
            yield event

    def _sequence(self, place: Place) -> list[Any]:
        return [self._member(e, e, (*place, index)) for index, e in enumerate(self._members())]

    def _mapping(self, place: Place) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        seen: dict[str, int] = {}
        for key in self._members():
            if not isinstance(key, ScalarEvent):
                advice = _("A key is plain text. Put text that starts with '{' in quotes.")
                self._fault(key, advice, "This key is not plain text, and is read as text.")
                name = str(self._value(key, (*place, "")))
                key = ScalarEvent(None, None, (True, False), name, key.start_mark, key.end_mark)
            self._check_limits(key, size := len(key.value.encode()) + 2, len(place))
            if key.anchor:
                self._anchors[key.anchor] = key.value, size, 0
            if key.value in seen and not (self._warn and key.value == MERGE):
                message = _("'%(key)s' is repeated; it is on line %(line)s too.") % {
                    "key": key.value,
                    "line": seen[key.value],
                }
                self._fault(
                    key,
                    _("%(fault)s Keep one.") % {"fault": message},
                    _("%(fault)s The last one is used.") % {"fault": message},
                )
            seen.setdefault(key.value, _line(key))
            value = self._member(key, next(self._events), (*place, key.value))
            if key.value != MERGE or key.style:
                mapping[key.value] = value
                continue
            for merged in value if isinstance(value, list) else [value]:
                if not isinstance(merged, dict):
                    raise _error_at(
                        key, _("'%(key)s' takes a mapping, or a list of mappings.") % {"key": MERGE}
                    )
                mapping |= {name: merged[name] for name in merged if name not in mapping}
        if self._ambiguous and mapping.get("type") in ("string", ["string", "null"]):
            self._restore_text(mapping, place)
        return mapping

    def _restore_text(self, schema: dict[str, Any], place: Place) -> None:
        """In the schema of a string, an ambiguous number is text."""
        for key in schema.keys() & {"const", "default", "enum", "examples"}:
            schema[key] = value = self._ambiguous.get((*place, key), schema[key])
            if isinstance(value, list):
                schema[key] = [
                    self._ambiguous.get((*place, key, i), v) for i, v in enumerate(value)
                ]

    def _scalar(self, event: Any, place: Place) -> Any:
        text = event.value
        if (event.style or event.tag) and event.tag not in _VALUE_TAGS:
            return text
        if place[-3:-1] == ("imported", "digests"):
            # Release 0.1.0 wrote 01289456 without quotes, and a YAML 1.2 tool drops its zero.
            return text.zfill(8) if text.isdecimal() else text
        if self._warn and place and place[-1] in _FLAGS and text.lower() in _OLD_BOOLEANS:
            return _OLD_BOOLEANS[text.lower()]
        if _AMBIGUOUS.fullmatch(text):
            # No usable number has an exponent of four digits, but a hexadecimal id may.
            if re.search("[eE][0-9]{4}", text) or _holds_text(place):
                return text
            self._ambiguous[place] = text
        try:
            return _plain_value(text)
        except ValueError:
            advice = _("This number is too large. If it is text, put it in quotes.")
            self._fault(event, advice, "This number is too large, and is read as text.")
            return text

    def _fault(self, event: Any, error: str, warning: str) -> None:
        if self._warn:
            self._warn(_error_at(event, warning))
        else:
            self.errors.append(_error_at(event, error))

    def _member(self, start: Any, event: Any, place: Place) -> Any:
        if self._with_lines:
            self.lines[place] = _line(start)
        return self._value(event, place)

    def _check_limits(self, event: Any, size: int, depth: int) -> None:
        self._bytes_left -= size
        self._deepest = max(self._deepest, depth)
        if self._bytes_left < 0:
            raise _error_at(event, f"With its aliases expanded, this {too_large()}")
        if depth > self._max_depth:
            raise _error_at(
                event,
                _("This is nested more than %(limit)s levels deep.") % {"limit": self._max_depth},
            )


def too_large() -> str:
    limit = settings.REACH_MAX_MANIFEST_BYTES
    return f"manifest is over {limit:,} bytes. Split it, or raise REACH_MAX_MANIFEST_BYTES."


def _syntax_error(error: Any, text: str) -> BadText:
    mark = error.problem_mark or error.context_mark
    context = (
        f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
    )
    if text[mark.index : mark.index + 1] == "\t":
        fix = _("Use spaces, not tabs.")
    elif "\xa0" in text:
        fix = _("The file holds no-break spaces, as pasted text can. Use ordinary spaces.")
    else:
        fix = _("Check the indentation, and quote text that holds ': ' or starts with a symbol.")
    return BadText(
        _("This is not valid YAML: %(problem)s%(context)s. %(fix)s")
        % {"problem": error.problem, "context": context, "fix": fix},
        mark.line + 1,
    )


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _error_at(event: Any, message: str) -> BadText:
    return BadText(message, _line(event))
