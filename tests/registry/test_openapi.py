"""What an API description becomes, and what its capabilities then send."""

import json

import pytest

from registry.actions import set_secret
from registry.importers.openapi import discover
from registry.importers.openapi.fitting import MAX_SCHEMA_BYTES
from registry.models import Capability
from registry.schemas import compile_schema
from runtime.errors import ConfigError
from tests.harness import TESTER
from tests.harness.world import error

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
WORDS = {"type": "array", "items": TEXT}
SWAGGER = {"openapi": None, "swagger": "2.0"}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def thing(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def taking(schema, kind="application/json", required=True, **keys):
    return {"requestBody": {"required": required, "content": {kind: {"schema": schema}}}, **keys}


def parameter(name, place, schema=TEXT, **keys):
    return {"name": name, "in": place, "schema": schema, **keys}


def imported(paths, schemas=None, base_url="http://127.0.0.1:1", source="api.json", **keys):
    document = {"openapi": "3.0.3", "paths": paths, "components": {"schemas": schemas}} | keys
    return discover(json.dumps(document).encode(), source=source, base_url=base_url)


def only(found):
    [entry] = found.capabilities.values()
    return entry


def body_schema(schema, **schemas):
    return only(imported({"/a": {"post": taking(schema)}}, schemas))["input_schema"]


def call(world, found, arguments):
    keys = found.connector | {"base_url": world.upstream.url}
    if "auth" in keys:
        keys["auth"] |= {"secret": world.name}
        set_secret(world.name, "hush", [world.connector(**keys)], actor=TESTER)
    entry = next(iter(found.capabilities.values()))
    entry |= {"name": f"{world.name}.{entry['name']}", "connector": world.name}
    return world.call(world.declare(Capability, **entry).name, arguments)


def sent(world, found, arguments):
    reply = call(world, found, arguments)
    assert reply["code"] == 0, reply
    return world.sent[-1]


def test_a_path_parameter_and_a_body_field_may_share_a_name(world):
    operation = taking(ref("Pet"), parameters=[parameter("id", "path"), parameter("dry", "query")])
    found = imported({"/pets/{id}": {"put": operation}}, {"Pet": thing("id", id=NUMBER)})
    request = sent(world, found, {"id": "old", "body_id": 2, "dry": "y"})
    assert (request.path, request.query_string, request.json) == ("/pets/old", "dry=y", {"id": 2})


@pytest.mark.parametrize(("schema", "value"), [(WORDS, ["a"]), (NUMBER, 3), ({}, {"any": 1})])
def test_a_body_that_is_not_a_list_of_fields_is_one_argument(world, schema, value):
    assert sent(world, imported({"/a": {"delete": taking(schema)}}), {"body": value}).json == value


def test_an_optional_body_may_be_left_out(world):
    found = imported({"/a": {"post": taking(WORDS, required=False)}})
    assert sent(world, found, {}).body == b""


def test_parameters_go_where_and_how_the_description_says(world):
    parameters = [
        parameter("X-Trace", "header"),
        parameter("theme", "cookie"),
        parameter("tags[]", "query", WORDS, explode=False),
        parameter("near", "query", thing(x=NUMBER), style="deepObject"),
    ]
    given = {"X-Trace": "t", "theme": "dark", "tags": ["a", "b"], "near": {"x": 1}}
    request = sent(world, imported({"/a": {"post": {"parameters": parameters}}}), given)
    assert (request.headers["X-Trace"], request.headers["Cookie"]) == ("t", "theme=dark")
    assert (dict(request.query), request.body) == ({"tags[]": "a,b", "near[x]": "1"}, b"")


def test_swagger_form_fields_go_out_as_a_form(world):
    fields = [{"name": "to", "in": "formData", **WORDS, "collectionFormat": "pipes"}]
    found = imported({"/a": {"post": {"parameters": fields}}}, **SWAGGER)
    assert sent(world, found, {"to": ["a", "b"]}).body == b"to=a%7Cb"


def test_an_xml_body_has_the_elements_and_attributes_described(world):
    tags = {"type": "array", "items": TEXT | {"xml": {"name": "tag"}}, "xml": {"wrapped": True}}
    pet = thing(id=NUMBER | {"xml": {"attribute": True}}, tags=tags)
    found = imported({"/a": {"post": taking(ref("Pet"), "application/xml")}}, {"Pet": pet})
    assert list(only(found)["input_schema"]["properties"]["body"]["properties"]) == ["@id", "tags"]
    request = sent(world, found, {"body": {"@id": 1, "tags": {"tag": ["a"]}}})
    assert request.body.endswith(b'<Pet id="1"><tags><tag>a</tag></tags></Pet>')


def test_an_update_does_not_send_the_defaults_that_it_left_out(world):
    schema = thing(name=TEXT, public={"type": "boolean", "default": True})
    assert sent(world, imported({"/a": {"patch": taking(schema)}}), {"name": "n"}).json == {
        "name": "n"
    }


def test_a_credential_parameter_is_filled_by_the_connector_and_never_by_the_agent(world):
    token = parameter("token", "query", required=True, description="Authentication token")
    found = imported(
        {"/a": {"get": {"parameters": [token]}}},
        components={"securitySchemes": {"bot": {"type": "http", "scheme": "bearer"}}},
    )
    assert only(found)["input_schema"]["properties"] == {}
    request = sent(world, found, {"token": "mine"})
    assert (request.query_string, request.headers["Authorization"]) == ("token=hush", "Bearer hush")


def test_a_token_that_marks_a_page_stays_an_argument():
    found = imported({"/a": {"get": {"parameters": [parameter("token", "query")]}}})
    assert ("auth" in found.connector, [*only(found)["input_schema"]["properties"]]) == (
        False,
        ["token"],
    )


def test_a_read_only_field_cannot_be_sent_and_is_not_required(world):
    schema = {"allOf": [thing(id=NUMBER | {"readOnly": True}), thing("id", name=TEXT)]}
    found = imported({"/a": {"post": taking(schema)}})
    assert only(found)["input_schema"] == {"type": "object", "properties": {"name": TEXT}}
    assert error(call(world, found, {"id": 1})) == "VALIDATION_ERROR"


@pytest.mark.parametrize(
    ("scheme", "auth"),
    [
        ({"type": "http", "scheme": "Basic"}, {"type": "basic"}),
        ({"type": "apiKey", "in": "cookie", "name": "sid"}, {"type": "api_key", "cookie": "sid"}),
        ({"type": "oauth2", "flows": {"implicit": {}}}, {"type": "bearer"}),
        (
            {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": "/token"}}},
            {"type": "oauth2", "token_url": "http://127.0.0.1:1/token"},
        ),
    ],
)
def test_a_security_scheme_becomes_auth_that_names_a_secret(scheme, auth):
    keys = {"components": {"securitySchemes": {"s": scheme}}, "info": {"title": "Pet Shop"}}
    found = imported({"/a": {"get": {}}}, **keys)
    assert found.connector["auth"] == auth | {"secret": "pet_shop_credential"}


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (TEXT | {"nullable": True, "enum": ["a"]}, None, "b"),
        ({"allOf": [ref("Tree")], "nullable": True}, None, 1),
        ({"minimum": 1, "exclusiveMinimum": True}, 2, 1),
        (TEXT | {"pattern": "^(?!x)"}, "a", 1),
        (TEXT | {"enum": [1, True]}, "1", 1),
        (ref("Tree"), {"kids": [{"kids": [{"n": 1}]}]}, {"kids": [{"kids": [{"n": "x"}]}]}),
        (ref("Pet"), {"kind": "cat", "lives": 9}, {"lives": 9}),
    ],
)
def test_a_schema_keeps_its_meaning(schema, valid, invalid):
    schemas = {
        "Tree": thing(n=NUMBER, kids={"type": "array", "items": ref("Tree")}),
        "Pet": thing("kind", kind=TEXT) | {"oneOf": [ref("Cat")]},
        "Cat": {"allOf": [ref("Pet"), thing(lives=NUMBER)]},
    }
    validator = compile_schema(body_schema(thing(v=schema), **schemas))
    assert (validator.is_valid({"v": valid}), validator.is_valid({"v": invalid})) == (True, False)


def test_the_fields_of_a_discriminated_child_can_be_sent(world):
    mapping = {"propertyName": "kind", "mapping": {"cat": ref("Cat")["$ref"]}}
    schemas = {
        "Pet": thing(kind=TEXT) | {"discriminator": mapping},
        "Cat": {"allOf": [ref("Pet"), thing(lives=NUMBER)]},
    }
    found, cat = (
        imported({"/a": {"post": taking(ref("Pet"))}}, schemas),
        {"kind": "cat", "lives": 9},
    )
    assert "lives" in json.dumps(only(found)["input_schema"])
    assert sent(world, found, {"body": cat}).json == cat


def test_a_huge_tree_is_cut_and_still_admits_a_deep_request():
    def level(n):
        branches = [thing(f"f{i}", **{f"f{i}": ref(f"L{n + 1}")}) for i in range(60)]
        return {"oneOf": branches}

    schema = body_schema(thing(v=ref("L0")), **{f"L{n}": level(n) for n in range(30)}, L30=NUMBER)
    deep = 1
    for _ in range(30):
        deep = {"f7": deep}
    assert len(json.dumps(schema, separators=(",", ":"))) <= MAX_SCHEMA_BYTES
    assert [compile_schema(schema).is_valid({"v": v}) for v in (deep, 1)] == [True, False]


def test_names_are_readable_legal_and_unique():
    ids = ["listPets", "Pets.Add/v2", "查询", "same", "same", "x" * 300]
    paths = {f"/p{n}/{{id}}": {"get": {"operationId": one}} for n, one in enumerate(ids)}
    *names, long = (entry["name"] for entry in imported(paths).capabilities.values())
    assert names == ["list_pets", "pets_add_v2", "get_p2_by_id", "get_p3_by_id", "get_p4_by_id"]
    assert len(long) == 80


@pytest.mark.parametrize(
    ("path", "operation", "effect"),
    [
        ("/auth.revoke", {"operationId": "auth_revoke"}, "write"),
        ("/users/{id}/delete", {"operationId": "getUsersDelete"}, "write"),
        ("/x", {"operationId": "deleteList"}, "write"),
        ("/x", {"summary": "Resets the counter"}, "write"),
        ("/x", {"operationId": "getDeleteStatus"}, None),
        ("/invite.list", {}, None),
        ("/run/{id}", {"operationId": "getRun"}, None),
    ],
)
def test_a_get_that_changes_things_is_a_write(path, operation, effect):
    assert only(imported({path: {"get": operation}})).get("effect") == effect


def test_markup_in_a_description_is_kept():
    found = imported({"/a": {"get": {"summary": "List", "description": "<b>All</b> with n > 1"}}})
    assert only(found)["description"] == "List. <b>All</b> with n > 1"


@pytest.mark.parametrize(
    ("item", "reason"),
    [
        ({"get": {"$ref": "pet.yaml"}}, "was not read"),
        ({"trace": {}}, "method"),
        ({"get": {"servers": [{"url": "ftp://files.example.com"}]}}, "http://"),
    ],
)
def test_an_operation_that_cannot_be_imported_is_named_with_its_reason(item, reason):
    servers = [{"url": "https://example.com"}]
    found = imported({"/ok": {"get": {}}, "/bad": item}, base_url=None, servers=servers)
    assert list(found.capabilities) == ["GET /ok"]
    assert reason in found.skipped[f"{next(iter(item)).upper()} /bad"]


@pytest.mark.parametrize(
    ("keys", "base_url"),
    [
        ({"servers": [{"url": "/v1/"}]}, "https://example.com/v1"),
        (
            {"servers": [{"url": "https://{r}.test", "variables": {"r": {"default": "eu"}}}]},
            "https://eu.test",
        ),
        (
            SWAGGER | {"host": "a.test", "basePath": "/v2", "schemes": ["http", "https"]},
            "https://a.test/v2",
        ),
    ],
)
def test_the_base_url_comes_from_the_description(keys, base_url):
    found = imported({"/a": {"get": {}}}, None, None, "https://example.com/api.json", **keys)
    assert found.connector["base_url"] == base_url


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (b"<html></html>", "not an API description"),
        (b'{"openapi": ', "cannot be read"),
        (b"openapi: 3.1.0\npaths: [", "line 3"),
        (b"\xff\xfe", "not UTF-8"),
        (b"openapi: 3.1.0\npaths: {/a: {get: {}}}", "Give its base URL"),
    ],
)
def test_an_unusable_description_is_refused_with_the_cause(document, cause):
    with pytest.raises(ConfigError, match=cause):
        discover(document, source="api.yaml", base_url=None)


def test_an_operation_on_another_server_is_imported_with_that_base_url():
    paths = {"/a": {"get": {}}, "/b": {"get": {"servers": [{"url": "https://files.test"}]}}}
    found = imported(paths, base_url="https://files.test/", servers=[{"url": "https://api.test"}])
    assert (list(found.capabilities), list(found.skipped)) == (["GET /b"], ["GET /a"])


def key_in(place, name, description="", **keys):
    return {"type": "apiKey", "in": place, "name": name, "description": description, **keys}


def with_schemes(**schemes):
    security = [{name: []} for name in schemes]
    keys = {"components": {"securitySchemes": schemes}, "security": security}
    return imported({"/a": {"get": {}}}, **keys)


@pytest.mark.parametrize("note", ["", "Deprecated."])
def test_giteas_schemes_give_a_token_in_the_authorization_header(world, note):
    found = with_schemes(
        AccessToken=key_in("query", "access_token", note),
        SudoHeader=key_in("header", "Sudo"),
        TOTPHeader=key_in("header", "X-GITEA-OTP"),
        BasicAuth={"type": "http", "scheme": "basic"},
        AuthorizationHeaderToken=key_in("header", "Authorization", 'Prepended with "token".'),
        SudoParam=key_in("query", "sudo"),
        Token=key_in("query", "token", note),
    )
    request = sent(world, found, {})
    assert (request.query_string, request.headers["Authorization"]) == ("", "Bearer hush")


@pytest.mark.parametrize(
    "worse",
    [
        key_in("query", "api_key"),
        key_in("cookie", "api_key"),
        key_in("header", "X-Old-Key", deprecated=True),
        key_in("header", "X-Old-Key", "This key is deprecated."),
        key_in("header", "X-Account"),
    ],
)
def test_a_current_key_in_a_header_is_preferred(worse):
    found = with_schemes(worse=worse, better=key_in("header", "X-Key"))
    assert found.connector["auth"]["header"] == "X-Key"
