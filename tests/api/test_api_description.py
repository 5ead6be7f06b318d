"""Requests generated from `/openapi.json` get the replies that it describes, and never a 500."""

import re
from uuid import uuid4

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from api.urls import urlpatterns

CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


@pytest.fixture(scope="module")
def description(gateway):
    return gateway.http.get("/openapi.json").json()


@pytest.fixture(scope="module")
def api(description):
    return schemathesis.openapi.from_dict(description).exclude(path_regex="^/api/v1/")


def check(world, case, **headers):
    headers["Authorization"] = f"Bearer {world.key}"
    return case.call_and_validate(base_url=world.gateway.url, headers=headers, checks=CHECKS)


def test_every_endpoint_is_described_but_those_with_their_own_specification(description):
    served = {re.sub(r"<\w+:(\w+)>", r"{\1}", f"/{route.pattern}") for route in urlpatterns}
    assert served - description["paths"].keys() == {"/mcp", "/metrics"}


def test_generated_requests_get_described_replies(api, world):
    world.read(), world.write()
    for found in api.get_all_operations():

        @settings(
            derandomize=True,
            deadline=None,
            max_examples=6,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(found.ok().as_strategy())
        def holds(case):
            check(world, case)

        holds()


@pytest.mark.parametrize("accept", ["application/json", "text/event-stream"])
def test_a_result_a_ticket_and_a_denial_are_as_described(api, world, accept):
    names = {200: world.read(), 202: world.write(sensitive=True), 403: "not.mine"}
    for status, name in names.items():
        case = api["/reach"]["POST"].Case(body={"reach_name": name})
        assert check(world, case, Accept=accept).status_code == status


@pytest.mark.parametrize(("headers", "status"), [({}, 200), ({"Range": "bytes=1-"}, 206)])
def test_a_download_is_as_described(api, world, headers, status):
    world.read()
    kept = world.request("POST", "/files", files={"file": ("a.csv", b"a,b", "text/csv")}).json()
    case = api["/results/{ref}"]["GET"].Case(path_parameters={"ref": kept["data"]["file"]})
    assert check(world, case, **headers).status_code == status


def test_a_malformed_id_is_refused_as_described(api, world):
    case = api["/instances/{instance_id}"]["DELETE"].Case(path_parameters={"instance_id": "x"})
    assert check(world, case).status_code == 404


def test_every_endpoint_needs_a_credential_unless_it_is_meant_to_be_public(gateway):
    open_to_anyone = set()
    for route in urlpatterns:
        path = re.sub(r"<[^>]+>", str(uuid4()), f"/{route.pattern}")
        for method in set(route.callback.cls().allowed_methods) - {"HEAD"}:
            if gateway.http.request(method, path).status_code != 401:
                open_to_anyone.add(path.split("/")[1])
    assert open_to_anyone == {".well-known", "oauth", "healthz", "readyz"}
