"""Frames that each suit another codec, and a reader of packs that follows the manual and shares no code with ours."""

import io
import struct

import numpy as np
import pyarrow as pa
from PIL import Image

SHAPE = (40, 56)
PLAIN, ROWS, PALETTE, JPEG, JPEG_BGR = range(5)


def filmed(seed, count=6, shape=SHAPE):
    """Smooth with a little grain, as from a camera."""
    random, (y, x) = np.random.RandomState(seed), np.indices(shape)
    waves = [128 + 90 * np.sin(x / 9 + y / 31 + phase) for phase in random.uniform(0, 6, count)]
    grain = random.randint(0, 3, (count, *shape, 1))
    return (np.stack(waves)[..., None] * [1, 0.9, 0.8] + grain).astype(np.uint8)


def paletted(seed, count=6, shape=SHAPE, colours=40):
    random = np.random.RandomState(seed)
    return random.randint(0, 256, (colours, 3), np.uint8)[random.randint(0, colours, (count, *shape))]


def tiled(seed, count=6, shape=SHAPE):
    """One row of noise, over and over."""
    return (
        np.random.RandomState(seed)
        .randint(0, 256, (count, 1, 7, 3), np.uint8)
        .repeat(shape[0], 1)[:, :, np.arange(shape[1]) % 7]
    )


def as_jpeg(pixels, **options):
    Image.fromarray(np.squeeze(pixels)).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def from_jpeg(content):
    return np.atleast_3d(Image.open(io.BytesIO(content)))


def entries_of(pack):
    count = struct.unpack("<Q", pack[-32:-24])[0]
    return list(struct.iter_unpack("<QIHBB", pack[-32 - 16 * count : -32]))


def unpacked(pack, channels=3, dtype="uint8"):
    height, width, magic = struct.unpack("<II16s", pack[-24:])
    assert magic == b"playmill-pack-1\n"
    depth, frames = channels * np.dtype(dtype).itemsize, []
    for start, size, head, codec, tile in entries_of(pack):
        content = pack[:head] + pack[start : start + size]
        if codec >= JPEG:
            frames.append(from_jpeg(content)[:, tile * width : (tile + 1) * width, :: -1 if codec == JPEG_BGR else 1])
            continue
        plain = np.frombuffer(pa.input_stream(pa.py_buffer(content), "zstd").read(), np.uint8)
        if codec == PALETTE:
            plain = plain[:768].reshape(256, 3)[plain[768:]]
        elif codec == ROWS:
            planes = plain.reshape(depth, height, width).cumsum(axis=1, dtype=np.uint8)
            if depth == 3:
                planes[::2] += planes[1]
            plain = planes.transpose(1, 2, 0).copy()
        frames.append(plain.reshape(height, width, depth).view(dtype))
    return np.stack(frames)
