"""Kill every part of an installation under load, and check that its promises held."""

import argparse
import signal
import sys
import time
from collections import Counter
from pathlib import Path

from bench.chaos import checks, faults
from bench.chaos.history import History
from bench.chaos.labels.run import run as run_labels
from bench.chaos.plan import PARTS
from bench.chaos.run import run
from bench.installation import Installation, free_port

SHOWN = 3


def main() -> int:
    options = _options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that clean-up still runs
    passed = [_run(name, options) for name in TESTS if options.only in (None, name)]
    return 0 if all(passed) else 1


def _run(name: str, options: argparse.Namespace) -> bool:
    began = time.monotonic()
    with Installation() as installation:
        try:
            gaps, is_sound = TESTS[name](installation, options)
        finally:
            if options.log:
                with options.log.open("a") as log:
                    log.write(installation.log())
    for gap in gaps:
        print(f"The run proves too little: {gap}.")
    print(f"The test of {name} took {time.monotonic() - began:.0f} s, with seed {options.seed}.\n")
    return is_sound and not gaps


def _writes(installation: Installation, options: argparse.Namespace) -> tuple[list[str], bool]:
    history = run(installation, options.seed, options.calls, options.kills)
    _print_counts(
        {
            "Calls": Counter(order.kind for order in history.orders),
            "Final states": history.final_states(),
            "Kills": history.kills,
            "Upstream requests": history.upstream_modes,
            "Client retries": history.retries,
        }
    )
    print(f"Effects: {len(history.effects)}\nRedis flushes: {history.flushes}")
    violations = checks.violations(history)
    print(f"Violations: {sum(map(len, violations.values()))}")
    for name, orders in violations.items():
        print(f"  {name}: {len(orders)}")
        for order_id in orders[:SHOWN]:
            _print_order_history(history, order_id)
    return checks.gaps(history), not any(violations.values())


def _labels(installation: Installation, options: argparse.Namespace) -> tuple[list[str], bool]:
    with installation.start_parts().another_web(free_port()) as second:
        history = run_labels([installation, second], options.seed, options.stories, options.kills)
        faults.require_alive(installation)
        faults.require_alive(second)
    _print_counts(
        {
            "Sends": history.outcomes(),
            "Reasons to hold": history.holds_by_cause(),
            "Kills": history.kills,
        }
    )
    violations = history.violations()
    print(f"Violations: {sum(map(len, violations.values()))}")
    for name, cases in violations.items():
        print(f"  {name}: {len(cases)}", *cases[:SHOWN], sep="\n    ")
    return history.gaps(), not violations


# Each prints its findings. It returns the run's gaps, and whether nothing was violated.
TESTS = {"writes": _writes, "labels": _labels}


def _print_counts(counters: dict[str, Counter[str]]) -> None:
    for title, counter in counters.items():
        parts = ", ".join(f"{name}: {count}" for name, count in counter.most_common())
        print(f"{title}: {counter.total()} ({parts})")


def _print_order_history(history: History, order_id: str) -> None:
    for facts in history.answers, history.effects, history.stored:
        for fact in dict.fromkeys(str(fact) for fact in facts if fact.order_id == order_id):
            print(f"    {fact}")


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="default: 1")
    parser.add_argument("--only", choices=TESTS, help="default: both")
    parser.add_argument("--calls", type=int, default=10_000, help="for writes (default: 10000)")
    parser.add_argument("--stories", type=int, default=500, help="for labels (default: 500)")
    parser.add_argument("--kills", type=int, default=50, help="in each test (default: 50)")
    parser.add_argument("--log", type=Path, help="a file to add the output of web and worker to")
    options = parser.parse_args()
    if not len(PARTS) <= options.kills <= options.calls:
        parser.error(f"--kills must be at least {len(PARTS)}, and at most --calls")
    return options


if __name__ == "__main__":
    sys.exit(main())
