"""The manual agrees with the product. The demo's tests run the commands that need a demo."""

import ast
import re
from importlib.metadata import entry_points

import pytest
import typer

from acl.specs import AgentSpec, RuleSpec
from gateway.remote_agents.specs import RouteSpec
from manifests.apply import ManifestRun
from manifests.layout import LISTS
from reach_project.cli import app
from registry.specs import CapabilitySpec, ConnectorSpec
from runtime import yamltext
from tests.harness import TESTER, manual

each_page = pytest.mark.parametrize("page", manual.PAGES, ids=manual.named)

# The other examples are for Prometheus and for a CI service.
MANIFESTS = [e for e in manual.examples("yaml") if not re.search("scrape_configs|jobs:", e.text)]
VARIABLES = {"SHOP_URL": "https://shop.example.com"}
CONNECTOR = {"name": "example", "base_url": "https://example.com"}
WRITE = {"name": "example.write", "connector": "example", "method": "POST", "endpoint": "/"}
READ = WRITE | {"method": "GET", "input_schema": {"additionalProperties": True}}


def completed(shown):
    """The manifest that a whole or partial example belongs in, with what it refers to."""
    if isinstance(shown, list):
        return {"connectors": shown}
    if "auth" in shown or "profiles" in shown:
        return {"connectors": [CONNECTOR | shown]}
    if "properties" in shown:
        shown = {"input_schema": shown}
    if shown.keys() <= CapabilitySpec.model_fields.keys():
        shown = {"capabilities": [shown]}
    if not (listed := shown.get("capabilities")):
        return shown
    listed = [entry if "connector" in entry else WRITE | entry for entry in listed]
    reads = [READ | {"name": e["confirm"]["capability"]} for e in listed if "confirm" in e]
    connectors = [*shown.get("connectors", ()), CONNECTOR]
    return shown | {"connectors": connectors, "capabilities": [*listed, *reads]}


@pytest.mark.parametrize("example", MANIFESTS, ids=str)
def test_a_manifest_example_applies(gateway, tmp_path, example):
    path = tmp_path / "example.yaml"
    path.write_bytes(yamltext.dumps(completed(yamltext.loads(example.text))))
    assert ManifestRun([path], TESTER, VARIABLES).apply(keep=lambda plan: False).steps


@pytest.mark.parametrize("example", manual.examples("python"), ids=str)
def test_a_python_example_compiles(example):
    assert compile(example.text, str(example), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


@each_page
def test_the_reach_commands_parse(page):
    root = typer.main.get_command(app)
    for words, whole in manual.reach_commands(page):
        command, rest = root, words
        while rest and not rest[0].startswith("-") and hasattr(command, "commands"):
            assert rest[0] in command.commands, words
            command, rest = command.commands[rest[0]], rest[1:]
        options = {"--help", *(o for p in command.params for o in (*p.opts, *p.secondary_opts))}
        assert {word for word in rest if word.startswith("--")} <= options, words
        if whole:
            context = command.context_class(command)
            given, extra, _ = command.make_parser(context).parse_args(rest)
            assert not extra, words
            assert all(given.get(p.name) for p in command.params if p.required), words


@each_page
def test_the_links_resolve(page):
    broken = [
        f"{file.name}#{anchor}"
        for file, anchor in manual.links(page)
        if not file.exists() or (anchor and anchor not in manual.anchors(file))
    ]
    assert broken == []


def test_the_manifest_page_has_every_key_or_links_to_it():
    page = manual.ROOT / "docs/reference/manifest.md"

    def missing(keys, text):
        return {key for key in keys if not re.search(rf"`{key}[`.:]|\b{key}: ", text)}

    def keys(*specs):
        return {field.alias or name for spec in specs for name, field in spec.model_fields.items()}

    shared = keys(ConnectorSpec, CapabilitySpec, AgentSpec, RuleSpec)
    assert missing({*LISTS, *shared}, page.read_text()) == set()
    kinds = [point.load() for point in entry_points(group="agent_reach.connectors")]
    particular = keys(
        RouteSpec, *(spec for kind in kinds for spec in (kind.config_type, kind.operation_type))
    )
    linked = "".join(file.read_text() for file, _ in manual.links(page))
    assert missing(particular, linked) == set()
