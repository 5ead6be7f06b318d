import pytest
from hypothesis import given
from hypothesis import strategies as st

from manifests.apply import ManifestRun
from manifests.layout import export
from manifests.variables import escape, expand
from registry.models import Capability, Connector
from runtime import yamltext
from runtime.errors import ConfigError
from tests.harness import TESTER


@pytest.fixture
def apply(world, tmp_path):
    def apply(text, **variables):
        path = tmp_path / "m.yaml"
        path.write_text(text.replace("NS", world.name))
        return ManifestRun([path], TESTER, variables).apply(keep=lambda plan: True)

    return apply


def test_a_value_stays_text_and_is_not_expanded_again(apply, world):
    value = "a'\n  enabled: false # ${URL} \\1"
    text = "connectors:\n- name: NS\n  base_url: ${URL}/v1\n  description: ${TEXT}\n"
    apply(text + "  max_concurrency: ${MOST}", URL="http://127.0.0.1:9", TEXT=value, MOST="7")
    assert Connector.objects.get(name=world.name).entry() == {
        "name": world.name,
        "base_url": "http://127.0.0.1:9/v1",
        "description": value,
        "max_concurrency": 7,
    }


def test_of_a_capability_only_its_inline_connector_is_expanded(apply, world):
    keys = "connector: http, base_url: '${URL}', endpoint: /, description: '${URL} ${OTHER}'"
    apply(f"tools: [{{name: NS.get, {keys}}}]", URL="http://127.0.0.1:9")
    capability = Capability.objects.get(name=f"{world.name}.get")
    assert capability.settings["description"] == "${URL} ${OTHER}"
    assert capability.connector.settings["base_url"] == "http://127.0.0.1:9"


def test_each_unset_variable_is_named_once_with_its_line(apply):
    text = """connectors: [{name: NS, base_url: "${SHOP_URL}"}]
hooks: [{name: NS, url: "${HOOK}"}]
channels: [{name: NS, type: slack, description: "${A}${B}"}]
identity_providers: [{name: NS, client_id: a, issuer: "${ISSUER}"}]
agents: [{name: NS, description: "${NOT_EXPANDED}"}]"""
    with pytest.raises(ConfigError) as raised:
        apply(text, SHOP_URI="x")
    lines = [str(one).partition("m.yaml:")[2] for one in raised.value.each()]
    assert [line.partition(" is not set")[0] for line in lines] == [
        *("1: ${SHOP_URL}", "2: ${HOOK}", "3: ${A}", "3: ${B}", "4: ${ISSUER}")
    ]
    assert lines[0].endswith("Did you mean 'SHOP_URI'?")


def test_an_export_escapes_what_looks_like_a_variable(apply, world):
    world.connector(description="${HOME} $${X} ${secrets.key} ${A:-b}")
    [entry] = (one for one in yamltext.loads(export())["connectors"] if one["name"] == world.name)
    assert entry["description"] == "$${HOME} $$${X} ${secrets.key} ${A:-b}"
    assert not apply(yamltext.dumps({"connectors": [entry]}).decode()).changes_anything


@given(st.lists(st.sampled_from(["$", "{", "}", "A", "${A}", " "])).map("".join))
def test_escaping_then_expanding_gives_the_same_text(text):
    assert expand(escape({"hooks": [text]}), {"A": "x"}) == ({"hooks": [text]}, [])
