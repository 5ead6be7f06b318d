"""Putting a call's arguments into a URL, headers and a body."""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, quote

from django.conf import settings

from connectors.base import NotSent, Outbound
from connectors.files import Payload
from connectors.http import bodies, fields, styles
from connectors.http.fields import Field
from connectors.http.operations import PLACEHOLDER, HttpOperation, Placement
from connectors.http.specs import HttpConfig
from connectors.values import BadValue
from runtime import jsontext

_KEPT_IN_ENDPOINTS = "/?&=%:@!$'()*+,;"
_IN_HEADER = Placement(to="header")


@dataclass(slots=True)
class Request:
    target: str  # the encoded path with its query
    headers: dict[str, str]
    body: Payload | None = None


@dataclass(frozen=True, slots=True)
class _Template:
    text: str  # for str.format, with a position for each name
    names: tuple[str, ...]
    query_names: frozenset[str]


def build(
    config: HttpConfig, operation: HttpOperation, outbound: Outbound, credential: str
) -> Request:
    template, arguments = _template(operation.endpoint), outbound.arguments
    request = Request(template.text, {})
    if template.names:
        request.target = _path(template, operation, arguments)
        arguments = {name: value for name, value in arguments.items() if name not in template.names}
    kind, whole = operation.body_kind, operation.body_from
    if kind == "json" and not (operation.send or whole or operation.credential_in):
        request.body = jsontext.dumps(arguments)
        request.headers["Content-Type"] = operation.content_type or bodies.JSON
        return request

    placed = _group_by_location(
        operation, arguments, "query" if kind == "none" or whole else "body"
    )
    _check_sizes(placed, operation, arguments)
    if operation.credential_in:
        if not (config.auth and config.auth.parameter):
            raise NotSent("its connector's auth has no 'parameter'", transient=False)
        placed[operation.credential_in].append((config.auth.parameter, credential, None))
    if "query" in placed:
        taken = template.query_names
        if config.auth and config.auth.query:
            taken |= {config.auth.query}
        if query := fields.encoded(placed["query"], taken):
            request.target += f"{'&' if '?' in request.target else '?'}{query}"
    if "header" in placed or "cookie" in placed:
        request.headers = _headers(config, operation, placed["header"], placed["cookie"])
    if kind != "none" and (whole is None or whole in arguments):
        request.body, content_type = (
            bodies.encode_value(operation, arguments[whole], outbound.files)
            if whole
            else bodies.encode_fields(operation, placed["body"], outbound.files)
        )
        request.headers["Content-Type"] = operation.content_type or content_type
    return request


def _group_by_location(
    operation: HttpOperation, arguments: dict[str, Any], default_location: str
) -> defaultdict[str, list[Field]]:
    placed: defaultdict[str, list[Field]] = defaultdict(list)
    send, whole = operation.send, operation.body_from
    may_overflow = default_location == "query" and len(arguments) > fields.MAX_VALUES
    for name, value in arguments.items():
        if may_overflow and len(placed.get("query", ())) > fields.MAX_VALUES:
            break  # `_check_sizes` refuses it, whatever the rest holds.
        if not value and isinstance(value, list):
            _check_empty_list(operation, name, default_location)
        if placement := send.get(name):
            placed[placement.to].append((placement.name or name, value, placement))
        elif name != whole:
            placed[default_location].append((name, value, None))
    return placed


def _check_empty_list(operation: HttpOperation, name: str, default_location: str) -> None:
    """A query leaves out an empty list, and without a required filter "none" may become "all"."""
    placement = operation.send.get(name)
    place, style = (placement.to, placement.style) if placement else (default_location, None)
    if place != "query" or style == "json" or name == operation.body_from:
        return
    if name in getattr(operation, "input_schema", {}).get("required", ()):
        raise BadValue(name, "needs at least one item, because a URL cannot hold an empty list")


def _check_sizes(
    placed: dict[str, list[Field]], operation: HttpOperation, arguments: dict[str, Any]
) -> None:
    for place, given in placed.items():
        if place != "body":
            fields.check_size(given, fields.MAX_URL_CHARACTERS, f"a {place}")
    if (kind := operation.body_kind) in ("form", "multipart", "xml"):
        whole = operation.body_from
        given = [(whole, arguments.get(whole), None)] if whole else placed.get("body", [])
        fields.check_size(given, 2 * settings.REACH_MAX_REQUEST_BYTES, f"a body of type {kind}")


def _path(template: _Template, operation: HttpOperation, arguments: dict[str, Any]) -> str:
    pieces = []
    for name in template.names:
        if (value := arguments.get(name)) is None:
            raise NotSent("an argument of the endpoint has no value", transient=False)
        fields.check_size([(name, value, None)], fields.MAX_URL_CHARACTERS, "a path")
        if placement := operation.send.get(name):
            pieces.append(styles.single(placement.name or name, value, placement, styles.escaped))
        else:
            pieces.append(styles.escaped(value))
    target = template.text.format(*pieces)
    in_path = pieces[: template.text.partition("?")[0].count("{}")]
    if "" in in_path or not {".", ".."}.isdisjoint(target.partition("?")[0].split("/")):
        raise NotSent("the arguments would change the path", transient=False)
    return target


def _headers(
    config: HttpConfig, operation: HttpOperation, given: list[Field], cookies: list[Field]
) -> dict[str, str]:
    static = {name.lower(): value for name, value in (config.headers | operation.headers).items()}
    headers = {}
    for name, value, placement in given:
        if name.lower() in static:
            raise fields.override_error(name)
        if value is not None:
            headers[name] = styles.single(name, value, placement or _IN_HEADER, styles.plain)
            if not headers[name].replace("\t", "").isprintable():
                raise NotSent(f"the header {name} must be one line of text", transient=False)
    taken = [config.auth.cookie] if config.auth and config.auth.cookie else []
    if jar := fields.encoded(cookies, taken, "; "):
        headers["Cookie"] = f"{static['cookie']}; {jar}" if "cookie" in static else jar
    return headers


@lru_cache(maxsize=16384)
def _template(endpoint: str) -> _Template:
    parts = PLACEHOLDER.split(endpoint)
    query = parse_qsl(endpoint.partition("?")[2], keep_blank_values=True)
    return _Template(
        text="{}".join(quote(literal, safe=_KEPT_IN_ENDPOINTS) for literal in parts[::2]),
        names=tuple(parts[1::2]),
        query_names=frozenset(name for name, _ in query),
    )
