"""The URLs of the login pages."""

from django.urls import path

from console.login import password, provider, second_factor

app_name = "login"
urlpatterns = [
    path("admin/login/", password.page, name="password"),
    path("admin/login/second-factor/", second_factor.page, name="second_factor"),
    path("login/<str:name>/", provider.start, name="provider"),
    path("login/<str:name>/callback/", provider.callback, name="callback"),
]
