"""The arguments of a call that gives an operation's parameters and body valid values."""

from typing import Any

from bench.openapi.samples import Node, Sampler
from connectors.http.operations import PLACEHOLDER
from connectors.http.specs import RESERVED_HEADERS

AWKWARD, PLAIN = "a b&c=é+%", "abc"
_NOT_SCHEMA = ("required", "name", "in")


class Missing(Exception):
    """The capability has no argument for something that the description lets a request hold."""


def arguments(sampler: Sampler, item: Node, key: str, entry: Node, auth: Node, full: bool) -> Node:
    """Only what is required, or with `full` every parameter and two levels of optional fields."""
    method, _, path = key.partition(" ")
    operation = item[method.lower()]
    places = _places(entry, path)
    credentials = {str(auth.get(k)).lower() for k in ("header", "query", "cookie", "parameter")}
    given: Node = {}

    def give(place: str, name: str, value: Any) -> None:
        own = place == "header" and name.lower() in {*RESERVED_HEADERS, "authorization"}
        if (place, name) in places:
            given[places[place, name]] = value
        elif not (own or place == "path" or name.lower() in credentials or _is_key(sampler, name)):
            raise Missing(f"no argument for '{name}' in the {place}")

    body = sampler.followed(operation.get("requestBody"))
    listed = map(
        sampler.followed, [*item.get("parameters", ()), *(operation.get("parameters") or ())]
    )
    for (place, name), parameter in {(p["in"], p["name"]): p for p in listed}.items():
        if place == "body":
            body = parameter | {"content": {"": {"schema": parameter.get("schema", {})}}}
        elif full or parameter.get("required") or place == "path":
            text = AWKWARD if place in ("query", "formData") else PLAIN
            value = sampler.valid(_schema(parameter), 2 * full, text)
            give("body" if place == "formData" else place, name, value)
    for name in PLACEHOLDER.findall(entry["endpoint"]):
        given.setdefault(name, PLAIN)

    in_body = {entry.get("body_from"), *(places[p] for p in places if p[0] == "body")}
    needs_body = not in_body.isdisjoint(entry["input_schema"].get("required", ()))
    if body.get("content") and (full or body.get("required") or needs_body):
        word = entry.get("content_type") or entry.get("body", "json").replace("form", "urlencoded")
        content = body["content"]
        schema = content[next((kind for kind in content if word in kind), next(iter(content)))]
        whole: Any = (
            PLAIN
            if entry.get("body") == "raw"
            else sampler.valid(schema.get("schema", {}), 2 * full, AWKWARD)
        )
        if "body_from" in entry:
            given[entry["body_from"]] = whole
        else:
            for name, field in whole.items():
                give("body", name, field)
    return given


def _is_key(sampler: Sampler, name: str) -> bool:
    return any(scheme.get("name") == name for scheme in sampler.schemes)


def _schema(parameter: Node) -> Node:
    written = next(iter(parameter.get("content", {}).values()), parameter)
    schema: Node = written.get("schema") or {
        k: v for k, v in written.items() if k not in _NOT_SCHEMA
    }
    return {"type": "string"} if schema.get("type") == "file" else schema


def _places(entry: Node, path: str) -> dict[tuple[str, str], str]:
    """For each place and name on the wire, the argument that is sent there."""
    in_path = dict(
        zip(PLACEHOLDER.findall(entry["endpoint"]), PLACEHOLDER.findall(path), strict=True)
    )
    usual = "none" if entry["method"] in ("GET", "HEAD", "DELETE") else "json"
    rest = "query" if entry.get("body", usual) == "none" or "body_from" in entry else "body"
    places = {}
    for argument in entry["input_schema"]["properties"]:
        placement = entry.get("send", {}).get(argument, {})
        if argument in in_path:
            places["path", in_path[argument]] = argument
        elif argument != entry.get("body_from"):
            places[placement.get("to", rest), placement.get("name", argument)] = argument
    return places
