"""`/me/`: what a person has connected, and the calls made through it."""

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from console.me.base import person_page, render_page


@person_page
def page(request: HttpRequest) -> HttpResponse:
    return render_page(request, "home", _("Your connections"))
