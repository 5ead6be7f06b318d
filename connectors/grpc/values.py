"""Refusing the values that protobuf's JSON parser would change without an error."""

from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor

from connectors.grpc.discovery import is_wrapped
from connectors.values import BadValue, decode_base64

_WIDE_INTEGERS = (FieldDescriptor.CPPTYPE_INT64, FieldDescriptor.CPPTYPE_UINT64)


def check_message(message: Descriptor, value: Any) -> None:
    """Raises `BadValue`. The parser has already accepted `value` as this message."""
    if is_wrapped(message):
        if message.full_name != "google.protobuf.Any" and "value" in message.fields_by_name:
            _check_value(message.fields_by_name["value"], value)
        return
    for field in message.fields:
        for name in {field.name, field.json_name} & set(value or ()):
            if field.message_type and field.message_type.GetOptions().map_entry:
                for item in (value[name] or {}).values():
                    _check_value(field.message_type.fields_by_name["value"], item)
            else:
                for item in value[name] or () if field.is_repeated else [value[name]]:
                    _check_value(field, item)


def _check_value(field: FieldDescriptor, value: Any) -> None:
    if value is None:
        return
    if field.message_type:
        check_message(field.message_type, value)
    elif field.type == FieldDescriptor.TYPE_BYTES:
        decode_base64(field.name, value)
    elif field.cpp_type in _WIDE_INTEGERS:
        # The parser reads every other form of a number as a double.
        is_exact = str(value).lstrip("+-").isdecimal() or abs(float(value)) < 2**53
        if not is_exact:
            raise BadValue(field.name, "is too large to be exact; write it with digits only")
