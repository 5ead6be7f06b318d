"""Finding the capabilities that take a URL. Even a read can carry data out in one."""

import re

from registry.injection_checks import KIND_MARK
from registry.names import normalise
from runtime.schema_lookup import Shapes
from runtime.subschemas import Schema

_FORMATS = ("uri", "url", "iri", "uri-reference", "iri-reference", "uri-template")
_NAME = re.compile(r"(?:url|(?<![a-z])(?:uri|href|link|webhook))s?\d*\Z")
# A resource template in which the caller chooses the scheme, or a part of a web address.
_TEMPLATE = re.compile(r"[^:]*\{|https?:.*\{", re.IGNORECASE)


def takes_url(schema: Schema, uri_template: str = "") -> bool:
    """Whether an argument, at any depth, is marked as a URL or is named like one."""
    if _TEMPLATE.match(uri_template):
        return True
    shapes = Shapes(schema)
    for node in shapes.root.beneath:
        if node.get("format") in _FORMATS or node.get(KIND_MARK) == "url":
            return True
        for name, member in node.get("properties", {}).items():
            if _NAME.search(normalise(name)) and shapes.types(member) & {"string", "array"}:
                return True
    return False
