"""The chunks and questions of a call, on their way to a caller that takes them as they come."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from runtime import byte_budget

# So an upstream is read no faster than the caller reads.
_BUFFERED = 8


@dataclass(frozen=True, eq=False)
class Question:
    """An upstream's question to the caller's user."""

    params: dict[str, Any]
    # Its result is None if there will be no answer.
    answer: asyncio.Future[dict[str, Any] | None] = field(default_factory=asyncio.Future)

    def resolve(self, answer: dict[str, Any] | None) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)


class Stream:
    def __init__(self, *, wants_chunks: bool = True, question_modes: tuple[str, ...] = ()) -> None:
        self.wants_chunks, self.question_modes = wants_chunks, question_modes
        self.began = self.left = self.cancelled = False
        # What to do if the caller leaves.
        self.abort: Callable[[], None] | None = None
        self._chunks: asyncio.Queue[Any] = asyncio.Queue(_BUFFERED)
        self._questions: list[Question] = []

    async def put(self, chunk: Any) -> None:
        self.began = True
        if not self.left:
            await self._chunks.put(chunk)

    async def get(self) -> Any:
        chunk = await self._chunks.get()
        self._chunks.task_done()
        return chunk

    async def wait_if_large(self) -> None:
        """Keep a large chunk's room in the budget until the caller has taken that chunk."""
        if byte_budget.replies().is_held() and not self.left:
            await self._chunks.join()

    async def ask(self, params: dict[str, Any]) -> dict[str, Any] | None:
        self._questions.append(question := Question(params))
        try:
            await self.put(question)
            return None if self.left else await question.answer
        finally:
            question.resolve(None)
            self._questions.remove(question)

    def leave(self) -> None:
        """The caller has gone, so chunks are dropped from now on, and no question is answered."""
        self.left = True
        while not self._chunks.empty():
            self._chunks.get_nowait()
            self._chunks.task_done()
        for question in self._questions:
            question.resolve(None)
        if self.abort:
            self.abort()

    def cancel(self) -> None:
        """The caller has asked for the call to stop, even if it is a write."""
        self.cancelled = True
        self.leave()
