"""The URLs of the pages that any person may use."""

from django.urls import path

from console.me import confirm, connect, consent, files, home, security, tokens

app_name = "me"
urlpatterns = [
    path("oauth/authorize", consent.page, name="consent"),
    path("me/", home.page, name="home"),
    path("me/confirm/<uuid:call_id>/", confirm.page, name="confirm"),
    path("me/confirm/<uuid:call_id>/context/", confirm.context, name="confirm_context"),
    path("me/connect/<name>/", connect.page, name="connect"),
    path("me/connect/<name>/callback/", connect.callback),
    path("me/connect/<name>/client.json", connect.client_metadata),
    path("me/files/<reference>/", files.page, name="file"),
    path("me/files/<reference>/download", files.content, name="download"),
    path("me/security/", security.page, name="security"),
    path("me/tokens/", tokens.page, name="tokens"),
]
