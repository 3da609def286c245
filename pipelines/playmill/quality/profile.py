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


@dataclass(slots=True)
class Profile:
    rows: int
    stretches: list[Stretch]
    held: dict[str, Longest]
    released: dict[str, Longest]
    explained_by_shift: list[float]
    look: str | None
    """The mean picture, very small, as it is stored. Packed float32."""
    look_shape: tuple[int, ...]
    effects: list[dict[str, str]]
    """Each control's correlation with each feature of what is seen, for a shift of 0 and of 1. Packed percents."""
    correlations: dict[str, str]
    """The same for each of `cross_correlation.SHIFTS`."""
    ranges: dict[str, tuple[float, float]]
    motion_timeline: str
    action_timeline: str
    """For the report, a character for each level."""


PROFILE_JSON = pydantic.TypeAdapter(Profile)


def packed(values: Array) -> str:
    return base64.b64encode(values.tobytes()).decode()


def packed_percents(percents: Array) -> str:
    return packed(percents.round().clip(-100, 100).astype(np.int8))


def unpacked(texts: Sequence[str], dtype: type = np.int8) -> Array:
    """A flat row for each."""
    return np.frombuffer(b"".join(map(binascii.a2b_base64, texts)), dtype).reshape(len(texts), -1)
