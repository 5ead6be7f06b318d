"""What is done with an upstream's data before it is kept. It may run in a child process."""

from typing import Any, NamedTuple

from connectors.redaction import Redactor
from registry.output_schemas import OutputCheck
from runtime import jmespaths, large_json
from runtime.jsontext import LargeJson

# The data to keep, whether it lacks its evidence, and where it misses its output schema.
Examined = tuple[Any, bool, str | None]


class Steps(NamedTuple):
    redact: Redactor
    may_be_chunks: bool
    # The capability's own settings.
    evidence: str | None
    result: str | None
    output_check: OutputCheck | None

    @property
    def reads_values(self) -> bool:
        return bool(self.evidence or self.result or self.output_check)


def examine(data: Any, steps: Steps) -> Examined:
    data = steps.redact.result(data, may_be_chunks=steps.may_be_chunks)
    lacks_evidence = bool(steps.evidence and not jmespaths.pick(steps.evidence, data))
    if steps.result:
        data = jmespaths.pick(steps.result, data)
    check = None if lacks_evidence else steps.output_check
    return data, lacks_evidence, check.mismatch(data) if check else None


def examine_large(data: LargeJson, steps: Steps) -> Examined | None:
    """Like `examine`, or None if the data is kept as it is. That needs no parsing."""
    if steps.reads_values or steps.redact.may_change(data, steps.may_be_chunks):
        examined: Examined = large_json.call_and_pack(examine, data, steps)
        return examined
    return None


def redact_members(members: dict[str, Any], redact: Redactor) -> dict[str, Any]:
    return {key: redact.result(member) for key, member in members.items()}
