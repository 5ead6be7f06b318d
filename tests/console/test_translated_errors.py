"""Errors are shown in the person's language, and are stored in English."""

from functools import partial

import pytest
from django.utils import translation

from accounts.providers.models import IdentityProvider
from approvals.notifications.models import Channel
from registry import actions
from registry.models import Capability
from runtime import offload
from tests.console.test_languages import CHINESE
from tests.console.test_submissions import upload
from tests.harness import TESTER
from tests.harness.console import Visitor, page
from tests.harness.servers import capability, connect


@pytest.fixture
def root(gateway):
    person = Visitor(gateway).become(superuser=True)
    person.http.headers.update(CHINESE)
    return person


def test_a_connector_types_error_is_in_chinese(root, world):
    refused = root.submit(page(world.connector()), {"base_url": "ftp://shop.test"})
    assert "请填写以 http:// 或 https:// 开头" in refused.text


def test_an_imports_error_is_in_chinese(root, world):
    refused = upload(root, world, {})
    assert "a.json 不是 API 描述" in refused.text


def test_a_trial_from_a_chinese_page_has_an_english_outcome(root, world):
    connect(world, "sql", url_env="PATH")  # It is always set, and holds no URL.
    name = capability(world, query="SELECT 1")
    shown = root.submit(page(Capability.objects.get(name=name), "try"), {"agent": world.name})
    assert "Start the URL with one of" in shown.text


def test_a_notifications_stored_error_is_shown_in_chinese(root, world):
    channel = world.declare(Channel, name=world.name, type="slack", enabled=False)
    error = "Its URL has not been entered."
    channel.notifications.create(topic="test", subject="ann", data={}, error=error, state="failed")
    with translation.override("zh-hans"):
        assert error != translation.gettext(error) in root.get(page(channel)).text


def test_the_list_of_providers_says_that_a_secret_is_missing(root, world):
    entry = {"issuer": world.upstream.url, "client_id": "reach", "enabled": False}
    provider = world.declare(IdentityProvider, name=world.name, **entry)
    shown = root.get("providers/identityprovider/").text
    actions.remove(provider, actor=TESTER)
    with translation.override("zh-hans"):
        problem = translation.gettext("There is no client secret for this issuer and client id.")
    assert problem in shown


def test_a_child_process_gives_the_english():
    assert offload.run_in_child(partial(translation.gettext, "Give a number.")) == "Give a number."
