"""The URLs of the pages that any person may use."""

from django.urls import path

<<<<<<< HEAD
from console.me import connect, home
=======
from console.me import consent, home
>>>>>>> 0d5ec17 (Let people connect an MCP client by OAuth)

app_name = "me"
urlpatterns = [
    path("oauth/authorize", consent.page, name="consent"),
    path("me/", home.page, name="home"),
    path("me/connect/<name>/", connect.page, name="connect"),
    path("me/connect/<name>/callback/", connect.callback),
    path("me/connect/<name>/client.json", connect.client_metadata),
]
