"""The URLs of the pages that any person may use."""

from django.urls import path

from console.me import home

app_name = "me"
urlpatterns = [
    path("me/", home.page, name="home"),
]
