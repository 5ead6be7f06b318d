"""What a careless agent or a stranger does. Each load also checks the answer that it gets.

A load prepares its input, which is not measured, and returns the step that is repeated.
"""

import secrets
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

import httpx

from bench.neighbours.site import (
    MB,
    ROUTED_TOOLS,
    SLOTS,
    Site,
    at_once,
    call_body,
    compact,
    lines,
    require,
    status_of,
)

Step = Callable[[], object]
RATE_LIMITED = 429


def nothing(site: Site) -> Step:
    return partial(time.sleep, 0.5)


def growing_path(site: Site) -> Step:
    stored = site.request("/execute", call_body("bulk.small", max_result_chars=2000)).json()
    path = f"length({'to_string([' * 29}rows[0]{'])' * 29})"
    url = f"/results/{stored['metadata']['result_ref']}"
    query = partial(site.request, url, params={"path": path}, expect=(413, RATE_LIMITED))
    return partial(at_once, 4, query)


def writes_with_huge_replies(site: Site) -> Step:
    def write() -> None:
        reply = site.request("/reach", call_body("bulk.write_huge"))
        require(len(reply.content) > 29 * MB, "A write's reply was cut short.")

    return partial(at_once, 12, write)


def result_that_misses_its_schema(site: Site) -> Step:
    def read() -> None:
        reply = site.request("/reach", call_body("bulk.wrong"))
        require(b'"output_mismatch"' in reply.content, "The mismatch was not noted.")

    return partial(at_once, 2, read)


def routing(site: Site) -> Step:
    site.request("/reach", call_body("depot.count_0"), agent="limited")  # Its limit is now spent.
    usual, large = (
        compact({"intent": "Count the stock", "payload": {"lines": lines(size)}})
        for size in (40_000, 3 * MB)
    )
    route = partial(site.request, "/route", agent="limited", expect=(200, RATE_LIMITED))

    def leave_early() -> None:
        with suppress(httpx.TimeoutException):
            route(large, timeout=0.5)

    route(usual)  # The first search loads the model, and makes the worker embed the catalogue.
    site.installation.wait_for("(SELECT count(*) FROM search_embedding) > %s", 60, ROUTED_TOOLS)
    return lambda: (at_once(6, leave_early), at_once(4, partial(route, usual)))


def argument_under_conditions(site: Site) -> Step:
    body = call_body("guarded.take", {"lines": lines(4 * MB)})
    # A condition that is too costly to evaluate denies the call.
    return partial(at_once, 4, partial(site.request, "/reach", body, expect=(200, 403)))


def uploads_without_rights(site: Site) -> Step:
    upload = partial(site.request, "/files", bytes(100 * MB), agent="powerless", expect=(403,))

    def step() -> None:
        at_once(4, upload)
        require(not site.product.count("gateway_blob WHERE size >= %s", 100 * MB), "One was kept.")

    return step


def polling_a_summary(site: Site) -> Step:
    written = site.request("/execute", call_body("bulk.write_large")).json()
    url = f"/calls/{written['metadata']['call_id']}"
    copies = partial(site.product.count, "gateway_blob WHERE capability = 'bulk.write_large'")

    def step() -> None:
        replies = [*at_once(4, partial(site.request, url)), site.request(f"{url}/cancel", b"")]
        require(all(len(one.content) < 20_000 for one in replies), "A reply was not a summary.")
        require(copies() == 1, f"The result is stored {copies()} times.")

    return step


def huge_body_without_a_key(site: Site) -> Step:
    piece = bytes(MB)

    def step() -> None:
        with ExitStack() as sockets:
            client = site.send_raw(sockets, "/nothing", b"", None, {"Content-Length": 600 * MB})
            for _ in range(600):
                client.sendall(piece)
            require(status_of(client) == 413, "A huge body was not refused.")

    return step


def huge_header_without_a_key(site: Site) -> Step:
    headers = {"X-Padding": "x" * 49 * MB}

    def step() -> None:
        with ExitStack() as sockets:
            client = site.send_raw(sockets, "/reach", b"", None, headers)
            require(status_of(client) == 431, "A huge header was not refused.")

    return step


def stalled_bodies(site: Site) -> Step:
    start, promised = bytes(4 * MB - 1), {"Content-Length": 4 * MB}

    def step() -> None:
        with ExitStack() as sockets:
            clients = [site.send_raw(sockets, "/reach", start, None, promised) for _ in range(200)]
            time.sleep(3)
            require(set(map(status_of, clients)) == {401}, "A stalled body was not refused.")

    return step


def unread_replies(site: Site) -> Step:
    def step() -> None:
        with ExitStack() as sockets:
            clients = [site.send_raw(sockets, "/reach", call_body("bulk.huge")) for _ in range(30)]
            require(set(map(status_of, clients)) == {200}, "A huge reply was refused.")
            time.sleep(2)

    return step


def unread_streams(site: Site) -> Step:
    body, accept = call_body("bulk.events"), {"Accept": "text/event-stream"}

    def step() -> None:
        with ExitStack() as sockets:
            clients = [site.send_raw(sockets, "/reach", body, headers=accept) for _ in range(SLOTS)]
            statuses = list(map(status_of, clients))
            require(statuses.count(200) >= SLOTS / 2, f"The streams got {statuses}.")
            time.sleep(10)

    return step


def logins_under_new_names(site: Site) -> Step:
    page = partial(site.request, "/admin/login/", agent=None)
    form = {"csrfmiddlewaretoken": page().cookies["csrftoken"], "password": "wrong"}

    def log_in() -> None:
        with suppress(httpx.TimeoutException):
            page(data=form | {"username": secrets.token_hex(8)}, timeout=10)

    def step() -> None:
        at_once(50, log_in)
        require(site.product.count("audit_event WHERE action = 'login.fail'"), "None was checked.")

    return step


LOADS: dict[str, Callable[[Site], Step]] = {
    "Nothing": nothing,
    "A path whose result doubles 29 times": growing_path,
    "Twelve writes that each return 30 MB": writes_with_huge_replies,
    "A 12 MB result that misses its schema": result_that_misses_its_schema,
    "/route with large payloads and a spent limit": routing,
    "A 4 MB argument under ten conditions": argument_under_conditions,
    "Uploads by an agent with no rights": uploads_without_rights,
    "Polling a summarised 12 MB result": polling_a_summary,
    "No key: 600 MB to /nothing": huge_body_without_a_key,
    "No key: a 49 MB header": huge_header_without_a_key,
    "No key: 200 stalled bodies": stalled_bodies,
    "Thirty unread 30 MB replies": unread_replies,
    "Sixteen unread streams": unread_streams,
    "Logins under new names": logins_under_new_names,
}
