"""The manual's Python examples that another program calls. The demo's tests run the others."""

import asyncio
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from time import perf_counter

import pytest

from bench import product, stock
from bench.load import Result, Target
from bench.suite import Bench, Row
from connectors.base import Answered, Outbound
from connectors.files import Files
from tests.harness.python_examples import Special
from tests.harness.requirements import require_program

pytestmark = pytest.mark.slow


def defined_by(special, **names):
    example = special.example
    exec(compile(example.text, str(example), "exec"), names)
    return names


def test_the_example_of_a_handler_gives_a_price_or_refuses():
    quote = defined_by(Special.HANDLER)["quote"]
    assert quote("SKU-10086")["price"] > 0
    with pytest.raises(Answered):
        quote("SKU-0")


def test_the_example_of_a_plug_in_sends_its_command():
    kind, received = defined_by(Special.PLUG_IN, __name__=__name__)["PrinterConnector"], []

    async def printer(reader, writer):
        received.append(await reader.readline())
        writer.write(b"OK\n")
        writer.close()

    async def print_a_label():
        async with await asyncio.start_server(printer, "127.0.0.1") as server:
            port = server.sockets[0].getsockname()[1]
            connector = kind(kind.config_type(url=f"printer://127.0.0.1:{port}"), None)
            outbound = Outbound("call-1", {}, True, 5, Files())
            return await connector.send(kind.operation_type(template="label"), outbound)

    assert asyncio.run(print_a_label()) == {"printed": True}
    assert received == [b"PRINT label call-1\n"]


def test_the_example_of_a_test_passes(world):
    [test] = [one for name, one in defined_by(Special.TEST).items() if name.startswith("test_")]
    test(world)
    assert world.sent


def test_the_example_of_a_benchmark_suite_gives_a_row(monkeypatch):
    def one_call(target, connections, seconds):
        """It replaces wrk, which the tests do not need."""
        start = perf_counter()
        target.call.send()
        return Result(1, 1 / (perf_counter() - start), 0, 0, 0, 0)

    require_program("nginx")
    monkeypatch.setattr(Target, "load", one_call)
    imported = {"Iterator": Iterator, "Bench": Bench, "Row": Row}
    run = defined_by(Special.BENCHMARK_SUITE, product=product, stock=stock, **imported)["run"]
    with ExitStack() as stack:
        [row] = run(Bench(seconds=1, rounds=1, peers=(), stack=stack, audit_rows=0))
    assert row.figure > 0


def test_a_plug_in_can_be_imported_without_django_settings():
    program = "import connectors.base, connectors.files, connectors.http, connectors.python"
    env = {name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"}
    ended = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert ended.stderr == ""
