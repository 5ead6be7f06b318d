"""Evaluating the conditions that read a call's result. It may run in a child process."""

from collections.abc import Mapping
from typing import Any

from registry import conditions
from runtime import jsontext, large_json


def unmet(data: Any, facts: Mapping[str, dict[str, Any]]) -> set[str]:
    """The conditions that are certainly false. `facts` has the other facts for each condition."""
    data = large_json.unpacked(data)
    result = {"result": jsontext.loads_or_text(data) if isinstance(data, str) else data}
    return {when for when in facts if conditions.evaluate(when, facts[when] | result) is False}
