import json
import subprocess

import pytest
from jsonschema import Draft7Validator

from manifests.layout import LISTS
from manifests.schema import manifest_schema
from runtime import yamltext
from tests.docs.test_manual import MANIFESTS, completed
from tests.harness.installation import REACH, ROOT

TOOL = "tools: [{name: a.b, connector: shop, endpoint: /, %s}]"


@pytest.fixture(scope="module")
def validator():
    Draft7Validator.check_schema(schema := manifest_schema())
    return Draft7Validator(schema)


def test_the_command_needs_no_installation(tmp_path, validator):
    env = {"HOME": str(tmp_path), "PYTHONPATH": str(ROOT)}
    printed = subprocess.run([*REACH, "schema"], env=env, capture_output=True, check=True).stdout
    assert json.loads(printed) == validator.schema
    assert validator.schema["properties"].keys() == {"name", "acl", *LISTS}
    assert not list(tmp_path.iterdir())


def test_the_manuals_examples_and_the_demo_are_valid(validator):
    for example in MANIFESTS:
        assert validator.is_valid(completed(yamltext.loads(example.text))), example
    for path in ("catalogue.yaml", "support.yaml"):
        validator.validate(yamltext.loads((ROOT / "reach_project/server/demo" / path).read_text()))


@pytest.mark.parametrize(
    "text",
    [
        TOOL % "method: post, parameters: [{name: a, required: true, x-mine: 1}]",
        "tools: [{name: a, connector: http, base_url: '${URL}', endpoint: /}]",
        "connectors: [{name: a, type: mcp, command: npx a, max_concurrency: '${MOST}'}]",
        "acl: {rules: [{name: a, role: b, match: c, require_approval: true, effect: read}]}",
        "agents:\nacl:\n",
    ],
)
def test_short_forms_are_valid(validator, text):
    validator.validate(yamltext.loads(text))


@pytest.mark.parametrize(
    "text",
    [
        "agent: []",
        TOOL % "timeout: 5",
        TOOL % "timeout_ms: '${T}'",
        TOOL % "retry: {max_attempts: 21}",
        TOOL % "base_url: 'http://a'",
        TOOL % "parameters: [{name: a, maximun: 1}]",
        "connectors: [{name: a}]",
        "connectors: [{name: a, type: sql, base_url: 'http://a'}]",
        "connectors: [{name: a, base_url: 'http://a', auth: {type: baerer}}]",
        "channels: [{name: a, type: fax}]",
        "acl: {rules: [{name: a, allow: b}]}",
    ],
)
def test_mistakes_are_found(validator, text):
    assert not validator.is_valid(yamltext.loads(text))
