"""The root URL configuration."""

from django.urls import include, path
from django.views.generic import RedirectView
from drf_spectacular.views import SpectacularSwaggerSplitView

from api import openapi

urlpatterns = [
    path("", include("api.urls")),
    path("", RedirectView.as_view(pattern_name="admin:index")),
    path("", include("console.me.urls")),
    # These come first, so that they replace the admin site's own login page.
    path("", include("console.login.urls")),
    path("admin/", include("console.urls")),
    path("api/v1/", include("api.operator.urls")),
    path("openapi.json", openapi.description, name="schema"),
    path("docs", SpectacularSwaggerSplitView.as_view(url_name="schema")),
]
