"""The large parts of a stored call's outcome, which are kept apart from its row.

The row holds a reference in place of each, so the statements that many calls share stay small. A
part is written and read one frame at a time, on the connection for large rows.
"""

from typing import Any

from gateway import outcomes
from gateway.outcomes import Outcome, reference_to, stored_part_in
from gateway.results.storage import frame_nonce
from runtime import byte_budget, keyring, offload, postgres
from runtime.jsontext import LargeJson

_FRAME = 512 * 1024

_INSERT = """
    INSERT INTO gateway_outcomeframe (call_id, part, number, encrypted_data)
    VALUES (%s, %s, %s, %s) ON CONFLICT DO NOTHING
"""
_MEASURE = """
    SELECT count(*), sum(octet_length(encrypted_data))
    FROM gateway_outcomeframe JOIN gateway_call AS call ON call.id = call_id
    WHERE part = %s AND agent_id = %s
"""
_SELECT = "SELECT encrypted_data FROM gateway_outcomeframe WHERE part = %s AND number = %s"


def with_references(outcome: Outcome) -> Outcome:
    """What the call's row holds. Commit it only after `save`."""
    return outcomes.map_parts(
        outcome, lambda part: reference_to(part) if type(part) is LargeJson else part
    )


async def save(call_id: str, outcome: Outcome) -> None:
    """It is safe to repeat. Raises `BackendUnavailable`."""
    for part in outcomes.parts_of(outcome):
        if type(part) is LargeJson:
            cipher = keyring.current().cipher(part.id.encode())
            for number, start in enumerate(range(0, len(part.text), _FRAME)):
                frame = cipher.encrypt(frame_nonce(number), part.text[start : start + _FRAME], None)
                await postgres.for_large_rows().rows(_INSERT, call_id, part.id, number, frame)


async def load(outcome: Outcome, agent: int) -> Outcome:
    """The outcome with its large parts. Raises `BackendUnavailable`."""
    references = {
        found: part for part in outcomes.parts_of(outcome) if (found := stored_part_in(part))
    }
    if not references:
        return outcome
    loaded = {part_id: await load_part(part, agent) for part_id, part in references.items()}
    return outcomes.map_parts(outcome, lambda part: loaded.get(stored_part_in(part) or "", part))


async def load_part(value: Any, agent: int) -> Any:
    """The part that a reference stands for. Any other value is given back as it is."""
    if (part_id := stored_part_in(value)) is None:
        return value
    [(count, size)] = await postgres.rows(_MEASURE, part_id, agent)
    if not count:
        return value
    await byte_budget.replies().hold(size, agent)
    cipher, frames = keyring.current().cipher(part_id.encode()), []
    for number in range(count):
        async with postgres.for_large_rows() as statements:
            [(frame,)] = await statements.rows(_SELECT, part_id, number, binary=True)
        frames.append(cipher.decrypt(frame_nonce(number), frame, None))
    return LargeJson(await offload.in_thread(agent, b"".join, frames))
