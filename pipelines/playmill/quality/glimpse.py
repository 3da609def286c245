"""What the audits keep of an observation, taken while it is in the cache."""

from typing import NamedTuple

import numpy as np

from playmill.tables.columns import Array, Columns

SIDE = 16
_MOST_CHANNELS = 3
_MOST_ENTRIES = 64
_LARGEST = 60_000  # What float16 holds.


class Glimpses(NamedTuple):
    """By input, a row for each stored observation."""

    small: Columns
    hashes: Columns


def thumbnails(frames: Array) -> Array:
    """Block means of (n, H, W, C) frames, at most 16 by 16. uint8 is brought to 0 to 1."""
    if frames.shape[1] > SIDE and frames.shape[1] % 2:  # An odd height cannot be centred.
        frames = np.delete(frames, frames.shape[1] // 2, axis=1)
    count, height, width, depth = frames.shape
    rows, columns = min(SIDE, height), min(SIDE, width)
    tall, wide = height // rows, width // columns
    # Centred, so that a flip gives the flipped thumbnail.
    top, left = (height - rows * tall) // 2, (width - columns * wide) // 2
    bands = frames[:, top : top + rows * tall].reshape(count, rows, tall, width * depth)
    whole = frames.dtype == np.uint8
    sums = bands.sum(axis=2, dtype=np.uint16 if whole and tall <= 257 else np.float32)
    kept = sums.reshape(count, rows, width, depth)[:, :, left : left + columns * wide, :_MOST_CHANNELS]
    blocks = kept.reshape(count, rows, columns, wide, -1).astype(np.float32)
    means = np.einsum("nrcwd->nrcd", blocks) / (tall * wide * (255 if whole else 1))
    return np.asarray(np.clip(np.nan_to_num(means), -_LARGEST, _LARGEST), np.float16)


def entries(vectors: Array) -> Array:
    """Up to 64 of each vector's numbers, evenly spaced."""
    flat = vectors.reshape(len(vectors), -1)
    return flat[:, :: -(-flat.shape[1] // _MOST_ENTRIES)].astype(np.float32)
