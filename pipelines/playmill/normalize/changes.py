"""Encodes what augmentation does to one frame as six whole numbers, which both kernels read.

The frame is mirrored, and then moved `down` and `right` with its edge repeated. Each colour then becomes
`(colour * gain + luma * luma_gain + offset) >> FRACTION_BITS`, kept within 0 to 255. A blank frame stays blank.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

FRACTION_BITS = 12
LUMA = (77, 150, 29)
"""BT.601's weights of red, green and blue, in 256ths."""
UNCHANGED = (0, 0, 0, 1 << FRACTION_BITS, 0, 1 << FRACTION_BITS - 1)
MIRRORED = 2
"""The place in a row of changes of the flag for mirroring."""
_MID_GREY = 128


def changes_of(
    down: Array, right: Array, mirrored: Array, brightness: Array, contrast: Array, saturation: Array
) -> NDArray[np.int32]:
    """Returns a row for each frame. Brightness scales about black, contrast about mid-grey, saturation about luma."""
    one = 1 << FRACTION_BITS
    both_gains, gain = np.rint(brightness * contrast * one), np.rint(brightness * contrast * saturation * one)
    offset = np.rint((_MID_GREY * (1 - contrast) + 0.5) * one)
    return np.stack([down, right, mirrored, gain, both_gains - gain, offset], axis=1).astype(np.int32)


def move(images: Array, changes: Array) -> None:
    """Mirrors and shifts, in place, images that no kernel takes. Their last two axes are rows and columns."""
    height, width = images.shape[-2:]
    for image, (down, right, mirrored) in zip(images, changes[:, :3].tolist(), strict=True):
        rows = np.clip(np.arange(height) - down, 0, height - 1)
        columns = np.clip(np.arange(width) - right, 0, width - 1)
        image[:] = image.take(rows, axis=-2).take(width - 1 - columns if mirrored else columns, axis=-1)
