"""A server's questions to the user, which are passed to the caller if it can show them."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from connectors.base import NotSent, Outbound, SendError, ToolFailed
from connectors.mcp.protocol import Message, malformed
from runtime import jsontext
from runtime.large_json import unpacked

ELICIT = "elicitation/create"
MAX_ROUNDS = 10
_MISSING_CAPABILITY = -32021
_CANNOT_ANSWER = (
    "asked the user a question that this caller cannot show. Only a direct call from an MCP "
    "client that supports elicitation can, and not one that was approved or queued"
)
_NOT_ANSWERED = "asked the user a question that was not answered"


class Questions:
    """The questions of one call."""

    def __init__(self, outbound: Outbound) -> None:
        self._outbound, modes = outbound, outbound.question_modes
        # What the stateless revision declares with each request.
        self.capabilities: Message = {"elicitation": {mode: {} for mode in modes}} if modes else {}
        # Why a question got no answer, if one did not.
        self.problem = ""

    async def ask(self, request: Message) -> Message:
        """The user's answer. A question that gets none is cancelled, so the tool can stop."""
        params, ask = request.get("params"), self._outbound.ask
        mode = params.get("mode", "form") if isinstance(params, dict) else None
        if not (ask and isinstance(params, dict) and mode in self._outbound.question_modes):
            self.problem = _CANNOT_ANSWER
        elif answer := await ask({k: v for k, v in params.items() if k not in ("_meta", "task")}):
            return answer
        else:
            self.problem = _NOT_ANSWERED
        return {"action": "cancel"}

    async def complete(self, send: Callable[[Message], Awaitable[Message]]) -> Message:
        """Send the request, and again with the answers for as long as the server asks for input."""
        result = await send({})
        for rounds in range(MAX_ROUNDS + 1):
            if result.get("resultType") != "input_required":
                return result
            if rounds == MAX_ROUNDS:
                break
            answers = await self._answers(result)
            try:
                result = await send(answers)
            except SendError as error:
                # An earlier round reached the tool, so this does not prove that nothing was done.
                if isinstance(error, NotSent) or error.refused:
                    raise _failure(
                        f"it asked for input, and then {error}", getattr(error, "body", "")
                    ) from None
                raise
        raise _failure(f"it asked for input more than {MAX_ROUNDS} times")

    def explain(self, error: ToolFailed | None) -> None:
        """Tell the caller of a question that got no answer, in the error or beside the result."""
        match error and jsontext.loads_or_text(error.body):
            case {"code": code, "data": {"requiredCapabilities": {"elicitation": _}}}:
                self.problem = _CANNOT_ANSWER if code == _MISSING_CAPABILITY else self.problem
        if self.problem and error:
            error.args = (f"it {self.problem}",)
        elif self.problem:
            self._outbound.reply_message = (
                f"The service {self.problem}. The question was cancelled, so the tool may not have "
                "done what was asked."
            )

    async def _answers(self, result: Message) -> Message:
        requests = result.get("inputRequests") or {}
        state = unpacked(result.get("requestState"))
        if not isinstance(requests, dict) or not (requests or isinstance(state, str)):
            raise malformed()
        answers = {}
        for key, request in requests.items():
            if not (isinstance(request, dict) and request.get("method") == ELICIT):
                raise _failure("it asked for sampling or roots, which the gateway does not offer")
            answers[key] = await self.ask(request)
            if self.problem:
                raise _failure(f"it {self.problem}", jsontext.dumps(request.get("params")).decode())
        if not requests:  # The server is busy, and wants to be asked again.
            await asyncio.sleep(0.25)
        given: dict[str, Any] = {"inputResponses": answers} if answers else {}
        return given if state is None else given | {"requestState": state}


def _failure(cause: str, body: str = "") -> ToolFailed:
    error = ToolFailed(200, body)
    error.args = (cause,)
    return error
