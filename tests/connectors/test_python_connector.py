"""Code that runs inside the gateway: handlers and plug-ins."""

import asyncio

import pytest

from connectors.base import Outbound, connector_class, connector_types
from connectors.files import Files
from registry.actions import save_entry
from registry.models import Connector
from registry.specs import capability_spec
from runtime.errors import ConfigError
from tests.harness.operator_api import console_superuser
from tests.harness.servers import capability, connect
from tests.harness.verdicts import verdict
from tests.harness.world import error


@pytest.fixture
def run(world):
    connect(world, "python")

    def call(function, **arguments):
        handler = f"tests.harness.handlers.{function}"
        return world.call(capability(world, handler=handler), arguments)

    return call


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    """A package with an entry point, installed for this process alone."""
    (package := tmp_path / "greeting-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: greeting\nVersion: 1\n")
    (package / "entry_points.txt").write_text(
        "[agent_reach.connectors]\ngreeting = tests.harness.handlers:GreetingConnector\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    connector_types.cache_clear()
    yield "greeting"
    connector_types.cache_clear()


def test_a_plain_function_runs_in_a_thread(run):
    data = run("where", big=2**70)["data"]
    assert (data["thread"].startswith("handler"), data["big"]) == (True, 2**70)


def test_a_coroutine_is_awaited_on_the_loop(run):
    assert run("where_async")["data"] == {"thread": "MainThread"}


@pytest.mark.parametrize("how", ["date", "nan", "set"])
def test_a_result_that_is_not_json_is_an_error(run, how):
    assert "not JSON" in run("misbehave", how=how)["message"]


@pytest.mark.parametrize("how", ["crash", "exit"])
def test_an_exception_leaves_a_write_unknown(run, how):
    assert error(run("misbehave", how=how)) == "OUTCOME_UNKNOWN"


def test_a_handler_can_refuse(run):
    reply = run("misbehave", how="refuse")
    assert (verdict(reply), reply["error"]["details"]["body"]) == ("unchanged", "Out of stock.")


@pytest.mark.parametrize("function", ["absent", "misbehave"])
def test_a_handler_that_cannot_be_called_changes_nothing(run, function):
    assert error(run(function, unexpected=1)) == "UPSTREAM_ERROR"


def test_a_plug_in_is_found_by_its_entry_point(plug_in):
    config = Connector.parse({"name": "a", "type": plug_in, "greeting": "Hello"})
    operation = capability_spec(plug_in).parse({"name": "a.b", "connector": "a", "ending": "!"})
    outbound = Outbound("c", {"name": "Ada"}, False, 1, Files())
    connector = connector_class(plug_in)(config, None)
    assert asyncio.run(connector.send(operation, outbound)) == "Hello, Ada!"


def test_the_console_cannot_add_a_plug_in(world, plug_in):
    entry = {"name": f"{world.name}_new", "type": plug_in, "greeting": "Hello"}
    with pytest.raises(ConfigError, match="manifest"):
        save_entry(Connector, entry, actor=console_superuser(), manifest=None)
