"""Values on their way to a real grpcio server."""

import pytest

from connectors.grpc import GrpcConnector
from tests.connectors import test_grpc_connector as grpc_tests
from tests.connectors.test_grpc_connector import SERVICE, call, directly
from tests.harness.servers import capability

descriptor_set, shop = grpc_tests.descriptor_set, grpc_tests.shop


def test_what_a_model_sends_is_converted_for_the_message(world, shop):
    entry = directly(GrpcConnector.discover, url=shop.url).capabilities[f"{SERVICE}/EchoItem"]
    part = {"item_id": "", "size": "", "made_at": "", "stock": None}
    given = {"item_id": 1e3, "made_at": "2026-03-01T01:30:00+08:00", "photo": "AP_-"}
    item = world.call(capability(world, **entry), given | {"parts": [part]})["data"]
    assert [item[name] for name in given] == ["1000", "2026-02-28T17:30:00Z", "AP/+"]
    assert (item["parts"][0]["item_id"], "made_at" in item["parts"][0]) == ("0", False)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"parts": [{"photo": "hello, world!"}]}, "must be Base64"),
        ({"itemId": "9007199254740993.0"}, "too large to be exact"),
        ({"item_id": 1.2345678901234567e18}, "too large to be exact"),
    ],
)
def test_a_value_that_the_parser_would_change_is_refused(world, shop, arguments, cause):
    assert cause in call(world, "EchoItem", arguments)["message"]
