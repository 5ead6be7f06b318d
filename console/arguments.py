"""A call's arguments, or a result, as labelled rows for a person to read."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from django.utils import timezone

from acl.callers import Owner
from audit.masking import MASK, mask_text
from connectors.files import FILE_PREFIX
from gateway.execution.call_files import references_in
from gateway.models import Blob
from runtime import jsontext
from runtime.schema_lookup import Shape, Shapes
from runtime.subschemas import Schema

# With more rows than this, each argument is shown whole as one row of JSON.
MAX_ROWS = 500
MAX_KEY_ROWS = 4
# Each file by its reference. It is None if the file has expired.
Files = Mapping[str, Blob | None]


@dataclass(frozen=True)
class Row:
    path: str
    title: str = ""
    description: str = ""
    # It is None for the heading of a list or an object, whose members follow.
    value: str | None = None
    # If false, `value` is JSON. This tells the number 5 from the text "5".
    is_text: bool = True
    # How many headings it is under.
    depth: int = 0
    is_file: bool = False
    file: Blob | None = None


def rows(value: Any, schema: Schema, files: Files | None = None) -> list[Row]:
    shape, files = Shapes(schema, certain=True).root, files or {}
    if not isinstance(value, dict | list):
        return [_with_value(Row(""), value)]
    found = list(islice(_rows(shape, value), MAX_ROWS + 1))
    if len(found) > MAX_ROWS:
        # A list or an object with very many members of its own is one row too.
        whole = [_with_value(Row(""), value)]
        found = whole if len(value) > MAX_ROWS else list(_rows(shape, value, deep=False))
    # A file inside a row of JSON gets a row of its own.
    found += [Row("", value=one) for one in sorted(files.keys() - {row.value for row in found})]
    return [
        replace(row, is_file=True, file=files[text]) if (text := row.value or "") in files else row
        for row in found
    ]


def key_rows(masked: dict[str, Any], schema: Schema, files: Files) -> list[Row]:
    """The few values that tell one call from another: plain and required arguments come first."""
    shape = Shapes(schema, certain=True).root
    place = {name: index for index, name in enumerate(shape.fields)}

    def rank(name: str) -> tuple[bool, bool, int]:
        is_nested = isinstance(masked[name], dict | list)
        return is_nested, name not in shape.required, place.get(name, len(place))

    ordered = {name: masked[name] for name in sorted(masked, key=rank)}
    shown = (row for row in _rows(shape, ordered) if row.value not in (None, MASK))
    return [
        replace(row, value=mask_text(file.name)) if (file := files.get(row.value or "")) else row
        for row in islice(shown, MAX_KEY_ROWS)
    ]


def files_in(arguments: Any, owner: Owner) -> Files:
    references = references_in(jsontext.dumps(arguments))
    ids = [reference.removeprefix(FILE_PREFIX) for reference in references]
    blobs = Blob.objects.filter(pk__in=ids, expires_at__gt=timezone.now(), **owner.columns())
    return dict.fromkeys(references) | {FILE_PREFIX + blob.id: blob for blob in blobs}


def _rows(
    shape: Shape, container: Any, path: str = "", depth: int = 0, *, deep: bool = True
) -> Iterator[Row]:
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        step = f".{key}" if str(key).isidentifier() else f"[{json.dumps(key, ensure_ascii=False)}]"
        own = shape.item(key) if isinstance(key, int) else shape.field(key)
        labels = _annotation(own, "title"), _annotation(own, "description")
        row = Row((path + step).removeprefix("."), *labels, depth=depth)
        if not (deep and value and isinstance(value, dict | list)):
            yield _with_value(row, value)
            continue
        if any(labels):
            yield row
        yield from _rows(own, value, path + step, depth + any(labels))


def _annotation(shape: Shape, keyword: str) -> str:
    return next((node[keyword] for node in shape.nodes if keyword in node), "")


def _with_value(row: Row, value: Any) -> Row:
    if isinstance(value, str) and value:
        return replace(row, value=value)
    return replace(row, value=json.dumps(value, ensure_ascii=False), is_text=False)
