"""Finds frames that two splits share, as they do when a recorder's window runs on into its next file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from playmill.columns import Array, Columns
from playmill.merge.samples import SOURCE, SPLIT
from playmill.merge.splits import SPLITS, TRAIN
from playmill.schema import FRAMES
from playmill.sessions.session import read_frame_hashes


def leaking_samples(samples: Columns, session_folders: Sequence[Path]) -> Array:
    """A mask of the dev and test samples that show a frame which another split shows too."""
    hashes = [read_frame_hashes(folder) for folder in session_folders]
    first_frame = np.cumsum([0, *map(len, hashes)])
    shown = np.concatenate(hashes)[first_frame[samples[SOURCE], None] + samples[FRAMES]]
    leaking = np.zeros(len(shown), bool)
    for split in set(range(len(SPLITS))) - {TRAIN}:
        inside = samples[SPLIT] == split
        leaking[inside] = np.isin(shown[inside], shown[~inside]).any(axis=1)
    return leaking
