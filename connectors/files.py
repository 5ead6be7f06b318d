"""Files that a call names or an upstream returns, and request bodies that contain files."""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import Any

# A file is passed as an argument by its reference, a string that starts with this.
FILE_PREFIX = "reach-file:"
_PIECE_BYTES = 256 * 1024


@dataclass(frozen=True, slots=True)
class File:
    """A file that is read in chunks. Each call of `chunks` starts from the beginning."""

    name: str
    content_type: str
    size: int
    chunks: Callable[[], AsyncIterator[bytes]]


class Files:
    """One caller's files. The gateway supplies a subclass that reads and stores them."""

    def named(self, argument: Any) -> File | None:
        """The file that this value refers to, if it is a reference."""
        return None

    async def keep(self, name: str, content_type: str, chunks: AsyncIterator[bytes]) -> Any:
        """Store a file for the caller, and give the JSON that stands for it in the result."""
        raise NotImplementedError

    async def keep_bytes(self, name: str, content_type: str, content: bytes) -> Any:
        return await self.keep(name, content_type, in_pieces(content))


async def in_pieces(content: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(content), _PIECE_BYTES):
        yield content[start : start + _PIECE_BYTES]


@dataclass(frozen=True, slots=True)
class StreamedBody:
    """A request body whose files are read only as it is sent.

    Unlike aiohttp's streams, it has a length and can be read again for a signature or a redirect.
    """

    pieces: Sequence[bytes | File]

    @property
    def size(self) -> int:
        return sum(piece.size if isinstance(piece, File) else len(piece) for piece in self.pieces)

    async def chunks(self) -> AsyncIterator[bytes]:
        for piece in self.pieces:
            if isinstance(piece, File):
                async for chunk in piece.chunks():
                    yield chunk
            else:
                yield piece


Payload = bytes | StreamedBody
