"""Embedding vectors: normalising, comparing, and packing them for Postgres."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


class Embedded(NamedTuple):
    # Vectors can be compared only if this is the same.
    model: str
    # A row for each text.
    vectors: Floats


def unit(rows: NDArray[np.floating]) -> Floats:
    lengths = np.linalg.norm(rows, axis=-1, keepdims=True)
    return np.asarray(rows / np.maximum(lengths, 1e-9), np.float32)


def packed(vector: Floats) -> bytes:
    return vector.astype("<f2").tobytes()


def unpacked(stored: Sequence[bytes], size: int) -> Floats:
    """A matrix with a row for each vector. An empty or wrongly sized vector becomes zeros."""
    zeros = bytes(2 * size)
    joined = b"".join(one if len(one) == len(zeros) else zeros for one in stored)
    return np.frombuffer(joined, "<f2").reshape(len(stored), size).astype(np.float32)


def similarities(rows: Floats | NDArray[np.int8], vector: Floats) -> Floats:
    # The `@` operator uses a thread pool that would keep every core busy after each search.
    return np.asarray(np.einsum("ij,j->i", rows, vector))
