"""Reading stored calls from the event loop, and taking one up again."""

import time
from typing import Any

import msgspec
from django.db.models.base import ModelState

from acl.callers import Caller, CompiledAgent, TokenRestrictions
from gateway.checks import sequence
from gateway.invocation import Invocation, Labels, Request
from gateway.models import Call
from gateway.snapshot import Snapshot
from runtime import jsontext, keyring, postgres
from runtime.batching import batched

FIELDS = [field.attname for field in Call._meta.concrete_fields]
_BLANK = dict.fromkeys(FIELDS)
# The columns that `from_row` expects, from a table with the alias `call`.
COLUMNS = ", ".join("call.id::text" if name == "id" else f'call."{name}"' for name in FIELDS)


def from_row(row: tuple[Any, ...]) -> Call:
    return Call.from_db("default", FIELDS, row)


def build(**values: Any) -> Call:
    """A row that is not stored yet. This takes a tenth of the time that `Call(**values)` does."""
    stored = Call.__new__(Call)
    stored.__dict__ = {**_BLANK, **values, "_state": ModelState()}
    return stored


def encrypt(value: Any) -> str:
    return keyring.current().encrypt(jsontext.dumps(value))


def restrictions(stored: Call) -> TokenRestrictions:
    return msgspec.convert(stored.record["narrowing"] or {}, TokenRestrictions)


def enabled_agent(config: Snapshot, stored: Call) -> CompiledAgent | None:
    """The agent that made the call, unless it was switched off, removed or replaced."""
    agent = config.policy.agents.get(stored.agent_name)
    return agent if agent and agent.id == stored.agent_id and agent.spec.enabled else None


def caller_of(agent: CompiledAgent, stored: Call) -> Caller:
    return Caller(agent, stored.record["key_id"], restrictions(stored))


def resume(
    config: Snapshot, caller: Caller, stored: Call, labels: Labels | None = None
) -> Invocation:
    """A stored call with the restrictions that it was made under, checked again under `config`.

    Call it in a thread if its arguments are large.
    """
    call = Invocation(
        config,
        caller,
        Request(
            stored.interface,
            stored.capability,
            size=len(stored.encrypted_arguments),
            background=True,
        ),
        caller.agent.roles_in(stored.session_id),
        stored.session_id,
        str(stored.id),
        stored.record["trace_id"],
        stored.record["parent_call_id"],
        stored.user_hint,
        time.time(),
        labels=labels or {},
    )
    arguments = stored.arguments()
    # A refusal leaves the arguments out, but a `confirm` check of an unknown outcome needs them.
    checks = sequence.run(call, validated=arguments)
    call.checks = msgspec.structs.replace(checks, arguments=arguments)
    return call


@batched
async def find(ids: list[str]) -> list[Call | None]:
    sql = f"SELECT {COLUMNS} FROM gateway_call AS call WHERE id = ANY(%s::uuid[])"
    found = {str(stored.id): stored for stored in map(from_row, await postgres.rows(sql, ids))}
    return [found.get(call_id) for call_id in ids]


@batched
async def is_pending(ids: list[str]) -> list[bool]:
    sql = "SELECT id::text FROM gateway_call WHERE id = ANY(%s::uuid[]) AND finished_at IS NULL"
    pending = {call_id for (call_id,) in await postgres.rows(sql, ids)}
    return [call_id in pending for call_id in ids]
