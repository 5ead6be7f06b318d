"""Paging a list by cursor."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Any

import msgspec
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from rest_framework import pagination
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from runtime import jsontext
from runtime.errors import ConfigError


class CursorPagination(pagination.CursorPagination):
    """A cursor holds the last row's value of the view's `ordering`, and its primary key.

    DRF's own cursor has an offset in place of the key, and loops if over 1,000 rows are tied.
    """

    max_page_size = 1000
    page_size_query_param = "limit"

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> list[Any]:
        column, is_descending = view.ordering.removeprefix("-"), view.ordering.startswith("-")
        rows = queryset.order_by(view.ordering, "-pk" if is_descending else "pk")
        if cursor := request.query_params.get(self.cursor_query_param):
            rows = _after(rows, cursor, column, is_descending)
        size = self.get_page_size(request) or view.page_size
        page, self._next = list(rows[: size + 1]), None
        if len(page) > size:
            last = page[size - 1]
            position = jsontext.dumps([str(getattr(last, column)), str(last.pk)])
            cursor, url = urlsafe_b64encode(position).decode(), request.build_absolute_uri()
            self._next = replace_query_param(url, self.cursor_query_param, cursor)
        return page[:size]

    def get_paginated_response(self, data: Any) -> Response:
        return Response({"results": data, "next": self._next})

    def get_paginated_response_schema(self, schema: dict[str, Any]) -> dict[str, Any]:
        properties = {"results": schema, "next": {"type": ["string", "null"], "format": "uri"}}
        return {"type": "object", "properties": properties, "required": list(properties)}


def _after(rows: QuerySet[Any], cursor: str, column: str, is_descending: bool) -> QuerySet[Any]:
    ahead, behind = ("lte", "gte") if is_descending else ("gte", "lte")
    try:
        value, key = msgspec.json.decode(urlsafe_b64decode(cursor), type=tuple[str, str])
        if not (value + key).isprintable():
            raise ValueError
        rows = rows.filter(**{f"{column}__{ahead}": value})
        return rows.exclude(**{column: value, f"pk__{behind}": key})
    except (ValueError, ValidationError, msgspec.DecodeError):
        raise ConfigError("This cursor is not valid. Follow 'next'.", ("cursor",)) from None
