"""Makes the frames on which a device is tried and timed."""

import numpy as np

from playmill.normalize.picks import BLANK, ArrayFrames, Picks
from playmill.normalize.program import Program

_SLOTS = (2, 0, BLANK, 2, 1, 0)


def probe_picks(program: Program, repeats: int = 1) -> Picks:
    """Picks noise from two recordings, out of order, with frames that are repeated, blank and hidden."""
    frames = np.random.default_rng(0).integers(0, 256, (2, 3, *program.frame_shape), np.uint8)
    slots = np.tile(np.array(_SLOTS, np.int32), repeats)
    position = np.arange(len(slots), dtype=np.int32)
    return Picks(lambda recording: ArrayFrames(frames[recording]), position // 4 % 2, slots, position % 2 == 1)
