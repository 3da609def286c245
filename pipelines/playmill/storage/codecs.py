"""Compresses and decompresses the frames of a pack. The libraries release the GIL, and are imported on first use."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

UNFILTERED, DIFFERENCES, PALETTE = range(3)
"""The numbers of the lossless codecs: zstd alone, or zstd after `to_differences` or `to_palette` of `filters.py`."""
JPEG, JPEG_BGR = range(3, 5)
"""The numbers of the JPEG codecs. JPEG decodes to RGB, and JPEG_BGR to BGR."""
COLOURS = 256
PALETTE_BYTES = 3 * COLOURS

_ZSTD_LEVEL = 1  # Level 3 takes half as long again, and saves a twentieth.
_MOST_STRIPS = 16


class Original(NamedTuple):
    """The recorder's JPEG that a frame was decoded from. If it has frames side by side, `tile` says which, from 0."""

    jpeg: bytes
    tile: int = 0


def compress(content: NDArray[Any]) -> bytes:
    import pyarrow as pa

    return bytes(pa.Codec("zstd", _ZSTD_LEVEL).compress(content, asbytes=True))


def decompress(content: NDArray[Any], size: int) -> NDArray[Any]:
    """Decompresses any number of zstd frames that lie end to end. Raises OSError unless they hold `size` bytes."""
    import pyarrow as pa

    return np.frombuffer(pa.Codec("zstd").decompress(content, size), np.uint8)


def to_jpeg(frame: NDArray[Any], codec: int, quality: int) -> bytes:
    import simplejpeg

    space = _colour_space(frame.shape[2], codec)
    return bytes(simplejpeg.encode_jpeg(frame, quality, space, "Gray" if space == "GRAY" else "420", fastdct=False))


def from_jpeg(jpeg: bytes, codec: int, tile: int, out: NDArray[Any]) -> None:
    """Decodes a frame from a JPEG into `out`. If the JPEG has frames side by side, `tile` says which, from 0.

    `codec` gives the order of the colours. Raises ValueError if the JPEG has no such frame of the size of `out`.
    """
    import simplejpeg

    (height, width, depth), size = out.shape, simplejpeg.decode_jpeg_header(jpeg)[:2]
    if size == (height, width) and not tile:
        simplejpeg.decode_jpeg(jpeg, _colour_space(depth, codec), buffer=out)
    elif size[0] == height and size[1] >= (tile + 1) * width:
        out[:] = _strip(jpeg, _colour_space(depth, codec))[:, tile * width : (tile + 1) * width]
    else:
        raise ValueError(size)


def jpeg_width(jpeg: bytes) -> int:
    import simplejpeg

    return int(simplejpeg.decode_jpeg_header(jpeg)[1])


@lru_cache(_MOST_STRIPS)
def _strip(jpeg: bytes, space: str) -> NDArray[Any]:
    """Decodes a JPEG that has several frames side by side. It is cached, since those frames are read in a row."""
    import simplejpeg

    return np.asarray(simplejpeg.decode_jpeg(jpeg, space))


def _colour_space(depth: int, codec: int) -> str:
    return "GRAY" if depth == 1 else "BGR" if codec == JPEG_BGR else "RGB"
