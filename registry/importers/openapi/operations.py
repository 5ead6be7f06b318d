"""Reading a description's operations into one form, for OpenAPI 3 and Swagger 2 alike."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from connectors.http.operations import STYLES
from connectors.http.specs import HEADER_NAME
from registry.importers.openapi.description import (
    Description,
    Node,
    Unsupported,
    items,
    mapping,
    text,
)
from runtime.translation import gettext as _

FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"

_METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace", "query")
_IN_BODY = ("body", "formData")
_PLACES = {place.lower(): place for place in ("path", "query", "header", "cookie", *_IN_BODY)}
_COLLECTION_STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}
# In order of preference. Any other type is sent as it is given.
_BODY_KINDS = {
    "json": r"application/json|\*/\*|application/\*$",
    "form": FORM,
    "multipart": MULTIPART,
    "json+": r"[^;]*[/+]json\b",
    "xml": r"[^;]*[/+]xml\b",
    "raw": "",
}


@dataclass(frozen=True)
class Body:
    kind: str
    content_type: str
    schema: Any
    encoding: Node
    required: bool
    description: str


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    node: Node
    parameters: list[Node]  # These are in the form of OpenAPI 3.
    body: Body | None
    servers: list[str]
    # The names of the headers that its successful responses declare.
    reply_headers: list[str]

    @property
    def key(self) -> str:
        return f"{self.method} {self.path}"


def read_all(description: Description, skipped: dict[str, str]) -> Iterator[Operation]:
    for path, written in mapping(description.root.get("paths")).items():
        if path.startswith("x-"):
            continue
        try:
            item = description.dereference(written)
        except Unsupported as reason:
            skipped[path] = str(reason)
            continue
        for method in (key for key in item if key.lower() in _METHODS):
            try:
                yield _read(description, path, item, method)
            except Unsupported as reason:
                skipped[f"{method.upper()} {path}"] = str(reason)


def _read(description: Description, path: str, item: Node, method: str) -> Operation:
    node = description.dereference(item[method])
    description.operation = f"{method.upper()} {path}"
    written = items(item.get("parameters")) + items(node.get("parameters"))
    listed = filter(None, (_parameter(description, one) for one in written))
    parameters = list({(p["in"], p["name"]): p for p in listed}.values())
    try:
        request = description.dereference(node.get("requestBody"))
    except Unsupported as reason:
        description.warn(f"Any JSON body is accepted, since {reason}.")
        request = {"content": {"application/json": {}}}
    # A description that was converted to OpenAPI 3 by hand may keep Swagger's body parameters.
    if description.is_swagger or any(p["in"] in _IN_BODY for p in parameters):
        consumes = node.get("consumes") or description.root.get("consumes")
        consumes = items(consumes) or [consumes]
        request = _swagger_request(parameters, list(filter(None, map(text, consumes)))) or request
        parameters = [p for p in parameters if p["in"] not in _IN_BODY]
    if description.is_swagger:
        parameters = list(map(_to_openapi3, parameters))
    servers = description.servers(node, item)
    headers = _reply_headers(description, node)
    return Operation(method.upper(), path, node, parameters, _body(request), servers, headers)


def _parameter(description: Description, written: Any) -> Node | None:
    """A parameter with its common faults corrected, or None if it cannot be sent."""
    try:
        parameter = dict(description.dereference(written))
    except Unsupported as reason:
        description.warn(f"A parameter is left out, since {reason}.")
        return None
    place = _PLACES.get(text(parameter.get("in")).strip().lower(), "")
    name = parameter.get("name", "body" if place == "body" else "")
    name = str(name) if type(name) is int else text(name).strip()
    if not (place and name) or (place in ("header", "cookie") and not re.match(HEADER_NAME, name)):
        description.warn(
            f"The parameter '{name}' is left out, since HTTP has no such name or place."
        )
        return None
    if parameter.get("style") and parameter["style"] not in STYLES.get(place, ()):
        description.warn(
            f"The style {parameter.pop('style')} does not suit '{name}', and is ignored."
        )
    if parameter.get("required") == "true":
        parameter["required"] = True
    if "type" in parameter and not (description.is_swagger or "content" in parameter):
        parameter.setdefault("schema", _own_schema(parameter))
    return parameter | {"in": place, "name": name}


def _own_schema(parameter: Node) -> Node:
    """Swagger 2 writes a parameter's schema among its other keys."""
    return {key: value for key, value in parameter.items() if key != "required"}


def _reply_headers(description: Description, node: Node) -> list[str]:
    names: dict[str, str] = {}
    for status, response in mapping(node.get("responses")).items():
        if str(status).startswith("2"):
            with suppress(Unsupported):  # The operation works without a description of its reply.
                declared = mapping(description.dereference(response).get("headers"))
                names |= {name.lower(): name for name in map(str, declared)}
    return list(names.values())


def _body(request: Node) -> Body | None:
    content = mapping(request.get("content"))
    for kind, pattern in _BODY_KINDS.items():
        for content_type, media in content.items():
            if re.match(pattern, content_type.lower()):
                schema = mapping(media).get("schema")
                binary = mapping(schema).get("format") == "binary"
                return Body(
                    "raw" if binary else kind.rstrip("+"),
                    "" if "*" in content_type else content_type,
                    schema,
                    mapping(mapping(media).get("encoding")),
                    request.get("required") is True,
                    text(request.get("description")),
                )
    return None


def _swagger_request(parameters: list[Node], consumes: list[str]) -> Node:
    bodies = [p for p in parameters if p.get("in") == "body"]
    fields = {text(p.get("name")): _to_openapi3(p) for p in parameters if p.get("in") == "formData"}
    if len(bodies) + bool(fields) > 1:
        raise Unsupported(_("it declares more than one request body"))
    if bodies:
        media = {"schema": bodies[0].get("schema", _own_schema(bodies[0]))}
        types = [kind for kind in consumes if kind not in (FORM, MULTIPART)] or consumes
        return bodies[0] | {"content": dict.fromkeys(types or ["application/json"], media)}
    if not fields:
        return {}
    schema = {
        "type": "object",
        "properties": {name: field["schema"] for name, field in fields.items()},
        "required": [name for name, field in fields.items() if field.get("required") is True],
    }
    has_file = any(field.get("type") == "file" for field in fields.values())
    kind = MULTIPART if has_file or (MULTIPART in consumes and FORM not in consumes) else FORM
    return {"required": True, "content": {kind: {"schema": schema, "encoding": fields}}}


def _to_openapi3(parameter: Node) -> Node:
    joining = text(parameter.get("collectionFormat"))
    upgraded = {"schema": _own_schema(parameter)} | parameter | {"explode": joining == "multi"}
    if joining in _COLLECTION_STYLES:
        upgraded["style"] = _COLLECTION_STYLES[joining]
    return upgraded
