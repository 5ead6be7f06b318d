"""The manual's Python examples. Each is run by exactly one test, which this module chooses."""

import re
from enum import Enum

from tests.harness import manual

_ALL = manual.examples("python")


class Special(Enum):
    """The examples that need more than the demo's URL and key, each by a text that only it has."""

    # tests/reach_project/test_demo.py runs these against the demo.
    SIGN_IN = "BrowserAuth("
    MODEL_LOOP = "run_tool_calls("
    APPROVAL = "client.wait("
    PUBLISHED_FUNCTION = "serve_forever("
    # tests/docs/test_python_examples.py runs these.
    HANDLER = "def quote("
    PLUG_IN = "class PrinterConnector"
    TEST = "def test_"
    BENCHMARK_SUITE = "def run(bench"

    @property
    def example(self):
        [found] = [example for example in _ALL if self.value in example.text]
        return found


def _is_framework_program(example):
    """tests/api/test_stock_clients.py runs these, where their frameworks are installed."""
    return example.page == "docs/connect-clients.md" and "sys.argv[1]" in example.text


# Any other example must run against the demo as it is.
ORDINARY = [
    example
    for example in _ALL
    if not _is_framework_program(example)
    and not any(special.value in example.text for special in Special)
]


def promised_output(example):
    """The lines that its `# Prints:` comments promise."""
    return re.findall(r"# Prints: (.*)", example.text)
