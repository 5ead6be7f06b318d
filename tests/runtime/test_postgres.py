"""The event loop's connections to Postgres: values, errors, and what each failure leaves behind."""

import asyncio
import secrets
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal

import psycopg
import pytest
import uvloop

from runtime import postgres, statements
from runtime.errors import BackendUnavailable
from tests.harness.event_loop import in_event_loop
from tests.harness.polling import eventually

pytestmark = pytest.mark.usefixtures("gateway")


@pytest.fixture
def table(gateway):
    gateway.execute(f"CREATE TABLE {(name := 't' + secrets.token_hex(6))} (number int PRIMARY KEY)")
    yield name
    gateway.execute(f"DROP TABLE {name}")


@in_event_loop
async def test_values_of_changing_types_come_back_as_they_went():
    values = [1, 2**40, "库 %s $1 '", None, True, Decimal("0.1"), datetime.now(UTC), b"\0", [1, 2]]
    for value in values * 2:
        assert await postgres.rows("SELECT %s, '%%'", value) == [(value, "%")]


@in_event_loop
async def test_a_value_larger_than_the_sockets_buffer_is_sent_and_read_whole():
    value = secrets.token_bytes(20_000_000)
    async with postgres.connection("test") as session:
        assert await session.rows("SELECT %s", value, binary=True) == [(value,)]


@in_event_loop
async def test_an_error_rolls_its_transaction_back_and_the_next_statement_works(table):
    connection, insert = postgres.connection("test"), f"INSERT INTO {table} VALUES (%s)"

    async def insert_twice():
        async with connection as session, session.transaction():
            await session.rows(insert, 1)
            await session.rows(insert, 1)

    with pytest.raises(psycopg.errors.UniqueViolation):
        await insert_twice()
    with pytest.raises(psycopg.errors.SyntaxError):
        await connection.rows("SELECT SELECT")
    await connection.rows(insert, 2)
    assert await postgres.rows(f"SELECT number FROM {table}") == [(2,)]


@pytest.mark.parametrize("cause", ["its timeout", "its caller"])
@in_event_loop
async def test_a_statement_that_is_given_up_stops_on_the_server(gateway, table, monkeypatch, cause):
    await postgres.rows("SELECT 1")
    slow = postgres.rows(f"INSERT INTO {table} SELECT 1 FROM pg_sleep(60)")
    with monkeypatch.context() as patch:
        if cause == "its timeout":
            patch.setattr(statements, "TIMEOUT_S", 0.5)
        with pytest.raises(BackendUnavailable if cause == "its timeout" else TimeoutError):
            await asyncio.wait_for(slow, 10 if cause == "its timeout" else 0.5)
    running = "SELECT FROM pg_stat_activity WHERE state = 'active' AND query LIKE %s"
    eventually(lambda: not gateway.rows(running, f"INSERT INTO {table}%"))
    assert await postgres.rows(f"SELECT count(*) FROM {table}") == [(0,)]


@in_event_loop
async def test_the_statements_of_a_transaction_share_one_timeout(table, monkeypatch):
    connection = postgres.connection("test")

    async def insert_slowly():
        async with connection as session, session.transaction():
            for number in range(10):
                await session.rows(f"INSERT INTO {table} SELECT {number} FROM pg_sleep(0.2)")

    await connection.rows("SELECT 1")
    with monkeypatch.context() as patch:
        patch.setattr(statements, "TIMEOUT_S", 1)
        with pytest.raises(BackendUnavailable):
            await insert_slowly()
    assert await postgres.rows(f"SELECT count(*) FROM {table}") == [(0,)]


@pytest.mark.parametrize("iterations", range(5))
@in_event_loop
async def test_a_connection_that_the_server_closed_while_idle_fails_no_statement(
    gateway, iterations
):
    """The event loop may not yet have seen the server's last message, or the close after it."""
    [(pid,)] = await postgres.rows("SELECT pg_backend_pid()")
    gateway.rows("SELECT pg_terminate_backend(%s, 5000)", pid)
    for _ in range(iterations):
        await asyncio.sleep(0)
    assert await postgres.rows("SELECT pg_backend_pid() = %s", pid) == [(False,)]


@in_event_loop
async def test_a_connection_that_is_lost_in_a_statement_is_reported_and_replaced():
    with pytest.raises(BackendUnavailable):
        await postgres.rows("SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(5)")
    assert await postgres.rows("SELECT 1") == [(1,)]


@in_event_loop
async def test_a_caller_that_is_cancelled_at_any_moment_fails_no_later_statement():
    for iterations in range(1, 8):
        await postgres.rows("SELECT 1")
        first_use = asyncio.create_task(postgres.rows(f"SELECT {iterations} AS cancelled"))
        for _ in range(iterations):
            await asyncio.sleep(0)
            time.sleep(0.02)  # noqa: ASYNC251 (The server answers before the next iteration.)
        first_use.cancel()
        with suppress(asyncio.CancelledError):
            await first_use
        assert await postgres.rows(f"SELECT {iterations} AS later") == [(iterations,)]


def test_a_reset_after_part_of_an_answer_is_reported_at_once():
    """Uvloop calls a socket's reader only once after a reset."""

    def message(kind, body):
        return kind + struct.pack("!i", len(body) + 4) + body

    async def answer_then_reset(listener):
        loop = asyncio.get_running_loop()
        with (await loop.sock_accept(listener))[0] as peer:
            await loop.sock_recv(peer, 1000)
            peer.send(message(b"R", bytes(4)) + message(b"Z", b"I"))
            await loop.sock_recv(peer, 1000)
            peer.send(message(b"1", b""))
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    async def connect():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setblocking(False)
            port = listener.getsockname()[1]
            url = f"host=127.0.0.1 port={port} sslmode=disable gssencmode=disable"
            connecting = asyncio.wait_for(statements.Statements.connect(url), 4)
            await asyncio.gather(connecting, answer_then_reset(listener))

    with ThreadPoolExecutor(1) as thread, pytest.raises(psycopg.OperationalError):
        thread.submit(lambda: uvloop.run(connect())).result()
