"""Requests generated from `/openapi.json` get the replies that it describes, and never a 500."""

import os

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings

from accounts.models import Scope
from api.operator.urls import RESOURCES
from tests.api.test_api_description import CHECKS
from tests.harness import Installation

pytestmark = pytest.mark.slow

EXAMPLES = int(os.environ.get("TESTS_API_EXAMPLES", "3"))
MANIFEST = """
connectors: [{name: shop, base_url: "http://127.0.0.1:9"}]
capabilities: [{name: shop, connector: shop, endpoint: /things}]
agents: [{name: shop, roles: shop}]
acl: {rules: [{name: shop, role: shop, allow: shop}]}
routes: [{name: shop, pattern: "remote.*", target: shop}]
channels: [{name: shop, type: slack}]
hooks: [{name: shop, url: "http://127.0.0.1:9", stage: call}]
identity_providers: [{name: shop, issuer: "http://127.0.0.1:9", client_id: reach}]
"""


@pytest.fixture(scope="module")
def description(gateway):
    return gateway.http.get("/openapi.json").json()


def test_entries_are_described_by_their_specs(description):
    schemas = description["components"]["schemas"]
    assert "roles" in schemas["AgentEntry"]["properties"]
    assert any("base_url" in one["properties"] for one in schemas["ConnectorEntry"]["anyOf"])
    for prefix in RESOURCES:
        listing = description["paths"][f"/api/v1/{prefix}/"]["get"]
        assert listing["security"] == [{"personalToken": []}]
        assert {"cursor", "limit"} <= {one["name"] for one in listing["parameters"]}


def test_real_replies_are_as_described(description, world, admin):
    api = schemathesis.openapi.from_dict(description)
    world.call(world.read()), world.call(world.write(sensitive=True))
    options = {"base_url": world.gateway.url, "checks": CHECKS}
    headers = {"Authorization": f"Bearer {admin.token}"}
    for prefix in RESOURCES:
        case = api[f"/api/v1/{prefix}/"]["GET"].Case(query={"limit": 20})
        assert case.call_and_validate(headers=headers, **options).status_code == 200


def test_generated_requests_get_described_replies():
    """They change an installation of their own. With no worker, no generated URL is contacted."""
    with Installation({"REACH_SEARCH_MODEL": "none"}) as own:
        own.start_parts().worker.stop()
        scopes = [f"--scope={scope}" for scope in Scope.values]
        *_, token = own.reach_each(
            ("user", "create", "root", "--superuser"),
            ("user", "create", "shop"),
            ("apply", "-"),
            ("token", "create", "root", *scopes),
            stdin=MANIFEST,
            env={"REACH_PASSWORD": "a long and unusual phrase"},
        )
        api = schemathesis.openapi.from_dict(own.http.get("/openapi.json").json())
        api = api.include(path_regex="^/api/v1/")
        operations = [found.ok() for found in api.get_all_operations()]
        headers = {"Authorization": f"Bearer {token.strip()}"}
        for operation in sorted(operations, key=lambda one: one.method.upper() == "DELETE"):
            send_generated(operation, base_url=own.url, headers=headers, checks=CHECKS)


def send_generated(operation, **options):
    @settings(
        derandomize=True,
        deadline=None,
        max_examples=EXAMPLES,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(operation.as_strategy())
    def holds(case):
        if operation.path == "/api/v1/import/":  # It would contact the address that was generated.
            case.body |= {"source": options["base_url"], "base_url": None, "settings": {}}
        case.call_and_validate(**options)
        if "name" in case.path_parameters:  # A generated name is never found.
            case.path_parameters["name"] = "shop"
            case.headers.pop("If-Match", None)
            if isinstance(case.body, dict):
                case.body.pop("name", None)
            case.call_and_validate(**options)

    holds()
