"""What the audits keep of an observation, taken while it is in the cache."""

import numpy as np

from playmill.columns import Array

SIDE = 16
_MOST_CHANNELS = 3
_MOST_ENTRIES = 64
_LARGEST = 60_000  # What float16 holds.


def thumbnails(frames: Array) -> Array:
    """Block means of (n, H, W, C) frames, at most 16 by 16. uint8 is brought to 0 to 1."""
    count, height, width, depth = frames.shape
    rows, columns = min(SIDE, height), min(SIDE, width)
    tall, wide = height // rows, width // columns
    top, left = (
        (height - rows * tall) // 2,
        (width - columns * wide) // 2,
    )  # So that a flip gives the flipped thumbnail.
    bands = frames[:, top : top + rows * tall].reshape(count, rows, tall, width * depth)
    whole = frames.dtype == np.uint8
    sums = bands.sum(axis=2, dtype=np.uint16 if whole and tall <= 257 else np.float32).reshape(
        count, rows, width, depth
    )
    blocks = sums[:, :, left : left + columns * wide, :_MOST_CHANNELS].reshape(count, rows, columns, wide, -1)
    means = np.einsum("nrcwd->nrcd", blocks.astype(np.float32)) / (tall * wide * (255 if whole else 1))
    return np.asarray(np.clip(np.nan_to_num(means), -_LARGEST, _LARGEST), np.float16)


def entries(vectors: Array) -> Array:
    """Up to 64 of each vector's numbers, evenly spaced."""
    flat = vectors.reshape(len(vectors), -1)
    return flat[:, :: -(-flat.shape[1] // _MOST_ENTRIES)].astype(np.float32)
