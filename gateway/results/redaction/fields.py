"""Where a named field's value is in text: after a label, in an XML element, or in a column.

Nothing here needs the text to be whole or valid, so it serves JSON that was cut, and a file that
is read a piece at a time. No value goes past `stop`.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache

from runtime.textsearch import Span

# What follows a name: perhaps the end of its quotes or its Markdown, and then a sign.
LABEL_END = r"""\]?(?P<quote>\\{0,15}+["'])?\*{0,2}+\s{0,32}+(?P<sign>[:=])(?:\*\*)?"""
ELEMENT = re.compile(r"<(?:[\w.-]{1,64}+:)?([\w.-]{1,200}+)(?:\s[^<>]{0,512}+)?(?<!/)>")

# An escaped line break has become a backslash and a space.
_SPACE = re.compile(r"(?:\s|\\++ )*+")
_QUOTE = re.compile(r"""(\\{0,15}+)(["'])""")
# A label may be inside a JSON string, whose end also ends the value.
_STRING_END = r'\\{0,15}+"\s{0,64}+[,}\]]'
_AT_STRING_END = re.compile(_STRING_END)
_IN_QUERY = re.compile(rf'(?:[^&\s"\\]++|(?!{_STRING_END}|\\ )["\\])*+')
_LINE = rf'(?:[^\r\n"\\]++|(?!{_STRING_END}|\\{{1,8}}+ (?![ -]))["\\])*+'
_IN_LINE = re.compile(_LINE)
_SCALAR = re.compile(r"""-?\d[\d.eE+-]*+(?=\s*+(?:[,}\]\\]|\Z))""")
_EMPTY = re.compile(r"(?:null|None)(?=\s*+[,}\]\\])")
_FLAG = re.compile(r"(?:[tT]rue|[fF]alse)(?=\s*+[,}\]\\])")
_BRACKET_OR_QUOTE = re.compile(rf"[\[\]{{}}]|{_QUOTE.pattern}")
_ELEMENT_TEXT = re.compile(r"[^<]*+")
_INDENT = re.compile(r"[ \t-]*+")
_MARKDOWN_RULE = re.compile(r"\n[ |:]{0,8}+-[-: ]*+\|")
_DELIMITERS = ",\t;|"
_LONGEST_NAME = 100
# Past this many columns to hide, whole rows are hidden.
_MAX_COLUMNS = 50
_MAX_HEADER = 256 * 1024


def labelled_value(label: re.Match[str], stop: int, *, flags_too: bool) -> tuple[int, int, str]:
    """The value's start and end, and the quote that its replacement needs to keep JSON valid."""
    text, quote = label.string, label["quote"] or ""
    start = _end(_SPACE, text, label.end(), stop)
    if not quote and _AT_STRING_END.match(text, start, stop):
        return start, start, ""
    if opening := _QUOTE.match(text, start, stop):
        return opening.end(), _end_of_string(opening, stop), ""
    if text.startswith(("{", "["), start, stop):
        return start, _closing(text, start, stop), quote
    if quote and _EMPTY.match(text, start, stop):
        return start, start, ""
    if quote and (flag := _FLAG.match(text, start, stop)):
        return start, flag.end() if flags_too else start, quote
    if quote and (number := _SCALAR.match(text, start, stop)):
        return *number.span(), quote
    if label["sign"] == "=" and start == label.end():
        return start, _end(_IN_QUERY, text, start, stop), ""
    return start, _end_of_block(text, label.start(), start, stop), ""


def element_value(element: re.Match[str], stop: int, *, is_certain: bool) -> Span:
    """Unless the name `is_certain`, an element that is not closed is a placeholder in prose."""
    text, start = element.string, element.end()
    closing = "</" + element[0][1:-1].split()[0]
    if not is_certain:
        end = _end(_ELEMENT_TEXT, text, start, stop)
        is_value = text.startswith((closing, "<![CDATA["), end, stop)
        if not is_value:
            return start, end if end == stop and " " not in text[start : start + 32] else start
    end = text.find(closing + ">", start, stop)
    return start, stop if end < 0 else end


def end_of_line(text: str, start: int, stop: int) -> int:
    return _end(_IN_LINE, text, start, stop)


def is_whole_cell(name: re.Match[str]) -> bool:
    text, (start, end) = name.string, name.span()
    edges = text[max(start - 4, 0) : start].rstrip(' "')[-1:], text[end : end + 4].lstrip(' "')[:1]
    return all(edge in f"{_DELIMITERS}\r\n" for edge in edges)


class Table:
    """The columns to hide in CSV or in a table like it, going by its first line."""

    def __init__(self, delimiter: str, columns: tuple[int, ...]) -> None:
        self._row = _row_pattern(delimiter, columns if len(columns) <= _MAX_COLUMNS else ())

    @classmethod
    def under(cls, header: str, hides: Callable[[str], bool]) -> "Table | None":
        delimiter = max(_DELIMITERS, key=header.count)
        names = re.findall(
            f"({_cell(delimiter)})(?:{re.escape(delimiter)}|$)", header.replace("\r", "")
        )
        columns = tuple(
            number
            for number, name in enumerate(names)
            if 0 < len(name.strip()) <= _LONGEST_NAME and hides(name.strip(' "*`\ufeff'))
        )
        return cls(delimiter, columns) if columns else None

    @classmethod
    def opening(
        cls, text: str, start: int, stop: int, hides: Callable[[str], bool]
    ) -> "tuple[Table | None, int]":
        """The table that the text begins with, if it hides a column, and where its rows begin."""
        first = text.find("\n", start, min(stop, start + _MAX_HEADER))
        header, second = text[start : max(first, start)], text[first : min(first + 4096, stop)]
        if header[:1] in "{[<" or _MARKDOWN_RULE.match(second):
            return None, start
        shares_delimiter = any(one in header and one in second for one in _DELIMITERS)
        is_table = shares_delimiter or " " not in header
        table = cls.under(header, hides) if is_table else None
        return table, first + 1 if table else start

    def rows(self, text: str, start: int, stop: int) -> Iterator[tuple[int, list[Span]]]:
        """Yield the end of each row, and its cells to hide."""
        for row in self._row.finditer(text, start, stop):
            yield row.end(), [cell for cell in row.regs[1:] if cell[0] < cell[1]]


def table_cells(text: str, start: int, stop: int, hides: Callable[[str], bool]) -> Iterator[Span]:
    """In a text that begins with a table's header, or that holds Markdown tables."""
    table, position = Table.opening(text, start, stop, hides)
    for _, cells in table.rows(text, position, stop) if table else ():
        yield from cells
    position = start if text.find("|", start, stop) >= 0 else stop
    while rule := _MARKDOWN_RULE.search(text, position, stop):
        header = text[max(text.rfind("\n", start, rule.start()) + 1, start) : rule.start()]
        position = rule.end()
        if table := Table.under(header[:_MAX_HEADER], hides):
            for end, cells in table.rows(text, text.find("\n", position) + 1 or stop, stop):
                if text.find("|", position, end) < 0:
                    break
                position = end - 1
                yield from cells


def _cell(delimiter: str) -> str:
    """Markdown has no quoted cells, so a quote there may be left open."""
    within = r'[^"\n]' if delimiter == "|" else '[^"]'
    return rf'(?: *+"(?:{within}++|"")*+"?)?+[^{re.escape(delimiter)}\r\n]*+'


@lru_cache(maxsize=256)
def _row_pattern(delimiter: str, columns: tuple[int, ...]) -> re.Pattern[str]:
    """It has a group for each of the columns, or with no columns, one for the whole row."""
    cell, after = _cell(delimiter), re.escape(delimiter)
    rest = f"{cell}(?:{after}{cell})*+"
    groups = "".join(
        f"(?:{cell}{after}?){{{column - before - 1}}}+({cell}){after}?"
        for before, column in zip((-1, *columns), columns, strict=False)
    )
    return re.compile((groups + rest if columns else f"({rest})") + r"(?:\r?\n|\r|\Z)")


def _end(pattern: re.Pattern[str], text: str, start: int, stop: int) -> int:
    return found.end() if (found := pattern.match(text, start, stop)) else start


def _end_of_string(opening: re.Match[str], stop: int) -> int:
    return _end(_string(len(opening[1]), opening[2]), opening.string, opening.end(), stop)


@lru_cache(maxsize=32)
def _string(escapes: int, quote: str) -> re.Pattern[str]:
    """The content of a string whose quotes have this many backslashes, as in nested JSON."""
    backslash, closing = rf"\\{{{2 * escapes + 2}}}", rf"\\{{{escapes}}}{quote}"
    return re.compile(rf"(?:[^\\{quote}]++|{backslash}|(?!{closing})(?:\\++.?|.))*+", re.DOTALL)


def _closing(text: str, position: int, stop: int) -> int:
    """The end of the object or the array that begins here."""
    depth = 0
    while mark := _BRACKET_OR_QUOTE.search(text, position, stop):
        position = mark.end()
        if mark[2]:
            position = _end_of_string(mark, stop) + len(mark[0])
        elif (depth := depth + (1 if mark[0] in "[{" else -1)) == 0:
            return position
    return stop


def _end_of_block(text: str, name: int, start: int, stop: int) -> int:
    """The end of the line, and of those after it that belong to the same key, as in YAML."""
    line = text.rfind("\n", max(name - 200, 0), name) + 1
    indent = _end(_INDENT, text, line, name) - line
    return _end(_block(min(indent, 200)), text, start, stop)


@lru_cache(maxsize=256)
def _block(indent: int) -> re.Pattern[str]:
    deeper = rf"[ \t]{{{indent + 1}}}|[ \t]{{{indent}}}- "
    return re.compile(rf"{_LINE}(?:[\r\n]++(?:{deeper}){_LINE})*+")
