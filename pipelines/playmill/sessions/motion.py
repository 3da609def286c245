"""Measures how much two frames differ. A playing agent can use that to tell that it is stuck."""

from typing import Any

import numpy as np

_EXACT_RUN = 256  # This many squares of bytes add up to less than 2**24, so float32 holds their sum exactly.


def motion(a: Any, b: Any, /) -> float:
    """Returns the sum of squared differences between two (H, W) or (H, W, C) frames, divided by H × W.

    Args:
        a: A frame, as a NumPy or CuPy array.
        b: Another frame of the same shape.

    Example:
        ```python
        is_stuck = playmill.motion(earlier_frame, frame) < 1000  # as T.E.D.D.'s agent decides
        ```
    """
    if a.shape != b.shape or a.ndim not in (2, 3):
        raise ValueError(f"motion takes two frames of one shape, (H, W) or (H, W, C), not {a.shape} and {b.shape}.")
    if a.dtype == b.dtype == np.uint8 and isinstance(a, np.ndarray):
        gaps = (np.maximum(a, b) - np.minimum(a, b)).ravel().astype(np.float32)
        runs, rest = np.split(gaps, [gaps.size - gaps.size % _EXACT_RUN])
        runs = runs.reshape(-1, _EXACT_RUN)
        total = np.einsum("ij,ij->i", runs, runs).sum(dtype=np.float64) + (rest * rest).sum()
    else:
        total = ((a.astype(np.float64) - b.astype(np.float64)) ** 2).sum()
    return float(total) / int(a.shape[0] * a.shape[1])
