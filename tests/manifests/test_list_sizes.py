"""The warning about an agent that lists more than models take."""

import json

import pytest

from acl.models import Agent
from manifests.apply import ManifestRun
from tests.harness import TESTER
from tests.harness.console import Visitor, page


@pytest.fixture
def warned(world, tmp_path):
    def apply(count, description=""):
        entry = {"connector": world.name, "endpoint": "/", "description": description}
        tools = [entry | {"name": f"{world.name}.t{number}"} for number in range(count)]
        (path := tmp_path / f"{world.name}.json").write_text(json.dumps({"capabilities": tools}))
        plan = ManifestRun([path], TESTER).apply(keep=lambda plan: False)
        return " ".join(text for text in plan.warnings if text.startswith(f"agent {world.name}:"))

    return apply


def test_apply_warns_of_too_many_tools_or_bytes(warned):
    assert not warned(125)
    assert "lists 129 tools" in warned(126)
    assert "about 210 KB" in warned(21, "x" * 10_000)


def test_search_mode_or_a_deny_ends_the_warning(world, warned):
    world.agent(tool_mode="search")
    assert not warned(126)
    world.agent()
    world.rule("_deny", deny=[f"{world.name}.t0"])
    assert not warned(126)


def test_the_agents_page_warns(world):
    operator = Visitor(world.gateway).become("operators")
    path = page(Agent.objects.get(name=world.name))
    assert "more than most models take" not in operator.get(path).text
    world.read(description="x" * 210_000)
    assert "lists 4 tools in about 210 KB" in operator.get(path).text
