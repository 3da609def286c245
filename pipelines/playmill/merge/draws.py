"""Seeded numbers that depend on a sample alone, and on no library's random generator."""

import numpy as np
import xxhash

from playmill.columns import Array


def draw(values: Array, purpose: str, seed: int | str) -> Array:
    """64 evenly spread bits for each value. Different values never get the same."""
    key = np.uint64(xxhash.xxh3_64_intdigest(f"{purpose}:{seed}".encode()))
    return _scramble(_scramble(values.astype(np.uint64)) ^ key)


def sample_ids(content: str, rows: Array) -> Array:
    return (draw(rows, "sample", content) >> np.uint64(1)).astype(np.int64)


def hidden_maps(ids: Array, probability: float, seed: int | str) -> Array:
    return np.asarray((draw(ids, "hide", seed) >> np.uint64(11)) < probability * 2**53)


def _scramble(bits: Array) -> Array:
    """SplitMix64's step, which is one to one."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ (bits >> np.uint64(31)))
