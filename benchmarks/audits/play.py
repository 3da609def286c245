"""A recording as plain arrays, which a fault can change."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from playmill.config.settings import Timing
from playmill.tables.columns import Array
from playmill_cli.sample_recordings import save_recording

ROWS = 300


@dataclass
class Play:
    seen: Array
    """A frame or a vector for each row, or five frames in the driving game."""
    actions: Array
    starts: Array
    times: Array | None = None

    def rows(self, rows: slice | Array = slice(None)) -> "Play":
        return replace(self, **{name: column[rows].copy() for name, column in vars(self).items() if column is not None})

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        if self.seen.ndim == 5:
            save_recording(path, [[*frames, keys] for frames, keys in zip(self.seen, self.actions, strict=True)])
        elif self.times is None:
            np.savez(path, obs=self.seen, actions=self.actions, episode_starts=self.starts)
        else:
            np.savez(path, obs=self.seen, actions=self.actions, episode_starts=self.starts, timestamp=self.times)


@dataclass
class Game:
    name: str
    plays: list[Play]
    timing: Timing = "same"
    mirror: list[int] = field(default_factory=lambda: [1, 0])
    """The class that each class becomes when left and right are exchanged."""
    turn: int = 0
    """The continuous control that steers."""
    others: list[Play] = field(default_factory=list)
    """Recordings of another task. They lie in the same folder, and get no fault."""
    source: Path | None = None
    """The untouched public file or folder behind `plays`."""
