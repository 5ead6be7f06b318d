"""Converting gRPC methods to capabilities, with schemas for protobuf's JSON form."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor, MethodDescriptor
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto, MethodOptions

from connectors.base import Discovery
from connectors.grpc.descriptors import Descriptors
from runtime.subschemas import Schema

_EFFECTS = {MethodOptions.NO_SIDE_EFFECTS: "read", MethodOptions.IDEMPOTENT: "idempotent_write"}
_SCALARS: dict[int, Schema] = {
    FieldDescriptor.CPPTYPE_BOOL: {"type": "boolean"},
    FieldDescriptor.CPPTYPE_STRING: {"type": "string"},
    FieldDescriptor.CPPTYPE_FLOAT: {"type": "number"},
    FieldDescriptor.CPPTYPE_DOUBLE: {"type": "number"},
    FieldDescriptor.CPPTYPE_INT32: {"type": "integer"},
    FieldDescriptor.CPPTYPE_UINT32: {"type": "integer", "minimum": 0},
    # Replies hold these as strings, which an agent must be able to pass back.
    FieldDescriptor.CPPTYPE_INT64: {"type": ["integer", "string"], "pattern": "^-?[0-9]+$"},
    FieldDescriptor.CPPTYPE_UINT64: {"type": ["integer", "string"], "pattern": "^[0-9]+$"},
}
_WRAPPERS_FILE = "google/protobuf/wrappers.proto"
_WELL_KNOWN: dict[str, Schema] = {
    "google.protobuf.Timestamp": {"type": "string", "format": "date-time"},
    "google.protobuf.Duration": {"type": "string", "pattern": r"^-?[0-9]+(\.[0-9]+)?s$"},
    "google.protobuf.FieldMask": {"type": "string", "description": "Paths such as a.b,camelCase."},
    "google.protobuf.Struct": {"type": "object"},
    "google.protobuf.ListValue": {"type": "array"},
    "google.protobuf.Value": {},
    "google.protobuf.Any": {"type": "object", "required": ["@type"]},
}


def is_offered(service: str) -> bool:
    return not service.startswith(("grpc.reflection.", "grpc.channelz."))


def is_wrapped(message: Descriptor) -> bool:
    """Whether the message has a special JSON form. Such a request is the argument `value`."""
    return message.full_name in _WELL_KNOWN or message.file.name == _WRAPPERS_FILE


def discover(services: Mapping[str, Descriptors | str]) -> Discovery:
    """Text in place of a service's descriptors is the reason why there are none."""
    found, methods = Discovery({}), {}
    for name, described in services.items():
        if isinstance(described, str):
            found.skipped[name] = described
        elif name not in described.services:
            found.skipped[name] = "The server does not describe this service."
        elif is_offered(name):
            comments = dict(pair for file in described.files.values() for pair in _comments(file))
            for method in described.services[name].methods:
                if method.client_streaming:
                    found.skipped[f"{name}/{method.name}"] = "It takes a stream of requests."
                else:
                    methods[f"{name}/{method.name}"] = method, comments
    uses = Counter(name for method, _ in methods.values() for name in set(_names(method)))
    for path, (method, comments) in methods.items():
        names = _names(method)
        found.capabilities[path] = {
            "name": next((name for name in names if uses[name] == 1), names[-1]),
            "description": comments.get(method.full_name) or f"Calls {path}.",
            "method": path,
            "effect": _EFFECTS.get(method.GetOptions().idempotency_level, "write"),
            "input_schema": _Schemas(comments).request(method.input_type),
        }
    return found


def _names(method: MethodDescriptor) -> list[str]:
    """The possible capability names for a method, shortest first."""
    whole = method.name, f"{method.containing_service.name}.{method.name}", method.full_name
    boundary = r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|\."
    return [re.sub(boundary, "_", name).lower() for name in whole]


class _Schemas:
    def __init__(self, comments: Mapping[str, str]) -> None:
        self._comments = comments
        self._definitions: dict[str, Schema] = {}

    def request(self, message: Descriptor) -> Schema:
        if is_wrapped(message):
            value = {"value": self._message(message)}
            return {"type": "object", "properties": value, "required": ["value"]}
        schema = self._object(message)
        return schema | ({"$defs": self._definitions} if self._definitions else {})

    def _object(self, message: Descriptor) -> Schema:
        properties = {field.name: self._field(field) for field in message.fields}
        required = [field.name for field in message.fields if field.is_required]
        return {"type": "object", "properties": properties} | (
            {"required": required} if required else {}
        )

    def _field(self, field: FieldDescriptor) -> Schema:
        if field.message_type and field.message_type.GetOptions().map_entry:
            value = self._value(field.message_type.fields_by_name["value"])
            schema = {"type": "object", "additionalProperties": value}
        elif field.is_repeated:
            schema = {"type": "array", "items": self._value(field)}
        else:
            schema = self._value(field)
        notes: list[Any] = [self._comments.get(field.full_name), schema.get("description")]
        if field.containing_oneof and len(others := field.containing_oneof.fields) > 1:
            notes.append(f"Give at most one of: {', '.join(other.name for other in others)}.")
        description = " ".join(filter(None, notes))
        return schema | ({"description": description} if description else {})

    def _value(self, field: FieldDescriptor) -> Schema:
        if field.message_type:
            return self._message(field.message_type)
        if field.enum_type:
            return {"type": "string", "enum": [value.name for value in field.enum_type.values]}
        if field.type == FieldDescriptor.TYPE_BYTES:
            return {"type": "string", "contentEncoding": "base64"}
        return _SCALARS[field.cpp_type]

    def _message(self, message: Descriptor) -> Schema:
        name = message.full_name
        if name in _WELL_KNOWN:
            return _WELL_KNOWN[name]
        if message.file.name == _WRAPPERS_FILE:
            return self._value(message.fields_by_name["value"])
        if name not in self._definitions:
            self._definitions[name] = {}  # so that a message may hold itself
            self._definitions[name] = self._object(message)
        return {"$ref": f"#/$defs/{name}"}


def _comments(file: FileDescriptorProto) -> Iterator[tuple[str, str]]:
    """The comment on each method and field, by its full name."""
    for location in file.source_code_info.location:
        text = " ".join((location.leading_comments or location.trailing_comments).split())
        if text and (name := _name_at(file, list(location.path))):
            yield name, text


def _name_at(file: FileDescriptorProto, path: list[int]) -> str | None:
    """A path is pairs of a field's number in the descriptor and an index into that field."""
    node: FileDescriptorProto | DescriptorProto = file
    names = [file.package]
    try:
        for number, index in zip(path[::2], path[1::2], strict=True):
            node = getattr(node, node.DESCRIPTOR.fields_by_number[number].name)[index]
            names.append(node.name)
    except (LookupError, AttributeError, TypeError, ValueError):
        return None
    return ".".join(filter(None, names))
