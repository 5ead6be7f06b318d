"""The URLs under /api/v1/."""

from typing import Any

from django.urls import path, re_path
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.routers import SimpleRouter

from api.operator import (
    entries,
    importing,
    keys,
    logs,
    manifests,
    me,
    people,
    secrets,
    simulation,
    tickets,
)
from api.operator.base import OperatorView


class UnknownPath(OperatorView):
    schema: Any = None

    def check_permissions(self, request: Request) -> None:
        raise NotFound("There is nothing here. Each path ends with '/', and /docs lists them.")


RESOURCES = {
    "connectors": entries.Connectors,
    "capabilities": entries.Capabilities,
    "agents": entries.Agents,
    "rules": entries.Rules,
    "routes": entries.Routes,
    "channels": entries.Channels,
    "hooks": entries.Hooks,
    "identity-providers": entries.IdentityProviders,
    "keys": keys.Keys,
    "grants": keys.Grants,
    "secrets": secrets.Secrets,
    "users": people.Users,
    "groups": people.Groups,
    "tickets": tickets.Tickets,
    "calls": logs.Calls,
    "events": logs.Events,
    "unknown-outcomes": logs.UnknownOutcomes,
}

router = SimpleRouter()
for prefix, resource in RESOURCES.items():
    router.register(prefix, resource, basename=prefix)

app_name = "operator"
urlpatterns = [
    *router.urls,
    path("apply/", manifests.Apply.as_view()),
    path("export/", manifests.Export.as_view()),
    path("check/", manifests.Check.as_view()),
    path("explain/", simulation.Explain.as_view()),
    path("import/", importing.Import.as_view()),
    path("me/", me.Me.as_view()),
    re_path("", UnknownPath.as_view()),
]
