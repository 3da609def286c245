"""Makes and reads the thumbnails of a session's main image. The audits look at these, and never at whole frames."""

from pathlib import Path

import numpy as np

from playmill.model.schema import Stream
from playmill.sessions.session import THUMBNAILS
from playmill.storage.frames import map_file
from playmill.tables.columns import Array

SIDE = 16
_MOST_CHANNELS = 3
_LARGEST = 60_000  # What float16 holds.


def thumbnails(frames: Array) -> Array:
    """Shrinks (n, H, W, C) frames to float16 thumbnails of at most 16 × 16 × 3, by the mean of each block of pixels.

    uint8 pixels are scaled to 0 to 1.
    """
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
    return np.asarray(means if whole else np.clip(np.nan_to_num(means), -_LARGEST, _LARGEST), np.float16)


def read_thumbnails(folder: Path, image: Stream) -> Array:
    """Returns a thumbnail for each slot of the main image."""
    height, width, depth = image.shape
    shape = min(SIDE, height), min(SIDE, width), min(_MOST_CHANNELS, depth)
    return map_file(folder / THUMBNAILS).view(np.float16).reshape(-1, *shape)
