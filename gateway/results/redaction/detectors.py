"""Finding and replacing in text the kinds of value, and the fields, that rules hide."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from audit import sensitive_patterns as patterns
from audit.sensitive_names import STEMS, is_of_kind
from connectors.files import FILE_PREFIX
from gateway.results.redaction import fields
from runtime.spelling import fold
from runtime.textsearch import Span

if TYPE_CHECKING:  # The benchmark loads this module without Django.
    from gateway.outcomes import Handling

MARK = "[redacted]"
# A span to hide, and what takes its place.
Edit = tuple[int, int, str]
# It looks for matches from `start` to `end`. A value that it finds may go on until `stop`.
Detector = Callable[[str, int, int, int], Iterable[Edit]]

# A shorter text is searched whole.
_LONG_TEXT = 2000
# This one character goes between texts that are searched together.
_BETWEEN = "\n"
_PAGING = re.compile(r"(?:page|paging|pagination|next|continuation|cursor)(?:token|key)$")
_ANY_LABEL = re.compile(rf"(?<![\w-])(?P<name>[\w-]++){fields.LABEL_END}")
_SPOKEN_LABEL = re.compile(patterns.SPOKEN_LABEL)
_UNICODE_ESCAPE = re.compile(r"\\{1,8}+u([0-9A-Fa-f]{4})")
_FULL_WIDTH = dict(zip("０１２３４５６７８９：", "0123456789:", strict=True))
_OWN_REFERENCE = re.compile(rf"{FILE_PREFIX}[0-9a-f]{{32}}\b")
_UUID = re.compile(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_BEFORE_JSON_NUMBER = re.compile(r'(?:(\\*")\s*:|[\[,])(?:\s|\\++[nrt])*+(-?)\Z')
_AFTER_JSON_NUMBER = re.compile(r"(\.0)?(?:\s|\\++[nrt]){0,64}+[,\]}]")
_OPENS_JSON = re.compile(r'[\s\ufeff"\\]{0,64}+[{\[]')
# The last word or number of a text, which more text could make into a value.
_LAST_WORD = re.compile(r"""[^\s",;<>{}\[\]，。；]*+""")
_LAST_NUMBER = re.compile(r"[ ().-]{0,2}+\d(?:[ ().-]{0,2}+\d)*+\(?\+?")


class Hint(NamedTuple):
    """What a text has wherever a detector can match. The match ends within `reach` of it."""

    reach: int
    marks: tuple[str, ...] = ()
    # Parts of folded names, and whether they count only where a label's sign follows.
    stems: tuple[str, ...] = ()
    labels_only: bool = True
    digits: bool = False
    # Whether a mark counts only in a URL that names a user.
    before_user: bool = False


class Detectors:
    def __init__(self, kinds: frozenset[str], names: frozenset[str]) -> None:
        self._kinds, self._fields = kinds, frozenset(map(fold, names))
        self._named_kinds = sorted(kinds & STEMS.keys())
        self.hides = lru_cache(maxsize=4096)(self._hides)
        spellings = "|".join("[ _.-]{0,2}+".join(map(re.escape, one)) for one in self._fields)
        field_name = f"(?i)(?<![a-z0-9])(?<![a-z0-9]_)(?:{spellings})"
        self._field_name = re.compile(f"{field_name}(?!_?[a-z0-9])")
        self._field_label = re.compile(rf"{field_name}[_)]{{0,2}}{fields.LABEL_END}")
        self._field_reach = 2 * max(map(len, self._fields), default=0) + 32
        self._detectors = list(self._chosen())

    def is_field(self, name: str) -> bool:
        return fold(name) in self._fields

    def mentions_field(self, text: str, *, as_cell: bool) -> bool:
        """Whether a field's name is in the text: anywhere, or as the whole of a table's cell."""
        if not self._fields:
            return False
        hint = Hint(self._field_reach, stems=tuple(sorted(self._fields)), labels_only=False)
        spans = (span for _, spans in _windows(text, [hint]) for span in spans)
        names = (name for span in spans for name in self._field_name.finditer(text, *span))
        return any(not as_cell or fields.is_whole_cell(name) for name in names)

    def redacted(self, texts: Sequence[str]) -> list[str]:
        edits = self.edits(texts)
        return [applied(text, edits.get(index, ())) for index, text in enumerate(texts)]

    def edits(
        self, texts: Sequence[str], *, tables: bool = True, is_json: bool = False
    ) -> dict[int, list[Edit]]:
        """For the index of each text that has something to hide, its edits in order."""
        views, escaped = texts, {}
        if "\\" in (joined := _BETWEEN.join(texts)) and "\\u" in joined:
            escaped = {n: _Unescaped(text) for n, text in enumerate(texts) if "\\u" in text}
            views = [escaped[n].text if n in escaped else text for n, text in enumerate(texts)]
            joined = _BETWEEN.join(views)
        joined = _plain(joined)
        starts = [0, *accumulate([len(view) + 1 for view in views])]
        found = self._search(joined, starts)
        if tables and (self._fields or self._named_kinds):
            for index in [index for index, view in enumerate(views) if "\n" in view]:
                cells = fields.table_cells(joined, starts[index], starts[index + 1] - 1, self.hides)
                found += ((start, end, MARK) for start, end in cells)
        edits: dict[int, list[Edit]] = {}
        has_references = FILE_PREFIX in joined
        for start, end, mark in _merged(found):
            if has_references and _is_in_reference(joined, start, end):
                continue
            index = bisect_right(starts, start) - 1
            edit = start - starts[index], end - starts[index], mark
            if mark == MARK and end - start < len(views[index]):
                edit = _keeping_json_valid(views[index], edit, is_json)
            edits.setdefault(index, []).append(edit)
        for index in escaped.keys() & edits.keys():
            edits[index] = list(map(escaped[index].original, edits[index]))
        return edits

    def _search(self, text: str, starts: list[int]) -> list[Edit]:
        found: list[Edit] = []
        # Each detector goes on from the end of its last value, so that nothing is read twice.
        done = [0] * len(self._detectors)
        for number, spans in _windows(text, [hint for hint, _ in self._detectors]):
            detect = self._detectors[number][1]
            for start, end in spans:
                while (start := max(start, done[number])) < end:
                    stop = starts[bisect_right(starts, start)] - 1
                    for edit in detect(text, start, min(end, stop), stop):
                        found.append(edit)
                        done[number] = max(done[number], edit[1])
                    start = stop + 1
        return found

    def _chosen(self) -> Iterator[tuple[Hint, Detector]]:
        if "email" in self._kinds:
            yield Hint(1, marks=("@", "%40")), _addresses
        if not self._kinds.isdisjoint(("phone", "card", "national_id")):
            yield Hint(24, digits=True), self._numbers
        if "credential" in self._kinds:
            yield Hint(48, marks=patterns.TOKEN_MARKS), _tokens
            yield Hint(520, marks=("://",), before_user=True), _url_credentials
            yield Hint(16, marks=("d is ", "D is "), stems=("码", "碼", "令")), _spoken_values
        if self._named_kinds:
            stems = tuple(" ".join(STEMS[kind] for kind in self._named_kinds).split())
            yield Hint(32, stems=stems), partial(self._named_values, _ANY_LABEL)
        if self._fields:
            hint = Hint(self._field_reach, stems=tuple(sorted(self._fields)))
            yield hint, partial(self._named_values, self._field_label)

    def _hides(self, name: str) -> bool:
        """A token for the next page is not a credential, and an agent needs it."""
        is_of_a_kind = any(is_of_kind(name, kind) for kind in self._named_kinds)
        return self.is_field(name) or (is_of_a_kind and not _PAGING.search(fold(name)))

    def _hides_label(self, label: re.Match[str]) -> bool:
        """The name may have several words, as `API key` has."""
        start, end = label.span("name")
        if self.hides(label["name"][-200:]):
            return True
        words = label.string[max(end - 32, 0) : end].split(" ")[-3:]
        return label.string[start - 1 : start] == " " and self.hides(" ".join(words))

    def _numbers(self, text: str, start: int, end: int, stop: int) -> Iterator[Edit]:
        if "phone" in self._kinds or "national_id" in self._kinds:
            for match in patterns.PERSONAL_NUMBER.finditer(text, start, end):
                # The middle groups of a UUID can look like a phone number.
                is_id = match.start() >= 9 and _UUID.match(text, match.start() - 9)
                if patterns.kind_of_number(match) in self._kinds and not is_id:
                    yield *match.span(), MARK
        if "card" in self._kinds:
            for match in patterns.CARD.finditer(text, start, end):
                if span := patterns.card_span(match):
                    yield *span, MARK

    def _named_values(
        self, labels: re.Pattern[str], text: str, start: int, end: int, stop: int
    ) -> Iterator[Edit]:
        is_field, position = labels is self._field_label, start
        while position < end and (label := labels.search(text, position, end)):
            position = label.end()
            if is_field or self._hides_label(label):
                first, position, quote = fields.labelled_value(label, stop, flags_too=is_field)
                if first < position:
                    yield first, position, f"{quote}{MARK}{quote}"
        start = text.find("<", max(start - 1, 0), end)
        while 0 <= start < end:
            element, start = fields.ELEMENT.match(text, start, stop), start + 1
            if element and self.hides(element[1]):
                first, start = fields.element_value(
                    element, stop, is_certain=self.is_field(element[1])
                )
                if first < start:
                    yield first, start, MARK
            start = text.find("<", start, end)


def detectors_for(demanded: "Handling") -> Detectors:
    return _detectors(demanded.redact, demanded.redact_fields)


_detectors = lru_cache(maxsize=256)(Detectors)


def applied(text: str, edits: Iterable[Edit]) -> str:
    """An edit that began before the text only removes its part of it."""
    pieces: list[str] = []
    position = 0
    for start, end, mark in edits:
        if start >= position:
            pieces += text[position:start], mark
        position = max(position, end)
    return "".join([*pieces, text[position:]])


def start_of_last_word(text: str) -> int:
    """From here on, the text may be the start of a value that no pattern recognises yet."""
    backwards = text[: -patterns.MAX_MATCH_LENGTH - 1 : -1]
    found = (pattern.match(backwards) for pattern in (_LAST_WORD, _LAST_NUMBER))
    return len(text) - max(match.end() for match in found if match)


def is_own_reference(value: object) -> bool:
    return isinstance(value, str) and bool(_OWN_REFERENCE.fullmatch(value))


def _windows(text: str, hints: list[Hint]) -> Iterable[tuple[int, list[Span]]]:
    if len(text) < _LONG_TEXT:
        return [(number, [(0, len(text))]) for number in range(len(hints))]
    from gateway.results.redaction import windows  # NumPy is large, so it is loaded only here.

    return windows.find(text, hints)


def _addresses(text: str, start: int, end: int, stop: int) -> list[Edit]:
    return [(*match.span(), MARK) for match in patterns.MAIL.finditer(text, start, end)]


def _tokens(text: str, start: int, end: int, stop: int) -> Iterator[Edit]:
    for pattern in (patterns.TOKEN, patterns.PRIVATE_KEY):
        position = start
        while position < end and (match := pattern.search(text, position, end)):
            position = (pattern.match(text, match.start(), stop) or match).end()
            yield match.start(), position, MARK


def _url_credentials(text: str, start: int, end: int, stop: int) -> Iterator[Edit]:
    for match in patterns.URL_CREDENTIALS.finditer(text, start, end):
        yield *match.span(1), MARK


def _spoken_values(text: str, start: int, end: int, stop: int) -> Iterator[Edit]:
    while start < end and (label := _SPOKEN_LABEL.search(text, start, end)):
        start = fields.end_of_line(text, label.end(), stop)
        if start > label.end():
            yield label.end(), start, MARK


def _merged(edits: list[Edit]) -> list[Edit]:
    """Overlapping edits become one, with the replacement of the first and longest."""
    result: list[Edit] = []
    for edit in sorted(edits):
        if not result or edit[0] >= (last := result[-1])[1]:
            result.append(edit)
        elif edit[1] >= last[1]:
            is_outer = edit[0] == last[0] and (edit[1] > last[1] or last[2] == MARK)
            result[-1] = last[0], edit[1], edit[2] if is_outer else last[2]
    return result


def _is_in_reference(text: str, start: int, end: int) -> bool:
    length = len(FILE_PREFIX) + 32
    found = _OWN_REFERENCE.search(text, max(end - length, 0), start + length + 1)
    return found is not None and found.start() <= start and end <= found.end()


def _keeping_json_valid(text: str, edit: Edit, is_json: bool) -> Edit:
    """A number in JSON becomes a string. In an array it becomes null, which is valid anywhere."""
    start, end, _ = edit
    after = text[start].isdigit() and _AFTER_JSON_NUMBER.match(text, end)
    if not (after and text[start:end].isdigit() and (is_json or _OPENS_JSON.match(text))):
        return edit
    if not (before := _BEFORE_JSON_NUMBER.search(text, max(start - 64, 0), start)):
        return edit
    mark = f"{before[1]}{MARK}{before[1]}" if before[1] else "null"
    return before.start(2), max(end, after.end(1)), mark


def _plain(text: str) -> str:
    """Without the escapes and the wide characters that hide a value's edges, at the same length."""
    if "\\" in text:
        text = text.replace("\\n", "\\ ").replace("\\r", "\\ ").replace("\\t", "\\ ")
    for wide, narrow in () if text.isascii() else _FULL_WIDTH.items():
        text = text.replace(wide, narrow)
    return text


class _Unescaped:
    """A text with its `\\uXXXX` escapes undone, which can map an edit back."""

    def __init__(self, text: str) -> None:
        # Where each escape ends in the new text, and how much shorter that text is by then.
        self._ends, self._lost = [0], [0]
        self.text = _UNICODE_ESCAPE.sub(self._character, text)

    def original(self, edit: Edit) -> Edit:
        start, end = (at + self._lost[bisect_right(self._ends, at) - 1] for at in edit[:2])
        return start, end, edit[2]

    def _character(self, escape: re.Match[str]) -> str:
        character = chr(int(escape[1], 16))
        if character in '"\\':
            character = escape[0][:-5] * (1 + (character == "\\")) + character.strip("\\")
        self._lost.append(self._lost[-1] + len(escape[0]) - len(character))
        self._ends.append(escape.end() - self._lost[-1])
        return character
