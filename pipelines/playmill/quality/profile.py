"""A profile is all that the audits know of one recording. A build parses thousands, so arrays are packed as text."""

import base64
import binascii
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pydantic

from playmill.config.settings import Timing
from playmill.quality.finding import Finding, Kind, excluding
from playmill.tables.columns import Array

THE_LABEL = "the label"
"""Stands for the class label among the names of the controls."""
_NOT_STORED = pydantic.Field(exclude=True)

Fault = tuple[str, int, int]
"""A kind of fault, and the start and stop of its rows."""

Longest = tuple[int, int, int, int]
"""Sums up a key's runs of being down, or up: the longest run's start and stop, the runner-up's length, and a count."""

Loss = tuple[int, int, int]
"""The start and stop of some rows, and how many frames are missing between them."""


@dataclass(slots=True)
class Profile:
    rows: int
    is_image: bool
    stretches: list[Fault]
    held: dict[str, Longest]
    released: dict[str, Longest]
    shares: dict[str, float]
    """The share of the rows in which each key is down."""
    explained_by_shift: list[float]
    """How much of the actions the observations explain, at each of `lag.SHIFTS`. Empty if that cannot be told."""
    look: str | None
    """A tiny mean picture, or the means and deviations of a vector's entries, as packed float32."""
    look_shape: tuple[int, ...]
    correlations: dict[str, str]
    """How each control correlates with each feature of what is seen, at `cross_correlation.SHIFTS`, in percent."""
    sideways_features: int
    """How many of those features, from the first, a mirror would negate. For a vector it is all of them."""
    ranges: dict[str, tuple[float, float]]
    """The least and the greatest value of the label, and of each continuous control."""
    label_step: int
    """The greatest common divisor of the labels."""
    step_seconds: float | None
    """The usual time from one row to the next, or None without a clock fine enough to tell."""
    losses: list[Loss]

    # The fields above depend on the session alone, and are stored with it. `audit` fills in these.
    path: Annotated[str, _NOT_STORED] = ""
    timing: Annotated[Timing, _NOT_STORED] = "same"
    task: Annotated[str, _NOT_STORED] = ""

    def finding(
        self, kind: Kind, evidence: str, remedy: str, setting: str | None = None, rows: tuple[int, int] | None = None
    ) -> Finding:
        """Makes a finding in this recording. By default it is about every row, and its setting excludes the file."""
        start, stop = rows or (0, self.rows)
        return Finding(
            kind=kind,
            recording=self.path,
            start=start,
            stop=stop,
            evidence=evidence,
            remedy=remedy,
            setting=setting or excluding(self.path),
            rows=stop - start,
        )


PROFILE_JSON = pydantic.TypeAdapter(Profile)


def packed(values: Array) -> str:
    return base64.b64encode(values.tobytes()).decode()


def unpacked(texts: Sequence[str], dtype: type = np.int8) -> Array:
    """Unpacks texts of equal length into an array with a flat row for each."""
    return np.frombuffer(b"".join(map(binascii.a2b_base64, texts)), dtype).reshape(len(texts), -1)
