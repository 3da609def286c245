"""Tries a GPU on a few frames, which it must normalise to the CPU's bits before it is trusted with a recipe."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from playmill.normalize.changes import changes_of
from playmill.normalize.cpu import CpuBackend
from playmill.normalize.picks import BLANK, ArrayFrames, Picks
from playmill.normalize.program import Program

_SLOTS = (2, 0, BLANK, 2, 1, 0)


class DifferentBitsError(RuntimeError):
    """The GPU ran without an error, and gave a wrong result."""


def probe_picks(program: Program, repeats: int = 1) -> Picks:
    """Picks noise from two recordings, out of order, with frames that are repeated, blank and hidden."""
    frames = np.random.default_rng(0).integers(0, 256, (2, 3, *program.frame_shape), np.uint8)
    slots = np.tile(np.array(_SLOTS, np.int32), repeats)
    position = np.arange(len(slots), dtype=np.int32)
    return Picks(lambda recording: ArrayFrames(frames[recording]), position // 4 % 2, slots, position % 2 == 1)


def require_same_bits(program: Program, normalize: Callable[[Picks], NDArray[Any]]) -> None:
    turn = np.arange(len(_SLOTS))
    changes = changes_of(turn, -turn, turn % 3 == 1, 1 + turn / 8, 1 - turn / 9, 1 + turn / 4)
    picks = replace(probe_picks(program), changes=changes)
    expected = CpuBackend(program).fill(picks, np.empty((len(picks), *program.shape), program.dtype))
    if wrong := np.count_nonzero(normalize(picks).view(program.word) != expected.view(program.word)):
        raise DifferentBitsError(f"{wrong:,} of {expected.size:,} values in a probe differ from the CPU's")
