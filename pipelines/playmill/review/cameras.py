"""Encodes frames for the review page's player: exactly for a still, and as quickly as possible for play."""

import base64
from typing import Any

import numpy as np
from PIL import Image

from playmill.normalize.resizing import by_area
from playmill.review import drawing
from playmill.storage import codecs
from playmill.tables.columns import Array

_LOSSLESS_PIXELS = 210 * 160
"""Frames up to Atari's size are always sent exactly, since JPEG's blocks show when they are enlarged."""
_WIDEST_IN_PLAY = 1280
_QUALITY = 85


def camera(rgb: Array, caption: str, width: int | None) -> dict[str, Any]:
    """Returns the JSON of one (H, W, 3) uint8 picture. Without `width`, it is a PNG of every pixel.

    `width` is the number of screen pixels across which it will be played. A large picture is then shrunk to about that,
    and sent as JPEG: at 720p, that takes a twentieth of the time of a PNG, or less.
    """
    high, wide = rgb.shape[:2]
    if width is None or high * wide <= _LOSSLESS_PIXELS:
        return {"url": drawing.data_url(Image.fromarray(rgb), "png"), "caption": caption, "is_exact": True}
    # Shrinking by a whole factor is about twice as quick as by any other.
    if (factor := round(wide / min(width, _WIDEST_IN_PLAY))) > 1:
        rgb = by_area(rgb[None], (-(-high // factor), -(-wide // factor)))[0]
    jpeg = codecs.to_jpeg(np.ascontiguousarray(rgb), codecs.JPEG, _QUALITY)
    return {"url": f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}", "caption": caption, "is_exact": False}
