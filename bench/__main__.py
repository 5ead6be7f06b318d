"""Run Agent-Reach and its peers side by side. Exits with 1 if a run fails or a must is missed."""

import argparse
import pkgutil
import shutil
import signal
import sys
from contextlib import ExitStack
from importlib import import_module

from bench import suites
from bench.load import FailedRun
from bench.peers import PEERS
from bench.suite import Bench, Row, print_table
from reach_project.server.processes import set_resource_limits

SUITES = [module.name for module in pkgutil.iter_modules(suites.__path__)]
DEFAULT_SUITES = [name for name in SUITES if name != "soak"]


def main() -> int:
    options = _options()
    if missing := [program for program in ("wrk", "nginx") if not shutil.which(program)]:
        sys.exit(f"Install {' and '.join(missing)} first: see docs/benchmarks.md.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that clean-up still runs
    set_resource_limits()
    passed = [_run(name, options) for name in options.suites or DEFAULT_SUITES]
    return 0 if all(passed) else 1


def _run(name: str, options: argparse.Namespace) -> bool:
    rows: list[Row] = []
    try:
        with ExitStack() as stack:
            bench = Bench(options.seconds, options.rounds, options.peers, stack, options.audit_rows)
            rows += import_module(f"{suites.__name__}.{name}").run(bench)
    except FailedRun as failure:
        print(f"The {name} suite failed. {failure}", file=sys.stderr)
        return False
    print_table(["Measure", "Figure", "Must", "Goal", "Verdict"], map(Row.cells, rows))
    return all(row.verdict != "MISSED" for row in rows)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of: {' '.join(SUITES)}")
    parser.add_argument("--seconds", type=float, default=10, help="of each load (default: 10)")
    parser.add_argument("--rounds", type=int, default=3, help="to take medians of (default: 3)")
    parser.add_argument(
        "--peers", nargs="*", choices=PEERS, default=list(PEERS), help="only these, or none"
    )
    parser.add_argument(
        "--audit-rows", type=int, default=5_000_000, help="to generate (default: 5000000)"
    )
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite {', '.join(sorted(unknown))}; choose from {', '.join(SUITES)}")
    if options.seconds < 1 or options.rounds < 1:
        parser.error("--seconds and --rounds must be at least 1")
    return options


if __name__ == "__main__":
    sys.exit(main())
