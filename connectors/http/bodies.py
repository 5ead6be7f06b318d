"""Writing a request's body as JSON, a form, multipart, XML, or as it was given."""

import re
import secrets
from collections.abc import Iterator
from typing import Any

from connectors.base import NotSent
from connectors.files import File, Files, Payload, StreamedBody
from connectors.http import fields, styles
from connectors.http.fields import Field
from connectors.http.operations import HttpOperation, Placement
from connectors.values import BadValue
from runtime import jsontext

JSON = "application/json"
_BYTES = "application/octet-stream"
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
# Names in a part's header are escaped as browsers do it. So is the backslash, which some servers
# unescape.
_IN_QUOTES = {code: f"%{code:02X}" for code in (*range(32), *b'"\\')}


def encode_fields(
    operation: HttpOperation, given: list[Field], files: Files
) -> tuple[Payload, str]:
    """Encode the fields as a body, and return it with its content type."""
    match operation.body_kind:
        case "form":
            return fields.encoded(given).encode(), "application/x-www-form-urlencoded"
        case "multipart":
            return _multipart(given, files)
    return encode_value(operation, fields.by_name(given), files)


def encode_value(operation: HttpOperation, value: Any, files: Files) -> tuple[Payload, str]:
    match operation.body_kind:
        case "json":
            return jsontext.dumps(value), JSON
        case "xml":
            return _xml(operation.xml_root, value), "application/xml; charset=utf-8"
        case "raw" if file := files.named(value):
            return StreamedBody([file]), file.content_type
        case "raw":
            return styles.plain(value).encode(), _BYTES
    if not isinstance(value, dict):
        raise NotSent(f"'{operation.body_from}' must be an object of fields", transient=False)
    nested = Placement(to="body", style="deepObject")
    in_form = operation.body_kind == "form"
    given = [(k, v, nested if in_form and _is_deep(v) else None) for k, v in value.items()]
    return encode_fields(operation, given, files)


def _is_deep(value: Any) -> bool:
    return any(isinstance(v, dict) for v in (value if isinstance(value, list) else [value]))


def _xml(root: str, value: Any) -> bytes:
    import xmltodict

    try:
        text: str = xmltodict.unparse({root: _xml_content(root, value)})
    except ValueError as error:
        raise NotSent(f"the arguments cannot be XML: {error}", transient=False) from None
    if _NOT_IN_XML.search(text):
        raise NotSent("XML cannot hold a control character", transient=False)
    return text.encode()


def _xml_content(name: str, value: Any) -> Any:
    """`value` with text for each scalar. A null is left out, since an empty element means ""."""
    if isinstance(value, list | dict) and name.startswith("@") and name != "@xmlns":
        raise BadValue(name, "is an XML attribute, so it takes a single value")
    if isinstance(value, dict):
        return {key: _xml_content(key, item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        if any(isinstance(item, list) for item in value):
            raise BadValue(name, "has a list directly inside a list, which XML cannot express")
        return [_xml_content(name, item) for item in value if item is not None]
    return None if value is None else styles.plain(value)


def _multipart(given: list[Field], files: Files) -> tuple[Payload, str]:
    fields.by_name(given)
    boundary = secrets.token_hex(16)
    pieces: list[bytes | File] = []
    for field in given:
        for name, filename, kind, content in _parts(field, files):
            head = f'--{boundary}\r\nContent-Disposition: form-data; name="{_quoted(name)}"'
            head += f'; filename="{_quoted(filename)}"' if filename else ""
            head += f"\r\nContent-Type: {kind if kind.isprintable() else _BYTES}" if kind else ""
            pieces += [f"{head}\r\n\r\n".encode(), content, b"\r\n"]
    pieces.append(f"--{boundary}--\r\n".encode())
    return StreamedBody(pieces), f"multipart/form-data; boundary={boundary}"


def _parts(field: Field, files: Files) -> Iterator[tuple[str, str, str, bytes | File]]:
    """Yield each part's name, file name, content type and content."""
    name, value, placement = field
    style = placement and placement.style
    if style == "json" and value is not None:
        yield name, "", JSON, jsontext.dumps(value)
    elif placement and style != "file" and (style or placement.explode is not None):
        for key, text in styles.pairs(name, value, placement, styles.plain):
            yield key, "", "", text.encode()
    else:
        for item in value if isinstance(value, list) else [value]:
            if file := files.named(item):
                yield name, file.name or name, file.content_type, file
            elif style == "file" and item is not None:
                yield name, name, _BYTES, styles.plain(item).encode()
            elif item is not None:
                kind = JSON if isinstance(item, dict | list) else ""
                yield name, "", kind, styles.plain(item).encode()


def _quoted(name: str) -> str:
    return name.translate(_IN_QUOTES)
