"""URI templates (RFC 6570): filling one in, and reading its variables back from a URI."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from urllib.parse import quote, unquote

MAX_URI_LENGTH = 2048
MAX_VARIABLES = 32

_EXPRESSION = re.compile(r"\{([+#./;?&]?)([^{}]*)\}")
_VARIABLE = re.compile(r"(\w[\w.-]*)(\*?)")
# Without this slash, `https://example.com{+path}` could name another host.
_PATH_AFTER_HOST = re.compile(r"^([^:/{]+://[^/?#{]+)(?=\{\+)")
_IN_AUTHORITY = re.compile(r"[^/]*//[^/?#]*")
_RESERVED = "!$&'()*+,/:;=@[]"


@dataclass(frozen=True, slots=True)
class Variable:
    name: str
    # What is written before its value.
    lead: str
    required: bool
    in_path: bool
    # Whether it starts a path, which may then be absolute.
    starts_path: bool
    # The reserved characters that its value keeps. With a slash, it may be several segments.
    unescaped: str


class UriTemplate:
    def __init__(self, text: str) -> None:
        """Raises `ValueError` for a template that cannot be used."""
        self.prefix = text.partition("{")[0]
        self._parts: list[str | Variable] = []
        # The variables of `{?a,b}` and `{&c}`, which a URI may give in any order.
        self._parameters: dict[str, Variable] = {}
        text = _PATH_AFTER_HOST.sub(r"\1/", text)
        literals = _EXPRESSION.sub("", text)
        if "{" in literals or "}" in literals:
            raise ValueError("Its braces are not in pairs.")
        # Some servers do not decode values, so these two are kept unless they separate something.
        kept = "".join(char for char in ":@" if char not in literals.partition(":")[2])
        before, end = "", 0
        for found in _EXPRESSION.finditer(text):
            self._parts.append(text[end : found.start()])
            before, end = before + text[end : found.start()], found.end()
            for variable in _variables(found[1], found[2], before, kept):
                if found[1] in ("?", "&"):
                    self._parameters[variable.name] = variable
                else:
                    self._parts.append(variable)
                    before += f"{variable.lead}x"
        self._parts.append(text[end:])
        self._placed = [part for part in self._parts if isinstance(part, Variable)]
        self.variables = [*self._placed, *self._parameters.values()]
        if len(self.variables) > MAX_VARIABLES or len(text) > MAX_URI_LENGTH:
            raise ValueError(
                f"It may have at most {MAX_VARIABLES} variables and {MAX_URI_LENGTH} characters."
            )
        # Of two templates that fit a URI, the one with more fixed text is meant.
        self.specificity = len(literals)

    def expand(self, values: Mapping[str, str]) -> str:
        """No value can add a query, a parameter or a fragment."""

        def written(part: str | Variable) -> str:
            if isinstance(part, str):
                return part
            value = values.get(part.name)
            return "" if value is None else part.lead + quote(value, part.unescaped)

        uri, mark, fragment = "".join(map(written, self._parts)).partition("#")
        if query := "&".join(filter(None, map(written, self._parameters.values()))):
            uri += ("&" if "?" in uri else "?") + query
        return uri + mark + fragment

    def match(self, uri: str) -> dict[str, str] | None:
        """The decoded variables, or None if the URI holds anything that the template does not."""
        if len(uri) > MAX_URI_LENGTH:
            return None
        uri, mark, fragment = uri.partition("#")
        path, _, query = uri.partition("?")
        pairs, others = [], []
        for parameter in filter(None, query.split("&")):
            name, _, value = parameter.partition("=")
            if name in self._parameters:
                pairs.append((name, value))
            else:
                others.append(parameter)
        rest = path + ("?" if others else "") + "&".join(others) + mark + fragment
        if (found := self._pattern.match(rest)) is None:
            return None
        pairs += [(one.name, v) for one, v in zip(self._placed, found.groups(), strict=True) if v]
        values = {name: unquote(value) for name, value in pairs}
        return values if all(values[name] == unquote(value) for name, value in pairs) else None

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        """Only the first variable that spans segments may backtrack, which bounds the time."""
        greedy = next((one for one in self._placed if "/" in one.unescaped), None)
        pattern = following = r"\Z"
        for part in reversed(self._parts):
            if isinstance(part, str):
                literal = f"(?>{re.escape(part)}|{re.escape(quote(part, _RESERVED + '?#%'))})"
                pattern, following = literal + pattern, literal + following
                continue
            lead = re.escape(part.lead)
            char = "[^?#]" if "/" in part.unescaped else "[^/?#]" if part.in_path else "[^&#]"
            value = f"({char}+)" if part is greedy else f"(?>({char}+?)(?={following}))"
            if part.required:
                pattern, following = lead + value + pattern, lead
            else:
                pattern = f"(?:{lead}{value}){'?' if part is greedy else '?+'}{pattern}"
                following = f"(?:{lead}|{following})"
        return re.compile(pattern)


@lru_cache(maxsize=4096)
def parse(text: str) -> UriTemplate:
    return UriTemplate(text)


def _variables(operator: str, names: str, before: str, kept: str) -> Iterator[Variable]:
    """The variables of one expression. `before` stands for the URI up to it."""
    in_path = operator not in ("?", "&", "#") and "?" not in before and "#" not in before
    in_authority = operator != "/" and bool(_IN_AUTHORITY.fullmatch(before))
    required = operator in ("", "+")
    for index, written in enumerate(names.split(",")):
        if (found := _VARIABLE.fullmatch(written.strip())) is None:
            raise ValueError(f"The variable '{written[:50]}' has a form that is not supported.")
        name, explodes = found.groups()
        if operator in ("?", "&", ";"):
            lead = f"{operator.strip('?&')}{name}="
        else:
            lead = operator if operator in ("/", ".") else "," if index else operator.strip("+")
        # Servers write a whole path as `{+path}`, `{/path*}` or `{path*}`.
        spans = in_path and (operator == "+" or (bool(explodes) and operator in ("", "/")))
        starts_path = spans and not lead and (in_authority or "/" not in before)
        unescaped = _RESERVED if spans else kept if in_path and not in_authority else ""
        yield Variable(name, lead, required, in_path, starts_path, unescaped)
