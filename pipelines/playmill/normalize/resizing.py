"""Resizes whole blocks of (n, H, W, C) images, outside a recipe's fused pass."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from playmill.normalize.backend import Backend
from playmill.normalize.picks import Picks
from playmill.normalize.program import Program, area_weights


def by_area(images: NDArray[Any], size: tuple[int, int]) -> NDArray[Any]:
    """Resizes (n, H, W, C) images to `size`, giving each new pixel the mean of the area that it covers.

    uint8 images stay uint8, rounded half up. Any other type becomes float64.
    """
    if images.dtype == np.uint8:
        out = np.empty((len(images), *size, images.shape[3]), np.uint8)
        _kernel(images.shape[1:], size).fill(Picks.of(np.ascontiguousarray(images)), out)
        return out
    # Not by a product of matrices, whose order of summing depends on the machine.
    for axis, length in enumerate(size, 1):
        firsts, weights = area_weights(images.shape[axis], length)
        along = np.moveaxis(images, axis, -1).astype(np.float64)
        total = sum(along.take(firsts + tap, -1, mode="clip") * each for tap, each in enumerate(weights.T))
        images = np.moveaxis(total / weights[0].sum(), -1, axis)
    return images


def by_nearest(images: NDArray[Any], size: tuple[int, int]) -> NDArray[Any]:
    """Resizes (n, H, W, C) images to `size`, by taking the nearest pixel.

    That suits depth maps, where a mean across an edge would be a surface that is not there.
    """
    for axis, length in enumerate(size, 1):
        images = images.take((2 * np.arange(length) + 1) * images.shape[axis] // (2 * length), axis)
    return images


@lru_cache(8)
def _kernel(shape: tuple[int, int, int], size: tuple[int, int]) -> Backend:
    from playmill.normalize.cpu import CpuBackend  # Numba takes half a second to import.

    height, width, depth = shape
    unchanged = np.tile(np.arange(256, dtype=np.uint8), (depth, 1))
    return CpuBackend(
        Program(shape, range(height), range(width), tuple(range(depth)), unchanged, channels_last=True, resize=size)
    )
