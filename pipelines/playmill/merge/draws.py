"""Seeded numbers that depend on a sample alone, and on no library's random generator."""

import numpy as np
import xxhash

from playmill.columns import Array
from playmill.hashing import scramble


def draw(values: Array, purpose: str, seed: int | str) -> Array:
    """64 evenly spread bits for each value. Different values never get the same."""
    key = np.uint64(xxhash.xxh3_64_intdigest(f"{purpose}:{seed}".encode()))
    return scramble(scramble(values.astype(np.uint64)) ^ key)


def sample_ids(content: str, rows: Array) -> Array:
    return (draw(rows, "sample", content) >> np.uint64(1)).astype(np.int64)


def hidden_maps(ids: Array, probability: float, seed: int | str) -> Array:
    if not probability:
        return np.zeros(len(ids), bool)
    return np.asarray((draw(ids, "hide", seed) >> np.uint64(11)) < probability * 2**53)
