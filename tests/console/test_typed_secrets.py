"""A secret that is typed into a form is stored as it was meant, and is never shown."""

import pytest

from approvals.notifications.credentials import Credentials, load_credentials
from approvals.notifications.models import Channel
from registry.actions import set_secret
from registry.models import Secret
from runtime import keyring
from tests.harness import TESTER, Upstream
from tests.harness.console import Form, Visitor, page

ADD = "registry/secret/add/"


@pytest.fixture
def operator(gateway):
    return Visitor(gateway).become("operators")


def stored(name):
    return keyring.current().decrypt(Secret.objects.get(name=name).encrypted_value).decode()


def test_a_typed_secret_outlasts_errors_and_loses_the_spaces_round_it(operator, world):
    refused = operator.submit(ADD, {"name": world.name, "value": "  Zq8kP3 \r\n"})
    again = operator.post(ADD, Form(refused.text).values)
    assert "connectors" in Form(again.text).errors
    assert "Zq8kP3" not in refused.text + again.text
    operator.post(ADD, Form(again.text).values | {"connectors": world.name})
    assert stored(world.name) == "Zq8kP3"


def test_a_value_from_the_database_is_not_taken_as_a_typed_secret(operator, world):
    kept = {"value-kept": keyring.current().encrypt(b"another"), "connectors": world.name}
    assert "value" in Form(operator.submit(ADD, {"name": world.name} | kept).text).errors


def test_a_channels_url_and_signing_secret_change_one_at_a_time(operator, world):
    add, url = "notices/channel/add/?type=feishu", world.upstream.url
    refused = operator.submit(add, {"name": "no spaces", "url": url, "secret": "first"})
    values = Form(refused.text).values | {"name": world.name}
    del values["enabled"]
    operator.post(add, values)
    channel = Channel.objects.get(name=world.name)
    assert load_credentials(channel) == Credentials(url, "first")
    operator.submit(page(channel), {"url": f"{url}/new"})
    assert load_credentials(channel) == Credentials(f"{url}/new", "first")
    operator.submit(page(channel), {"secret": " second "})
    assert load_credentials(channel) == Credentials(f"{url}/new", "second")


def test_a_secret_is_entered_again_after_its_connector_moves(operator, world):
    auth = {"type": "bearer", "secret": world.name}
    set_secret(world.name, "old", [world.connector(auth=auth)], actor=TESTER)
    path = f"{ADD}?name={world.name}&connector={world.name}"
    with Upstream() as moved:
        connector = world.connector(auth=auth, base_url=moved.url)
        assert path.replace("&", "&amp;") in operator.get(page(connector)).text
        earlier = Form(operator.get(path).text).values
        operator.submit(path, {"value": "new"})
        assert world.call(world.read())["code"] == 0
    assert "Someone changed this" in operator.post(path, earlier | {"value": "stale"}).text
    assert stored(world.name) == "new"
