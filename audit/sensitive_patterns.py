"""Finding secrets and personal data in text, in linear time.

The log masks all that these patterns find. A rule's `redact` chooses among them.
"""

import re
from collections.abc import Iterator

from audit.sensitive_names import is_credential_name, is_sensitive
from runtime.textsearch import Span

# Every pattern recognises its value within this many characters of the value's start.
MAX_MATCH_LENGTH = 320

# Each hint is many times faster than the patterns that it guards, and most strings fail it.
_TOKEN_HINT = re.compile(r"_|k-|xox|eyJ|AKIA|AIza|earer|EARER|Basic ")
_NUMBER_HINT = re.compile(r"[0-9０-９](?:[ ().-]{0,2}+\d){8}")
_LABEL_HINT = re.compile(r"[=:：码碼令]|d is ")
# Text in which this finds nothing has no private span.
ANY_HINT = "|".join(
    [r"[@\0\\]|%40|-----", _TOKEN_HINT.pattern, _NUMBER_HINT.pattern, _LABEL_HINT.pattern]
)

MAIL = re.compile(
    r"(?:(?<![A-Za-zÀ-ɏ0-9._+'-])[A-Za-zÀ-ɏ0-9._+'-]++|[^\W\d_A-Za-z]{1,8}+)"
    r"(?:@|%40)[\w-]{1,63}+(?:\.[A-Za-z0-9-]{1,63}){0,8}\.[A-Za-z]{2,24}"
)
URL_CREDENTIALS = re.compile(r"://([^\s/?#@:]{0,256}+:[^\s/?#]{0,256})@")
TOKEN = re.compile(
    r"""(?<![A-Za-z0-9])(?:
      eyJ[\w.-]{10,}+
    | (?:rk_|sk[_-]|gh[opsu]_|(?:github|reach)_pat_|xox[a-z]-|whsec_|AKIA|AIza)[\w-]{12,}+
    | (?i:bearer)(?:\ {1,8}|%20)(?:[\w.~+/=-]{16,}+|[A-Za-z]{0,15}+[\d_~+/=-][\w.~+/=-]*+)
    | Basic\ (?![A-Za-z][a-z]*+\b(?![+/=]))[A-Za-z\d+/=]{8,}+
    )""",
    re.VERBOSE | re.ASCII,
)
# Each match of `TOKEN` or `PRIVATE_KEY` has one of these within its first word.
TOKEN_MARKS = (
    "eyJ", "rk_", "sk_", "sk-", "gho_", "ghp_", "ghs_", "ghu_", "_pat_", "xox", "whsec_", "AKIA",
    "AIza", "earer", "EARER", "Basic ", "-BEGIN ",
)  # fmt: skip
PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,32}PRIVATE KEY.*?(?:-----END[A-Z ]{0,48}-{0,5}|\Z)", re.DOTALL
)
_NUL = re.compile(r"\0+")
_ESCAPE = re.compile(r"\\{1,8}+(?:[nrt]|u([0-9A-Fa-f]{4}))")

# Chinese characters count as letters for `\b`, so the edges are spelt out.
_START = r"(?<![A-Za-z\d])"
_END = r"(?![A-Za-z\d])"
_BIRTH_DATE = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:[0-2]\d|3[01])"
PERSONAL_NUMBER = re.compile(
    rf"""(?=[\d+(%])(?:
      (?<!\d)[1-9]\d{{5}}{_BIRTH_DATE}\d{{3}}[\dXx](?!\d)(?P<cn>)     # Chinese resident ID
    | (?:\+|%2[Bb])[1-9](?:[ ().-]{{0,2}}\d){{8,14}}(?!\d)            # international
    | {_START}(?<!\d\.)(?<![A-Z]-)(?:
        (?:(?:00)?86[ -]?)?[1１][3-9３-９]\d[ -]?\d{{4}}[ -]?\d{{4}}  # Chinese mobile
      | (?:0\d{{2,3}}[ -]|\(0\d{{2,3}}\)\ ?)\d{{3,4}}[ -]?\d{{4}}     # landline
      | (?:\(\d{{3}}\)\ ?|\d{{3}}[ .-])\d{{3}}[ .-]\d{{4}}            # North American
      | \d{{3}}-\d\d-\d{{4}}(?P<us>)                                  # social security
      ){_END}(?!-[A-Za-z\d]{{1,8}}-)
    )""",
    re.VERBOSE,
)
# Lookahead only, so that other digits cannot hide a card number that overlaps them.
CARD = re.compile(
    rf"{_START}(?<!\d\.)(?=([2-6]\d{{3}}(?:\d{{9,15}}|[ -]\d{{6}}[ -]\d{{4,5}}"
    rf"|(?:[ -]\d{{4}}){{3}})){_END}([ -]\d{{3}}(?!\d))?)"
)
_CARD_ISSUERS = re.compile(
    r"4(?:\d{12}|\d{15}|\d{18})|(?:5[1-5]|2[2-7]|35)\d{14}|3[47]\d{13}|3[0689]\d{12}|6\d{15,18}"
)

SPOKEN_LABEL = r"(密码|密碼|口令|验证码|(?i:password))(?:是|为| is )\s{0,8}+"
_LABEL = re.compile(r"""(?<![\w-])([\w-]++)\]?\\*+["']?\s{0,8}+([:=：])\s{0,8}+|""" + SPOKEN_LABEL)
_QUOTED = re.compile(r"""(\\{0,15}+["'])((?:(?!\1)(?:\\.|.))*+)""", re.DOTALL)
_IN_QUERY = re.compile(r"[^&\s]*+")
_IN_LINE = re.compile(r"[^\r\n，。；]*+")
# One word that is not a placeholder, a comparison or the start of a sentence.
_CREDENTIAL_VALUE = re.compile(
    r"""\\*+["']?+(?:(?i:bearer|basic|token) )?+(?![{\[<$=]|(?<=\s)[^\W\d]++[ ,.])([^\s&"'\\]++)"""
)


def private_spans(text: str) -> list[Span]:
    """Where `text` holds something that must not be stored. Spans may overlap."""
    spans = _private_spans(text)
    # JSON that was cut cannot be parsed, and its escapes hide field names and the edges of values.
    if "\\" in text and (unescaped := _ESCAPE.sub(_unescaped, text)) != text:
        spans += _private_spans(unescaped)
    return sorted(spans)


def _unescaped(escape: re.Match[str]) -> str:
    """The escape's letter or else a space, padded to its length so that positions stay the same."""
    character = chr(int(escape[1], 16)) if escape[1] else " "
    return character.rjust(len(escape[0]), "_") if character.isalpha() else " " * len(escape[0])


def _private_spans(text: str) -> list[Span]:
    spans = _known_credentials(text)
    if "@" in text or "%40" in text:
        spans += (match.span() for match in MAIL.finditer(text))
    if "\0" in text:
        spans += (match.span() for match in _NUL.finditer(text))
    if _NUMBER_HINT.search(text):
        spans += (match.span() for match in PERSONAL_NUMBER.finditer(text))
        spans += filter(None, map(card_span, CARD.finditer(text)))
    if _LABEL_HINT.search(text):
        spans += _labelled_spans(text)
    return spans


def credential_spans(text: str) -> list[Span]:
    """Where `text` holds a credential. It does not match prose or expressions."""
    spans, position = _known_credentials(text), 0
    while label := _LABEL.search(text, position):
        position = label.end()
        is_credential = label[3] or is_credential_name(label[1])
        if is_credential and (value := _CREDENTIAL_VALUE.match(text, position)):
            quoted = _QUOTED.match(text, position)
            spans.append(quoted.span(2) if quoted else value.span(1))
            position = spans[-1][1]
    return sorted(spans)


def _known_credentials(text: str) -> list[Span]:
    spans: list[Span] = []
    if "@" in text:
        spans += (match.span(1) for match in URL_CREDENTIALS.finditer(text))
    if _TOKEN_HINT.search(text):
        spans += (match.span() for match in TOKEN.finditer(text))
    if "-----" in text:
        spans += (match.span() for match in PRIVATE_KEY.finditer(text))
    return spans


def kind_of_number(match: re.Match[str]) -> str:
    """What a match of `PERSONAL_NUMBER` is."""
    return "national_id" if match.lastgroup else "phone"


def card_span(match: re.Match[str]) -> Span | None:
    """Where the card number is, if a match of `CARD` has a real issuer and check digit."""
    if match[2] and _is_card(match[1] + match[2]):
        return match.start(), match.end(2)
    return match.span(1) if _is_card(match[1]) else None


def _is_card(text: str) -> bool:
    number = text.replace(" ", "").replace("-", "")
    if not _CARD_ISSUERS.fullmatch(number):
        return False
    digits = [int(digit) for digit in reversed(number)]
    return (sum(digits[::2]) + sum(sum(divmod(2 * d, 10)) for d in digits[1::2])) % 10 == 0


def _labelled_spans(text: str) -> Iterator[Span]:
    """The values in `password=…`, `"token": "…"` and the like."""
    position = 0
    while label := _LABEL.search(text, position):
        position = start = label.end()
        if not (label[3] or is_sensitive(label[1]) or label[0].startswith(('name"', "name\\"))):
            continue
        if quoted := _QUOTED.match(text, start):
            start, position = quoted.span(2)
        elif text.startswith(("{", "["), start):
            position = len(text)
        elif bare := (_IN_QUERY if label[2] == "=" else _IN_LINE).match(text, start):
            position = bare.end()
        if position > start:
            yield start, position
