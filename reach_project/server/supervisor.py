"""The supervisor, which starts, restarts and stops all the processes of an installation."""

import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NoReturn

from reach_project import database, home
from reach_project.server import processes
from reach_project.server.embedded import ownership
from reach_project.server.embedded.child import Child
from runtime.errors import ConfigError

RESTARTS_A_MINUTE = 10
STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


@contextmanager
def serving(host: str, port: int, workers: int = 1) -> Iterator[list[Child]]:
    """Start everything on a migrated database, and stop it all when the block ends."""
    for number in STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, _handle_stop_signal)
    processes.check_proxies()
    processes.set_resource_limits()
    processes.set_default_public_url(host, port)
    folder = home.folder()
    services = ownership.needed_services(folder)
    web, worker = processes.Web(folder, host, port, workers), processes.Worker(folder)
    with ownership.run_for_server(folder, services):
        try:
            processes.check_services(redis_may_be_down=False)
            database.migrate()
            web.begin()
            worker.begin()
            web.wait_until_ready()
            yield [*services, web, worker]
        finally:
            _ignore_stop_signals()
            web.ask_to_stop()
            worker.stop()
            web.stop()


def public_url() -> str:
    return os.environ["REACH_PUBLIC_URL"].rstrip("/")


def print_ready_message(*more: str) -> None:
    lines = [
        f"Agent-Reach is ready at {public_url()} (Ctrl-C stops it)",
        "",
        f"  State:     {home.folder()}",
        f"  API docs:  {public_url()}/docs",
        f"  Console:   {public_url()}/admin/",
    ]
    print("\n".join([*lines, *more]), flush=True)


def supervise(children: Sequence[Child]) -> NoReturn:
    """Restart each child that exits. Raises `ConfigError` if one exits too often."""
    exits: dict[Child, list[float]] = {child: [] for child in children}
    while True:
        time.sleep(0.25)
        for child in (child for child in children if not child.pid):
            now = time.monotonic()
            exits[child] = [now, *(then for then in exits[child] if now - then < 60)]
            if len(exits[child]) > RESTARTS_A_MINUTE:
                raise ConfigError(
                    f"The {child.name} process keeps exiting. {child.failure_details()}"
                )
            _print_status(f"The {child.name} process ended; starting it again.")
            child.begin()


def _handle_stop_signal(*_: object) -> NoReturn:
    _ignore_stop_signals()
    _print_status("\nStopping, once the calls in flight have finished…")
    sys.exit(0)


def _ignore_stop_signals() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _print_status(message: str) -> None:
    with suppress(OSError):  # The terminal may have been closed.
        print(message, file=sys.stderr)
