"""Compressed pictures, decoded by Pillow."""

import io

import numpy as np

from playmill.columns import Array
from playmill.errors import BrokenFileError


def decode(data: bytes, kind: str) -> Array:
    """(H, W, 3) RGB. Only the decoder for `kind` sees the bytes."""
    from PIL import Image  # Few folders have pictures, and every command imports the readers.

    try:
        with Image.open(io.BytesIO(data), formats=[kind]) as picture:
            return np.asarray(picture if picture.mode == "RGB" else picture.convert("RGB"))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        raise BrokenFileError(f"it holds no whole {kind} where one belongs") from None
