"""One bounded set of mapped files for all of a process's datasets, since each map holds its file open."""

import weakref
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np

from playmill.columns import Array

_MOST_OPEN = 128
Maps = Callable[[Path, int], Array]

_in_use: weakref.WeakValueDictionary[None, Maps] = weakref.WeakValueDictionary()


def shared_maps() -> Maps:
    """From a path and its right size to its bytes. The files close when the last holder of this goes."""
    return _in_use.setdefault(None, lru_cache(_MOST_OPEN)(_map))


def _map(path: Path, size: int) -> Array:
    return np.asarray(np.memmap(path, np.uint8, "r", shape=size))
