"""The agents' endpoints."""

from django.urls import path

from api.mcp.views import Mcp
from api.oauth import metadata, views
from api.rest import calls, files, health, instances, intents, tools

urlpatterns = [
    path("reach", calls.Reach.as_view()),
    path("execute", calls.Execute.as_view()),
    path("mcp", Mcp.as_view()),
    path("tools", tools.Tools.as_view()),
    path("capabilities", tools.Capabilities.as_view()),
    path("route", intents.MatchIntent.as_view()),
    path("calls/<str:call_id>", calls.CallState.as_view()),
    path("calls/<str:call_id>/cancel", calls.Cancel.as_view()),
    path("instances/<uuid:instance_id>", instances.Instance.as_view()),
    path("instances/<uuid:instance_id>/heartbeat", instances.Heartbeat.as_view()),
    path("files", files.Files.as_view()),
    path("results/<str:ref>", files.Results.as_view()),
    # /oauth/authorize needs a login, so it is one of the console's pages.
    path("oauth/token", views.Token.as_view()),
    path("oauth/register", views.Register.as_view()),
    path("oauth/revoke", views.Revoke.as_view()),
    path(".well-known/jwks.json", metadata.Keys.as_view()),
    path(".well-known/oauth-authorization-server", metadata.AuthorisationServer.as_view()),
    path(".well-known/oauth-protected-resource", metadata.ProtectedResource.as_view()),
    path(".well-known/oauth-protected-resource/mcp", metadata.ProtectedResource.as_view()),
    path("healthz", health.Alive.as_view()),
    path("readyz", health.Ready.as_view()),
    path("metrics", health.Metrics.as_view()),
]
