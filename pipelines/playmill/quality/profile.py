"""A profile is all that the audits know of one recording. A build parses thousands, so arrays are packed as text."""

import base64
import binascii
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import numpy as np
import pydantic

from playmill.config.settings import Timing
from playmill.quality.finding import Finding, Kind, excluding
from playmill.storage.seals import seal
from playmill.tables.columns import Array
from playmill.timed.actions import Judgement

THE_LABEL = "the label"
"""The name under which the class label is listed beside the controls, in `Profile.ranges` and in messages."""
KEYBOARD, MOUSE = "the keyboard", "the mouse"
"""The names under which a log of events lists whole devices beside its keys."""
_NOT_STORED = pydantic.Field(exclude=True)

Fault = tuple[str, int, int]
"""A kind of fault, and the start and stop of its rows."""

Longest = tuple[int, int, int, int]
"""A key's longest run of being down, or up: (start row, stop row, length of the second longest, number of runs)."""
NEVER: Longest = (0, 0, 0, 0)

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
    look: str | None
    """A tiny mean picture, or a vector's means and deviations, as float32 in base 64. None if every row is faulty."""
    look_shape: tuple[int, ...]
    ranges: dict[str, tuple[float, float]]
    """The least and the greatest value of the label, and of each continuous control."""
    label_step: int
    """The greatest common divisor of the class labels, or 0 if there are none. Above 1, the numbering has gaps."""
    step_seconds: float | None
    """The usual time from one row to the next, or None without a clock fine enough to tell."""
    losses: list[Loss]
    is_from_events: bool = False
    idle_seconds: float | None = None
    """How long a lack of input had to last to be idle, or None if only still pictures were."""
    has_rest: bool = True
    """False if `idle_seconds` found no row in which every control is at rest."""
    sizes: dict[str, str] = field(default_factory=dict)
    """How large the values of `action` and of `obs` are, by those names: see `units.sizes_of`."""
    short_pauses: list[int] = field(default_factory=list)
    judged: Judgement = field(default_factory=Judgement)

    # The fields above are stored with the session. `audit` fills in these.
    path: Annotated[str, _NOT_STORED] = ""
    timing: Annotated[Timing, _NOT_STORED] = "same"
    task: Annotated[str, _NOT_STORED] = ""
    moved: Annotated[int, _NOT_STORED] = 0
    """The `action_lag` that the user has set. The actions were measured after moving them by it."""

    def save(self, file: str) -> None:
        Path(file).write_bytes(seal(PROFILE_JSON.dump_json(self)))

    def finding(
        self, kind: Kind, evidence: str, remedy: str, setting: str | None = None, rows: tuple[int, int] | None = None
    ) -> Finding:
        """Makes a finding in this recording. By default it covers every row, and advises excluding the recording."""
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
    """Decodes base 64 texts of equal length into an array of `dtype`, with one flat row for each text."""
    return np.frombuffer(b"".join(map(binascii.a2b_base64, texts)), dtype).reshape(len(texts), -1)
