"""The manual's Python examples that another program calls. The demo's tests run the others."""

from collections.abc import Iterator
from contextlib import ExitStack
from time import perf_counter

from bench import product, stock
from bench.load import Result, Target
from bench.suite import Bench, Row
from tests.harness.python_examples import Special
from tests.harness.requirements import require_program


def defined_by(special, **names):
    example = special.example
    exec(compile(example.text, str(example), "exec"), names)
    return names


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
