"""64-bit hashes of whole columns, and seeded draws that depend on no library's random generator."""

from collections.abc import Sequence

import numpy as np
import xxhash

from playmill.tables.columns import Array

_LONG_ROW_BYTES = 512


def scramble(bits: Array) -> Array:
    """Mixes the bits of each number with SplitMix64's step. Different numbers give different results."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ (bits >> np.uint64(31)))


def row_hashes(block: Array) -> Array:
    """Returns a 64-bit hash of the bytes of each row. Short rows are hashed together, with no Python loop."""
    rows = np.ascontiguousarray(block).reshape(len(block), -1).view(np.uint8)
    if rows.shape[1] >= _LONG_ROW_BYTES:
        return np.fromiter((xxhash.xxh3_64_intdigest(row.data) for row in rows), np.uint64, len(rows))
    words = np.pad(rows, ((0, 0), (0, -rows.shape[1] % 8))).view("<u8")
    positions = scramble(np.arange(words.shape[1], dtype=np.uint64))
    return np.asarray(scramble(words ^ positions).sum(axis=1))


def draw(values: Array, purpose: str, seed: int | str) -> Array:
    """Hashes each integer with `purpose` and `seed` to a random-looking 64-bit number, with no collisions."""
    return draw_each(values, purpose, [seed], 0)


def draw_each(values: Array, purpose: str, seeds: Sequence[int | str], which: Array | int) -> Array:
    """Hashes each integer to a random-looking 64-bit number, from `purpose` and its own seed, `seeds[which[i]]`."""
    keys = np.array([xxhash.xxh3_64_intdigest(f"{purpose}:{seed}".encode()) for seed in seeds], np.uint64)
    return scramble(scramble(values.astype(np.uint64)) ^ keys[which])


def uniform(values: Array, purpose: str, seed: int | str) -> Array:
    """Hashes each integer with `purpose` and `seed` to a random-looking float from 0 up to but not including 1."""
    return np.asarray((draw(values, purpose, seed) >> np.uint64(11)) / 2**53)
