"""Other people's validators: openapi-core for OpenAPI 3, and bravado-core for Swagger 2."""

import json
import re
from collections.abc import Callable
from typing import Any

from bravado_core.operation import Operation
from bravado_core.request import IncomingRequest, unmarshal_request
from bravado_core.spec import Spec
from jsonschema.validators import extend
from jsonschema_path import SchemaPath
from openapi_core import V30RequestValidator, V31RequestValidator
from openapi_core.contrib.werkzeug import WerkzeugOpenAPIRequest
from openapi_core.validation.schemas.factories import SchemaValidatorsFactory
from openapi_schema_validator import OAS31Validator
from werkzeug import Request
from werkzeug.routing import Map, Rule

from bench.openapi import brackets
from bench.openapi.samples import Node
from connectors.http.operations import PLACEHOLDER

# Raises whatever its library raises, unless the request fits the operation with this key.
RequestValidator = Callable[[str, Request], None]

# In 3.1, openapi-core reads a file as bytes and then refuses it for not being a string.
_OAS31_WITH_FILES = extend(
    OAS31Validator,
    type_checker=OAS31Validator.TYPE_CHECKER.redefine(
        "string", lambda _, value: isinstance(value, str | bytes)
    ),
)


def request_validator(document: Node, base_url: str) -> RequestValidator:
    return _swagger(document) if "swagger" in document else _openapi(document, base_url)


def _openapi(document: Node, base_url: str) -> RequestValidator:
    modern = document["openapi"] >= "3.1"
    kind = V31RequestValidator if modern else V30RequestValidator
    schemas = SchemaValidatorsFactory(_OAS31_WITH_FILES) if modern else None

    def check(key: str, request: Request) -> None:
        method, _, path = key.partition(" ")
        item = document["paths"][path]
        here = {"servers": [{"url": base_url}]}
        # With this path alone, a request that went to another one is refused.
        operation = brackets.check_and_remove(document, item[method.lower()], request)
        paths = {re.split("[?#]", path)[0]: item | here | {method.lower(): operation | here}}
        spec = SchemaPath.from_dict(document | here | {"paths": paths}, handlers={})
        parsers: Node = dict.fromkeys(
            [request.mimetype] if "json" in request.mimetype else [], _json
        )
        validator = kind(
            spec, extra_media_type_deserializers=parsers, schema_validators_factory=schemas
        )
        validator.validate(WerkzeugOpenAPIRequest(request))

    return check


def _json(body: bytes, **_: str) -> Any:
    return json.loads(body)


def _swagger(document: Node) -> RequestValidator:
    spec = Spec(document, config={"validate_swagger_spec": False, "use_models": False})  # type: ignore[no-untyped-call]

    def check(key: str, request: Request) -> None:
        method, _, path = key.partition(" ")
        written = document["paths"][path][method.lower()]
        operation = Operation.from_spec(spec, path, method.lower(), written)
        unmarshal_request(_Incoming(request, method, path), operation)  # type: ignore[no-untyped-call]

    return check


class _Incoming(IncomingRequest):
    def __init__(self, request: Request, method: str, path: str) -> None:
        names = PLACEHOLDER.findall(path)
        rule = Rule(PLACEHOLDER.sub(lambda m: f"<p{names.index(m[1])}>", path), methods=[method])
        _, found = Map([rule]).bind("").match(request.path, request.method)
        self.path = {name: found[f"p{index}"] for index, name in enumerate(names)}
        self.query, self.form = (
            {name: values[0] if len(values) == 1 else values for name, values in fields.lists()}
            for fields in (request.args, request.form)
        )
        self.headers, self.files, self._request = request.headers, request.files, request

    def json(self, **_: Any) -> Any:
        return json.loads(self._request.get_data())
