"""`/me/`, and what the pages for any person share."""

import pytest
from django.http import HttpResponse

from console.site import CSP_DIRECTIVES, CSP_HEADER, allow_form_redirect
from tests.harness.console import Visitor


@pytest.fixture
def visitor(gateway):
    return Visitor(gateway)


@pytest.mark.parametrize(
    ("url", "form_action"),
    [
        ("https://login.example.com/authorize", []),
        ("HTTP://[::1]:5000/callback", []),
        ("com.example.app:/callback", ["form-action 'self' com.example.app:"]),
        ("cursor://a; script-src *\r\nX: y", ["form-action 'self' cursor:"]),
        ("a; script-src *:b", ["form-action 'self'"]),
        ("/me/", ["form-action 'self'"]),
    ],
)
def test_allowing_a_forms_redirect_changes_only_that_directive(url, form_action):
    policy = allow_form_redirect(HttpResponse(), url)[CSP_HEADER].split("; ")
    others = [one for one in CSP_DIRECTIVES if not one.startswith("form-action")]
    assert sorted(policy) == sorted(others + form_action)


@pytest.mark.parametrize(("group", "has_link"), [("auditors", True), ("staff", False)])
def test_only_people_with_a_right_get_a_link_to_the_console(visitor, group, has_link):
    text = visitor.become(group).get("../me/").text
    assert visitor.name in text
    assert ('href="/admin/"' in text) == has_link
