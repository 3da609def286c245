"""Describes a picture by a few numbers, so that pictures that look alike have numbers that are close.

The numbers are the lowest frequencies of a cosine transform of the picture's brightness, its colours and its edges.
Nothing is fitted, so a picture's numbers depend on no other picture, and stay valid as a dataset grows.
"""

from functools import cache

import numpy as np

from playmill.tables.columns import Array

METHOD = 1
"""Part of each cached file's name. Raise it whenever `describe` changes."""
SIDE = 32
"""The side to which a picture is first shrunk."""
_BRIGHTNESS, _COLOUR, _EDGES = 6, 3, 3
"""How many frequencies are kept along each axis."""
_COLOUR_WEIGHT, _EDGE_WEIGHT = 2, 2
LENGTH = _BRIGHTNESS**2 + 2 * _COLOUR**2 + _EDGES**2
_LARGEST = 1e9  # The square of a difference must fit in float32.


def describe(pictures: Array) -> Array:
    """Returns `LENGTH` float32 numbers for each of the (n, C, H, W) pictures, which may have any size and scale."""
    _, channels, height, width = pictures.shape
    planes = pictures.astype(np.float32)
    if pictures.dtype.kind == "f":  # A depth camera gives NaN or infinity where it sees nothing.
        planes[~(abs(planes) < _LARGEST)] = 0
    planes = _shrinking(height) @ planes @ _shrinking(width).T
    first, green, third = np.moveaxis(planes, 1, 0) if channels == 3 else [planes.mean(axis=1)] * 3
    brightness = (first + 2 * green + third) / 4
    down, across = np.gradient(brightness, axis=(1, 2))
    return np.hstack(
        [
            _lowest_frequencies(brightness, _BRIGHTNESS),
            _lowest_frequencies(_COLOUR_WEIGHT * (first - third) / 2, _COLOUR),
            _lowest_frequencies(_COLOUR_WEIGHT * (green - brightness), _COLOUR),
            _lowest_frequencies(_EDGE_WEIGHT * (abs(down) + abs(across)), _EDGES),
        ]
    )


def _lowest_frequencies(planes: Array, count: int) -> Array:
    waves = np.cos(np.pi * np.arange(count)[:, None] * (np.arange(SIDE) + 0.5) / SIDE)
    waves = (waves / np.linalg.norm(waves, axis=1, keepdims=True)).astype(np.float32)
    return np.asarray(waves @ planes @ waves.T).reshape(len(planes), -1)


@cache
def _shrinking(length: int) -> Array:
    """Returns the matrix that resizes an axis of `length` pixels to `SIDE`, by the mean of each new pixel's area."""
    borders = np.linspace(0, length, SIDE + 1)
    covered = np.diff(np.clip(borders[:, None] - np.arange(length), 0, 1), axis=0)
    return np.asarray(covered * SIDE / length, np.float32)
