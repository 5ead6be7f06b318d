"""`/me/tokens/`: making a personal token for the operator API."""

from datetime import timedelta
from typing import cast

from django import forms
from django.conf import settings
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from accounts import logins, second_factors, tokens
from accounts.models import Scope
from console.forms.base import ConsoleForm
from console.me.base import person_page, render_page
from console.me.security import RECENT_LOGIN_S
from console.pages.base import actor_of, posted
from console.submissions import shown_once
from runtime.errors import ConfigError

MAX_DAYS = 365
SCOPES = {
    Scope.READ: _("read: see what you can see in the console"),
    Scope.WRITE: _("write: change the configuration, keys and secrets"),
    Scope.APPROVE: _("approve: decide tickets and settle calls"),
    Scope.ADMIN: _("admin: change people, groups and identity providers"),
}


class TokenForm(ConsoleForm):
    name = forms.CharField(
        label=_("Name"), help_text=_("Say what will use it."), max_length=tokens.MAX_NAME
    )
    days = forms.IntegerField(
        label=_("Days until it expires"),
        initial=tokens.DEFAULT_LIFETIME.days,
        min_value=1,
        max_value=MAX_DAYS,
    )
    scopes = forms.MultipleChoiceField(
        label=_("Scopes"),
        help_text=_("A token never has more rights than you have."),
        choices=list(SCOPES.items()),
        initial=list(tokens.DEFAULT_SCOPES),
        widget=forms.CheckboxSelectMultiple,
    )


@person_page
def page(request: HttpRequest) -> HttpResponse:
    form, may_create = TokenForm(posted(request)), logins.session_age(request) < RECENT_LOGIN_S
    if may_create and form.is_valid():
        try:
            return _create(request, **form.cleaned_data)
        except ConfigError as error:
            form.add_config_error(error)
    return render_page(request, "token", str(_("Create a token")), form=form, may_create=may_create)


def _create(request: HttpRequest, name: str, days: int, scopes: list[str]) -> HttpResponse:
    person = cast(User, request.user)
    _token, text = tokens.create_token(
        person,
        actor=actor_of(request),
        name=name,
        scopes=scopes,
        expires_at=timezone.now() + timedelta(days=days),
        # The session of a person who has a second factor holds only if they gave it.
        has_second_factor=second_factors.factors_of(person).exists(),
    )
    title, url = str(_("Your new token")), settings.REACH_PUBLIC_URL
    return shown_once(render_page(request, "token", title, text=text, url=url))
