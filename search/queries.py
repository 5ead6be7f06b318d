"""A query or an intent, with its vector."""

from dataclasses import dataclass

from search import encoder, operations, tokenization
from search.vectors import Floats


@dataclass(frozen=True)
class Query:
    text: str
    # The model that made the vector. Both are absent while no model is available.
    model: str = ""
    vector: Floats | None = None

    @classmethod
    async def of(cls, text: str) -> "Query":
        text = text[: tokenization.MAX_CHARACTERS].strip()
        embedded = await encoder.embed([operations.with_verb(text)]) if text else None
        return cls(text, embedded.model, embedded.vectors[0]) if embedded else cls(text)
