"""The URLs under /api/v1/."""

from typing import Any

from django.urls import path, re_path
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.routers import SimpleRouter

from api.operator import me
from api.operator.base import OperatorView


class UnknownPath(OperatorView):
    schema: Any = None

    def check_permissions(self, request: Request) -> None:
        raise NotFound("There is nothing here. Each path ends with '/', and /docs lists them.")


router = SimpleRouter()

app_name = "operator"
urlpatterns = [
    *router.urls,
    path("me/", me.Me.as_view()),
    re_path("", UnknownPath.as_view()),
]
