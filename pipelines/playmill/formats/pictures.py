"""Compressed pictures, decoded by Pillow."""

import io
import struct

import numpy as np

from playmill.formats.limits import Limits
from playmill.model.errors import BrokenFileError
from playmill.tables.columns import Array


def decode(data: bytes, kind: str, limits: Limits) -> Array:
    """(H, W, 3) RGB. Only the decoder for `kind` sees the bytes."""
    from PIL import JpegImagePlugin, PngImagePlugin  # Few folders have pictures, and every command imports the readers.

    opener = {"JPEG": JpegImagePlugin.JpegImageFile, "PNG": PngImagePlugin.PngImageFile}[kind]
    try:
        with opener(io.BytesIO(data)) as picture:
            limits.require("frame_mb", picture.height * picture.width * 3, "a picture in it takes {}")
            return np.asarray(picture if picture.mode == "RGB" else picture.convert("RGB"))
    except (OSError, SyntaxError, ValueError, EOFError, struct.error):
        raise BrokenFileError(f"it holds no whole {kind} where one belongs") from None
