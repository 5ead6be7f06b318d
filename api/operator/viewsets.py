"""The base classes of the operator API's resources."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, ClassVar

from django import forms
from django.db.models import Model, QuerySet
from django.http import Http404
from rest_framework import mixins, viewsets
from rest_framework.permissions import BasePermission
from rest_framework.request import Request
from rest_framework.response import Response

from api.operator.authentication import HasScope
from api.operator.base import OperatorView
from api.operator.errors import Stale
from api.operator.filters import ExactFilter, FormFilter, Search, checked_form
from api.operator.pagination import CursorPagination
from api.operator.schema import WARNINGS
from registry.actions import config_transaction
from runtime.actors import Forbidden
from runtime.errors import ConfigError

UUID_PATTERN = "[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
# A proxy may refuse a reply whose headers are larger than 4 KiB.
MAX_WARNINGS_BYTES = 3000


class MayOpen(BasePermission):
    """Refuses those to whom the console would not open the page."""

    def has_permission(self, request: Request, view: Any) -> bool:
        if not view.may_open():
            raise Forbidden
        return True


class Resource(OperatorView, mixins.ListModelMixin, viewsets.GenericViewSet[Any]):
    """A list of the rows that the actor may see, and each of those rows."""

    model: ClassVar[type[Model]]
    # One column, with "-" for the newest first.
    ordering: ClassVar[str]
    filter_form: ClassVar[type[forms.Form]] = ExactFilter
    search_fields: ClassVar[Sequence[str]] = ()
    page_size = 100

    permission_classes = [HasScope, MayOpen]
    filter_backends = [FormFilter, Search]
    pagination_class = CursorPagination
    lookup_value_regex = "[^/]+"

    def may_open(self) -> bool:
        return self.actor.may_some("add" if self.action == "create" else "view", self.model)

    def get_queryset(self) -> QuerySet[Any]:
        return self.actor.restrict(self.model._default_manager.all())

    @cached_property
    def query(self) -> Any:
        """The list's filter, as a valid form."""
        others = ["cursor", "limit", *(["q"] if self.search_fields else [])]
        return checked_form(self.filter_form, self.request, others)

    def find(self) -> Any:
        """The row that the URL names, if the actor may see it."""
        value = self.kwargs[self.lookup_url_kwarg or self.lookup_field]
        return self.get_queryset().filter(**{self.lookup_field: value}).first()

    def get_object(self) -> Any:
        if (row := self.find()) is None:
            raise Http404
        return row

    def retrieve(self, request: Request, **_path: str) -> Response:
        return self.reply(self.get_object())

    def reply(self, row: Any, status: int = 200, warnings: Sequence[str] = ()) -> Response:
        body = None if row is None else self.get_serializer(row).data
        return Response(body, status, headers={WARNINGS: _header(warnings)} if warnings else None)


class NamedResource(Resource):
    """Rows that have names and can be overwritten. `If-Match` guards against that."""

    ordering = "name"
    lookup_field = "name"
    lookup_url_kwarg = "name"

    def version_of(self, row: Any) -> str:
        raise NotImplementedError

    def reply(self, row: Any, status: int = 200, warnings: Sequence[str] = ()) -> Response:
        response = super().reply(row, status, warnings)
        if row is not None:
            response["ETag"] = f'"{self.version_of(row)}"'
        return response

    @contextmanager
    def locked(self, verb: str) -> Iterator[Any]:
        """The row that the URL names, which nothing else can change until the block ends."""
        with config_transaction():
            row = self.get_object()
            self.actor.require_on(verb, row)
            self.check_if_match(row)
            yield row

    def check_if_match(self, row: Any) -> None:
        if (header := self.request.headers.get("If-Match")) is None:
            return
        # A proxy that compresses a reply marks its ETag as weak.
        tags = {tag.strip().removeprefix("W/").strip('"') for tag in header.split(",")}
        if row is None or not tags & {"*", self.version_of(row)}:
            raise Stale("This has changed since you read it. Read it again, and use its new ETag.")

    def replacement(self, current: Mapping[str, Any]) -> dict[str, Any]:
        """The whole of what a PUT or a PATCH asks for."""
        whole = merge_patch(current, self.body) if self.request.method == "PATCH" else self.body
        if whole.setdefault("name", current["name"]) != current["name"]:
            raise ConfigError("A name cannot be changed. Add one with the new name.", ("name",))
        return whole


def merge_patch(current: Any, patch: Mapping[str, Any]) -> dict[str, Any]:
    """RFC 7396: objects are merged, null removes a key, and any other value replaces the old."""
    merged = dict(current) if isinstance(current, Mapping) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value) if isinstance(value, dict) else value
    return merged


def _header(warnings: Sequence[str]) -> str:
    kept: list[str] = []
    for warning in warnings:
        if len(json.dumps([*kept, warning])) > MAX_WARNINGS_BYTES:
            return json.dumps([*kept, f"Warnings left out: {len(warnings) - len(kept)}."])
        kept.append(warning)
    return json.dumps(kept)
