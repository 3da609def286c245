"""Opens NPY files from any thread."""

import threading
from pathlib import Path

import numpy as np

from playmill.columns import Array

PARSING_HEADER = threading.Lock()
"""NumPy parses a header with `ast`, which early Python 3.11 releases cannot do on two threads (CPython gh-106905)."""


def map_array(path: Path) -> Array:
    with PARSING_HEADER:
        return np.asarray(np.load(path, mmap_mode="r"))
