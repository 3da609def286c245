"""The nine classes of a driving game's keys, which T.E.D.D. and pygta5 share."""

import numpy as np

from playmill.model.names import NO_CLASS
from playmill.tables.columns import Array

KEYS = "ADWS"
CLASS_NAMES = ("none", "A", "D", "W", "S", "AW", "AS", "DW", "DS")
CLASS_KEYS = np.array([[key in name for key in KEYS] for name in CLASS_NAMES])
CLASS_STICKS = (CLASS_KEYS[:, [1, 2]].astype(np.float32) - CLASS_KEYS[:, [0, 3]]).astype(np.float32)
"""Where each class would put a controller's stick, as (steer, pedal) from −1 to 1."""


def labels_of_keys(keys: Array) -> Array:
    is_class = (keys[:, None] == CLASS_KEYS).all(axis=2)
    return np.where(is_class.any(axis=1), is_class.argmax(axis=1), NO_CLASS).astype(np.int64)


def labels_of_sticks(sticks: Array) -> Array:
    return np.asarray(((sticks[:, None] - CLASS_STICKS) ** 2).sum(axis=2).argmin(axis=1), np.int64)
