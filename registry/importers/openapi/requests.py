"""Converting an operation's parameters and body to arguments, and saying where each is sent."""

import re
from typing import Any

from connectors.http.operations import PLACEHOLDER, STYLES, WITHOUT_BODY
from connectors.http.replies import DEFAULT_HEADERS, is_credential_header
from connectors.http.specs import HEADER_NAME, RESERVED_HEADERS
from registry.importers.openapi.description import Node, Unsupported, items, mapping, text
from registry.importers.openapi.fitting import fit_schema
from registry.importers.openapi.operations import FORM, Body, Operation
from registry.importers.openapi.schemas import Schemas
from registry.importers.openapi.security import Security
from runtime.spelling import fold
from runtime.subschemas import Schema, closure
from runtime.translation import gettext as _

_USUAL_TYPES = {"json": "application/json", "form": FORM, "xml": "application/xml"}
# An object with any of these is more than a list of fields, so it stays one argument.
_KEEPS_WHOLE = ("anyOf", "enum")
# This replaces a schema's own `xml` keyword, which has been used to name the root.
_NO_XML = {"name": ""}


class RequestMapper:
    def __init__(self, operation: Operation, schemas: Schemas, security: Security) -> None:
        self._operation, self._schemas, self._security = operation, schemas, security
        self._properties: Node = {}
        self._required: list[str] = []
        self._send: dict[str, Node] = {}
        self._keys: Node = {}
        # The schema of the body's fields that have no declared name, if it allows any.
        self._other_fields: Node = {}
        body = operation.body
        empty = body and operation.method in WITHOUT_BODY and self._is_empty(body)
        self._body = None if empty else body

    def keys(self) -> Node:
        operation, body = self._operation, self._body
        endpoint = self._endpoint()
        for parameter in operation.parameters:
            self._add_parameter(parameter)
        kind = body.kind if body else "none"
        if kind != ("none" if operation.method in WITHOUT_BODY else "json"):
            self._keys["body"] = kind
        if body:
            self._add_body(body)
        if headers := list(filter(self._should_pass_on, operation.reply_headers)):
            self._keys["reply_headers"] = headers
        root = {"type": "object", "properties": self._properties, "required": self._required}
        return {
            "method": operation.method,
            "endpoint": endpoint,
            **self._keys,
            **({"send": self._send} if self._send else {}),
            "input_schema": fit_schema(self._schemas, root | self._other_fields, xml=kind == "xml"),
        }

    def _should_pass_on(self, header: str) -> bool:
        if header.lower() in (*DEFAULT_HEADERS, *RESERVED_HEADERS):
            return False
        secret = is_credential_header(header) or self._security.is_credential("header", header)
        return not secret and bool(re.fullmatch(HEADER_NAME, header))

    def _endpoint(self) -> str:
        # A fragment only tells apart operations that share a path.
        path = self._operation.path.partition("#")[0].replace(" ", "%20")
        declared = {
            text(p.get("name")): p for p in self._operation.parameters if p.get("in") == "path"
        }
        arguments = {}
        for name in dict.fromkeys(PLACEHOLDER.findall(path)):
            parameter = declared.get(name, {"schema": {"type": "string"}})
            arguments[name] = self._add("path", name, _schema(parameter), True, parameter)
        return PLACEHOLDER.sub(lambda match: f"{{{arguments[match[1]]}}}", path)

    def _add_parameter(self, parameter: Node) -> None:
        place, name = text(parameter.get("in")), text(parameter.get("name"))
        required = parameter.get("required") is True
        if place not in ("path", "query", "header", "cookie") or not name:
            raise Unsupported(
                _("its parameter '%(name)s' has no name, or no place that HTTP has")
                % {"name": name}
            )
        if place == "path" or (place == "header" and name.lower() in RESERVED_HEADERS):
            return
        if place == "query" and re.search(rf"[?&]{re.escape(name)}=", self._operation.path):
            return
        if not self._is_auth(place, name, required):
            self._add(place, name, _schema(parameter), required, parameter)

    def _is_auth(self, place: str, name: str, required: bool) -> bool:
        security = self._security
        if not security.is_credential(place, name):
            return False
        if required and not security.sends(place, name):
            if name != (security.auth or {}).get("parameter"):
                raise Unsupported(
                    _("it needs '%(name)s', a second credential beside the connector's")
                    % {"name": name}
                )
            self._keys["credential_in"] = place
        return True

    def _add_body(self, body: Body) -> None:
        view = self._schemas.view(body.schema)
        if body.kind != "multipart" and body.content_type not in ("", _USUAL_TYPES.get(body.kind)):
            self._keys["content_type"] = body.content_type
        if body.kind == "xml":
            named = text(view.get("xml", {}).get("name")) or self._schemas.names.get(id(view), "")
            self._keys["xml_root"] = re.sub(r"[^\w.:-]|^[\d.-]+", "", named) or "xml"
        view = self._without_plain_union(view)
        has_fields = "properties" in view and view.keys().isdisjoint(_KEEPS_WHOLE)
        if self._is_empty(body) or (has_fields and body.kind in ("json", "form", "multipart")):
            self._add_fields(body, view)
            return
        written = body.schema
        if body.kind == "raw":
            written = {"type": "string", "format": "binary"}
        elif body.kind == "xml" and "items" in view:
            # A document has one root, so the items are that element's children.
            item = self._schemas.names.get(id(self._schemas.view(view["items"])), "item")
            written = {"type": "object", "properties": {item: {"allOf": [written], "xml": _NO_XML}}}
        whole = {"allOf": [written], "description": body.description, "xml": _NO_XML}
        required = body.required or self._has_required_fields(view)
        self._keys["body_from"] = self._declare("request", "body", whole, required)

    def _add_fields(self, body: Body, view: Schema) -> None:
        """A required field makes the body required, since many descriptions omit that flag."""
        required = self._schemas.required(view)
        fields: Node = {name: {} for name in required} | self._schemas.properties(view)
        for name, node in fields.items():
            if not self._is_auth("body", name, name in required):
                self._add("body", name, node, name in required, mapping(body.encoding.get(name)))
        if (others := view.get("additionalProperties", False)) is not False:
            self._other_fields = {"additionalProperties": others}

    def _without_plain_union(self, view: Schema) -> Schema:
        """Remove a union that only adds null, or only says which fields must be given."""
        branches = [branch for branch in view.get("anyOf", ()) if branch.get("type") != "null"]
        rest = {key: value for key, value in view.items() if key != "anyOf"}
        if len(branches) == 1:
            return self._schemas.view({"allOf": [rest, *branches]})
        names = view.get("properties", {}).keys()
        only_requires = (
            branch.keys() <= {"type", "description", "required"}
            and names >= set(branch.get("required", ()))
            for branch in branches
        )
        return rest if branches and names and all(only_requires) else view

    def _has_required_fields(self, view: Schema) -> bool:
        branches = view.get("anyOf") or [{}]
        return bool(self._schemas.required(view)) or all(map(self._schemas.required, branches))

    def _is_empty(self, body: Body) -> bool:
        view = self._schemas.view(body.schema)
        closed = view.get("additionalProperties") is False
        return closed and not self._schemas.properties(view) and "anyOf" not in view

    def _add(self, place: str, name: str, node: Any, required: bool, written: Node) -> str:
        argument = self._declare(place, name, node, required)
        placement = self._style(place, self._schemas.view(node), written)
        if argument != name and (place != "path" or placement.get("style") == "matrix"):
            placement["name"] = name
        if placement or place not in ("path", "body" if self._body else "query"):
            self._send[argument] = {"to": place} | placement
        return argument

    def _declare(self, place: str, name: str, node: Any, required: bool) -> str:
        """Add an argument under a unique name that model vendors accept, and return the name."""
        is_legal = re.fullmatch(r"[\w.-]{1,56}", name)
        plain = name if is_legal else re.sub(r"[^\w.-]+", "_", name).strip("_")[:56]
        taken = set(map(fold, self._properties))
        numbered = (f"{place}_{plain}_{number}" for number in range(2, len(taken) + 3))
        choices = (plain or place, f"{place}_{plain}", *numbered)
        argument = next(choice for choice in choices if fold(choice) not in taken)
        self._properties[argument] = node
        if required:
            self._required.append(argument)
        return argument

    def _style(self, place: str, view: Schema, written: Node) -> Node:
        """The serialisation keys, where they differ from the connector's defaults."""
        kind = self._body.kind if self._body and place == "body" else ""
        forms = closure([view], lambda form: form.get("anyOf", ()))
        types = {name for form in forms for name in items(form.get("type")) or [form.get("type")]}
        is_object = "object" in types or any("properties" in form for form in forms)
        if kind == "json":
            return {}
        if kind == "multipart":
            parts = [*forms, *(self._schemas.view(form.get("items")) for form in forms)]
            if any(part.get("format") == "binary" for part in parts):
                return {"style": "file"}
        # A field with no style keeps its name, and an object in it is written as JSON.
        if kind and written.keys().isdisjoint(("style", "explode")):
            return {"style": "json"} if "json" in text(written.get("contentType")) else {}
        if "json" in text(written.get("contentType")) + "".join(mapping(written.get("content"))):
            return {"style": "json"}
        usual = "simple" if place in ("path", "header") else "form"
        style = text(written.get("style")) or usual
        if style not in STYLES[place]:
            raise Unsupported(
                _("a parameter has the style '%(style)s', which a %(place)s cannot have")
                % {"style": style, "place": place}
            )
        explode = written.get("explode", style == "form") is True
        if not (is_object or "array" in types) and style not in ("label", "matrix"):
            return {}
        if style == "deepObject":
            return {"style": style}
        if style == "form" and explode and not is_object:
            return {}
        return {"style": style} | ({} if explode == (style == "form") else {"explode": explode})


def _schema(parameter: Node) -> Node:
    media = next(iter(mapping(parameter.get("content")).values()), parameter)
    return {
        "allOf": [mapping(media).get("schema", {"type": "string"})],
        "description": parameter.get("description"),
    }
