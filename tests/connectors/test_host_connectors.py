"""What reads the gateway's host, or runs code there, is a manifest's alone."""

import pytest

from registry.actions import save_entry
from registry.models import Capability, Connector
from runtime.errors import ConfigError
from tests.harness.operator_api import console_superuser
from tests.harness.servers import capability, connect


def in_console(model, **entry):
    return save_entry(model, entry, actor=console_superuser(), manifest=None)


@pytest.mark.parametrize(
    "keys",
    [
        {"type": "python"},
        {"type": "sql", "url": "sqlite:////srv/shop.db"},
        {"type": "sql", "url": "postgresql:///shop?host=/srv/sockets"},
        {"type": "queue", "url_env": "SHOP_URL"},
        {"type": "grpc", "url": "shop.test:443", "descriptor_set": "/srv/shop.pb"},
    ],
)
def test_the_console_cannot_add_one(world, keys):
    with pytest.raises(ConfigError, match="manifest"):
        in_console(Connector, name=f"{world.name}_new", **keys)


def test_the_console_cannot_aim_one_elsewhere(world):
    connect(world, "sql", url_env="SHOP_URL")
    with pytest.raises(ConfigError, match="manifest"):
        in_console(Connector, name=world.name, type="sql", url="mysql://db.test/shop")


def test_the_console_may_edit_a_capability_but_not_choose_its_handler(world):
    connect(world, "python")
    name = capability(world, handler="shop.count")
    entry = {"name": name, "connector": world.name, "handler": "shop.count"}
    assert in_console(Capability, **entry, sensitive=True).verb == "update"
    for change in {"handler": "shop.empty"}, {"name": f"{name}_new"}:
        with pytest.raises(ConfigError, match="manifest"):
            in_console(Capability, **entry | change)
