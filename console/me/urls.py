"""The URLs of the pages that any person may use."""

from django.urls import path

from console.me import connect, home

app_name = "me"
urlpatterns = [
    path("me/", home.page, name="home"),
    path("me/connect/<name>/", connect.page, name="connect"),
    path("me/connect/<name>/callback/", connect.callback),
    path("me/connect/<name>/client.json", connect.client_metadata),
]
