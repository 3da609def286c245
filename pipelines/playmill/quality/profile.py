"""All that the audits keep of one recording. Every build parses thousands, so arrays are packed into text."""

import base64
import binascii
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pydantic

from playmill.tables.columns import Array

Stretch = tuple[str, int, int]
"""A kind of fault, and the start and stop of its rows."""

Longest = tuple[int, int, int, int]
"""Of the runs in which a key is down, or is up: the longest's start and stop, the next's length, and their count."""

Loss = tuple[int, int, int]
"""The start and stop of some rows, and how many frames are missing between them."""


@dataclass(slots=True)
class Profile:
    rows: int
    is_image: bool
    stretches: list[Stretch]
    held: dict[str, Longest]
    released: dict[str, Longest]
    shares: dict[str, float]
    """For each key, the share of the rows in which it is down."""
    explained_by_shift: list[float]
    look: str | None
    """The mean picture, very small, as it is stored, or else the entries' means and deviations. Packed float32."""
    look_shape: tuple[int, ...]
    correlations: dict[str, str]
    """Each control's, with each feature of what is seen, at each of `cross_correlation.SHIFTS`. Packed percents."""
    sideways_features: int
    """How many of the first features a mirror would negate. Of a vector, any might be."""
    ranges: dict[str, tuple[float, float]]
    label_step: int
    """The greatest common divisor of the labels."""
    step_seconds: float | None
    """The usual time from one row to the next, or None without a clock fine enough to tell."""
    losses: list[Loss]


PROFILE_JSON = pydantic.TypeAdapter(Profile)


def packed(values: Array) -> str:
    return base64.b64encode(values.tobytes()).decode()


def packed_percents(percents: Array) -> str:
    return packed(percents.round().clip(-100, 100).astype(np.int8))


def unpacked(texts: Sequence[str], dtype: type = np.int8) -> Array:
    """A flat row for each."""
    return np.frombuffer(b"".join(map(binascii.a2b_base64, texts)), dtype).reshape(len(texts), -1)
