"""Measures motion between thumbnails, for the audits' inverse model.

`motion.py` sees more, but needs whole frames and takes ten times as long. Every session has thumbnails, whatever its
storage. Their cells are means of pixels, so a sprite that moves by less than a cell still shows.
"""

import numpy as np

from playmill.tables.columns import Array

_HUES = 7
"""Changes are sorted into this many bins by their share of the first colour, and as many by that of the last."""


def motion_between(before: Array, after: Array, background: Array) -> Array:
    """Returns a row of features for each pair of (n, H, W, C) float32 thumbnails. `background` is the usual picture.

    They are the optical flow in each row for each colour, the flow of each hue, and how far each line has shifted.
    """
    # With the steps as the last axis, every operation runs over long stretches of memory.
    before, after = (np.ascontiguousarray(each.transpose(3, 1, 2, 0)) for each in (before, after))
    change, middle, scenery = after - before, (after + before) / 2, background.transpose(2, 0, 1)[..., None]
    features, flows = [], []
    for axis in (2, 1):
        slopes = _slopes(middle, axis)
        # Without the background's edges, those that are left belong to what moves.
        flow = change * (slopes - _slopes(scenery, axis))
        features += [flow.sum(axis=2), flow.sum(axis=(1, 2))]
        flows.append(flow.sum(axis=0))
        # When the camera turns, the background moves too. This is the Lucas-Kanade shift of each row and column.
        products, powers = np.einsum("dyxn,dyxn->yxn", change, slopes), np.einsum("dyxn,dyxn->yxn", slopes, slopes)
        shifts = [products.sum(axis=along) / (powers.sum(axis=along) + 1e-3) for along in (1, 0)]
        features += [*shifts, np.median(shifts[0], axis=0)]
    features += _by_hue(change, flows)
    return np.vstack([each.reshape(-1, change.shape[-1]) for each in features]).T.astype(np.float32)


def _slopes(pictures: Array, axis: int) -> Array:
    return np.asarray(np.gradient(pictures, axis=axis)) if pictures.shape[axis] > 1 else np.zeros_like(pictures)


def _by_hue(change: Array, flows: list[Array]) -> list[Array]:
    """Sums the flows, and the size of the change, over the cells whose change has each hue.

    The hue is that of a sprite less the background, however much of a cell it covers. So it follows one sprite about.
    """
    size, steps = np.abs(change).sum(axis=0), change.shape[-1]
    scale = np.copysign(1.2 * _HUES / (size + 1e-6), change.max(axis=0) + change.min(axis=0))
    first, last = ((change[colour] * scale + 0.2 * _HUES).clip(0, _HUES - 1).astype(np.intp) for colour in (0, -1))
    bins = ((first * _HUES + last) * steps + np.arange(steps)).ravel()
    return [np.bincount(bins, each.ravel(), _HUES**2 * steps) for each in (*flows, size)]
