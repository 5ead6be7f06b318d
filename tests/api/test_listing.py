"""What an agent is shown, and the gateway's description of itself."""

import jsonschema_rs
import pytest

from tests.harness.world import error, schema

STOCK = schema("sku", sku="string")


@pytest.mark.parametrize(
    ("vendor", "name_at", "schema_at"),
    [
        ("default", lambda t: t["name"], lambda t: t["parameters"]),
        ("openai", lambda t: t["function"]["name"], lambda t: t["function"]["parameters"]),
        ("anthropic", lambda t: t["name"], lambda t: t["input_schema"]),
        ("gemini", lambda t: t["name"], lambda t: t["parameters"]),
        ("mcp", lambda t: t["name"], lambda t: t["inputSchema"]),
    ],
)
def test_tools_come_in_each_vendors_format(world, vendor, name_at, schema_at):
    world.read("stock", input_schema=STOCK)

    [tool] = world.get("/tools", format=vendor, builtins=False).json()["tools"]

    assert name_at(tool) == f"{world.name}__stock"
    assert schema_at(tool)["required"] == ["sku"]


@pytest.mark.parametrize("query", [{"format": "other"}, {"limit": "0"}, {"limit": "x"}])
def test_a_bad_query_is_refused(world, query):
    assert error(world.get("/tools", **query).json()) == "BAD_REQUEST"


def test_the_etag_holds_until_something_changes(world):
    world.read()
    unchanged = {"If-None-Match": world.get("/tools").headers["ETag"]}
    assert world.request("GET", "/tools", headers=unchanged).status_code == 304

    world.read(description="Changed.")

    assert world.request("GET", "/tools", headers=unchanged).json()["tools"][0]["version"] == 2


def test_capabilities_say_what_a_call_would_mean(world):
    name = world.write(description="Refund.", input_schema=STOCK, sensitive=True, cost=2)

    [described] = world.get("/capabilities").json()["capabilities"]

    assert described.pop("health")["status"] == "ok"
    assert described == {
        "name": name,
        "description": "Refund.",
        "input_schema": STOCK,
        "effect": "write",
        "sensitive": True,
        "cost": 2,
        "version": 1,
    }


@pytest.mark.parametrize("query", ["refund an order", "订单退款"])
def test_a_query_puts_the_best_match_first(world, query):
    world.read("get_order", description="Look up an order. 查询订单")
    refund = world.write("refund", description="Refund an order. 为订单退款")

    found = world.get("/capabilities", q=query, limit=1).json()["capabilities"]

    assert [capability["name"] for capability in found] == [refund]


def test_health_needs_no_credential(gateway):
    assert gateway.http.get("/healthz").json() == {"status": "ok"}
    assert gateway.http.get("/readyz").json() == {
        "status": "ok",
        "postgres": True,
        "redis": True,
        "disk": True,
    }


def test_real_replies_fit_the_openapi_description(world):
    description = world.gateway.http.get("/openapi.json").json()
    sensitive = {"reach_name": world.write(sensitive=True)}
    waiting = world.request("POST", "/reach", json=sensitive)
    call = f"/calls/{waiting.json()['metadata']['call_id']}"
    seen = [
        ("/reach", waiting),
        ("/reach", world.request("POST", "/reach", json={"reach_name": world.read()})),
        ("/execute", world.request("POST", "/execute", json={"tool_name": "absent"})),
        ("/tools", world.get("/tools")),
        ("/tools", world.get("/tools", key="wrong")),
        ("/capabilities", world.get("/capabilities")),
        ("/calls/{call_id}", world.get(call)),
        ("/calls/{call_id}/cancel", world.request("POST", f"{call}/cancel")),
        ("/healthz", world.get("/healthz")),
        ("/readyz", world.get("/readyz")),
    ]
    for path, response in seen:
        operation = description["paths"][path][response.request.method.lower()]
        promised = operation["responses"][str(response.status_code)]["content"]["application/json"]
        jsonschema_rs.validate(description | promised["schema"], response.json())


def test_the_api_page_loads_nothing_from_elsewhere(gateway):
    page = gateway.http.get("/docs")
    assert (page.status_code, "swagger-ui" in page.text, "https://" in page.text) == (
        200,
        True,
        False,
    )
