"""Reading an A2A agent card: its endpoint, and its skills as capabilities."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from yarl import URL

from connectors.base import Discovery, NotSent
from connectors.http import client
from runtime.spelling import fold

_ARGUMENTS = {
    "type": "object",
    "properties": {
        "message": {"type": "string", "description": "What to ask of the agent, in words."},
        "data": {"type": "object", "description": "Structured input, if the agent takes any."},
        "task_id": {"type": "string", "description": "To answer a task that asked for input."},
        "context_id": {"type": "string", "description": "To go on with an earlier conversation."},
    },
    "required": ["message"],
}


class Interface(msgspec.Struct, rename="camel"):
    url: str
    protocol_binding: str = ""
    protocol_version: str = "1.0"
    tenant: str = ""
    transport: str = ""  # what 0.3 calls the binding


class Skill(msgspec.Struct):
    id: str = ""
    name: str = ""
    description: str = ""
    examples: list[str] | None = None


class Card(msgspec.Struct, rename="camel"):
    name: str = ""
    description: str = ""
    skills: list[Skill] = []
    supported_interfaces: list[Interface] = []
    # A 0.3 card has these instead.
    url: str = ""
    preferred_transport: str = "JSONRPC"
    additional_interfaces: list[Interface] | None = None


Part = TypeVar("Part", bound=msgspec.Struct)
_LISTS: dict[str, type[msgspec.Struct]] = {
    "skills": Skill,
    "supported_interfaces": Interface,
    "additional_interfaces": Interface,
}


@dataclass(frozen=True)
class Endpoint:
    url: URL
    version: str
    tenant: str


def parse(document: Any) -> Card:
    """Agents send nulls, wrong types and protobuf's field names. What does not fit is ignored."""
    return _convert(document, Card)


def _convert(document: Any, kind: type[Part]) -> Part:
    """Raises `msgspec.ValidationError` unless `document` is an object with the required fields."""
    given = {fold(key): value for key, value in msgspec.convert(document, dict[str, Any]).items()}
    fields = {}
    for field in msgspec.structs.fields(kind):
        value = given.get(fold(field.name))
        if (member := _LISTS.get(field.name)) and isinstance(value, list):
            value = [part for one in value if (part := _convert_or_none(one, member))]
        with suppress(msgspec.ValidationError):
            value = str(value) if type(value) in (int, float) else value
            fields[field.encode_name] = msgspec.convert(value, field.type)
    return msgspec.convert(fields, kind)


def _convert_or_none(document: Any, kind: type[Part]) -> Part | None:
    try:
        return _convert(document, kind)
    except msgspec.ValidationError:
        return None


def card_url(url: URL) -> URL:
    return url if url.path.endswith(".json") else url / ".well-known" / "agent-card.json"


def endpoint(card: Card, base: URL, rpc_path: str | None) -> Endpoint:
    old = [Interface(card.url, transport=card.preferred_transport)] if card.url else []
    old += card.additional_interfaces or []
    offered = [*card.supported_interfaces, *(Interface(o.url, o.transport, "0.3") for o in old)]
    for prefix, version in (("1.", "1.0"), ("0.3", "0.3")):
        for one in offered:
            if fold(one.protocol_binding) == "jsonrpc" and one.protocol_version.startswith(prefix):
                if url := client.same_origin(base, rpc_path or one.url):
                    return Endpoint(url, version, one.tenant)
                raise NotSent(
                    "its card sends calls to another origin; correct 'url', or set 'rpc_path'",
                    transient=False,
                )
    raise NotSent("its card offers neither A2A 1.0 nor 0.3 over JSON-RPC", transient=False)


def discovery(card: Card) -> Discovery:
    found = Discovery({})
    names: set[str] = set()
    for skill in card.skills or [Skill("", "ask", card.description)]:
        name = stem = _name(skill.id) or _name(skill.name) or "skill"
        while name in names:
            name = f"{stem}_{len(names)}" if name == stem else f"{name}_2"
        names.add(name)
        examples = f" For example: {'; '.join(skill.examples[:3])}" if skill.examples else ""
        entry: dict[str, Any] = {
            "name": name,
            "description": (skill.description or skill.name) + examples,
            "input_schema": _ARGUMENTS,
        }
        operation = skill.id if skill.id and skill.id not in found.capabilities else name
        found.capabilities[operation] = entry | ({"skill": skill.id} if skill.id else {})
    return found


def _name(text: str) -> str:
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())
    return "_".join(words)[:80].rstrip("_")
