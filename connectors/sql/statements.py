"""Finding a query's `:name` placeholders, and turning them into a server's own parameters."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from connectors.sql.parameters import Format, Parameter

_PLAIN_QUOTES = r"""'[^']*'|"[^"]*" """
# For each dialect, its comments and its quoted text.
_SYNTAX = {
    "postgresql": (
        r"--[^\n]*|/\*(?:/\*.*?\*/|(?!\*/).)*+\*/",
        r"[eE]'(?:[^'\\]|\\.|'')*+'|(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag)|" + _PLAIN_QUOTES,
    ),
    "mysql": (
        r"(?:--(?=\s|$)|\#)[^\n]*|/\*.*?\*/",
        r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|`[^`]*`""",
    ),
    "sqlite": (r"--[^\n]*|/\*.*?\*/", r"`[^`]*`|\[[^\]]*\]|" + _PLAIN_QUOTES),
}
_TOKEN = r"""
      (?P<blank> \s+ | %s ) | %s
    | (?P<negated> NOT\s+ )? IN \s* \( \s* :(?P<listed> [^\W\d]\w* ) \s* \)
    | (?<![:\w]) :(?P<name> [^\W\d]\w* )
      (?= (?P<cast> ::\w+(?:\[\])? )? (?P<tested> \s+ IS \s+ (?:NOT\s+)? NULL\b )? )
    | (?P<word> \w[\w$]* ) | (?P<end> ; ) | (?P<unclosed> ['"] | /\* ) | .
"""
# Each would change the transaction or the connection, which later calls share.
_SESSION_VERBS = re.compile(
    "begin|start|commit|end|rollback|abort|savepoint|release|xa|set|reset|use|lock|unlock"
    "|prepare|execute|deallocate|discard|listen|copy|pragma|attach|detach|vacuum"
)
# After one of these, `:name IS NULL` tests the value alone. In `data -> :name IS NULL` it does not.
_BEFORE_A_CONDITION = frozenset(("(", ",", "select", "where", "having", "on", "when", "and", "or"))
_NULL_FUNCTIONS = ("coalesce", "ifnull")
# No server takes `IN ()` but SQLite, and `NOT IN (NULL)` is never true.
_EMPTY_LIST = {
    "postgresql": ("= ANY('{}')", "<> ALL('{}')"),
    "mysql": ("IN (SELECT 1 FROM DUAL WHERE 0)", "NOT IN (SELECT 1 FROM DUAL WHERE 0)"),
    "sqlite": ("IN ()", "NOT IN ()"),
}

# The most parameters that the PostgreSQL and MySQL protocols allow.
MAX_VALUES = 65_535


@dataclass(frozen=True, slots=True)
class Placeholder:
    name: str
    # Whether it is all that stands in `IN (…)`, where a list gives one parameter for each item.
    listed: bool = False
    negated: bool = False
    # Whether only its being null matters here, as in `:name IS NULL`.
    null_test: bool = False
    # Whether the query decodes the Base64 itself.
    decoded: bool = False


@dataclass(frozen=True)
class Statement:
    dialect: str
    verb: str
    parts: tuple[str | Placeholder, ...]
    # The names for which the query says what to do with a null.
    nullable: frozenset[str]

    @property
    def names(self) -> list[str]:
        return [part.name for part in self.parts if isinstance(part, Placeholder)]

    def bind(
        self, arguments: Mapping[str, Any], formats: Mapping[str, Format]
    ) -> tuple[str, list[Parameter]]:
        """The text to prepare, which holds nothing of any argument, and the values to bind."""
        values: list[Parameter] = []
        numbered: dict[Placeholder, str] = {}

        def mark(slot: Placeholder, value: Any) -> str:
            if len(values) == MAX_VALUES:
                raise OverflowError(f"a statement takes at most {MAX_VALUES} values")
            values.append(
                Parameter(slot.name, value, None if slot.decoded else formats.get(slot.name))
            )
            return f"${len(values)}" if self.dialect == "postgresql" else "?"

        def fill(slot: Placeholder) -> str:
            value = arguments[slot.name]
            if slot.null_test:  # PostgreSQL could not infer a type for a parameter here.
                return "NULL" if value is None else "TRUE"
            if not slot.listed:
                return mark(slot, value)
            if value == []:
                return _EMPTY_LIST[self.dialect][slot.negated]
            items = value if isinstance(value, list) else [value]
            return f"{'NOT ' * slot.negated}IN ({', '.join(mark(slot, item) for item in items)})"

        text = []
        for part in self.parts:
            if isinstance(part, str):
                text.append(part)
            elif self.dialect == "postgresql":
                # Each name gets one number, so that PostgreSQL sees two uses as the same
                # expression.
                text.append(numbered.get(part) or numbered.setdefault(part, fill(part)))
            else:
                text.append(fill(part))
        return "".join(text), values


@lru_cache(4096)
def parse(query: str, dialect: str) -> Statement:
    parts: list[str | Placeholder] = []
    verb, start, end = "", 0, None
    nullable, before = set(), ("", "")
    for token in re.finditer(_TOKEN % _SYNTAX[dialect], query, re.I | re.S | re.X):
        if token["blank"]:
            continue
        if end is not None:
            raise ValueError("Give one statement only.")
        if token["unclosed"]:
            raise ValueError("A quotation or a comment is never closed.")
        if token["end"]:
            end = token.start()
        elif name := token["name"] or token["listed"]:
            function = before[0] if before[1] == "(" else ""
            tested = bool(token["tested"]) and before[1] in _BEFORE_A_CONDITION
            if tested or function in _NULL_FUNCTIONS:
                nullable.add(name)
            slot = Placeholder(
                name,
                listed=bool(token["listed"]),
                negated=bool(token["negated"]),
                null_test=tested and not token["cast"],
                decoded=function == "from_base64",
            )
            parts += query[start : token.start()], slot
            start = token.end()
        verb = verb or (token["word"] or "").lower()
        before = before[1], token[0].lower()
    if not verb:
        raise ValueError("Give a statement.")
    if _SESSION_VERBS.fullmatch(verb):
        raise ValueError(f"{verb.upper()} cannot be a query: the gateway manages the connection.")
    return Statement(dialect, verb, (*parts, query[start:end]), frozenset(nullable))


def placeholders(query: str) -> dict[str, bool]:
    """Whether each name is nullable, for those that every dialect able to read the query finds.

    A capability is checked apart from its connector, whose URL may be known only to the server.
    """
    readings, errors = [], []
    for dialect in _SYNTAX:
        try:
            readings.append(parse(query, dialect))
        except ValueError as error:
            errors.append(error)
    if not readings:
        raise errors[0]
    shared = set.intersection(*(set(reading.names) for reading in readings))
    return {name: name in readings[0].nullable for name in readings[0].names if name in shared}
