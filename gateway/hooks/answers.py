"""Reading a hook's answer. A large one is read in a child process."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta

from runtime import jsontext, large_json
from runtime.specs import checked_label

MAX_MESSAGE_CHARS = 500
MAX_LABELS = 20


class Answer(msgspec.Struct):
    """Other keys are ignored."""

    action: Literal["allow", "deny", "require_approval"]
    message: str | None = None
    labels: Annotated[list[str], Meta(max_length=MAX_LABELS)] | None = None
    result: Any = UNSET

    def __post_init__(self) -> None:
        for label in self.labels or ():
            checked_label(label)
        text = (self.message or "")[:MAX_MESSAGE_CHARS]
        self.message = "".join(c if c.isprintable() else " " for c in text).strip()


class NoAnswer(Exception):
    """Its text says why. It is shown to the agent, so it names no address."""


def parse_answer(body: bytes) -> Answer:
    """Raises `NoAnswer`. The errors' own texts are left out, since they quote the reply."""
    try:
        answer = msgspec.convert(jsontext.loads(body), Answer)
    except jsontext.BadJson:
        raise NoAnswer("its reply is not valid JSON") from None
    except msgspec.ValidationError:
        raise NoAnswer("its reply has no valid 'action', or a bad 'message' or 'labels'") from None
    if answer.result is not UNSET:
        answer.result = large_json.packed(answer.result)
    return answer
