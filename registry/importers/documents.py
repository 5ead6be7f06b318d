"""Parsing JSON or YAML that another program wrote, as leniently as common tools do."""

import json
import re
from typing import Any

from django.conf import settings

from registry.importers.loosening import Warn, without_nul
from runtime import jsontext, yamltext
from runtime.errors import ConfigError
from runtime.translation import gettext as _
from runtime.yamltext import BadText

_JSON_START = re.compile(r'\s*(\{\s*("|/[/*])|/[/*])')
_SURROGATE_PAIR = re.compile(r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}")
# YAML refuses control characters, and its version 1.1 takes the others here as line breaks.
_NOT_YAML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")
_BLANK_LINE = re.compile(r"(?m)^[ \t]+(?=\r?$)")
_INDENT = re.compile(r"(?m)^[ \t]*(?:-[ \t]+)?")


def parse(document: bytes, source: str, warn: Warn) -> Any:
    """`source` names the document in warnings, and in the `ConfigError` if it is unreadable."""
    if len(document) > (limit := settings.REACH_MAX_MANIFEST_BYTES):
        raise ConfigError(
            _("%(source)s is over %(limit)s bytes. Raise REACH_MAX_MANIFEST_BYTES.")
            % {"source": source, "limit": f"{limit:,}"}
        )
    text = document.decode("utf-8-sig", errors="replace")

    def warn_at(fault: BadText) -> None:
        warn(f"{source}, line {fault.line}: {fault}")

    if (position := text.find("\ufffd")) == 0:
        raise ConfigError(
            _("%(source)s is not UTF-8 text. Save it with that encoding.") % {"source": source}
        )
    if position > 0:
        warn_at(BadText.at("Characters that are not UTF-8 are replaced.", text, position))
    try:
        value = (_parse_json if _JSON_START.match(text) else _parse_yaml)(text, warn_at)
    except BadText as error:
        raise ConfigError(
            _("%(source)s, line %(line)s: %(error)s")
            % {"source": source, "line": error.line, "error": error}
        ) from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            _("%(source)s cannot be read: %(error)s.") % {"source": source, "error": error}
        ) from None
    return without_nul(value) if jsontext.has_nul(value) else value


def _parse_json(text: str, warn: yamltext.Warn) -> Any:
    try:
        return jsontext.loads(text)
    except jsontext.BadJson:
        plain = jsontext.without_comments(text)
    if plain != text:
        position = next(index for index, kept in enumerate(plain) if kept != text[index])
        warn(
            BadText.at(
                "Comments and trailing commas are not JSON, and are ignored.", text, position
            )
        )
    try:
        # This parser takes raw control characters, half a surrogate pair, NaN and Infinity.
        value = json.loads(plain, strict=False, parse_constant=lambda _: None)
    except json.JSONDecodeError as error:
        message = _("This cannot be read as JSON: %(error)s.") % {"error": error.msg}
        raise yamltext.fence_error(text) or BadText(message, error.lineno) from None
    return jsontext.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def _parse_yaml(text: str, warn: yamltext.Warn) -> Any:
    try:
        return yamltext.loads(text, warn)
    except BadText as error:
        plain = _SURROGATE_PAIR.sub(lambda pair: json.loads(f'"{pair[0]}"'), text)
        plain = _BLANK_LINE.sub("", _NOT_YAML.sub(" ", plain))
        plain = _INDENT.sub(lambda indent: indent[0].expandtabs(2), plain)
        if plain == text:
            raise
        document = yamltext.loads(plain, warn)
        warn(BadText("Tabs and characters that YAML does not allow are replaced.", error.line))
        return document
